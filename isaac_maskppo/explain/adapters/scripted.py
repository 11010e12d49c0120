"""Baselines for any action space."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import numpy as np
import torch
from gymnasium import spaces

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation

if TYPE_CHECKING:
    from isaac_maskppo.explain.adapters.environments import EnvironmentTask


class Still:
    def __init__(self, task: EnvironmentTask) -> None:
        self._task = task

    def act(self, obs: Observation) -> PolicyOutput:
        space = self._task.action_space
        first = int(space.start) if isinstance(space, spaces.Discrete) else 0
        return PolicyOutput(torch.full((self._task.num_envs, *(space.shape or ())), first))

    def reset(self, done: torch.Tensor | None = None) -> None:
        """It remembers nothing."""


class Random(Still):
    """Its actions depend on the episode and the step, so not on the number of environments."""

    def __init__(self, task: EnvironmentTask, seed: int) -> None:
        super().__init__(task)
        self._seed, self._space = seed, copy.deepcopy(task.action_space)

    def act(self, obs: Observation) -> PolicyOutput:
        actions = []
        for moment in zip(self._task.episode_numbers.tolist(), self._task.steps.tolist()):
            self._space.seed(int(np.random.SeedSequence([self._seed, *moment]).generate_state(1)[0]))
            actions.append(self._space.sample())
        return PolicyOutput(torch.from_numpy(np.array(actions)))
