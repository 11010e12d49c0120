"""Plays the comparisons, and gathers what `shortcuts.json` holds."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Callable, List, NamedTuple, Optional, Sequence

import numpy as np
import torch
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Agent, has_ability
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import spaces_by_name
from isaac_maskppo.contracts.task import Varied
from isaac_maskppo.explain.evidence import FALSE_ALARMS
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.before_after import before_and_after
from isaac_maskppo.explain.shortcuts.comparison import ALL_CLEAR, Judge, random_play, scale_of
from isaac_maskppo.explain.shortcuts.factors import at_strength, build_factors, named_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.shortcuts.result import Comparison, InputUse, Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.verdict import conclude
from isaac_maskppo.explain.trials import BLOCK, UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of, score_estimate
from isaac_maskppo.utils.privacy import without_private_paths
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.validation import one_or_many
from isaac_maskppo.utils.wording import counted
from isaac_maskppo.vision.disturbances import blanking

LOOKS = (16, 24, 32, 48, 64, 96)
MOST_EPISODES = 128  # of a comparison that stays undecided
GAME_STEPS = 400
WEAKER = (0.25, 0.5)  # the other strengths, for a factor of the task's that matters at 1
NO_INFLUENCE = 0.05


class ShortcutOptions(FactorOptions):
    episodes: Optional[int] = Field(None, ge=2, le=100_000)
    trained_on: Optional[List[str]] = None

    _many_trained = field_validator("trained_on", mode="before")(one_or_many)


class Shortcuts(NamedTuple):
    result: ShortcutsResult
    pictures: dict[str, np.ndarray]  # (H, W, 3) uint8: a first frame `unchanged`, and under each factor
    remedy: Remedy | None  # with the paths that the result's leaves out


def find_shortcuts(inspection: Inspection, options: ShortcutOptions, against: Inspection | None = None) -> Shortcuts:
    """Opens `inspection`, and plays its policy with each of the changes of `options`. It prints its progress."""
    say = progress_printer()
    distinct = inspection.budget.distinct
    if inspection.budget.is_recorded:
        raise UserError(
            "Shortcuts are found by playing, and a recording cannot be played. Give a task, or use `forecast`."
        )
    inspection.check_distinct(options.episodes)
    side_by_side = options.episodes or options.num_envs or BLOCK
    with inspection.opened(options, side_by_side, GAME_STEPS if distinct else None) as opened:
        trials = Trials(opened, options.episodes)
        looks = trials.looks(LOOKS, options.episodes or min(MOST_EPISODES, distinct or MOST_EPISODES))
        return trials.run(
            partial(_search, trials, looks, options, against and against.on(opened.task, opened.seed), say)
        )


def _search(
    trials: Trials, looks: list[int], options: ShortcutOptions, against: Inspection | None, say: Callable[[str], None]
) -> Shortcuts:
    inspection = trials.inspection
    task = inspection.task
    names = named_factors(inspection, options.factors)
    trained_on = _trained_on(inspection, options)
    count = counted(looks[0], "held-out episode") if len(looks) == 1 else f"{looks[0]} to {looks[-1]} held-out episodes"
    say(f"Playing {count} on {task.backend}, and again with each change.")
    watcher = InputWatcher(inspection.seed)
    records = trials.records(UNDISTURBED, looks[0], watcher)
    inspection.read_cameras(watcher.footage)
    factors, skipped = build_factors(inspection, names, bool(options.factors))
    if all(record.get("at_step_limit") and not record["score"] for record in records):
        looks = looks[:1]  # more would show no more
    by_chance = random_play(trials, looks)
    inputs = list(spaces_by_name(task.observation_space))
    of_inputs = [Condition(f"blank {name}", edit=partial(blanking, name)) for name in inputs]
    varying = [name for name in inputs if not watcher.is_constant(name)]  # or a swap is no change
    of_inputs += [Condition(f"swap {name}", edit=partial(watcher.swapping, name, task.num_envs)) for name in varying]
    judge = Judge(trials, looks, scale_of(records, by_chance), len(factors) + len(of_inputs))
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
    by_input = {name: _of_input(name, found, watcher, inspection.steady_agent) for name in inputs}
    pictures = {name: _first_picture(inspection, one.condition) for name, one in factors.items()}
    pictures["unchanged"] = _first_picture(inspection, UNDISTURBED)
    result: ShortcutsResult = {
        "episodes": episodes,
        "paired": trials.are_paired,
        "seed": inspection.seed,
        "measure": "success" if judge.scale.binary else "score",
        "baseline": float(usual.mean()),
        "baseline_ci95": interval_of(score_estimate(usual, judge.scale.binary)),
        "random_play": None if by_chance is None else float(by_chance.scores.mean()),
        "beats_random_play": None if by_chance is None else by_chance.is_worse,
        "share_cut_short": float(np.mean([record.get("at_step_limit", False) for record in records])),
        "false_alarm_rate": FALSE_ALARMS,
        "factors": {name: found[name] for name in sorted(factors, key=lambda name: -found[name]["drop"])},
        "inputs": by_input,
        "unused_inputs": [name for name, one in by_input.items() if one["unused"]],
        "skipped": skipped,
        "caveat": judge.caveat(found[name] for name in factors),
        "checked": [*inspection.checked(), *trials.checked()],
        "provenance": inspection.provenance(task, inspection.seed),
    }
    if against:
        conditions = {name: factors[name].condition for name in result["factors"]}
        result["against"] = before_and_after(trials, against, conditions, trained_on, judge.scale, say)
        result["provenance"]["against"] = {"policy": without_private_paths(against.given), "sha256": against.sha256}
    harmful = [name for name, one in result["factors"].items() if one["flagged"] or one["outcome"] == "fails"]
    result["remedy"] = remedy_for(inspection, harmful, is_public=True)
    result = conclude(result, options.fail_under, options.game_steps is not None)
    return Shortcuts(result, pictures, remedy_for(inspection, harmful))


def _trained_on(inspection: Inspection, options: ShortcutOptions) -> Sequence[str] | None:
    if options.trained_on is None:
        return inspection.lineage.trained_on if inspection.lineage else None
    return named_factors(inspection, options.trained_on) if options.trained_on else []


def _by_strength(judge: Judge, task: Varied, name: str, at_full: Comparison) -> list[Comparison]:
    found = {strength: judge.measure(at_strength(task, name, strength), judge.looks[0]) for strength in WEAKER}
    found[1.0] = {"episodes": at_full["episodes"], "score": at_full["score"], "drop": at_full["drop"]}
    found[1.0]["ci95"] = at_full["ci95"]
    return [{"strength": strength, **one} for strength, one in found.items()]


def _of_input(name: str, found: dict[str, Comparison], watcher: InputWatcher, agent: Agent) -> InputUse:
    """A score that does not drop is too little: a poor policy's never does. The outputs must not move either."""
    blank = found.get(f"blank {name}")
    swap = found.get(f"swap {name}")
    constant = watcher.is_constant(name)
    influence = watcher.influence(agent, name) if blank and has_ability(agent, Agent) else None
    is_needless = constant and blank is not None and blank["kept_at_least"] >= ALL_CLEAR
    is_ignored = influence is not None and influence <= NO_INFLUENCE
    unused = (is_needless or is_ignored) and not any(one["flagged"] for one in (blank, swap) if one)
    return {"blank": blank, "swap": swap, "constant": constant, "influence": influence, "unused": unused}


def _first_picture(inspection: Inspection, condition: Condition) -> np.ndarray:
    task = inspection.task
    with seeded(inspection.seed), condition.setting():
        task.begin_evaluation(inspection.seed, 1)
        obs = task.reset()["obs"]
        if edit := condition.edit():
            obs = edit(obs, torch.zeros(task.num_envs, dtype=torch.long))
    return next(iter(inspection.grids)).shown(obs, 0)
