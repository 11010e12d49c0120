"""What a forecast finds, which is also what `forecast.json` holds."""

from __future__ import annotations

from typing import Dict, List, Literal, Optional, TypedDict

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.explain.shortcuts.result import Concluded
from isaac_maskppo.utils.intervals import Estimate

Call = Literal["safe", "breaks", "unsure"]


class Shift(TypedDict):
    """How far the action moves, relative to how far another episode's pictures move it. None if it is not finite."""

    shift: Optional[float]  # the mean, over frames and joints
    ci95: Optional[List[float]]  # None for a single stretch too
    peak: Optional[float]  # at the worst frame of each stretch, for the worst joint
    peak_ci95: Optional[List[float]]


class CallRecord(TypedDict):
    """How many of each call a change has had on policies whose true loss is known, and how many were right."""

    safe: int
    safe_right: int
    breaks: int
    breaks_right: int


class FactorForecast(Shift):
    call: Call  # whether three quarters of the score will be kept
    outcome: Outcome  # whether `fail_under` of it will, or without that, the same as `call`
    description: str
    advice: str
    record: CallRecord


class InputForecast(Shift):
    """Of another frame's in its place, or of zeros if it never changes."""

    constant: bool
    tested: bool  # whether these frames could have shown a use of it
    unused: bool  # the action hardly moves
    needless: bool  # it may move, but no more than under a change that is safe


class Control(TypedDict):
    """Of another episode's pictures in place of the cameras'. Nothing is safe unless it registers."""

    registers: bool
    repeats_state: bool  # it does not, and the action follows the state


class Motion(TypedDict):
    """The motion that it commands, which for a target is the way there from the joint's position."""

    steps: int  # of each plan, that are compared
    are_targets: bool
    errors: Dict[str, Estimate]  # of `policy`, `still` and `continuing`, in joints' deviations. Empty without actions
    of: Dict[str, Estimate]  # the policy's error over each baseline's
    depends_on: Dict[str, Estimate]  # by input, from 0 to 1. Inputs that act together can sum to more


class Wording(Shift):
    """Of another text in place of the instruction."""

    text: str
    call: Call


class InstructionForecast(TypedDict):
    other_task: Wording
    none: Wording
    rewordings: List[Wording]
    ignored: bool  # neither another task's nor none moves the action


class Thresholds(TypedDict):
    safe: float  # a change whose shift and peak are at most this, by their whole intervals
    breaks: Optional[float]  # and a shift above this, whose interval is above `safe`. None if the record has none


class Tally(TypedDict):
    """Of calls on policies whose family had no part in choosing the thresholds."""

    family: str
    policies: int
    cases: int
    called: int
    right: int
    safe: int  # calls
    wrongly_safe: int
    correlation: float  # Spearman's, of the shift with the true loss
    by_pixels: float  # the same for the size of the change in pixels
    by_change: float  # and for each change's mean loss over the other policies


class ForecastResult(Concluded, total=False):
    episodes: int  # that were replayed
    stretches: int  # episodes, or parts of a few long ones. Intervals count these
    frames: int
    seed: int
    factors: Dict[str, FactorForecast]  # the largest shift first
    inputs: Dict[str, InputForecast]
    unused_inputs: List[str]
    skipped: Dict[str, str]  # why, by factor
    control: Control
    motion: Optional[Motion]  # None for choices
    instruction: Optional[InstructionForecast]  # None for a policy that takes none
    faults: List[str]  # of the recording itself
    doubts: List[str]  # any of these makes every call unsure
    cut_at: Optional[int]  # the steps of each episode that a policy with a memory was shown, if some have more
    thresholds: Thresholds
    record: List[Tally]  # by family, and last of all together
    against: Dict[str, FactorForecast]  # another policy's factors, on the same recording
