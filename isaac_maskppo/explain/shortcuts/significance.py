"""Which of many paired comparisons show a real drop."""

from __future__ import annotations

from typing import Mapping

import numpy as np

FALSE_ALARMS = 0.05  # the chance of any at all
FLIPS, FLIPS_AT_ONCE = 20_000, 1000


def chance_of_drop(drops: np.ndarray, seed: int) -> float:
    """The one-sided p of a paired permutation test, which assumes nothing of the scores' distribution."""
    from scipy import stats  # which would add a second to the start of every command

    differing = drops[drops != 0]
    if differing.sum() <= 0:
        return 1.0
    if len(differing) == 1:  # too few for SciPy
        return 0.5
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
