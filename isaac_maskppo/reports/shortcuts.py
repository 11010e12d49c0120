"""The shortcuts that were found, for the terminal and for `shortcuts.html`."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Comparison, Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.search import Shortcuts
from isaac_maskppo.explain.shortcuts.verdict import as_figure
from isaac_maskppo.reports.pages import NARROW, figure_files, literal, picture_uri, save_figure, write_analysis
from isaac_maskppo.reports.tables import Table, as_text, bracketed, early_stop_note, notable, number, table_files

TABLES = ("shortcuts_factors", "shortcuts_strengths", "shortcuts_inputs", "shortcuts_against")
FLAGGED, PLAIN = "#d55e00", "#bbbbbb"


class ShownChange(NamedTuple):
    """One frame without and with a change, for a page."""

    name: str
    description: str
    breaks: bool
    caption: str
    before: str
    after: str


def tables(result: ShortcutsResult) -> list[Table]:
    measure = result["measure"]
    factors = [
        {
            "change": name,
            "what it is": one["description"],
            measure: number(one["score"]),
            "drop": _drop(one),
            "episodes": one["episodes"],
            "keeps at least": f"{math.floor(100 * one['kept_at_least'])}%",
            "flagged": "yes" if one["flagged"] else "no",
        }
        for name, one in result["factors"].items()
    ]
    strengths = [
        {
            "factor": name,
            **{f"drop at {level['strength']:g}": _drop(level) for level in one["strengths"]},
            "seems to tolerate": one["tolerates"] or "none of these",
        }
        for name, one in result["factors"].items()
        if "strengths" in one
    ]
    inputs = [
        {
            "input": name,
            "drop when blanked": _drop(one["blank"]) if one["blank"] else "its outputs are not finite",
            "when swapped": _drop(one["swap"]) if one["swap"] else "all episodes have the same",
            "influence": number(one["influence"]),
            "used": "no" if one["unused"] else "yes",
        }
        for name, one in result["inputs"].items()
    ]
    found = [
        Table(
            TABLES[0],
            "What it depends on, the most first",
            factors,
            f"The drop is in {measure}, against {'the same' if result['paired'] else 'as many'} episodes unchanged. "
            f"“Keeps at least” is the share of it that the episodes show to be left. {early_stops(result)}",
        ),
        Table(
            TABLES[1],
            "By strength",
            strengths,
            "For the flagged changes. The lower strengths had few episodes, so what it tolerates is an estimate.",
        ),
        Table(
            TABLES[2],
            "Its inputs",
            inputs,
            "A swapped input comes from another episode. Influence is how far an output moves with another frame's "
            "input, or without one that never changes, as a share of how far it differs between frames. "
            "Needing an input is no shortcut.",
        ),
    ]
    if "against" in result:
        found.insert(0, _before_and_after(result["against"]))
    return [table for table in found if table.rows]


def _before_and_after(against: BeforeAfter) -> Table:
    rows = [
        {
            "change": name,
            "trained on": one.get("trained", ""),
            "before": number(one["before"]),
            "after": number(one["after"]),
            "gain": bracketed(one["gain"], one["ci95"], signed=True),
        }
        for name, one in {"none": against["unchanged"], **against["factors"]}.items()
    ]
    note = (
        f"Each row has {against['episodes']} pairs of episodes, and its own 95% interval. A gain under a change that "
        "was trained on is teaching to the test, so look at the others too."
    )
    return Table(TABLES[3], "Before and after", rows, note)


def remedy_as_text(remedy: Remedy | None) -> str:
    if not remedy:
        return ""
    train, compare = (textwrap.indent(text, "    ") for text in (remedy["train"], remedy["compare"]))
    return f"To train that away, {remedy['how']}:\n\n{train}\n\nThen compare before and after:\n\n{compare}"


def early_stops(result: ShortcutsResult) -> str:
    """Explains a success rate that was corrected for an early stop, if there is one."""
    factors = result["factors"] if result["measure"] == "success" else {}
    return early_stop_note((one["score"], one["episodes"]) for one in factors.values())


def shortcuts_as_text(found: Shortcuts) -> str:
    result = found.result
    points = [*notable(result["checked"]), early_stops(result)]
    return as_text(tables(result), points, f"Verdict: {result['verdict']}", remedy_as_text(found.remedy))


def write_shortcuts(out: Path, name: str, found: Shortcuts) -> None:
    """Writes the JSON, page, charts and tables into the folder `out`. `name` is the policy's."""
    result = found.result
    write_analysis(
        out / "shortcuts",
        name,
        result,
        tables(result),
        charts={stem: save_figure(out / stem, figure) for stem, draw in CHARTS.items() if (figure := draw(result))},
        pictures=shown_changes(found),
        regions={caption: picture_uri(picture) for caption, picture in found.regions.items()},
        early_stops=early_stops(result),
    )


def shown_changes(found: Shortcuts) -> list[ShownChange]:
    """For a page: each change that shows in a first frame, with its figures. The most harmful come first."""
    result, shown = found.result, []
    for name, one in result["factors"].items():
        if example := found.examples.get(name):
            scores = (as_figure(score, result["measure"]) for score in (one["score"] + one["drop"], one["score"]))
            caption = f"{result['measure'].capitalize()} goes from {' to '.join(scores)}."
            if one.get("tolerates"):
                caption += f" It seems to tolerate {one['tolerates']}."
            if one["flagged"] and example.is_worse:
                caption += f" This is episode {example.episode}, in which it did worse."
            pair = picture_uri(example.before), picture_uri(example.after)
            shown.append(ShownChange(name, one["description"], one["flagged"], caption, *pair))
    return shown


def _drop(one: Comparison) -> str:
    return bracketed(one["drop"], one["ci95"], signed=True)


def _chart(result: ShortcutsResult) -> Figure:
    factors = result["factors"]
    figure = Figure((NARROW, 1.2 + 0.26 * len(factors)), layout="constrained")
    panel = figure.subplots()
    for place, one in enumerate(factors.values()):
        panel.barh(place, one["drop"], color=FLAGGED if one["flagged"] else PLAIN)
        panel.plot(one["ci95"], [place, place], color="black", linewidth=1)
    panel.axvline(0, color="black", linewidth=0.5)
    if result["baseline"] > 0:  # so that a small drop looks small
        panel.axvline(result["baseline"], color="black", linestyle=":", label="all of it")
        panel.legend(fontsize=9, loc="lower right")
    panel.set_yticks(range(len(factors)), [literal(name) for name in factors])
    panel.set(xlabel=f"drop in {result['measure']} (orange: flagged)", ylim=(len(factors) - 0.4, -0.6))
    return figure


def _strengths_chart(result: ShortcutsResult) -> Figure | None:
    """The score against each flagged change's strength."""
    graded = {name: one["strengths"] for name, one in result["factors"].items() if "strengths" in one}
    if not graded:
        return None
    columns = min(4, len(graded))
    rows = math.ceil(len(graded) / columns)
    figure = Figure((0.6 + 2 * columns, 0.5 + 1.6 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for panel, (name, levels) in zip(panels, graded.items()):
        strengths, scores = ([level[key] for level in levels] for key in ("strength", "score"))
        ends = np.array([level["score"] + level["drop"] - np.array(level["ci95"]) for level in levels])
        ends = ends.clip(0, 1) if result["measure"] == "success" else ends
        panel.plot([0, *strengths], [result["baseline"], *scores], "o-", color=FLAGGED, markersize=4)
        panel.vlines(strengths, *ends.T, color="black", linewidth=0.8)
        panel.set_title(literal(name), fontsize=10)
    for panel in panels[len(graded) :]:
        panel.set_visible(False)
    figure.supxlabel("strength of the change", fontsize=10)
    figure.supylabel(result["measure"], fontsize=10)
    return figure


def _against_chart(result: ShortcutsResult) -> Figure | None:
    """Both policies' scores under each change."""
    if "against" not in result:
        return None
    gains = {"nothing": result["against"]["unchanged"], **result["against"]["factors"]}
    figure = Figure((6, 1.3 + 0.36 * len(gains)), layout="constrained")
    panel, places = figure.subplots(), np.arange(len(gains))
    panel.barh(places - 0.2, [one["before"] for one in gains.values()], 0.4, color=PLAIN, label="before")
    panel.barh(places + 0.2, [one["after"] for one in gains.values()], 0.4, color="#0072b2", label="after")
    trained = {"yes": " (trained on)", "a like one": " (trained on its like)"}
    panel.set_yticks(places, [literal(name) + trained.get(one.get("trained", ""), "") for name, one in gains.items()])
    panel.set(xlabel=result["measure"], ylim=(len(gains) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


CHARTS = {"shortcuts": _chart, "shortcuts_strengths": _strengths_chart, "shortcuts_against": _against_chart}
FILES = ("shortcuts.html", "shortcuts.json", *figure_files(*CHARTS), *table_files(*TABLES))
