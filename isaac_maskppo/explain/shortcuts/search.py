"""Plays the comparisons, and gathers what `shortcuts.json` holds."""

from __future__ import annotations

import math
from contextlib import ExitStack, suppress
from functools import partial
from typing import Callable, List, Mapping, NamedTuple, Optional, Sequence

import numpy as np
import torch
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Agent, has_ability
from isaac_maskppo.contracts.errors import NotFinite, OutOfTime, UserError, counted
from isaac_maskppo.contracts.factor import Factor
from isaac_maskppo.explain.evidence import FALSE_ALARMS, PairedTest
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.comparison import ALL_CLEAR, Judge, before_and_after, play_control, scale_of
from isaac_maskppo.explain.shortcuts.factors import Change, build_factors, named_factors, opened_factors
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.shortcuts.result import Comparison, Control, InputUse, Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.verdict import OUT_OF_TIME, conclude
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import BLOCK, UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of, score_estimate
from isaac_maskppo.utils.pictures import side_by_side
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.validation import one_or_many
from isaac_maskppo.vision.disturbances import blanking

LOOKS = (16, 24, 32, 48, 64, 96)
MOST_EPISODES = 128  # of a comparison that stays undecided
GAME_STEPS = 400
WEAKER = (0.25, 0.5)  # the other strengths, for a factor that is flagged at 1
NO_INFLUENCE, SLIGHT_INFLUENCE = 1e-5, 0.05


class ShortcutOptions(FactorOptions):
    episodes: Optional[int] = Field(None, ge=2, le=100_000)
    trained_on: Optional[List[str]] = None

    _many_trained = field_validator("trained_on", mode="before")(one_or_many)


class Example(NamedTuple):
    """An episode's first frame, (H, W, 3) uint8, without and with a change."""

    episode: int
    before: np.ndarray
    after: np.ndarray
    is_worse: bool  # whether the episode then scored less


class Shortcuts(NamedTuple):
    result: ShortcutsResult
    examples: dict[str, Example]  # by factor
    regions: dict[str, np.ndarray]  # by caption: some frames with the surface marked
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
    num_envs = options.episodes or options.num_envs or BLOCK
    steps = GAME_STEPS if distinct else None
    with Inspection.opened(subject, options, num_envs, steps) as opened, ExitStack() as stack:
        others = opened_factors(opened, options, options.factors or (), stack)
        trials = Trials(opened, options.episodes)
        looks = trials.looks(LOOKS, options.episodes or min(MOST_EPISODES, distinct or MOST_EPISODES))
        earlier = opened.beside(against) if against else None
        return trials.run(partial(_search, trials, looks, options, others, earlier, say))


def _search(
    trials: Trials,
    looks: list[int],
    options: ShortcutOptions,
    others: Mapping[str, Inspection],
    against: Inspection | None,
    say: Callable[[str], None],
) -> Shortcuts:
    inspection = trials.inspection
    task = inspection.task
    names = named_factors(inspection, options.factors)
    trained_on = _trained_on(inspection, options, names)
    count = counted(looks[0], "held-out episode") if len(looks) == 1 else f"{looks[0]} to {looks[-1]} held-out episodes"
    say(f"Playing {count} on {task.backend}, and again with each change.")
    watcher = InputWatcher(task.observation_space, inspection.seed)
    records = trials.records(UNDISTURBED, looks[0], watcher)
    inspection.observe(watcher.footage, names)
    changes = build_factors(inspection, names, bool(options.factors), others)
    if all(record.get("at_step_limit") and not record["score"] for record in records):
        looks = looks[:1]  # more would show no more
    inputs = list(inspection.setup.inputs)
    of_inputs = [_blank([name]) for name in inputs]
    of_inputs += [_swap([name], watcher, task.num_envs) for name in inputs if watcher.differs_between_episodes(name)]
    wrong_pictures, control = _control(trials, looks, watcher)
    judge = Judge(trials, looks, scale_of(records, control.changed), len(changes.ready) + len(of_inputs))
    found: dict[str, Comparison] = {}

    def compare(name: str, condition: Condition, fail_under: float | None = None) -> None:
        found[name] = one = judge.compare(condition, fail_under)
        say(f"{name}: {one['score']:.2f}, from {one['score'] + one['drop']:.2f}, in {one['episodes']} episodes")

    for key, change in list(changes.ready.items()):
        try:
            compare(key, change.condition, options.fail_under)
            found[key].update({"description": change.description, "advice": change.advice})
        except OutOfTime:
            if not found:
                raise
            changes.skipped[changes.ready.pop(key).name] = OUT_OF_TIME
    for condition in of_inputs:
        with suppress(NotFinite, OutOfTime):  # a policy may divide by a blank picture's deviation
            compare(condition.name, condition)
    judge.flag(found, options.fail_under)
    worst = changes.worst(lambda key: found[key]["flagged"] - found[key]["kept_at_least"])
    factors = {name: changes.ready[key] for name, key in worst.items()}
    found.update({name: found[key] for name, key in worst.items()})
    for name in (name for name, change in factors.items() if change.is_graded and found[name]["flagged"]):
        with suppress(OutOfTime):
            found[name].update(_by_strength(judge, factors[name], found[name]))
            say(f"{name}, at lower strengths")
    inspection.deadline = math.inf  # what is left is quick
    episodes = max(one["episodes"] for one in found.values())
    records = trials.records(UNDISTURBED, episodes)
    usual = np.array([record["score"] for record in records])
    by_input = {name: _of_input(name, found, watcher, inspection) for name in inputs}
    examples = _examples(trials, factors)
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
        "skipped": changes.skipped,
        "caveat": judge.caveat(found[name] for name in factors),
        "setup": inspection.setup.as_record(),
        "checked": [*inspection.checked(), *trials.checked()],
        "provenance": inspection.provenance,
    }
    if against:
        conditions = {name: factors[name].condition for name in result["factors"]}
        result["against"] = before_and_after(trials, against, conditions, trained_on, judge.scale, say)
        result["provenance"]["against"] = against.subject.identity
    harmful = [factors[name] for name, one in result["factors"].items() if one["flagged"] or one["outcome"] == "fails"]
    trainable = [change.training_name for change in harmful if change.training_name]
    tried = trained_on if against and trained_on else ()
    result["remedy"] = remedy_for(inspection, trainable, is_public=True, trained_on=tried)
    result = conclude(result, options.fail_under, options.game_steps is not None, bool(options.factors))
    return Shortcuts(result, examples, changes.regions, remedy_for(inspection, trainable, trained_on=tried))


def _trained_on(
    inspection: Inspection, options: ShortcutOptions, tried: Mapping[str, str | Factor]
) -> list[str] | None:
    """The names of the factors that the policy was trained on. None if that is not known."""
    lineage = inspection.subject.lineage
    if options.trained_on is None and not lineage:
        return None
    given = options.trained_on if options.trained_on is not None else lineage.trained_on if lineage else ()
    own = {key: name for name, one in tried.items() if isinstance(one, Factor) for key in (name, one.source)}
    ours = [name for name in given if name not in own and ":" not in name]
    checked = list(named_factors(inspection, ours)) if ours and options.trained_on else ours
    return [*checked, *(own[name] for name in given if name in own)]


def _by_strength(judge: Judge, change: Change, at_full: Comparison) -> Comparison:
    """Plays a flagged change at lower strengths, and says up to which one the score seems to be kept."""
    levels: list[Comparison] = [{"strength": one, **judge.measure(change.at(one), judge.looks[0])} for one in WEAKER]
    full: Comparison = {"episodes": at_full["episodes"], "score": at_full["score"], "drop": at_full["drop"]}
    levels.append({"strength": 1.0, **full, "ci95": at_full["ci95"]})
    tolerated = None
    for level in levels[:-1]:
        if level["drop"] > (1 - ALL_CLEAR) * (level["score"] + level["drop"] - judge.scale.floor):
            break
        tolerated = change.in_words(level["strength"])
    return {"strengths": levels, "tolerates": tolerated}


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


def _examples(trials: Trials, factors: Mapping[str, Change]) -> dict[str, Example]:
    """For each change that shows in a first frame: that of an episode that it cost the most, among the first few."""
    usual, examples = _first_pictures(trials.inspection, UNDISTURBED), {}
    for name, change in factors.items():
        changed = _first_pictures(trials.inspection, change.condition)
        drops = np.zeros(1)
        if trials.are_paired:
            pairs = trials.pairs(UNDISTURBED, change.condition, min(len(usual), len(changed), trials.exactly or BLOCK))
            drops = pairs.control - pairs.changed
        episode = int(drops.argmax())
        if not np.array_equal(usual[episode], changed[episode]):
            examples[name] = Example(episode, usual[episode], changed[episode], is_worse=bool(drops[episode] > 0))
    return examples


def _first_pictures(inspection: Inspection, condition: Condition) -> list[np.ndarray]:
    """What each environment begins with, in all the cameras side by side."""
    with seeded(inspection.seed), condition.setting():
        task = inspection.playable
        task.begin_evaluation(inspection.seed, task.num_envs)
        obs = task.reset()["obs"]
        if edit := condition.edit():
            obs = edit(obs, torch.zeros(task.num_envs, dtype=torch.long))
    cameras = inspection.setup.cameras or list(inspection.grids)
    return [side_by_side([camera.shown(obs, env) for camera in cameras]) for env in range(min(BLOCK, task.num_envs))]
