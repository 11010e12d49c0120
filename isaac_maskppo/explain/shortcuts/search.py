"""Plays the comparisons, and gathers what `shortcuts.json` holds."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Callable, ContextManager, List, NamedTuple, Optional, Sequence

import numpy as np
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.observation import cameras_of, spaces_by_name
from isaac_maskppo.contracts.task import Intervention, Recorded, Scripted, Varied
from isaac_maskppo.contracts.validation import one_or_many
from isaac_maskppo.contracts.wording import counted
from isaac_maskppo.explain.evaluation import Moment, are_successes
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.intervals import interval_of, mean_of, paired_difference, score_estimate
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.shortcuts.disturbances import DISTURBANCES, REMEDIES, Delay, blanking
from isaac_maskppo.explain.shortcuts.inputs import InputSwapper
from isaac_maskppo.explain.shortcuts.result import Comparison, InputUse, ShortcutsResult
from isaac_maskppo.explain.shortcuts.significance import FALSE_ALARMS, chance_of_drop, real_drops
from isaac_maskppo.explain.shortcuts.verdict import conclude

STEPS, LEAST_EPISODES, MOST_EPISODES = 3000, 16, 128  # of each comparison
GAME_STEPS = 400
WEAKER = (0.25, 0.5)  # the other strengths, for a factor of the task's that matters at 1
NO_INFLUENCE = 0.05


class ShortcutOptions(PlayOptions):
    episodes: Optional[int] = Field(None, ge=2, le=100_000)
    factors: Optional[List[str]] = Field(None, min_length=1)
    fail_under: Optional[float] = Field(None, ge=0, le=1)

    _many_factors = field_validator("factors", mode="before")(one_or_many)


class Trial(NamedTuple):
    description: str
    advice: str
    intervention: Callable[[], Optional[Intervention]] = lambda: None  # a new one for each play
    setting: Callable[[], ContextManager[None]] = nullcontext


class Played(NamedTuple):
    scores: np.ndarray
    picture: np.ndarray  # of the first episode's first frame


class Shortcuts(NamedTuple):
    result: ShortcutsResult
    pictures: dict[str, np.ndarray]  # (H, W, 3) uint8: a first frame `unchanged`, and under each change


def find_shortcuts(inspection: Inspection, options: ShortcutOptions) -> Shortcuts:
    """Opens `inspection`, and plays its policy with each of the changes of `options`. It prints its progress."""
    say = progress_printer()
    distinct = inspection.budget.distinct
    if distinct != 1:  # a recording has a better reason to be refused
        inspection.check_distinct(options.episodes)
    most = min(MOST_EPISODES, distinct or MOST_EPISODES)
    with inspection.opened(options, options.episodes or most, GAME_STEPS if distinct else None) as opened:
        if isinstance(opened.task, Recorded):
            raise UserError("Shortcuts are found by playing, and a recording cannot be played. Give a task.")
        return _search(opened, options.episodes or opened.episodes_within(STEPS, LEAST_EPISODES, most), options, say)


def _search(inspection: Inspection, episodes: int, options: ShortcutOptions, say: Callable[[str], None]) -> Shortcuts:
    task = inspection.task
    swapper = InputSwapper(inspection.seed)
    factors, skipped = _factors(inspection)
    factors = _chosen(factors, options.factors)
    inputs = list(spaces_by_name(task.observation_space))
    say(f"Playing {counted(episodes, 'held-out episode')} on {task.backend}, and again with each change.")
    records = inspection.play(episodes, watch=swapper)
    usual, binary = np.array([record["score"] for record in records]), are_successes(records)
    trials = dict(factors)
    for name in inputs:
        trials[f"blank {name}"] = Trial("blanked", "", partial(blanking, name))
        if not swapper.is_constant(name):  # or a swap is no change
            trials[f"swap {name}"] = Trial("another episode's", "", partial(swapper.swapping, name, task.num_envs))
    played = {}
    for name, trial in trials.items():
        played[name] = _play(inspection, episodes, trial, name.partition(" ")[2])
        say(f"{name}: {played[name].scores.mean():.2f}, from {usual.mean():.2f}")
    chances = {name: chance_of_drop(usual - one.scores, inspection.seed) for name, one in played.items()}
    flagged = real_drops(chances)

    def compared(scores: np.ndarray) -> Comparison:
        drop = paired_difference(usual, scores, binary)
        return {"score": float(scores.mean()), "drop": mean_of(drop), "ci95": interval_of(drop)}

    found: dict[str, Comparison] = {
        name: {**compared(one.scores), "flagged": name in flagged, "p": chances[name]} for name, one in played.items()
    }
    for name, trial in factors.items():
        found[name].update({"description": trial.description, "advice": trial.advice})
        if isinstance(task, Varied) and name in task.factors() and name in flagged:
            say(f"{name}, at lower strengths")
            weaker = {strength: trial._replace(setting=partial(task.varying, name, strength)) for strength in WEAKER}
            scores = {
                **{strength: _play(inspection, episodes, one).scores for strength, one in weaker.items()},
                1.0: played[name].scores,
            }
            found[name]["strengths"] = [{"strength": strength, **compared(one)} for strength, one in scores.items()]
    by_input = {name: _of_input(name, found, swapper, inspection.agent) for name in inputs}
    result: ShortcutsResult = {
        "episodes": episodes,
        "seed": inspection.seed,
        "measure": "success" if binary else "score",
        "baseline": float(usual.mean()),
        "baseline_ci95": interval_of(score_estimate(usual, binary)),
        "random_play": _random_play(inspection, episodes),
        "false_alarm_rate": FALSE_ALARMS,
        "factors": {name: found[name] for name in sorted(factors, key=lambda name: -found[name]["drop"])},
        "inputs": by_input,
        "unused_inputs": [name for name, one in by_input.items() if one["unused"]],
        "skipped": skipped,
    }
    pictures = {
        "unchanged": _play(inspection, 1, Trial("", "")).picture,
        **{name: one.picture for name, one in played.items()},
    }
    result = conclude(result, options.fail_under)
    result["provenance"] = inspection.provenance(task, inspection.seed)
    return Shortcuts(result, pictures)


def _factors(inspection: Inspection) -> tuple[dict[str, Trial], dict[str, str]]:
    """Those that apply, and why the others do not."""
    task, cameras = inspection.task, list(inspection.grids)
    own = task.factors() if isinstance(task, Varied) else {}

    def advice(name: str, general: str) -> str:
        return " ".join(own[factor] for factor in REMEDIES.get(name, ()) if factor in own) or general

    trials, skipped = {}, {}
    for name, one in DISTURBANCES.items():
        if one.of_colour and not any(camera.in_colour for camera in cameras):
            skipped[name] = "the pictures are grey"
        else:
            trials[name] = Trial(one.description, advice(name, one.advice), partial(one.on, cameras))
    trials["delay"] = Trial(
        "observations one step late", advice("delay", "Delay observations at random in training"), Delay
    )
    for name, setting in own.items():
        assert isinstance(task, Varied)
        trials[name] = Trial("the task's own, at full strength", setting, setting=partial(task.varying, name, 1.0))
    return trials, skipped


def _chosen(factors: dict[str, Trial], wanted: Sequence[str] | None) -> dict[str, Trial]:
    names = [name.lower().replace("gray", "grey").replace("color", "colour") for name in wanted or ()]
    for name in names:
        if name not in factors:
            raise UserError(f"There is no factor {name} here.{suggestion(name, factors)} Choose from {list(factors)}.")
    return {name: factors[name] for name in names or factors}


def _play(inspection: Inspection, episodes: int, trial: Trial, shown: str = "") -> Played:
    """`shown` names the input to take the picture of, if it is one."""
    cameras = [camera for camera in cameras_of(inspection.task.observation_space) if camera.name == shown]
    camera = (cameras or list(inspection.grids))[0]
    pictures: list[np.ndarray] = []

    def look(moment: Moment) -> None:
        if not pictures:
            pictures.append(camera.shown(moment.obs, 0))

    with trial.setting():
        records = inspection.play(episodes, watch=look, edit=trial.intervention())
    return Played(np.array([record["score"] for record in records]), pictures[0])


def _of_input(name: str, found: dict[str, Comparison], swapper: InputSwapper, agent: Agent) -> InputUse:
    """A score that does not drop is too little: a poor policy's never does. The outputs must not move either."""
    blank = found[f"blank {name}"]
    swap = found.get(f"swap {name}")
    influence = swapper.influence(agent, name)
    matters = blank["flagged"] or (swap and swap["flagged"]) or influence > NO_INFLUENCE
    return {"blank": blank, "swap": swap, "constant": swap is None, "influence": influence, "unused": not matters}


def _random_play(inspection: Inspection, episodes: int) -> float | None:
    task = inspection.task
    if not isinstance(task, Scripted) or "random" not in task.baselines:
        return None
    records = inspection.play(episodes, task.scripted_policy("random", inspection.seed))
    return float(np.mean([record["score"] for record in records]))
