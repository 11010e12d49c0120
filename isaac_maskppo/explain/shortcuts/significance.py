"""Which of many paired comparisons show a real drop."""

from __future__ import annotations

from typing import Mapping

import numpy as np

FALSE_ALARMS = 0.05  # the chance of any at all
FLIPS, FLIPS_AT_ONCE = 20_000, 1000


def chance_of_drop(drops: np.ndarray, seed: int) -> float:
    """The one-sided p of a paired permutation test, which assumes nothing of the scores' distribution."""
    differing, random = drops[drops != 0], np.random.default_rng(seed)
    if differing.sum() <= 0:
        return 1.0
    as_large = 0
    for _ in range(FLIPS // FLIPS_AT_ONCE):
        totals = random.choice([-1.0, 1.0], (FLIPS_AT_ONCE, len(differing))) @ differing
        as_large += int((totals >= differing.sum() * (1 - 1e-9)).sum())
    return (as_large + 1) / (FLIPS + 1)


def real_drops(chances: Mapping[str, float]) -> set[str]:
    """By Holm's method."""
    found = set()
    for rank, name in enumerate(sorted(chances, key=chances.__getitem__)):
        if chances[name] > FALSE_ALARMS / (len(chances) - rank):
            break
        found.add(name)
    return found
