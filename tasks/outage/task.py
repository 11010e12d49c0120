"""The outage problem: its rules, its exact Q-values, and a task with a VecTask's `reset` and `step`.

docs/statewise.md says how the paper's open points are settled.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Mapping, NamedTuple, Sequence, Tuple

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.task import Budget, Info, Result
from isaac_maskppo.sources.environments.task import ScoredByReturn
from isaac_maskppo.tasks.scripted import ScriptedPolicy, choose_script
from isaac_maskppo.utils.validation import MAX_ENVS, Settings

STEPS, AREAS = 3, 3
MEGAWATTS_PER_VEHICLE = 10
Allocation = Tuple[int, ...]
ALLOCATIONS: list[Allocation] = [
    *((15, 15, 15), (20, 15, 10), (20, 10, 15), (15, 20, 10), (10, 20, 15), (15, 10, 20), (10, 15, 20)),
    *((20, 20, 5), (20, 5, 20), (5, 20, 20)),
]
Box = Tuple[Tuple[int, int], ...]  # each area's least and most damage
DAMAGE_SCALE, VEHICLE_SCALE = 200, 20  # bring observations near 1, in like units
ACTIONS_PER_ALLOCATION = 256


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


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1, le=MAX_ENVS)


class OutageSettings(Settings):
    name: str
    seed: int = Field(ge=0)
    env: EnvSettings


class Outage(ScoredByReturn):
    """The outage problem. An observation is each area's damage, then its vehicles. `info["type"]` is from 1 to 4."""

    _returns: Tensor
    backend = "numpy"
    budget = Budget(evaluated=1000, side_by_side=64)
    max_episode_length = STEPS
    baselines = ("random", "still")
    info_fields = ("type", "step", "damage")
    benchmark_choice = ALLOCATIONS[0]
    allocation_of = staticmethod(allocation_of)

    def __init__(self, cfg: Mapping[str, object], headless: bool = True, **unused: object) -> None:
        settings = OutageSettings.of_section(cfg, "task")
        if not headless:
            raise UserError("The outage problem has nothing to view. Use headless=True.")
        self.num_envs = settings.env.numEnvs
        self.observation_space = spaces.Box(0, np.inf, (2 * AREAS,), np.float32)
        self.action_space = spaces.Box(-1, 1, (AREAS,), np.float32)
        self.use_episodes(settings.seed)

    def use_episodes(self, seed: int, held_out: bool = False, first: int = 0) -> None:
        """Chooses which episodes follow. An episode's accidents depend only on its stream, seed and number."""
        self._stream, self.episode_numbers = (seed, int(held_out)), first + np.arange(self.num_envs)
        self._start()

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        self.use_episodes(seed, held_out=True)

    def reset(self) -> dict[str, Tensor]:
        self.episode_numbers += self.num_envs * bool(self.time)
        self._start()
        return self._observe()

    def step(self, actions: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor, dict[str, Tensor]]:
        if actions.shape != (self.num_envs, AREAS) or actions.isnan().any():
            raise UserError(f"Actions must have shape {(self.num_envs, AREAS)}, and no NaN.")
        self._vehicles += [allocation_of(action) for action in actions.clamp(-1, 1).tolist()]
        rows = []
        for random, damage, vehicles in zip(self._randoms, self._damage, self._vehicles):
            kind = random.choice(len(ACCIDENTS), p=PROBABILITIES)
            accident, struck = ACCIDENTS[kind], list(ACCIDENTS[kind].areas)
            harm = random.integers(accident.least, accident.most + 1, len(struck))
            damage[struck] += harm
            rows.append((accident.reward(damage[struck], vehicles[struck]).sum(), kind + 1, self.time, harm.sum()))
        reward, *fields = torch.tensor(rows, dtype=torch.float32).unbind(1)
        self._returns = self._returns + reward
        info = {**dict(zip(self.info_fields, fields)), "return": self._returns}
        self.time += 1
        done = torch.full((self.num_envs,), int(self.time == STEPS))
        return self.reset() if self.time == STEPS else self._observe(), reward, done, info

    def close(self) -> None:
        """It holds nothing."""

    def episode_record(self, info: Info, env: int) -> Result:
        return {"score": float(info["return"][env])}

    def scripted_policy(self, name: str, seed: int = 0) -> ScriptedPolicy:
        still = partial(torch.zeros, self.num_envs, AREAS)  # all zeros share the vehicles equally
        return choose_script("Outage", name, {"random": partial(self._random_actions, seed), "still": still})

    def first_observation(self) -> Tensor:
        return torch.zeros(2 * AREAS)

    def actions_for(self, allocation: Sequence[float]) -> Tensor:
        """A fixed sample of the actions that give this allocation."""
        if tuple(allocation) not in ALLOCATIONS:
            options = " ".join(str(list(one)).replace(" ", "") for one in ALLOCATIONS)
            raise UserError(f"alternative={list(allocation)} is not an allocation. Choose from: {options}.")
        return _actions_by_allocation()[tuple(map(int, allocation))]

    def exact_q(self, allocation: Allocation, gamma: float) -> list[float]:
        return exact_q_by_type(gamma)[tuple(allocation)].tolist()

    def _random_actions(self, seed: int) -> Tensor:
        randoms = (np.random.default_rng([seed, number, self.time]) for number in self.episode_numbers.tolist())
        return torch.from_numpy(np.array([random.uniform(-1, 1, AREAS) for random in randoms]))

    def _start(self) -> None:
        seed, stream = self._stream
        sequences = (np.random.SeedSequence(seed, spawn_key=(stream, int(number))) for number in self.episode_numbers)
        self._randoms = [np.random.default_rng(sequence) for sequence in sequences]
        self._damage, self._vehicles = np.zeros((2, self.num_envs, AREAS), int)
        self.time, self._returns = 0, torch.zeros(self.num_envs)

    def _observe(self) -> dict[str, Tensor]:
        scaled = np.concatenate([self._damage / DAMAGE_SCALE, self._vehicles / VEHICLE_SCALE], 1)
        return {"obs": torch.from_numpy(scaled.astype(np.float32))}


@lru_cache(maxsize=None)
def _actions_by_allocation() -> dict[Allocation, Tensor]:
    """Samples actions evenly and sorts them by allocation. Ties for first, which need clipping, are added."""
    anywhere = 2 * torch.rand(4096, AREAS, generator=torch.Generator().manual_seed(0)) - 1
    tied = torch.where(anywhere == anywhere.amin(1, keepdim=True), anywhere, 1.0)
    found: dict[Allocation, list[list[float]]] = {allocation: [] for allocation in ALLOCATIONS}
    for action in torch.cat([anywhere, tied]).tolist():
        found[allocation_of(action)].append(action)
    return {allocation: torch.tensor(actions[:ACTIONS_PER_ALLOCATION]) for allocation, actions in found.items()}
