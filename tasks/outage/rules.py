"""The outage problem, and its exact Q-values. docs/statewise.md says how the paper's open points are settled."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, Tuple

import numpy as np

STEPS, AREAS = 3, 3
MEGAWATTS_PER_VEHICLE = 10
Allocation = Tuple[int, ...]
ALLOCATIONS: list[Allocation] = [
    *((15, 15, 15), (20, 15, 10), (20, 10, 15), (15, 20, 10), (10, 20, 15), (15, 10, 20), (10, 15, 20)),
    *((20, 20, 5), (20, 5, 20), (5, 20, 20)),
]
Box = Tuple[Tuple[int, int], ...]  # each area's least and most damage


class Accident(NamedTuple):
    probability: float
    areas: tuple[int, ...]
    least: int  # MW of damage in each area struck, drawn evenly with both ends included
    most: int
    prize: float  # for each struck area that is covered
    megawatts_per_penalty: float

    def reward(self, damage: np.ndarray, vehicles: np.ndarray | int) -> np.ndarray:
        """Returns the reward for one struck area (equations 5 and 6)."""
        spare = MEGAWATTS_PER_VEHICLE * vehicles - damage
        return np.where(spare >= 0, self.prize, spare / self.megawatts_per_penalty)


ACCIDENTS = (  # Table 1
    Accident(0.2, (0,), 100, 200, 1.0, 100),
    Accident(0.3, (1,), 50, 120, 1.0, 100),
    Accident(0.1, (2,), 50, 120, 1.0, 100),
    Accident(0.4, (0, 1, 2), 100, 150, 0.35, 200),
)
PROBABILITIES = np.array([accident.probability for accident in ACCIDENTS])


def allocation_of(action: list[float]) -> Allocation:
    """Turns an action, which gives each area's priority, into an allocation of vehicles (Table 2)."""
    first, second, third = sorted(range(AREAS), key=lambda area: -action[area])  # a tie goes to the lower area
    if action[third] > 0 or action[first] == action[third]:
        return ALLOCATIONS[0]
    shares = dict(zip((first, second, third), (20, 20, 5) if action[first] == action[second] else (20, 15, 10)))
    return tuple(shares[area] for area in range(AREAS))


@lru_cache(maxsize=4)
def exact_q_by_type(gamma: float) -> dict[Allocation, np.ndarray]:
    """For each first allocation, its Q given each type of first accident, by backward induction.

    The damages that a history can reach form a box of integers, so values are arrays over boxes, and an expectation
    over uniform damage is a moving average.
    """

    @lru_cache(maxsize=None)
    def q_given(accident: Accident, box: Box, vehicles: Allocation, step: int) -> np.ndarray:
        """`vehicles` includes this step's allocation."""
        reward = sum(_mean_reward(accident, box, area, vehicles[area]) for area in accident.areas)
        grown = [(accident.least, accident.most) if area in accident.areas else (0, 0) for area in range(AREAS)]
        after = best(tuple((low + a, high + b) for (low, high), (a, b) in zip(box, grown)), vehicles, step + 1)
        for area in accident.areas:
            after = _moving_average(after, accident.most - accident.least + 1, area)
        return reward + gamma * after

    def q(box: Box, vehicles: Allocation, step: int) -> np.ndarray:
        if step < STEPS - 1:
            return np.asarray(sum(one.probability * q_given(one, box, vehicles, step) for one in ACCIDENTS))
        first, second, third = (  # the last reward is a sum over areas, which keeps the largest boxes cheap
            sum(
                one.probability * _mean_reward(one, box, area, vehicles[area]) for one in ACCIDENTS if area in one.areas
            )
            for area in range(AREAS)
        )
        return np.asarray(first + second + third)

    def best(box: Box, vehicles: Allocation, step: int) -> np.ndarray:
        options = (q(box, tuple(map(sum, zip(vehicles, more))), step) for more in ALLOCATIONS)
        result = next(options)
        for option in options:
            np.maximum(result, option, out=result)
        return result

    start = ((0, 0),) * AREAS
    return {first: np.array([q_given(one, start, first, 0).item() for one in ACCIDENTS]) for first in ALLOCATIONS}


def _mean_reward(accident: Accident, box: Box, area: int, vehicles: int) -> np.ndarray:
    """Returns one area's expected reward under an accident, along that area's axis of the box."""
    low, high = box[area]
    rewards = accident.reward(np.arange(low + accident.least, high + accident.most + 1), vehicles)
    means = _moving_average(rewards, accident.most - accident.least + 1, 0)
    return means.reshape([-1 if axis == area else 1 for axis in range(AREAS)])


def _moving_average(values: np.ndarray, width: int, axis: int) -> np.ndarray:
    totals = np.moveaxis(values, axis, 0).cumsum(0)
    sums = totals[width - 1 :].copy()
    sums[1:] -= totals[:-width]
    return np.moveaxis(sums / width, 0, axis)
