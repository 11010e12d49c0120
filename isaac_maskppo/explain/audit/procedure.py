"""Runs the chosen checks, and gathers what `audit.json` holds."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable, List, Literal, Optional, Sequence, get_args

import numpy as np
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Masked, Weighted, has_policy_mask, is_sealed
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.files import write_json
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.contracts.task import Editable, Recorded, Segmented
from isaac_maskppo.contracts.tree import Tree
from isaac_maskppo.contracts.validation import any_case, one_or_many
from isaac_maskppo.explain.audit.counterfactual import counterfactual
from isaac_maskppo.explain.audit.deletion import TOP_FIFTH, Fill, Terms, deletion, point_at
from isaac_maskppo.explain.audit.open_loop import open_loop_deletion
from isaac_maskppo.explain.audit.randomisation import randomisation
from isaac_maskppo.explain.audit.seal import blanked_play, changes_outside
from isaac_maskppo.explain.audit.survey import survey
from isaac_maskppo.explain.audit.timing import time_per_map
from isaac_maskppo.explain.audit.verdict import LEAST_TO_JUDGE, judge
from isaac_maskppo.explain.evaluation import are_successes, budget_of
from isaac_maskppo.explain.intervals import score_estimate
from isaac_maskppo.explain.maps.methods import METHODS, choose_methods
from isaac_maskppo.explain.showing import MapOptions
from isaac_maskppo.explain.subject import PlayOptions, Stage, Subject
from isaac_maskppo.models.policy import invert
from isaac_maskppo.reports.audit import FILES, audit_as_text, write_audit_page
from isaac_maskppo.reports.outputs import output_folder

Check = Literal["localisation", "deletion", "inversion", "randomisation", "counterfactual", "seal"]
CHECKS: tuple[Check, ...] = get_args(Check)
GAME_STEPS = 400  # for Atari
STEPS, LEAST_EPISODES, MOST_EPISODES = 1600, 8, 200  # of each condition, where the task names no number
SLOW_DELETION_FRAMES = 3  # for each of `frames`


class CheckOptions(PlayOptions):
    checks: Optional[List[Check]] = Field(None, min_length=1)
    fill: Fill = "mean"

    _lower_fill = field_validator("fill", mode="before")(any_case)

    @field_validator("checks", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        names = one_or_many(value)
        return [str(name).lower().replace("ization", "isation") for name in names] if isinstance(names, list) else names


class AuditOptions(CheckOptions, MapOptions):
    slow_deletion: bool = False


def run_audit(stage: Stage, out: str | Path | None, options: AuditOptions) -> Tree:
    budget, started = stage.budget, time.monotonic()
    episodes = options.episodes or budget.audited
    if budget.distinct and episodes and episodes > budget.distinct:
        raise UserError(
            f"Only {budget.distinct} of this task's episodes differ, and more would repeat. Lower episodes."
        )

    def say(stage: str) -> None:
        print(f"[{time.monotonic() - started:4.0f} s] Measuring {stage}", flush=True)

    steps = GAME_STEPS if (budget.distinct or 0) > 1 else None
    with output_folder(out, FILES, options.overwrite) as folder:
        with stage.opened(options, episodes or budget.side_by_side, steps) as subject:
            episodes = episodes or subject.episodes_within(STEPS, LEAST_EPISODES, MOST_EPISODES)
            result = {"checkpoint": stage.origin["policy"], "simulator": subject.task.backend}
            result.update(
                audit(subject, episodes, options, say), provenance=stage.provenance(subject.task, subject.seed)
            )
        write_json(folder / "audit.json", result)
        write_audit_page(folder, stage.name, result)
    print(f"\nWrote {out}/audit.html and audit.json\n\n{audit_as_text(result)}")
    return result


def audit(subject: Subject, episodes: int, options: AuditOptions, say: Callable[[str], None] = print) -> Tree:
    task, agent, recorded = subject.task, subject.agent, isinstance(subject.task, Recorded)
    methods, skipped_methods = choose_methods(options.methods, agent, baselines=True)
    of_policy = [method for method in methods if method.name != "mask" or has_policy_mask(agent)]
    wanted = options.checks or [check for check in CHECKS if check != "seal" or is_sealed(agent)]
    impossible = _impossible(subject, of_policy)
    if options.edit.kind and "counterfactual" in impossible:
        raise UserError("This task cannot be edited. Leave out edit.")
    checks = [check for check in wanted if check not in impossible]
    edits = []
    if "counterfactual" in checks and isinstance(task, Editable):
        edits = [task.edit(one) for one in ([options.edit.request] if options.edit.request else task.default_edits())]

    say("maps in the recording" if recorded else f"maps in {episodes} undisturbed episodes on {task.backend}")
    seen = survey(subject, methods, episodes, options.frames, "localisation" in checks)
    binary, times = are_successes(seen.records), time_per_map(methods, seen.samples[0].probes)
    measure = "success" if binary else "score"
    result: Tree = {
        "episodes": episodes,
        "frames": seen.frames,
        "seed": subject.seed,
        "checks": checks,
        "skipped": {**{check: impossible[check] for check in wanted if check in impossible}, **skipped_methods},
        "measure": measure,
        "undisturbed": None if recorded else score_estimate([record["score"] for record in seen.records], binary),
        "seconds_per_plain_forward": times["plain"],
        "titles": {method.name: method.label for method in (*METHODS.values(), *methods)},
        "baselines": [method.name for method in (METHODS["random"], *methods) if method.baseline],
        "methods": {name: {**figures, "seconds_per_map": times[name]} for name, figures in seen.methods.items()},
    }
    if "deletion" in checks and recorded:
        say("how far deletion moves the outputs")
        result.update(
            fill=options.fill, open_loop=open_loop_deletion(seen.samples, of_policy, options.fill, subject.seed)
        )
    elif "deletion" in checks:
        steps = seen.frames / episodes if budget_of(task).audited else subject.episode_steps
        only_slow = all(method.slow or method.baseline for method in of_policy)  # then the verdict rests on those
        affordable = max(LEAST_TO_JUDGE if only_slow else 2, int(SLOW_DELETION_FRAMES * options.frames / steps))
        terms = Terms(episodes, None if options.slow_deletion else min(episodes, affordable), options.fill, binary)
        result.update(fill=options.fill, deletion=deletion(subject, of_policy, terms, say))
        for name, curves in result["deletion"].get("cells", {}).items():
            key, fifth = f"{measure}_drop_{'top' if name == 'mask' else name}20", point_at(curves, TOP_FIFTH)
            result["methods"]["mask"][key], result["methods"]["mask"]["ci95"][key] = fifth["mean"], fifth["ci95"]
    if "inversion" in checks and isinstance(agent, Masked):
        say("inversion")
        result["inversion"] = score_estimate(subject.scores(episodes, agent.with_policy_mask(invert)), binary)
    if "randomisation" in checks and isinstance(agent, Weighted):
        say("weight randomisation")
        result["randomisation"] = randomisation(agent, seen.samples, of_policy, subject.seed)
    if "seal" in checks:
        say("the seal")
        result["seal"] = {"fill": options.fill, **changes_outside(seen.samples, options.fill)}
        if not recorded:
            undisturbed = np.array([record["score"] for record in seen.records])
            result["seal"].update(blanked_play(subject, undisturbed, options.fill, binary))
    if edits:
        say("counterfactual edits")
        result["counterfactual"] = [counterfactual(subject, episodes, edit, binary) for edit in edits]
    return {**result, "verdict": judge(result)}


def _impossible(subject: Subject, methods: Sequence[Method]) -> dict[str, str]:
    """The checks that lack an ability, and why."""
    task, reasons = subject.task, {}
    if not isinstance(task, Segmented):
        reasons["localisation"] = "no segmentation says where the target is"
    if not any(method.name == "mask" for method in methods):
        reasons["inversion"] = "no policy mask is being audited"
    elif isinstance(task, Recorded):
        reasons["inversion"] = "a recording has no score"
    if not isinstance(subject.agent, Weighted):
        reasons["randomisation"] = "this policy's weights are out of reach"
    if not isinstance(task, Editable):
        reasons["counterfactual"] = "this task cannot be edited"
    if not is_sealed(subject.agent):
        reasons["seal"] = "this policy is not sealed"
    return reasons
