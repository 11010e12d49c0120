"""Plays the comparisons, and gathers what `shortcuts.json` holds."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Callable, List, NamedTuple, Optional, Sequence

import numpy as np
import torch
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Agent, has_ability
from isaac_maskppo.contracts.errors import NotFinite, UserError, counted
from isaac_maskppo.contracts.task import Varied
from isaac_maskppo.explain.evidence import FALSE_ALARMS, PairedTest
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.comparison import ALL_CLEAR, Judge, before_and_after, play_control, scale_of
from isaac_maskppo.explain.shortcuts.factors import at_strength, build_factors, named_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.shortcuts.result import Comparison, Control, InputUse, Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.verdict import conclude
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import BLOCK, UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of, score_estimate
from isaac_maskppo.utils.privacy import without_private_paths
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.validation import one_or_many
from isaac_maskppo.vision.disturbances import blanking

LOOKS = (16, 24, 32, 48, 64, 96)
MOST_EPISODES = 128  # of a comparison that stays undecided
GAME_STEPS = 400
WEAKER = (0.25, 0.5)  # the other strengths, for a factor of the task's that matters at 1
NO_INFLUENCE, SLIGHT_INFLUENCE = 1e-5, 0.05


class ShortcutOptions(FactorOptions):
    episodes: Optional[int] = Field(None, ge=2, le=100_000)
    trained_on: Optional[List[str]] = None

    _many_trained = field_validator("trained_on", mode="before")(one_or_many)


class Shortcuts(NamedTuple):
    result: ShortcutsResult
    pictures: dict[str, np.ndarray]  # (H, W, 3) uint8: a first frame `unchanged`, and under each factor
    remedy: Remedy | None  # with the paths that the result's leaves out


def find_shortcuts(subject: Subject, options: ShortcutOptions, against: Subject | None = None) -> Shortcuts:
    """Opens `subject`, and plays its policy with each of the changes of `options`. It prints its progress."""
    say = progress_printer()
    distinct = subject.budget.distinct
    if subject.budget.is_recorded:
        raise UserError(
            "Shortcuts are found by playing, and a recording cannot be played. Give a task, or use `forecast`."
        )
    subject.check_distinct(options.episodes)
    side_by_side = options.episodes or options.num_envs or BLOCK
    with Inspection.opened(subject, options, side_by_side, GAME_STEPS if distinct else None) as opened:
        trials = Trials(opened, options.episodes)
        looks = trials.looks(LOOKS, options.episodes or min(MOST_EPISODES, distinct or MOST_EPISODES))
        return trials.run(partial(_search, trials, looks, options, opened.beside(against) if against else None, say))


def _search(
    trials: Trials, looks: list[int], options: ShortcutOptions, against: Inspection | None, say: Callable[[str], None]
) -> Shortcuts:
    inspection = trials.inspection
    task = inspection.task
    names = named_factors(inspection, options.factors)
    trained_on = _trained_on(inspection, options)
    count = counted(looks[0], "held-out episode") if len(looks) == 1 else f"{looks[0]} to {looks[-1]} held-out episodes"
    say(f"Playing {count} on {task.backend}, and again with each change.")
    watcher = InputWatcher(task.observation_space, inspection.seed)
    records = trials.records(UNDISTURBED, looks[0], watcher)
    inspection.observe(watcher.footage, names)
    factors, skipped = build_factors(inspection, names, bool(options.factors))
    if all(record.get("at_step_limit") and not record["score"] for record in records):
        looks = looks[:1]  # more would show no more
    inputs = list(inspection.setup.inputs)
    of_inputs = [_blank([name]) for name in inputs]
    of_inputs += [_swap([name], watcher, task.num_envs) for name in inputs if watcher.differs_between_episodes(name)]
    wrong_pictures, control = _control(trials, looks, watcher)
    judge = Judge(trials, looks, scale_of(records, control.changed), len(factors) + len(of_inputs))
    found: dict[str, Comparison] = {}

    def compare(name: str, condition: Condition, fail_under: float | None = None) -> None:
        found[name] = one = judge.compare(condition, fail_under)
        say(f"{name}: {one['score']:.2f}, from {one['score'] + one['drop']:.2f}, in {one['episodes']} episodes")

    for name, factor in factors.items():
        compare(name, factor.condition, options.fail_under)
        found[name].update({"description": factor.description, "advice": factor.advice})
    for condition in of_inputs:
        with suppress(NotFinite):  # a policy may divide by a blank picture's deviation
            compare(condition.name, condition)
    judge.flag(found, options.fail_under)
    if isinstance(task, Varied):
        for name in (name for name in factors if name in task.factors() and found[name]["flagged"]):
            say(f"{name}, at lower strengths")
            found[name]["strengths"] = _by_strength(judge, task, name, found[name])
    episodes = max(one["episodes"] for one in found.values())
    records = trials.records(UNDISTURBED, episodes)
    usual = np.array([record["score"] for record in records])
    by_input = {name: _of_input(name, found, watcher, inspection) for name in inputs}
    pictures = {name: _first_picture(inspection, one.condition) for name, one in factors.items()}
    pictures["unchanged"] = _first_picture(inspection, UNDISTURBED)
    result: ShortcutsResult = {
        "episodes": episodes,
        "paired": trials.are_paired,
        "seed": inspection.seed,
        "measure": "success" if judge.scale.binary else "score",
        "baseline": float(usual.mean()),
        "baseline_ci95": interval_of(score_estimate(usual, judge.scale.binary)),
        "control": _judged(wrong_pictures, control, judge.scale.floor, options.fail_under),
        "share_cut_short": float(np.mean([record.get("at_step_limit", False) for record in records])),
        "false_alarm_rate": FALSE_ALARMS,
        "factors": {name: found[name] for name in sorted(factors, key=lambda name: -found[name]["drop"])},
        "inputs": by_input,
        "unused_inputs": [name for name, one in by_input.items() if one["unused"]],
        "skipped": skipped,
        "caveat": judge.caveat(found[name] for name in factors),
        "setup": inspection.setup.as_record(),
        "checked": [*inspection.checked(), *trials.checked()],
        "provenance": inspection.provenance,
    }
    if against:
        conditions = {name: factors[name].condition for name in result["factors"]}
        result["against"] = before_and_after(trials, against, conditions, trained_on, judge.scale, say)
        result["provenance"]["against"] = {
            "policy": without_private_paths(against.subject.given),
            "sha256": against.subject.sha256,
        }
    harmful = [name for name, one in result["factors"].items() if one["flagged"] or one["outcome"] == "fails"]
    result["remedy"] = remedy_for(inspection, harmful, is_public=True)
    result = conclude(result, options.fail_under, options.game_steps is not None, bool(options.factors))
    return Shortcuts(result, pictures, remedy_for(inspection, harmful))


def _trained_on(inspection: Inspection, options: ShortcutOptions) -> Sequence[str] | None:
    if options.trained_on is None:
        return inspection.subject.lineage.trained_on if inspection.subject.lineage else None
    return named_factors(inspection, options.trained_on) if options.trained_on else []


def _by_strength(judge: Judge, task: Varied, name: str, at_full: Comparison) -> list[Comparison]:
    found = {strength: judge.measure(at_strength(task, name, strength), judge.looks[0]) for strength in WEAKER}
    found[1.0] = {"episodes": at_full["episodes"], "score": at_full["score"], "drop": at_full["drop"]}
    found[1.0]["ci95"] = at_full["ci95"]
    return [{"strength": strength, **one} for strength, one in found.items()]


def _blank(names: Sequence[str]) -> Condition:
    return Condition(f"blank {', '.join(names)}", edit=partial(blanking, *names))


def _swap(names: Sequence[str], watcher: InputWatcher, num_envs: int) -> Condition:
    return Condition(f"swap {', '.join(names)}", edit=partial(watcher.swapping, names, num_envs))


def _control(trials: Trials, looks: Sequence[int], watcher: InputWatcher) -> tuple[str, PairedTest]:
    """Plays with another episode's pictures in every camera, or with blank ones if all episodes look alike."""
    inspection = trials.inspection
    names = [camera.name for camera in inspection.setup.cameras or inspection.setup.pictures]
    if not any(map(watcher.differs_between_episodes, names)):
        with suppress(NotFinite):
            return "blank pictures", play_control(trials, looks, _blank(names))
    return "another episode's pictures", play_control(trials, looks, _swap(names, watcher, inspection.task.num_envs))


def _judged(description: str, test: PairedTest, floor: float, fail_under: float | None) -> Control:
    score, baseline = test.mean(test.changed), test.mean(test.control)
    is_large = score - floor < max(ALL_CLEAR, fail_under or 0) * (baseline - floor)
    registers = test.p <= FALSE_ALARMS and is_large
    return {"description": description, "score": score, "baseline": baseline, "registers": registers}


def _of_input(name: str, found: dict[str, Comparison], watcher: InputWatcher, inspection: Inspection) -> InputUse:
    """A score that does not drop is too little to call an input unused, since a poor policy's never does."""
    blank, swap, agent = found.get(f"blank {name}"), found.get(f"swap {name}"), inspection.steady_agent
    tests = [one for one in (blank, swap) if one]
    is_flagged = any(one["flagged"] for one in tests)
    needless = bool(tests) and not is_flagged and all(one["kept_at_least"] >= ALL_CLEAR for one in tests)
    influence = watcher.influence(agent, name) if blank and has_ability(agent, Agent) else None
    # A target differs between frames mostly because the state does, which makes any other input's share look slight.
    most = SLIGHT_INFLUENCE if needless and inspection.setup.action.kind != "absolute" else NO_INFLUENCE
    return {
        "blank": blank,
        "swap": swap,
        "constant": watcher.is_constant(name),
        "influence": influence,
        "unused": influence is not None and influence <= most and not is_flagged,
        "needless": needless,
    }


def _first_picture(inspection: Inspection, condition: Condition) -> np.ndarray:
    task = inspection.playable
    with seeded(inspection.seed), condition.setting():
        task.begin_evaluation(inspection.seed, 1)
        obs = task.reset()["obs"]
        if edit := condition.edit():
            obs = edit(obs, torch.zeros(task.num_envs, dtype=torch.long))
    return next(iter(inspection.setup.cameras or inspection.grids)).shown(obs, 0)
