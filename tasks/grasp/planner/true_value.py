"""The return to expect, from true poses. It judges actions in training, and is no part of the agent."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from isaac_maskppo.tasks.grasp.planner.odds import FLAG, SuccessModel, rod_half_lengths
from isaac_maskppo.tasks.grasp.scene import EPISODE_STEPS

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp


class TrueValue(nn.Module):
    def __init__(self, task: PandaGrasp) -> None:
        super().__init__()
        self._task = task
        self.odds = SuccessModel(torch.tensor(rod_half_lengths(task.scene)), task.candidates, more_inputs=EPISODE_STEPS)

    def observe(self) -> Tensor:
        """(N, 7 * O + 5): the objects' poses, the target, the hand's x, y and yaw, and the step."""
        task = self._task
        objects, goal = task.sim.body_poses()[:, task.scene.first_object_body :].flatten(1), task.arm.goal
        return torch.cat([objects, task.targets[:, None], goal[:, :2], goal[:, 3:], task.progress_buf[:, None]], 1)

    def forward(self, states: Tensor) -> Tensor:
        """(B,). In training each state is seen in a mirror half of the time."""
        mirrors = torch.ones_like(states[:, :2])
        if self.training:
            mirrors[:, 1] = torch.randint_like(states[:, 0], 2) * 2 - 1
        scene = self.odds.features(states[:, :-5].unflatten(1, (-1, 7)), states[:, -5], states[:, None, -4:-1], mirrors)
        steps_done = states[:, -1:] > torch.arange(EPISODE_STEPS, device=states.device)
        return self.odds.layers(torch.cat([scene[:, 0], FLAG * steps_done / 2], 1))[:, 0]
