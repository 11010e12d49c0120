"""`inspect`: runs whichever analyses suit a policy, and answers four questions about it on one page."""

from __future__ import annotations

import math
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Optional, Sequence

from pydantic import Field

from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.contracts.errors import OutOfTime
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.explain.audit.procedure import Audit, AuditOptions, audit
from isaac_maskppo.explain.episodes import ExplainOptions, explain_episodes, plan_episodes
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.explain.forecast.procedure import Forecast, forecast
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS, choose_methods
from isaac_maskppo.explain.options import EpisodeOptions, FactorOptions, PlayOptions
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions, Shortcuts, find_shortcuts
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.reports.audit import write_audit
from isaac_maskppo.reports.explorer import write_explorer
from isaac_maskppo.reports.forecast import write_forecast
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.reports.overview import (
    FILES,
    PAGES,
    Answer,
    InspectResult,
    of_breaking,
    of_looking,
    of_next_step,
    of_trust,
    overview_as_text,
    write_overview,
)
from isaac_maskppo.reports.shortcuts import write_shortcuts

QUICK_METHODS = ("gradient_x_activation", "gradcam")
EPISODES_SHOWN, STEPS_SHOWN = 4, 100
SLOW_FRAMES = 24
FOR_THE_AUDIT = 0.35  # of the budget


class InspectOptions(FactorOptions, EpisodeOptions):
    minutes: Optional[float] = Field(None, gt=0, le=10_000)


def run_inspect(subject: Subject, options: InspectOptions, out: str | Path | None) -> InspectResult:
    """Audits the quickest good maps, shows the best, and looks for what breaks the policy. It prints its progress."""
    started, seconds = time.monotonic(), 60 * (options.minutes or math.inf)
    subject = subject.only(options.episode)
    writer = Writer("inspect", options.overwrite, options, subject.inputs)
    earlier = [f"{Path(page).parent}/*" for page in PAGES.values()]
    with output_folder(out, FILES, writer, earlier) as folder:
        with Inspection.opened(subject, options, 1) as opened:
            attempts = _methods_to_try(opened)
        print("1 of 3: testing its maps", flush=True)
        audited = _audited(replace(subject, deadline=started + FOR_THE_AUDIT * seconds), options, attempts)
        if audited:
            write_audit(_folder_of(folder, "audit"), subject.name, audited, has_shortcuts=False)

        print("2 of 3: showing some episodes", flush=True)
        method = METHODS[audited.best] if audited else attempts[0][0]
        looking = _shown(subject, options, method, audited, _folder_of(folder, "explain"))

        print("3 of 3: looking for what breaks it", flush=True)
        found = _what_breaks(replace(subject, deadline=started + seconds), options, folder)

        answers = {"looks_at": looking, "trust": of_trust(audited), "breaks": of_breaking(found)}
        answers["next"] = of_next_step(audited, found)
        result = write_overview(folder, opened, answers, audited, found)
    print(f"\n{overview_as_text(result, found)}\n\nOpen {out}/index.html")
    return result


def _methods_to_try(inspection: Inspection) -> list[list[Method]]:
    """The policy's own mask, or else the quick methods and then, if none of those passes, one that always works."""
    if has_policy_mask(inspection.agent):
        return [[METHODS["mask"]]]
    allowed = choose_methods(None, inspection.agent, baselines=False).methods
    quick = [method for method in allowed if method.name in QUICK_METHODS]
    return [*([quick] if quick else []), [METHODS["occlusion"]]]


def _audited(subject: Subject, options: InspectOptions, attempts: Sequence[list[Method]]) -> Audit | None:
    """The first audit that approves a map, or else the last that there was time for."""
    found = None
    with suppress(OutOfTime):
        for methods in attempts:
            checks = ["localisation", "deletion", "randomisation"]
            found = audit(subject, AuditOptions.parse({**_shared(options), "methods": methods, "checks": checks}))
            if found.result["verdict"]["outcome"] == "holds":
                break
    return found


def _shown(subject: Subject, options: InspectOptions, method: Method, audited: Audit | None, folder: Path) -> Answer:
    """Writes the page of episodes into `folder`, and says from those what the policy looks at."""
    count = 1 if method.slow or options.minutes else min(EPISODES_SHOWN, subject.budget.explained)
    keys = {**_shared(options), "episodes": count, "methods": [method], "frames": SLOW_FRAMES}
    settings = ExplainOptions.parse(keys)
    steps = STEPS_SHOWN if options.minutes else None
    with Inspection.opened(subject, settings, count, steps) as opened, tempfile.TemporaryDirectory() as scratch:
        explained = explain_episodes(opened, plan_episodes(opened, settings), Path(scratch))
        write_explorer(folder / "index.html", explained)
        return of_looking(explained, audited)


def _what_breaks(subject: Subject, options: InspectOptions, folder: Path) -> Shortcuts | Forecast | None:
    """By play where that is possible, and else from the recording. None if the time ran out before any finding."""
    keys = {**_shared(options), "factors": options.factors, "fail_under": options.fail_under}
    with suppress(OutOfTime):
        if subject.budget.is_recorded:
            foreseen = forecast(subject, ForecastOptions.parse(keys))
            write_forecast(_folder_of(folder, "forecast"), subject.name, foreseen)
            return foreseen
        found = find_shortcuts(subject, ShortcutOptions.parse(keys))
        write_shortcuts(_folder_of(folder, "shortcuts"), subject.name, found)
        return found
    return None


def _shared(options: InspectOptions) -> dict[str, object]:
    return {key: getattr(options, key) for key in PlayOptions.model_fields}


def _folder_of(folder: Path, analysis: str) -> Path:
    own = (folder / PAGES[analysis]).parent
    own.mkdir()
    return own
