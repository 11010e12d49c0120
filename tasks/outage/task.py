"""The outage problem behind a VecTask's `reset` and `step`."""

from __future__ import annotations

from functools import lru_cache
from typing import Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.task import Budget, Info, Result
from isaac_maskppo.sources.environments.task import ScoredByReturn
from isaac_maskppo.tasks.outage.rules import (
    ACCIDENTS,
    ALLOCATIONS,
    AREAS,
    PROBABILITIES,
    STEPS,
    Allocation,
    allocation_of,
    exact_q_by_type,
)
from isaac_maskppo.tasks.scripted import ScriptedPolicy
from isaac_maskppo.utils.validation import MAX_ENVS, Settings

DAMAGE_SCALE, VEHICLE_SCALE = 200, 20  # bring observations near 1, in like units
ACTIONS_PER_ALLOCATION = 256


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
        if name not in self.baselines:
            raise UserError(f"Outage has no policy={name}. Use policy={'|'.join(self.baselines)}, or a checkpoint.")
        if name == "still":  # all zeros share the vehicles equally
            return ScriptedPolicy(lambda: torch.zeros(self.num_envs, AREAS))
        return ScriptedPolicy(lambda: self._random_actions(seed))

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
