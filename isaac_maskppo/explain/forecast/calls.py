"""Turns a shift into a call, by what such shifts cost the policies of our benchmark in play."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Dict, List, Optional, Sequence, TypedDict

from isaac_maskppo.explain.forecast.result import Call, Shift, Tally, Thresholds

KEPT = 0.75  # of the score, by a change that is safe
WRONG_CALL = 4  # right ones make up for it, so a call is made where four in five are right
RECORD = Path(__file__).with_name("record.json")  # `maskppo bench forecast_record` writes it


class Case(Shift):
    """One change, for one policy."""

    family: str
    policy: str
    factor: str
    kept: float  # share of its score, in play
    pixels: float  # how far they move, as a share of their range
    others: Dict[str, Shift]  # the measures that `shift` was chosen over


class Record(TypedDict):
    held_out: List[Tally]
    cases: List[Case]


def shipped_record() -> Record:
    record: Record = json.loads(RECORD.read_bytes())
    return record


def thresholds_for(cases: Sequence[Case], share: float) -> Thresholds:
    """Those that make the most of these cases, for the question whether that share of the score is kept."""
    measured = [(one["ci95"], one["kept"] >= share) for one in cases if one["ci95"]]
    safe = _best_cut(sorted((interval[1], is_kept) for interval, is_kept in measured))
    breaks = _best_cut(sorted((-interval[0], not is_kept) for interval, is_kept in measured))
    return {"safe": safe or 0.0, "breaks": None if breaks is None else -breaks}


def call_of(found: Shift, thresholds: Thresholds) -> Call:
    if not found["ci95"]:
        return "unsure"
    low, high = found["ci95"]
    is_safe = high <= thresholds["safe"]
    breaks = high > 0 and low >= (math.inf if thresholds["breaks"] is None else thresholds["breaks"])
    return "unsure" if is_safe == breaks else "safe" if is_safe else "breaks"


def _best_cut(ordered: Sequence[tuple[float, bool]]) -> Optional[float]:
    """Calls are made on the first so many, each of which is right or wrong. The cut lies halfway to the next."""
    gain, best, cut = 0, 0, None
    for (value, is_right), (following, _) in zip(ordered, [*ordered[1:], *ordered[-1:]]):
        gain += 1 if is_right else -WRONG_CALL
        if gain > best:
            best, cut = gain, (value + following) / 2
    return cut
