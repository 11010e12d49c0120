"""Times rivals in turns, so that a machine whose speed drifts slows them alike."""

from __future__ import annotations

import statistics
import time
from typing import Any, Callable, Mapping

import torch


def take_turns(
    work: Mapping[str, Callable[[], Any]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """Seconds for each round, after one to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, run in work.items():
            start = _now(clock)
            run()
            seconds[name].append(_now(clock) - start)
    return {name: times[1:] for name, times in seconds.items()}


def stage(unit: str, amount: float, ours: list[float], baseline: list[float] | str) -> dict[str, Any]:
    """Rates and their ratio, from the seconds that `amount` took. A baseline that could not run gives its reason."""
    result = {"unit": unit, "ours": amount / statistics.median(ours)}
    if isinstance(baseline, str):
        return {**result, "baseline": None, "ratio": None, "range": None, "reason": baseline}
    ratios = [theirs / own for own, theirs in zip(ours, baseline)]
    spread = [min(ratios), max(ratios)]
    return {
        **result,
        "baseline": amount / statistics.median(baseline),
        "ratio": statistics.median(ratios),
        "range": spread,
    }


def _now(clock: Callable[[], float]) -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock()
