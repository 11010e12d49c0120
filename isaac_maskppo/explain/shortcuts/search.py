"""Plays the comparisons, and gathers what `shortcuts.json` holds."""

from __future__ import annotations

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Callable, ContextManager, List, NamedTuple, Optional, Sequence

import numpy as np
from pydantic import Field, field_validator

from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.files import write_json
from isaac_maskppo.contracts.observation import cameras_of, spaces_by_name
from isaac_maskppo.contracts.task import Intervention, Recorded, Scripted, Varied
from isaac_maskppo.contracts.tree import Tree
from isaac_maskppo.contracts.validation import one_or_many
from isaac_maskppo.contracts.wording import counted
from isaac_maskppo.explain.evaluation import Moment, are_successes
from isaac_maskppo.explain.intervals import paired_difference, score_estimate
from isaac_maskppo.explain.shortcuts.disturbances import DISTURBANCES, REMEDIES, Delay, blanking
from isaac_maskppo.explain.shortcuts.inputs import Donors
from isaac_maskppo.explain.shortcuts.significance import FALSE_ALARMS, chance_of_drop, real_drops
from isaac_maskppo.explain.shortcuts.verdict import conclude
from isaac_maskppo.explain.subject import PlayOptions, Stage, Subject
from isaac_maskppo.reports.outputs import output_folder
from isaac_maskppo.reports.shortcuts import FILES, shortcuts_as_text, write_shortcuts_page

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


def run_shortcuts(stage: Stage, out: str | Path | None, options: ShortcutOptions) -> Tree:
    budget, started = stage.budget, time.monotonic()
    most = min(MOST_EPISODES, budget.distinct or MOST_EPISODES)
    if budget.distinct and budget.distinct > 1 and (options.episodes or 0) > budget.distinct:
        raise UserError(
            f"Only {budget.distinct} of this task's episodes differ, and more would repeat. Lower episodes."
        )

    def say(text: str) -> None:
        print(f"[{time.monotonic() - started:4.0f} s] {text}", flush=True)

    with output_folder(out, FILES, options.overwrite) as folder:
        with stage.opened(options, options.episodes or most, GAME_STEPS if budget.distinct else None) as subject:
            if isinstance(subject.task, Recorded):
                raise UserError("Shortcuts are found by playing, and a recording cannot be played. Give a task.")
            episodes = options.episodes or subject.episodes_within(STEPS, LEAST_EPISODES, most)
            result, pictures = find_shortcuts(subject, episodes, options, say)
            result["provenance"] = stage.provenance(subject.task, subject.seed)
        write_json(folder / "shortcuts.json", result)
        write_shortcuts_page(folder, stage.name, result, pictures)
    print(f"\nWrote {out}/shortcuts.html and shortcuts.json\n\n{shortcuts_as_text(result)}")
    return result


def find_shortcuts(
    subject: Subject, episodes: int, options: ShortcutOptions, say: Callable[[str], None] = print
) -> tuple[Tree, dict[str, np.ndarray]]:
    """The figures, and a picture of each change."""
    task, donors = subject.task, Donors(subject.seed)
    factors, skipped = _factors(subject)
    factors = _chosen(factors, options.factors)
    inputs = list(spaces_by_name(task.observation_space))
    say(f"Playing {counted(episodes, 'held-out episode')} on {task.backend}, and again with each change.")
    records = subject.play(episodes, watch=donors)
    usual, binary = np.array([record["score"] for record in records]), are_successes(records)
    trials = dict(factors)
    for name in inputs:
        trials[f"blank {name}"] = Trial("blanked", "", partial(blanking, name))
        if not donors.is_constant(name):  # or a swap is no change
            trials[f"swap {name}"] = Trial("another episode's", "", partial(donors.swapping, name, task.num_envs))
    played = {}
    for name, trial in trials.items():
        played[name] = _play(subject, episodes, trial, name.partition(" ")[2])
        say(f"{name}: {played[name].scores.mean():.2f}, from {usual.mean():.2f}")
    chances = {name: chance_of_drop(usual - one.scores, subject.seed) for name, one in played.items()}
    flagged = real_drops(chances)

    def compared(scores: np.ndarray) -> Tree:
        drop = paired_difference(usual, scores, binary)
        return {"score": float(scores.mean()), "drop": drop["mean"], "ci95": drop["ci95"]}

    found = {
        name: {**compared(one.scores), "flagged": name in flagged, "p": chances[name]} for name, one in played.items()
    }
    for name, trial in factors.items():
        found[name].update(description=trial.description, advice=trial.advice)
        if isinstance(task, Varied) and name in task.factors() and name in flagged:
            say(f"{name}, at lower strengths")
            weaker = {strength: trial._replace(setting=partial(task.varying, name, strength)) for strength in WEAKER}
            scores = {
                **{strength: _play(subject, episodes, one).scores for strength, one in weaker.items()},
                1.0: played[name].scores,
            }
            found[name]["strengths"] = [{"strength": strength, **compared(one)} for strength, one in scores.items()]
    by_input = {name: _of_input(name, found, donors, subject) for name in inputs}
    result = {
        "episodes": episodes,
        "seed": subject.seed,
        "measure": "success" if binary else "score",
        "baseline": float(usual.mean()),
        "baseline_ci95": score_estimate(usual, binary)["ci95"],
        "random_play": _random_play(subject, episodes),
        "false_alarm_rate": FALSE_ALARMS,
        "factors": {name: found[name] for name in sorted(factors, key=lambda name: -found[name]["drop"])},
        "inputs": by_input,
        "unused_inputs": [name for name, one in by_input.items() if one["unused"]],
        "skipped": skipped,
    }
    pictures = {
        "unchanged": _play(subject, 1, Trial("", "")).picture,
        **{name: one.picture for name, one in played.items()},
    }
    return conclude(result, options.fail_under), pictures


def _factors(subject: Subject) -> tuple[dict[str, Trial], dict[str, str]]:
    """Those that apply, and why the others do not."""
    task, cameras = subject.task, list(subject.grids)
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


def _play(subject: Subject, episodes: int, trial: Trial, shown: str = "") -> Played:
    """`shown` names the input to take the picture of, if it is one."""
    cameras = [camera for camera in cameras_of(subject.task.observation_space) if camera.name == shown]
    camera = (cameras or list(subject.grids))[0]
    pictures: list[np.ndarray] = []

    def look(moment: Moment) -> None:
        if not pictures:
            pictures.append(camera.shown(moment.obs, 0))

    with trial.setting():
        records = subject.play(episodes, watch=look, edit=trial.intervention())
    return Played(np.array([record["score"] for record in records]), pictures[0])


def _of_input(name: str, found: Tree, donors: Donors, subject: Subject) -> Tree:
    """A score that does not drop is too little: a poor policy's never does. The outputs must not move either."""
    blank, swap, influence = found[f"blank {name}"], found.get(f"swap {name}"), donors.influence(subject.agent, name)
    matters = blank["flagged"] or (swap and swap["flagged"]) or influence > NO_INFLUENCE
    return {"blank": blank, "swap": swap, "constant": swap is None, "influence": influence, "unused": not matters}


def _random_play(subject: Subject, episodes: int) -> float | None:
    task = subject.task
    if not isinstance(task, Scripted) or "random" not in task.baselines:
        return None
    return float(
        np.mean([record["score"] for record in subject.play(episodes, task.scripted_policy("random", subject.seed))])
    )
