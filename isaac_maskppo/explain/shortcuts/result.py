"""What the search for shortcuts finds, which is also what `shortcuts.json` holds."""

from __future__ import annotations

from typing import Dict, List, Optional, TypedDict

from isaac_maskppo.explain.inspection import Provenance


class Comparison(TypedDict, total=False):
    """Play with one change, against the same episodes without it."""

    score: float
    drop: float
    ci95: List[float]  # of the drop
    flagged: bool
    p: float
    # Only a factor has these.
    description: str
    advice: str
    kept: Optional[float]  # share of the baseline
    strengths: List[Comparison]  # if it is the task's own, and flagged
    strength: float  # in each of those


class InputUse(TypedDict):
    blank: Comparison
    swap: Optional[Comparison]  # None for an input that never changes
    constant: bool
    influence: float
    unused: bool


class ShortcutsResult(TypedDict, total=False):
    episodes: int  # of each comparison
    seed: int
    measure: str  # success or score
    baseline: float
    baseline_ci95: List[float]
    random_play: Optional[float]
    false_alarm_rate: float
    factors: Dict[str, Comparison]  # the largest drop first
    inputs: Dict[str, InputUse]
    unused_inputs: List[str]
    skipped: Dict[str, str]  # why, by factor
    verdict: str
    fail_under: Optional[float]
    passed: bool
    provenance: Provenance
