"""Replays a recording with each change, and gathers what `forecast.json` holds."""

from __future__ import annotations

from typing import NamedTuple, Optional

import numpy as np
from pydantic import Field
from tqdm import tqdm

from isaac_maskppo.contracts.agent import Agent, Tested
from isaac_maskppo.contracts.checks import OWN_BEHAVIOUR, Check, Outcome, check
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.explain.forecast.calls import KEPT, call_of, shipped_record, thresholds_for
from isaac_maskppo.explain.forecast.moments import LEAST_STRETCH, LEAST_STRETCHES
from isaac_maskppo.explain.forecast.replay import UNCHANGED, Replayed, replay
from isaac_maskppo.explain.forecast.result import Call, FactorForecast, ForecastResult, InputForecast, Thresholds
from isaac_maskppo.explain.forecast.setting import Setting, set_up, without
from isaac_maskppo.explain.forecast.shift import Yardstick
from isaac_maskppo.explain.forecast.verdict import conclude
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.options import FactorOptions
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.shortcuts.result import Remedy
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.sources.recordings.recording import Recording

NO_INFLUENCE = 0.1  # a shift
UNLIKE = 0.8  # of the gap to another episode's actions. A policy with no part in the recording has 1
OUTCOMES: dict[Call, Outcome] = {"safe": "holds", "breaks": "fails", "unsure": "undecided"}


class ForecastOptions(FactorOptions):
    episodes: Optional[int] = Field(None, ge=1, le=1000)
    frames: Optional[int] = Field(None, ge=3, le=10_000)


class Example(NamedTuple):
    """The frame at which a change moves the action most. Each pair is before and after."""

    episode: int
    step: int
    pictures: dict[str, tuple[np.ndarray, np.ndarray]]  # by camera, (H, W, 3) uint8
    actions: tuple[np.ndarray, np.ndarray]


class Forecast(NamedTuple):
    result: ForecastResult
    examples: dict[str, Example]  # for each factor that moves it at all
    remedy: Remedy | None  # with the paths that the result's leaves out


def forecast(subject: Subject, options: ForecastOptions) -> Forecast:
    """Opens `subject`, which must be watching a recording. It prints its progress."""
    if not subject.budget.is_recorded:
        raise UserError(
            "A forecast needs a recording: a video, a folder of frames, an .npz or a LeRobot dataset. Give recording=, "
            "make one with `maskppo record`, or play the task itself with `shortcuts`."
        )
    subject.check_distinct(options.episodes)
    with Inspection.opened(subject, options, 1) as opened:
        if reason := isinstance(opened.agent, Tested) and opened.agent.lacks(Agent):
            raise UserError(f"A forecast compares outputs, and this policy's do not repeat: {reason}.")
        setting = set_up(opened, options.factors, options.episodes, options.frames, options.game_steps)
        replayed = _replayed(opened, setting)
        yardstick = Yardstick.of(replayed, opened.agent)
        examples = {
            name: _example(opened, setting, replayed, name, int(moves.argmax()))
            for name in setting.factors
            if (moves := yardstick.moves(name)).max() > 0
        }
        result = _result(opened, setting, yardstick, options.fail_under)
        breaking = [name for name, one in result["factors"].items() if one["call"] == "breaks"]
        result["remedy"] = remedy_for(opened, breaking, is_public=True)
        return Forecast(result, examples, remedy_for(opened, breaking))


def _replayed(inspection: Inspection, setting: Setting) -> Replayed:
    """A log gets a line for each tenth, and a terminal a bar."""
    assert isinstance(inspection.task, Recording)
    say, frames = progress_printer(), sum(len(one.steps) for one in setting.stretches)
    say(f"Replaying {counted(frames, 'frame')}, as they are and with {counted(len(setting.changes), 'change')}.")
    with tqdm(total=frames, unit=" frames", disable=None, leave=False) as bar:

        def progress(done: int) -> None:
            bar.update()
            if bar.disable and 10 * done // frames > 10 * (done - 1) // frames:
                say(f"{done:,} of {frames:,} frames")

        return replay(inspection.steady_agent, inspection.task, setting.stretches, setting.changes, progress)


def _result(inspection: Inspection, setting: Setting, yardstick: Yardstick, fail_under: float | None) -> ForecastResult:
    record = shipped_record()
    usual, asked = (
        thresholds_for(record["cases"], share) for share in (KEPT, KEPT if fail_under is None else fail_under)
    )
    likeness = _likeness(yardstick)
    doubts = _doubts(setting, yardstick, likeness)

    def call(name: str, thresholds: Thresholds) -> Call:
        if doubts:
            return "unsure"
        return call_of(yardstick.shift(name), thresholds) if np.isfinite(yardstick.moves(name)).all() else "breaks"

    factors: dict[str, FactorForecast] = {
        name: {
            **yardstick.shift(name),
            "call": call(name, usual),
            "outcome": OUTCOMES[call(name, asked)],
            "description": factor.description,
            "advice": factor.advice,
        }
        for name, factor in setting.factors.items()
    }
    inputs = {name: _of_input(name, setting, yardstick) for name in setting.is_constant}
    result: ForecastResult = {
        "episodes": len({one.episode for one in setting.stretches}),
        "stretches": len(setting.stretches),
        "frames": sum(len(one.steps) for one in setting.stretches),
        "seed": inspection.seed,
        "factors": {name: factors[name] for name in sorted(factors, key=lambda name: -yardstick.moves(name).mean())},
        "inputs": inputs,
        "unused_inputs": [name for name, one in inputs.items() if one["unused"]],
        "skipped": setting.skipped,
        "doubts": doubts,
        "thresholds": usual,
        "record": record["held_out"],
        "setup": inspection.setup.as_record(),
        "checked": [*inspection.checked(), likeness],
        "provenance": inspection.provenance,
    }
    return conclude(result, fail_under, {camera.name for camera in inspection.setup.cameras})


def _of_input(name: str, setting: Setting, yardstick: Yardstick) -> InputForecast:
    found = yardstick.shift(without(name))
    is_small = found["ci95"] is not None and found["ci95"][1] < NO_INFLUENCE
    unused = is_small or not yardstick.moves(without(name)).any()
    return {**found, "constant": setting.is_constant[name], "unused": unused}


def _likeness(yardstick: Yardstick) -> Check:
    gap = yardstick.gap_to_the_recording()
    if gap is None:
        return check(OWN_BEHAVIOUR, "assumed", "The recording has no actions to compare its own with.")
    if gap == np.inf:
        return check(OWN_BEHAVIOUR, "left out", "Its actions have another shape than the recording's.")
    detail = f"Its actions are {gap:.0%} as far from those recorded as from another episode's"
    return check(OWN_BEHAVIOUR, "left out" if gap > UNLIKE else "holds", f"{detail}. The limit is {UNLIKE:.0%}.")


def _doubts(setting: Setting, yardstick: Yardstick, likeness: Check) -> list[str]:
    doubts = []
    if len(setting.stretches) < LEAST_STRETCHES:
        doubts.append(
            f"The recording is too short: give {LEAST_STRETCHES} episodes, or one of "
            f"{LEAST_STRETCHES * LEAST_STRETCH} frames."
        )
    if likeness["outcome"] == "left out":
        doubts.append("The recording is unlike the policy's own play: give its training data, or record the policy.")
    if not yardstick.spread.any():
        doubts.append("The policy acts alike in every episode, so there is nothing to measure a shift by.")
    return doubts


def _example(inspection: Inspection, setting: Setting, replayed: Replayed, name: str, row: int) -> Example:
    assert isinstance(inspection.task, Recording)
    episode, step = int(replayed.episode[row]), int(replayed.step[row])
    rows = list(inspection.task.rows({episode: range(max(0, step - 1), step + 1)}))
    variant = setting.changes[name]()
    changed = [variant(one, time) for time, one in enumerate(rows)]  # a delay needs the one before
    pictures = {one.name: (one.shown(rows[-1].obs, 0), one.shown(changed[-1], 0)) for one in inspection.grids}
    return Example(
        episode, step, pictures, (replayed.answers[UNCHANGED].action[row], replayed.answers[name].action[row])
    )
