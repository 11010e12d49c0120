"""The four answers of `inspect`, each a plain sentence with a picture, for the terminal and for `index.html`."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Dict, Mapping, NamedTuple, Optional, Sequence, TypedDict

import numpy as np

from isaac_maskppo.contracts.checks import Check, Outcome
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.explain.audit.procedure import Audit
from isaac_maskppo.explain.audit.result import AuditResult, figure_of
from isaac_maskppo.explain.episodes import ExplainedEpisodes
from isaac_maskppo.explain.forecast.motion import is_no_better_than_still
from isaac_maskppo.explain.forecast.procedure import Forecast, main_findings
from isaac_maskppo.explain.forecast.result import ForecastResult
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.setup import SetupRecord, setup_as_text
from isaac_maskppo.explain.shortcuts.result import Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.search import Shortcuts
from isaac_maskppo.explain.shortcuts.verdict import OUT_OF_TIME, as_figure
from isaac_maskppo.explain.subject import Provenance
from isaac_maskppo.reports import forecast as forecast_report
from isaac_maskppo.reports import shortcuts as shortcuts_report
from isaac_maskppo.reports.audit import deletion_pictures
from isaac_maskppo.reports.explorer import drawn_map
from isaac_maskppo.reports.pages import first_sentence, picture_uri, write_page
from isaac_maskppo.utils.files import write_json

FILES = ("index.html", "inspect.json")
PAGES = {
    "explain": "explain/index.html",
    "audit": "audit/audit.html",
    "shortcuts": "shortcuts/shortcuts.html",
    "forecast": "forecast/forecast.html",
}
QUESTIONS = {
    "looks_at": "What does the policy look at?",
    "trust": "Can I trust that map?",
    "breaks": "What will break it?",
    "next": "What should I do next?",
}
PICTURES, NAMED = 4, 3  # in an answer
FRAMES_READ = 48
OF_COLOUR = ("hue", "grey", "channel_order")
MORE_TIME = "The time ran out before this was decided. Raise minutes, or leave it out."


class Answer(NamedTuple):
    outcome: Optional[Outcome]  # None where the question is no test
    sentence: str
    pictures: Sequence[tuple[str, str]] = ()  # each with its caption
    page: Optional[str] = None  # with the details


class AnswerRecord(TypedDict):
    question: str
    outcome: Optional[Outcome]
    answer: str
    page: Optional[str]


class InspectResult(TypedDict):
    """What `inspect.json` holds. An analysis that did not suit the policy, or found no time, is None."""

    answers: Dict[str, AnswerRecord]
    audit: Optional[AuditResult]
    shortcuts: Optional[ShortcutsResult]
    forecast: Optional[ForecastResult]
    remedy: Optional[Remedy]
    setup: SetupRecord
    checked: Sequence[Check]
    provenance: Provenance


def of_looking(explained: ExplainedEpisodes, audited: Audit | None) -> Answer:
    """Shows the policy's map through the first episode that has one, and says how it is spread."""
    method = explained.result["methods"][0]
    title = explained.titles[method]
    for episode in explained.played[0].episodes:
        mapped = ((step, frame) for step, frame in enumerate(episode) if any(one.any() for one in frame.maps.values()))
        if frames := list(itertools.islice(mapped, 0, None, 1 + episode.length // FRAMES_READ)):
            break
    keys = [key for key in frames[0][1].maps if key.branch == "policy"] if frames else []
    if not keys:
        return Answer(None, f"Its {title} map is empty in the episodes that were shown.", page=PAGES["explain"])
    mass = {key: sum(float(frame.maps[key].sum()) for _, frame in frames) for key in keys}
    key = max(mass, key=mass.__getitem__)
    cells = np.sort([frame.maps[key].ravel() for _, frame in frames])
    brightest = cells[:, -max(1, cells.shape[1] // 10) :].sum() / max(float(cells.sum()), 1e-30)
    sentence = f"The bright parts are its {title} map. {brightest:.0%} of that lies on a tenth of the picture."
    pointing = figure_of(audited.result, method, "pointing")["mean"] if audited else None
    if pointing is not None:
        where = "It looks at the target" if pointing >= 0.5 else "It mostly looks away from the target"
        sentence = f"{where}: the peak of its {title} is on or beside it in {pointing:.0%} of frames."
    if len(keys) > 1:
        sentence += f" {mass[key] / sum(mass.values()):.0%} of the whole map is in “{key.camera}”, which is shown."
    shown = (frames[place] for place in dict.fromkeys(np.linspace(0, 0.8 * (len(frames) - 1), PICTURES).astype(int)))
    pictures = [(picture_uri(drawn_map(episode, frame, key)), f"step {step}") for step, frame in shown]
    return Answer(None, sentence, pictures, PAGES["explain"])


def of_trust(audited: Audit | None) -> Answer:
    if audited is None:
        return Answer("undecided", MORE_TIME)
    verdict = audited.result["verdict"]
    word = {"holds": "Yes.", "fails": "No.", "undecided": "It is not known yet."}[verdict["outcome"]]
    return Answer(verdict["outcome"], f"{word} {verdict['summary']}", deletion_pictures(audited), PAGES["audit"])


def of_breaking(found: Shortcuts | Forecast | None) -> Answer:
    """Names the most harmful changes, and shows the frames that the policy did worse on."""
    if found is None:
        return Answer("undecided", MORE_TIME)
    result, changes = found.result, _shown_changes(found)
    if isinstance(found, Shortcuts):
        measure, factors = found.result["measure"], found.result["factors"]
        harmful = [
            f"to {as_figure(one['score'], measure)} under {name}" for name, one in factors.items() if one["flagged"]
        ]
        lead = f"Its {measure} falls from {as_figure(found.result['baseline'], measure)}"
    else:
        harmful = [name for name, one in found.result["factors"].items() if one["call"] == "breaks"]
        lead = "Going by the recording, expect it to break under"
    sentence = first_sentence(result["verdict"])[0]
    if harmful and result["control"]["registers"]:
        others = f", and under {counted(len(harmful) - NAMED, 'other change')}" if len(harmful) > NAMED else ""
        sentence = f"{lead} {', '.join(harmful[:NAMED])}{others}."
        if isinstance(found, Shortcuts) and any(one.breaks and one.name in OF_COLOUR for one in changes):
            sentence += " So it relies on colour."
    if isinstance(found, Forecast):
        sentence = " ".join(dict.fromkeys([*main_findings(found.result), sentence]))
    if untried := [name for name, reason in result["skipped"].items() if reason == OUT_OF_TIME]:
        sentence += f" There was no time for {counted(len(untried), 'change')}."
    shown = [one for one in changes if one.breaks] or changes
    pictures = [(one.before, "unchanged") for one in shown[:1]]
    pictures += [(one.after, f"{one.name}: {one.description}") for one in shown[: PICTURES - 1]]
    return Answer(result["outcome"], sentence, pictures, _page_of(found))


def of_next_step(audited: Audit | None, found: Shortcuts | Forecast | None) -> Answer:
    """The one thing that is most worth doing."""
    if found is None or audited is None:
        return Answer(None, "Run this again with more minutes, so that every question is answered.")
    result, page = found.result, _page_of(found)
    if isinstance(found, Forecast) and found.result["faults"]:
        return Answer(None, "Check the recording first, and train without its faulty episodes.", page=page)
    if not result["control"]["registers"]:
        step = "Check that the task needs the camera, and that no other input gives the answer away."
        otherwise = "If it should need it, train without the joint state, or on more varied scenes."
        return Answer(None, f"{step} {otherwise}", page=page)
    if isinstance(found, Forecast) and found.result["motion"] and is_no_better_than_still(found.result["motion"]):
        step = "It has not learned the motion of these episodes. Train it for longer, or on more episodes."
        return Answer(None, f"{step} Changes of the picture come after that.", page=page)
    if remedy := result.get("remedy"):
        drawn = {one.name: one for one in _shown_changes(found)}
        pictures = [(drawn[name].after, name) for name in remedy["factors"] if name in drawn][:PICTURES]
        return Answer(None, f"Train it on the changes that break it: {remedy['how']}.", pictures, page)
    if result["outcome"] == "fails":
        return Answer(None, "Vary what breaks it in its training data, and train it again.", page=page)
    if result["outcome"] == "undecided":
        more = "Play more episodes with `shortcuts`" if isinstance(found, Shortcuts) else "Try them on the robot"
        return Answer(None, f"Some changes are undecided. {more}, starting with the first on its page.", page=page)
    if audited.result["verdict"]["outcome"] != "holds":
        return Answer(None, "Nothing broke it, but do not rely on its map. Try the other methods with `maskppo audit`.")
    return Answer(None, "Nothing that was tried breaks it. Try the changes that your robot will meet, with `Factor`.")


def _page_of(found: Shortcuts | Forecast) -> str:
    return PAGES["shortcuts" if isinstance(found, Shortcuts) else "forecast"]


def _shown_changes(found: Shortcuts | Forecast) -> list[shortcuts_report.ShownChange]:
    if isinstance(found, Shortcuts):
        return shortcuts_report.shown_changes(found)
    return forecast_report.shown_changes(found)


def write_overview(
    out: Path,
    inspection: Inspection,
    answers: Mapping[str, Answer],
    audited: Audit | None,
    found: Shortcuts | Forecast | None,
) -> InspectResult:
    """Writes the JSON and the page into the folder `out`."""
    result: InspectResult = {
        "answers": {
            key: {"question": QUESTIONS[key], "outcome": one.outcome, "answer": one.sentence, "page": one.page}
            for key, one in answers.items()
        },
        "audit": audited.result if audited else None,
        "shortcuts": found.result if isinstance(found, Shortcuts) else None,
        "forecast": found.result if isinstance(found, Forecast) else None,
        "remedy": found.result.get("remedy") if found else None,
        "setup": found.result["setup"] if found else inspection.setup.as_record(),
        "checked": found.result["checked"] if found else inspection.checked(),
        "provenance": found.result["provenance"] if found else inspection.provenance,
    }
    write_json(out / "inspect.json", result)
    write_page(out / "index.html", "overview.html", inspection.subject.name, result, answers=answers)
    return result


def overview_as_text(result: InspectResult, found: Shortcuts | Forecast | None) -> str:
    answers = (f"{one['question']}\n  {one['answer']}" for one in result["answers"].values())
    remedy = shortcuts_report.remedy_as_text(found.remedy if found else None)
    of_progress = shortcuts_report.early_stops(found.result) if isinstance(found, Shortcuts) else ""
    return "\n\n".join(filter(None, [of_progress, setup_as_text(result["setup"]), *answers, remedy]))
