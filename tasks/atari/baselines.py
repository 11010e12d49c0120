"""The scripted baselines."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation

if TYPE_CHECKING:
    from isaac_maskppo.tasks.atari.task import Atari


class Still:
    def __init__(self, task: Atari, seed: int) -> None:
        self._task, self._seed = task, seed

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(torch.zeros(self._task.num_envs, dtype=torch.long))

    def reset(self, done: torch.Tensor | None = None) -> None:
        """It remembers nothing."""


class Random(Still):
    """Uniform actions. They depend on the episode and the step, so not on the number of consoles."""

    def act(self, obs: Observation) -> PolicyOutput:
        moments = zip(self._task.episode_numbers.tolist(), (console.steps for console in self._task.consoles))
        count = self._task.action_space.n
        return PolicyOutput(torch.tensor([np.random.default_rng([self._seed, *at]).integers(count) for at in moments]))


BASELINES = {"random": Random, "still": Still}
