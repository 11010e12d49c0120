"""The scripted baselines."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.tasks.grasp.rules import grasp_error
from isaac_maskppo.tasks.grasp.scene import MAX_MOVE, MAX_TURN

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp


class Still:
    def __init__(self, task: PandaGrasp, seed: int = 0) -> None:
        self._task, self._seed = task, seed

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(self._task.zero_actions())

    def reset(self, done: torch.Tensor | None = None) -> None:
        """It remembers nothing."""


class Random(Still):
    """Uniform actions. They depend on the layout and the step, so not on the number of environments."""

    def act(self, obs: Observation) -> PolicyOutput:
        moments = zip(self._task.layout_numbers.tolist(), self._task.progress_buf.tolist())
        actions = np.array([np.random.default_rng([self._seed, *moment]).uniform(-1, 1, 3) for moment in moments])
        return PolicyOutput(torch.tensor(actions, dtype=torch.float32, device=self._task.rl_device))


class Teacher(Still):
    """Centres on the target and lines up with it, whatever lies on top. It reads true poses, which no agent sees."""

    def act(self, obs: Observation) -> PolicyOutput:
        goal = self._task.arm.goal
        offset, turn = grasp_error(goal, self._task.target_pose())
        cos, sin = goal[:, 3].cos(), goal[:, 3].sin()
        forward, left = cos * offset[:, 0] + sin * offset[:, 1], cos * offset[:, 1] - sin * offset[:, 0]
        action = torch.stack([forward / MAX_MOVE, left / MAX_MOVE, turn / MAX_TURN], 1)
        return PolicyOutput(action.clamp(-1, 1).to(self._task.rl_device))


BASELINES = {"random": Random, "still": Still, "teacher": Teacher}
