"""What a forecast finds, which is also what `forecast.json` holds."""

from __future__ import annotations

from typing import Dict, List, Literal, Optional, TypedDict

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.explain.shortcuts.result import Concluded

Call = Literal["safe", "breaks", "unsure"]


class Shift(TypedDict):
    """How far the action moves, as a share of how far it differs between episodes."""

    shift: Optional[float]  # None where the outputs are not finite, or it differs by nothing
    ci95: Optional[List[float]]  # None for a single episode too


class FactorForecast(Shift):
    call: Call  # whether three quarters of the score will be kept
    outcome: Outcome  # whether `fail_under` of it will, or without that, the same as `call`
    description: str
    advice: str


class InputForecast(Shift):
    constant: bool
    unused: bool


class Thresholds(TypedDict):
    safe: float  # a shift whose whole interval is at most this
    breaks: Optional[float]  # and one whose whole interval is at least this. None if the record has no such


class Tally(TypedDict):
    """Of calls on policies whose family had no part in choosing the measure or its thresholds."""

    family: str
    policies: int
    cases: int
    called: int
    right: int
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
    doubts: List[str]  # any of these makes every call unsure
    thresholds: Thresholds
    record: List[Tally]  # by family, and last of all together
