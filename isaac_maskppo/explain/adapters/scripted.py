"""Baselines for any action space."""

from __future__ import annotations

import copy
from typing import Callable, Iterable

import numpy as np
import torch

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.explain.adapters.actions import packed, resting


class Still:
    def __init__(self, task: Task) -> None:
        self._task = task

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(torch.from_numpy(np.array([resting(self._task.action_space)] * self._task.num_envs)))

    def reset(self, done: torch.Tensor | None = None) -> None:
        """It remembers nothing."""


class Random(Still):
    """Its actions depend on the episode and the step, so not on the number of environments."""

    def __init__(self, task: Task, seed: int, moments: Callable[[], Iterable[tuple[int, int]]]) -> None:
        """`moments` gives each environment's episode and step."""
        super().__init__(task)
        self._seed = seed
        self._moments = moments
        self._space = copy.deepcopy(task.action_space)

    def act(self, obs: Observation) -> PolicyOutput:
        actions = []
        for moment in self._moments():
            self._space.seed(int(np.random.SeedSequence([self._seed, *moment]).generate_state(1)[0]))
            actions.append(packed(self._space.sample(), self._space))
        return PolicyOutput(torch.from_numpy(np.array(actions)))
