"""Means with their 95% confidence intervals."""

from __future__ import annotations

import math
from typing import List, Optional, Sequence, Tuple, TypedDict, Union

import numpy as np
from scipy import special  # scipy.stats would add a second to the start of every command

Values = Union[Sequence[float], np.ndarray]
Range = Tuple[float, float]
SHARE, SIGNED_SHARE, ANYTHING = (0.0, 1.0), (-1.0, 1.0), (-math.inf, math.inf)


class Estimate(TypedDict):
    mean: Optional[float]  # None where there was nothing to measure
    ci95: Optional[List[float]]  # None for a single observation
    count: int


def wilson_interval(successes: int, trials: int) -> list[float]:
    z = float(special.ndtri(0.975))
    middle = (successes + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return [float(middle - half) if successes else 0.0, float(middle + half) if successes < trials else 1.0]


def mean_interval(values: Values, groups: Sequence[int] | None = None) -> list[float] | None:
    """Student's interval for the mean. Values in one of `groups` may be copies, and count as one observation.

    None when there is only one observation.
    """
    sample = np.asarray(values, float)
    _, labels = np.unique(np.arange(len(sample)) if groups is None else groups, return_inverse=True)
    residuals = np.bincount(labels, sample - sample.mean())
    count = len(residuals)
    if count < 2:
        return None
    standard_error = math.sqrt(count / (count - 1) * np.square(residuals).sum()) / len(sample)
    half = special.stdtrit(count - 1, 0.975) * standard_error
    return [float(sample.mean() - half), float(sample.mean() + half)]


def estimate(
    values: Values, groups: Sequence[int] | None = None, binary: bool = False, within: Range = ANYTHING
) -> Estimate:
    """Returns a mean with its interval, cut to `within`. Dependent values, such as one episode's, share a group."""
    sample = np.asarray(values, float)
    if not len(sample):
        return {"mean": None, "ci95": None, "count": 0}
    independent = len(sample) if groups is None else len(set(groups))
    interval: list[float] | None
    if binary and (independent == len(sample) or sample.min() == sample.max()):
        interval = wilson_interval(round(sample.mean() * independent), independent)
    else:
        interval = mean_interval(sample, groups)
    if interval:
        interval = np.clip(interval, *(SHARE if binary else within)).tolist()
    return {"mean": float(sample.mean()), "ci95": interval, "count": len(sample)}


def score_estimate(scores: Values, binary: bool) -> Estimate:
    """Returns the mean score with its interval, which is not negative unless some score is."""
    return estimate(scores, binary=binary, within=(0.0, math.inf) if min(scores) >= 0 else ANYTHING)


def paired_difference(ours: Values, theirs: Values, binary: bool) -> Estimate:
    """Estimates the mean difference between two plays of the same episodes. Rates get Newcombe's (1998) interval."""
    first, second = np.asarray(ours, float), np.asarray(theirs, float)
    if not binary:
        return estimate(first - second)
    count, difference = len(first), float(first.mean() - second.mean())
    below, above = [], []
    for sample in (first, second):
        low, high = wilson_interval(round(sample.sum()), count)
        below.append(sample.mean() - low)
        above.append(high - sample.mean())
    neither, only_second, only_first, both = np.bincount((2 * first + second).astype(int), minlength=4)
    agreement = float(both * neither - only_first * only_second)
    if agreement > 0:
        agreement = max(0.0, agreement - count / 2)  # his correction for continuity
    margins = math.sqrt(math.prod(sample.sum() * (count - sample.sum()) for sample in (first, second)))
    correlation = agreement / margins if margins else 0.0

    def reach(one: float, other: float) -> float:
        return math.sqrt(max(0.0, one**2 - 2 * correlation * one * other + other**2))

    interval = [difference - reach(below[0], above[1]), difference + reach(above[0], below[1])]
    return {"mean": difference, "ci95": interval, "count": count}


def auroc(scores: Values, positive: Values) -> Estimate | None:
    """The chance that a positive case outscores a negative one, with DeLong's interval. None without two of each."""
    sample, is_positive = np.asarray(scores, float), np.asarray(positive, bool)
    wins = (1 + np.sign(sample[is_positive, None] - sample[~is_positive])) / 2
    if min(wins.shape) < 2:
        return None
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    interval = wins.mean() + special.ndtri([0.025, 0.975]) * math.sqrt(variance)
    return {
        "mean": float(wins.mean()),
        "ci95": interval.clip(*SHARE).tolist() if variance else None,
        "count": len(sample),
    }


def mean_of(found: Estimate | None) -> float:
    """Returns the mean of an estimate that is known to have been measured."""
    assert found is not None and found["mean"] is not None
    return found["mean"]


def interval_of(found: Estimate) -> list[float]:
    """Returns the interval of an estimate that is known to have more than one observation."""
    assert found["ci95"] is not None
    return found["ci95"]
