"""Replays a recording with each change, and gathers what `forecast.json` holds."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np
from tqdm import tqdm

from isaac_maskppo.contracts.agent import Agent, Tested
from isaac_maskppo.contracts.checks import OWN_BEHAVIOUR, SOUND, Check, Outcome, check
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.explain.forecast.calls import (
    KEPT,
    call_of,
    held_out,
    is_mostly_a_false_alarm,
    record_of,
    shipped_record,
    sizes_of,
    thresholds_for,
)
from isaac_maskppo.explain.forecast.motion import measure_motion, motion_in_words, unlearned_in_words
from isaac_maskppo.explain.forecast.plan import OTHER_TASK, ForecastOptions, Plan, plan_replay
from isaac_maskppo.explain.forecast.replay import replay
from isaac_maskppo.explain.forecast.result import (
    Call,
    FactorForecast,
    ForecastResult,
    InputForecast,
    InstructionForecast,
    Thresholds,
    Wording,
)
from isaac_maskppo.explain.forecast.sampling import LEAST_STRETCH, LEAST_STRETCHES
from isaac_maskppo.explain.forecast.shift import CONTROL, UNCHANGED, Replayed, Yardstick, blanked, swapped
from isaac_maskppo.explain.inspection import Inspection, progress_printer
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.explain.shortcuts.result import Remedy
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.vision.disturbances import DELAY, OF_THE_SCENE

NO_INFLUENCE = 0.05  # a shift, and a peak
UNLIKE = 0.8  # of the gap to another episode's actions. A policy with no part in the recording has 1
OUTCOMES: dict[Call, Outcome] = {"safe": "holds", "breaks": "fails", "unsure": "undecided"}
EXPECTED = {
    "breaks": "Expect it to break under",
    "safe": "Expect it to tolerate",
    "unsure": "The forecast is unsure of",
}


class Example(NamedTuple):
    """The frame at which a change moves the action most. Each pair is before and after."""

    episode: int
    step: int
    pictures: dict[str, tuple[np.ndarray, np.ndarray]]  # by camera, (H, W, 3) uint8
    actions: tuple[np.ndarray, np.ndarray]


class Forecast(NamedTuple):
    result: ForecastResult
    examples: dict[str, Example]  # for each factor that moves it at all
    regions: dict[str, np.ndarray]  # by caption: some frames with the surface marked
    remedy: Remedy | None  # with the paths that the result's leaves out


def forecast(subject: Subject, options: ForecastOptions, against: Subject | None = None) -> Forecast:
    """Opens `subject`, which must be watching a recording, as must `against`. It prints its progress."""
    if not subject.budget.is_recorded:
        raise UserError(
            "A forecast needs a recording: a video, a folder of frames, an .npz or a LeRobot dataset. Give recording=, "
            "make one with `maskppo record`, or play the task itself with `shortcuts`."
        )
    subject = subject.only(options.episode)
    subject.check_distinct(options.episodes)
    with Inspection.opened(subject, options, 1) as opened:
        if reason := isinstance(opened.agent, Tested) and opened.agent.lacks(Agent):
            raise UserError(f"A forecast compares outputs, and this policy's do not repeat: {reason}.")
        plan = plan_replay(opened, options)
        replayed = _replayed(opened, plan)
        yardstick = Yardstick(replayed, opened.setup.action.scale)
        worst = plan.changes.worst(lambda key: sizes_of(yardstick.shift(key))[0])
        rows = {key: row for key in worst.values() if (row := yardstick.largest_move(key)) is not None}
        examples = {
            name: _example(opened, plan, replayed, key, rows[key]) for name, key in worst.items() if key in rows
        }
        result = _result(opened, plan, worst, yardstick, options)
        swaps = {name: swapped(name) for name, one in plan.inputs.items() if not one.is_constant}
        swaps.update({"instruction": OTHER_TASK} if plan.wordings else {})
        are_targets = opened.setup.action.kind == "absolute"
        result["motion"] = measure_motion(replayed, yardstick, plan.survey, swaps, are_targets)
        if against:
            result["against"] = forecast(against, options).result["factors"]
            result["provenance"]["against"] = against.identity
        result = _concluded(result, options)
        broken = [plan.changes.ready[worst[name]] for name, one in result["factors"].items() if one["call"] == "breaks"]
        breaking = [change.training_name for change in broken if change.training_name]
        first = "train it until it has learned the motion" if unlearned_in_words(result["motion"]) else ""
        result["remedy"] = remedy_for(opened, breaking, is_public=True, first=first)
        return Forecast(result, examples, plan.changes.regions, remedy_for(opened, breaking, first=first))


def _replayed(inspection: Inspection, plan: Plan) -> Replayed:
    """Replays the plan. A log gets a line of progress for each tenth, and a terminal a bar."""
    say, frames = progress_printer(), sum(len(one.steps) for one in plan.stretches)
    say(f"Replaying {counted(frames, 'frame')}, as they are and with {counted(len(plan.variants), 'change')}.")
    with tqdm(total=frames, unit=" frames", disable=None, leave=False) as bar:

        def progress(done: int) -> None:
            inspection.check_the_time()
            bar.update()
            if bar.disable and 10 * done // frames > 10 * (done - 1) // frames:
                say(f"{done:,} of {frames:,} frames")

        vectors = list(plan.survey.vectors)
        return replay(inspection.steady_agent, plan.recording, plan.stretches, plan.variants, vectors, progress)


def _result(
    inspection: Inspection, plan: Plan, worst: Mapping[str, str], yardstick: Yardstick, options: ForecastOptions
) -> ForecastResult:
    """`worst` names the change that stands for each factor."""
    usual = thresholds_for(shipped_record(), KEPT)
    asked = usual if options.fail_under is None else thresholds_for(shipped_record(), options.fail_under)
    likeness = _likeness(yardstick)
    doubts = _doubts(plan, likeness)
    swaps = [swapped(name) for name, one in plan.inputs.items() if not one.is_constant]
    registers = yardstick.registers(CONTROL)
    repeats_state = not registers and yardstick.repeats_the_state()
    also = [] if registers else swaps  # that count as the control
    is_partial = plan.cut_at is not None and options.game_steps is None  # then later steps could hold anything

    def of_factor(name: str) -> FactorForecast:
        change = plan.changes.ready[name]
        # A delay holds back every input, so its shift is relative to what any of them does.
        found = yardstick.shift(name, swaps if name == DELAY else also)

        def call(thresholds: Thresholds) -> Call:
            made = call_of(*sizes_of(found), thresholds) if yardstick.is_finite(name) else "breaks"
            if made == "safe":
                is_unproven = is_partial or plan.keeps_faults or change.name in OF_THE_SCENE
            else:
                is_unproven = yardstick.is_finite(name) and is_mostly_a_false_alarm(change.name)
            return "unsure" if doubts or not registers or is_unproven else made

        return {
            **found,
            "call": call(usual),
            "outcome": OUTCOMES[call(asked)],
            "description": change.description,
            "advice": change.advice,
            "record": record_of(change.name),
        }

    def of_input(name: str) -> InputForecast:
        constant, could_show = plan.inputs[name]
        found = yardstick.shift(blanked(name) if constant else swapped(name), also)
        *_, most = sizes_of(found)
        *_, most_if_blank = sizes_of(yardstick.shift(blanked(name), also))
        tested = could_show and not doubts
        needless = tested and max(most, most_if_blank) <= usual["safe"]
        unused = needless and most <= NO_INFLUENCE
        return {**found, "constant": constant, "tested": tested, "unused": unused, "needless": needless}

    def of_wording(name: str) -> Wording:
        found = yardstick.shift(name, also)
        call = "unsure" if doubts or not registers else call_of(*sizes_of(found), usual)
        return {**found, "text": plan.wordings[name], "call": call}

    instruction: InstructionForecast | None = None
    if plan.wordings:
        other, none, *rewordings = map(of_wording, plan.wordings)
        could_show = len(plan.stretches) >= LEAST_STRETCHES
        ignored = could_show and max(sizes_of(other)[2], sizes_of(none)[2]) <= NO_INFLUENCE
        instruction = {"other_task": other, "none": none, "rewordings": rewordings, "ignored": ignored}
    factors = {name: of_factor(key) for name, key in worst.items()}
    inputs = {name: of_input(name) for name in plan.inputs}
    of_control = [] if registers else _of_control(inspection, plan, yardstick, inputs)
    return {
        "episodes": len({one.episode for one in plan.stretches}),
        "stretches": len(plan.stretches),
        "frames": sum(len(one.steps) for one in plan.stretches),
        "seed": inspection.seed,
        "factors": dict(sorted(factors.items(), key=lambda pair: -sizes_of(pair[1])[0])),
        "inputs": inputs,
        "unused_inputs": [name for name, one in inputs.items() if one["unused"]],
        "skipped": plan.changes.skipped,
        "control": {"registers": registers, "repeats_state": repeats_state},
        "instruction": instruction,
        "faults": _of_faults(plan),
        "doubts": [*of_control, *doubts],
        "cut_at": plan.cut_at,
        "thresholds": usual,
        "record": [one.copy() for one in held_out(shipped_record())],
        "setup": inspection.setup.as_record(),
        "checked": [*inspection.checked(), likeness, _soundness(plan)],
        "provenance": inspection.provenance,
    }


def _of_faults(plan: Plan) -> list[str]:
    effect = "So nothing is called safe." if plan.keeps_faults else "The forecast leaves those out."
    return [*plan.faults.cameras, *([effect] if plan.faults.cameras else []), *plan.faults.actions]


def _soundness(plan: Plan) -> Check:
    sought = "black, frozen and swapped cameras, and actions that copy the state"
    detail = " ".join([f"We searched {counted(plan.faults.checked, 'episode')} for {sought}.", *_of_faults(plan)])
    return check(SOUND, "left out" if _of_faults(plan) else "holds", detail)


def _likeness(yardstick: Yardstick) -> Check:
    gap = yardstick.gap_to_the_recording()
    if gap is None:
        return check(OWN_BEHAVIOUR, "assumed", "The recording has no actions to compare its own with.")
    if gap == np.inf:
        return check(OWN_BEHAVIOUR, "left out", "Its actions have another shape than the recording's.")
    detail = f"Its actions are {gap:.0%} as far from those recorded as from another episode's"
    return check(OWN_BEHAVIOUR, "left out" if gap > UNLIKE else "holds", f"{detail}. The limit is {UNLIKE:.0%}.")


def _doubts(plan: Plan, likeness: Check) -> list[str]:
    # Where the policy gives the recorded actions, it must be getting the recording as it should.
    doubts = [] if likeness["outcome"] == "holds" else list(plan.recording.guesses)
    if len(plan.stretches) < LEAST_STRETCHES:
        doubts.append(
            f"The recording is too short: give {LEAST_STRETCHES} episodes, or one of "
            f"{LEAST_STRETCHES * LEAST_STRETCH} frames."
        )
    if likeness["outcome"] == "left out":
        doubts.append("The recording is unlike the policy's own play: give its training data, or record the policy.")
    return doubts


def _of_control(
    inspection: Inspection, plan: Plan, yardstick: Yardstick, inputs: dict[str, InputForecast]
) -> list[str]:
    """Says why the control does not register: the policy ignores its pictures, or these ones are too alike."""
    cameras = [camera.name for camera in inspection.setup.cameras]
    of_pictures = [
        *(name for name in plan.changes.ready if name != DELAY),
        *map(blanked, cameras),
        *map(swapped, cameras),
    ]
    reacts = any(yardstick.registers(name) for name in of_pictures if name in plan.variants)
    varying = [name for name in plan.survey.vectors if not inputs[name]["constant"]]
    sources = [name for name in varying if yardstick.registers(swapped(name))]
    state = " and ".join(f"“{name}”" for name in sources)
    finding = "another episode's pictures hardly move its action"
    if sources and yardstick.repeats_the_state():
        return [f"This policy only repeats its joint state, {state}, and hardly uses its camera here: {finding}."]
    if not reacts and any(inputs[name]["tested"] for name in cameras):
        return [f"This policy hardly uses its camera{f', and goes by its state, {state}' if state else ''}: {finding}."]
    return [
        f"This recording cannot tell what the policy needs of its camera: {finding}. Record episodes that call for "
        "different actions."
    ]


def main_findings(result: ForecastResult) -> list[str]:
    """What matters more than any call: a faulty recording, an ignored instruction, or a motion that was not learned."""
    return [*result["faults"], *_of_instruction(result["instruction"]), *unlearned_in_words(result["motion"])]


def _concluded(result: ForecastResult, options: ForecastOptions) -> ForecastResult:
    """Adds the outcome and the verdict to a result."""
    factors = result["factors"]
    failed = [name for name, one in factors.items() if one["outcome"] == "fails"]
    # An edit of the scene is never called safe, so by default a gate is of the other changes.
    uncovered = [] if options.factors else [name for name in factors if name in OF_THE_SCENE]
    is_open = any(one["outcome"] == "undecided" for name, one in factors.items() if name not in uncovered)
    is_open |= bool(options.factors and result["skipped"])
    outcome: Outcome = "fails" if failed else "undecided" if is_open else "holds"
    sentences = [*result["doubts"], "No call can be made."] if result["doubts"] else []
    for call, words in () if sentences else EXPECTED.items():
        if names := [name for name, one in factors.items() if one["call"] == call]:
            sentences.append(f"{words} {counted(len(names), 'change')}: {', '.join(names)}.")
    motion = result["motion"]
    findings = [*main_findings(result), *(motion_in_words(motion) if motion else [])]
    # Why no call is made comes first. So does a finding that matters more than the calls.
    leads = main_findings(result) and not result["doubts"]
    sentences = [*findings, *sentences] if leads else [*sentences, *findings]
    if "against" in result:
        sentences.insert(0, _compared(result["against"], factors))
    if not result["doubts"] and any(one["call"] == "unsure" for one in factors.values()):
        sentences.append(
            "To settle an unsure one, make that change on the robot for a few episodes. "
            "In a simulator, run maskppo shortcuts."
        )
    if result["skipped"]:
        sentences.append(f"These were not tried: {', '.join(result['skipped'])}.")
    if result["cut_at"]:
        sentences.append(f"Only each episode's first {result['cut_at']:,} steps were read; game_steps sets how many.")
    if options.fail_under is not None:
        gate = f"fail_under={options.fail_under:g}"
        beside = f", which does not cover {', '.join(uncovered)}" if uncovered else ""
        of_gate = {
            "fails": f"It is forecast to fail {gate} under: {', '.join(failed)}.",
            "undecided": f"It is undecided whether it passes {gate}.",
            "holds": f"It is forecast to pass {gate}{beside}.",
        }
        sentences.append(of_gate[outcome])
    for name, one in result["inputs"].items():
        constant = ", which never changes in this recording" if one["constant"] else ""
        if one["unused"]:
            sentences.append(f"It ignores the input “{name}”{constant}.")
        elif one["needless"] and result["control"]["registers"]:
            sentences.append(f"It reacts to the input “{name}”{constant}, but should keep its score without it.")
    verdict, passed = " ".join(sentences), outcome == "holds"
    return {**result, "verdict": verdict, "fail_under": options.fail_under, "outcome": outcome, "passed": passed}


def _of_instruction(found: InstructionForecast | None) -> list[str]:
    """What is amiss with how it takes its instruction."""
    if found is None:
        return []
    other = f"another task's, such as “{found['other_task']['text']}”,"
    if found["ignored"]:
        return [f"It ignores its instruction: neither {other} nor none moves its action."]
    sentences = [f"It hardly follows its instruction: {other} moves its action little."]
    fragile = [f"Expect it to break if told “{one['text']}”." for one in found["rewordings"] if one["call"] == "breaks"]
    return [*sentences, *fragile] if found["other_task"]["call"] == "safe" else fragile


def _compared(before: Mapping[str, FactorForecast], after: Mapping[str, FactorForecast]) -> str:
    """The headline of a comparison with the policy as it was before."""
    calls = {name: (before[name]["call"], one["call"]) for name, one in after.items() if name in before}
    changed = [f"{name} went from {old} to {new}" for name, (old, new) in calls.items() if old != new]
    return f"Against the other policy, {', '.join(changed) or 'no call has changed'}."


def _example(inspection: Inspection, plan: Plan, replayed: Replayed, name: str, row: int) -> Example:
    episode, step = int(replayed.episode[row]), int(replayed.step[row])
    frames = list(plan.recording.rows({episode: range(max(0, step - 1), step + 1)}))
    variant = plan.changes.ready[name].variant()
    changed = [variant(frame, time) for time, frame in enumerate(frames)]  # a delay needs the one before
    pictures = {one.name: (one.shown(frames[-1].obs, 0), one.shown(changed[-1], 0)) for one in inspection.setup.cameras}
    actions = replayed.answers[UNCHANGED].actions[row], replayed.answers[name].actions[row]
    return Example(plan.recording.episode_numbers[episode], step, pictures, actions)
