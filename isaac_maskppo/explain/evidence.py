"""Tests of paired episodes that stay valid when play stops as soon as they are decided."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np
from scipy import special

FALSE_ALARMS = 0.05  # the chance of any at all, among many comparisons
TAIL = 0.025  # on each side of a 95% interval
FLIPS = 20_000
FLIPS_AT_ONCE = 1000
STAKES = np.array([0.02, 0.1, 0.3, 0.55, 0.8, 0.97])  # small ones suit many noisy episodes, and large ones few clean
HALVINGS = 14


def chance_of_drop(drops: np.ndarray, seed: int) -> float:
    """The one-sided p of a paired permutation test, which assumes nothing of the scores' distribution.

    It is for one look. Whoever may look several times multiplies it by their number.
    """
    differing = drops[drops != 0]
    if differing.sum() <= 0:
        return 1.0
    if np.ptp(np.abs(differing)) == 0:  # then only their signs count, and that is exact
        return float(special.bdtrc((differing > 0).sum() - 1, len(differing), 0.5))
    from scipy import stats  # which would add a second to the start of every command

    with np.errstate(over="ignore"):  # it counts the 2^n ways to flip signs in a float
        result = stats.permutation_test(
            (differing,),
            np.sum,
            permutation_type="samples",
            alternative="greater",
            n_resamples=FLIPS,
            batch=FLIPS_AT_ONCE,
            random_state=np.random.default_rng(seed),
        )
    return float(result.pvalue)


def real_drops(chances: Mapping[str, float]) -> set[str]:
    """By Holm's method."""
    found = set()
    for rank, name in enumerate(sorted(chances, key=chances.__getitem__)):
        if chances[name] > FALSE_ALARMS / (len(chances) - rank):
            break
        found.add(name)
    return found


def is_shown_negative(values: np.ndarray, most: float, error: float = TAIL) -> bool:
    """Whether the mean of such values is below zero, where none can be above `most`.

    It bets a share of its wealth on each value being negative (Waudby-Smith and Ramdas, 2024). If their mean is not,
    the wealth reaches 1 / `error` with a chance of `error` at most, however often one looks. Ties do not fool it, since
    it allows for a rare value of `most` that has not been seen.
    """
    if most <= 0:
        return bool((values < 0).any())
    log_wealth = np.log1p(-STAKES[:, None] * values / most).sum(1)
    return bool(np.logaddexp.reduce(log_wealth) - np.log(len(STAKES)) >= -np.log(error))


def upper_bound(values: np.ndarray, most: float) -> float:
    """The top of a 95% interval for their mean, by that test."""
    return boundary(lambda mean: mean < most and is_shown_negative(values - mean, most - mean), most, values.mean())


def boundary(is_shown: Callable[[float], bool], weakest: float, strongest: float) -> float:
    """The claim nearest to `strongest` that is shown. `weakest` needs no evidence."""
    for _ in range(HALVINGS):
        middle = (weakest + strongest) / 2
        weakest, strongest = (middle, strongest) if is_shown(middle) else (weakest, middle)
    return float(weakest)
