"""Times rivals in turns, so that a machine whose speed drifts slows them alike."""

from __future__ import annotations

import statistics
import time
from typing import Callable, List, Mapping, Optional, TypedDict

import torch


class Stage(TypedDict, total=False):
    unit: str
    ours: Optional[float]  # in that unit
    baseline: Optional[float]
    ratio: Optional[float]  # the median over the rounds
    range: Optional[List[float]]  # their lowest and highest
    reason: str  # why there is no baseline
    ratio_to_colour_only: Optional[float]  # for a baseline that draws no segmentation
    gl: Optional[str]  # that draws the baseline


def take_turns(
    work: Mapping[str, Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """Seconds for each round, after one to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, run in work.items():
            start = _now(clock)
            run()
            seconds[name].append(_now(clock) - start)
    return {name: times[1:] for name, times in seconds.items()}


def stage(unit: str, amount: float, ours: list[float], baseline: list[float] | str) -> Stage:
    """Rates and their ratio, from the seconds that `amount` took. A baseline that could not run gives its reason."""
    rate = amount / statistics.median(ours)
    if isinstance(baseline, str):
        return Stage(unit=unit, ours=rate, baseline=None, ratio=None, range=None, reason=baseline)
    ratios = [theirs / own for own, theirs in zip(ours, baseline)]
    other, spread = amount / statistics.median(baseline), [min(ratios), max(ratios)]
    return Stage(unit=unit, ours=rate, baseline=other, ratio=statistics.median(ratios), range=spread)


def _now(clock: Callable[[], float]) -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock()
