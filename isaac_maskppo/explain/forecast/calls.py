"""Turns a shift into a call, by what such shifts cost the policies of our record in play."""

from __future__ import annotations

import csv
import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
from scipy.stats import spearmanr

from isaac_maskppo.explain.forecast.result import Call, CallRecord, Shift, Tally, Thresholds

KEPT = 0.75  # of the score, by a change that is safe
WRONG_SAFE, WRONG_BREAKS = 32, 4  # how many right calls make up for a wrong one
MOST_SAFE = 0.5  # of what the control does, which turns half of all choices between two actions. Then a quarter turn
LEAST_CALLS = 5
RECORD = Path(__file__).with_name("record.csv")  # `maskppo bench forecast_record` writes it
SCENE_RECORD = RECORD.with_name("scene_record.csv")  # and `scene_changes` this. Its losses are of real changes


class Case(NamedTuple):
    """One change for one policy, which is a row of the record."""

    family: str
    policy: str
    sha256: str  # the start of the digest of its weights
    factor: str
    kept: float  # the share of its score, in play
    shift: float  # these three are as `sizes_of` gives them
    low: float
    high: float
    pixels: float  # how far the change moves them, as a share of their range


@lru_cache(maxsize=2)
def shipped_record(file: Path = RECORD) -> tuple[Case, ...]:
    _, *rows = csv.reader(file.read_text(encoding="utf-8").splitlines())
    return tuple(Case._make([*row[:4], *map(float, row[4:])]) for row in rows)


def sizes_of(found: Shift) -> tuple[float, float, float]:
    """The shift, the least that it may be, and the most that either it or the peak may be."""
    if found["shift"] is None or not found["ci95"] or not found["peak_ci95"]:
        return math.inf, 0.0, math.inf
    return found["shift"], found["ci95"][0], max(found["ci95"][1], found["peak_ci95"][1])


def call_of(shift: float, low: float, high: float, thresholds: Thresholds) -> Call:
    if high <= thresholds["safe"]:
        return "safe"
    is_large = thresholds["breaks"] is not None and shift > thresholds["breaks"]
    return "breaks" if is_large and low > thresholds["safe"] else "unsure"


def thresholds_for(cases: Sequence[Case], share: float) -> Thresholds:
    """Those that make the most of these cases, for the question whether that share of the score is kept."""
    safe = _best_cut([(one.high, one.kept >= share) for one in cases], WRONG_SAFE)
    breaks = _best_cut([(-one.shift, one.kept < share) for one in cases], WRONG_BREAKS)
    return {"safe": min(safe or 0.0, MOST_SAFE), "breaks": None if breaks is None else -breaks}


@lru_cache(maxsize=1)
def held_out(cases: tuple[Case, ...]) -> tuple[Tally, ...]:
    """Tallies each family's calls, made with thresholds from the other families. The last tally is of all together."""
    families = list(dict.fromkeys(one.family for one in cases))

    def loss(case: Case) -> float:
        return float(np.clip(1 - case.kept, 0, 1))

    def loss_of_the_others(case: Case) -> float:
        return float(np.mean([loss(one) for one in cases if one.factor == case.factor and one.policy != case.policy]))

    def tally(family: str, own: Sequence[Case]) -> Tally:
        calls = _held_out_calls(own, cases)
        losses = [loss(one) for one in own]
        return {
            "family": family,
            "policies": len({one.policy for one in own}),
            "cases": len(own),
            "called": sum(call != "unsure" for call, _ in calls),
            "right": calls.count(("safe", True)) + calls.count(("breaks", False)),
            "safe": sum(call == "safe" for call, _ in calls),
            "wrongly_safe": calls.count(("safe", False)),
            "correlation": float(spearmanr([one.shift for one in own], losses)[0]),
            "by_pixels": float(spearmanr([one.pixels for one in own], losses)[0]),
            "by_change": float(spearmanr([loss_of_the_others(one) for one in own], losses)[0]),
        }

    return (*(tally(name, [one for one in cases if one.family == name]) for name in families), tally("all", cases))


@lru_cache(maxsize=None)
def record_of(factor: str) -> CallRecord:
    """How often each call was right for one change, with thresholds that its policies had no part in choosing."""
    cases = [one for one in (*shipped_record(), *shipped_record(SCENE_RECORD)) if one.factor == factor]
    calls = _held_out_calls(cases, shipped_record())
    safe, breaks = ([is_kept for call, is_kept in calls if call == made] for made in ("safe", "breaks"))
    return {"safe": len(safe), "safe_right": sum(safe), "breaks": len(breaks), "breaks_right": breaks.count(False)}


def is_mostly_a_false_alarm(factor: str) -> bool:
    """Whether calling that change `breaks` has been wrong more often than right, in at least `LEAST_CALLS` cases."""
    record = record_of(factor)
    return record["breaks"] >= LEAST_CALLS and 2 * record["breaks_right"] < record["breaks"]


def _held_out_calls(cases: Sequence[Case], fitted: Sequence[Case]) -> list[tuple[Call, bool]]:
    """Each case's call, by thresholds from the other families of `fitted`, and whether it truly kept its score."""
    families = {one.family for one in cases}
    thresholds = {name: thresholds_for([one for one in fitted if one.family != name], KEPT) for name in families}
    return [(call_of(one.shift, one.low, one.high, thresholds[one.family]), one.kept >= KEPT) for one in cases]


def _best_cut(calls: Sequence[tuple[float, bool]], wrong_call: int) -> float | None:
    """The value below which calls gain most. Each has a value, and is right or wrong. A cut lies between two values."""
    ordered = sorted(calls)
    gain, best, cut = 0, 0, None
    for (value, is_right), (following, _) in zip(ordered, [*ordered[1:], *ordered[-1:]]):
        gain += 1 if is_right else -wrong_call
        if gain > best:
            best, cut = gain, (value + following) / 2
    return cut
