"""What the search for shortcuts finds, which is also what `shortcuts.json` holds."""

from __future__ import annotations

from typing import Dict, List, Literal, Optional, TypedDict

from isaac_maskppo.contracts.checks import Check, Outcome
from isaac_maskppo.explain.setup import SetupRecord
from isaac_maskppo.explain.subject import Provenance

Trained = Literal["yes", "a like one", "no", "unknown"]


class Comparison(TypedDict, total=False):
    """Play with one change, against as many episodes without it."""

    episodes: int
    score: float
    drop: float
    ci95: List[float]  # of the drop
    flagged: bool
    p: float
    kept: Optional[float]  # share of the score
    kept_at_least: float  # the foot of its 95% interval
    outcome: Outcome  # whether it keeps `fail_under`. Without that: flagged, shown to keep most, or neither
    # Only a factor has these.
    description: str
    advice: str
    strengths: List[Comparison]  # if it is flagged, and can be milder
    tolerates: Optional[str]  # then, in words, the strongest of those at which it seems to keep its score
    strength: float  # in each of those


class InputUse(TypedDict):
    blank: Optional[Comparison]  # None where the outputs are then not finite
    swap: Optional[Comparison]  # None for an input that never changes
    constant: bool
    influence: Optional[float]  # None for a policy whose outputs do not repeat
    unused: bool  # its outputs do not depend on it
    needless: bool  # it is shown to keep its score without it


class Control(TypedDict):
    """Play with the wrong pictures. Unless that costs the policy, no change of its pictures could have."""

    description: str
    score: float
    baseline: float  # on the same episodes
    registers: bool  # whether it is shown to lower the score, and keeps less than an all-clear would ask


class Remedy(TypedDict, total=False):
    factors: List[str]  # that it trains on
    how: str
    train: str  # to paste
    compare: str  # likewise, afterwards


class Gain(TypedDict, total=False):
    before: float
    after: float
    gain: float
    ci95: List[float]  # of the gain
    trained: Trained  # on this factor


class BeforeAfter(TypedDict):
    episodes: int
    unchanged: Gain
    factors: Dict[str, Gain]


class Concluded(TypedDict, total=False):
    """How a search for shortcuts ends, and a forecast too."""

    verdict: str
    fail_under: Optional[float]
    outcome: Outcome
    passed: bool  # whether that is `holds`
    remedy: Optional[Remedy]
    setup: SetupRecord
    checked: List[Check]
    provenance: Provenance


class ShortcutsResult(Concluded, total=False):
    episodes: int  # of the longest comparison
    paired: bool
    seed: int
    measure: str  # success or score
    baseline: float
    baseline_ci95: List[float]
    control: Control
    share_cut_short: float  # of undisturbed episodes, by our limit on their steps
    false_alarm_rate: float
    factors: Dict[str, Comparison]  # the largest drop first
    inputs: Dict[str, InputUse]
    unused_inputs: List[str]
    skipped: Dict[str, str]  # why, by factor
    caveat: Optional[str]  # what an all-clear leaves open, where scores do not lie between 0 and 1
    against: BeforeAfter
