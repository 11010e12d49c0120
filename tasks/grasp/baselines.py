"""The scripted baselines. Each gives the next actions (N, 3)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.tasks.grasp.planner.clearance import ClearancePlanner
from isaac_maskppo.tasks.grasp.results import grasp_error
from isaac_maskppo.tasks.grasp.scene import MAX_MOVE, MAX_TURN

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp


def still(task: PandaGrasp, seed: int) -> Tensor:
    return task.zero_actions()


def random(task: PandaGrasp, seed: int) -> Tensor:
    """Uniform actions. They depend on the layout and the step, so not on the number of environments."""
    moments = zip(task.layout_numbers.tolist(), task.progress_buf.tolist())
    actions = np.array([np.random.default_rng([seed, *moment]).uniform(-1, 1, 3) for moment in moments])
    return torch.tensor(actions, dtype=torch.float32, device=task.rl_device)


def teacher(task: PandaGrasp, seed: int) -> Tensor:
    """Centres on the target and lines up with it, whatever lies on top. It reads true poses, which no agent sees."""
    goal = task.arm.goal
    offset, turn = grasp_error(goal, task.target_pose())
    cos, sin = goal[:, 3].cos(), goal[:, 3].sin()
    forward, left = cos * offset[:, 0] + sin * offset[:, 1], cos * offset[:, 1] - sin * offset[:, 0]
    action = torch.stack([forward / MAX_MOVE, left / MAX_MOVE, turn / MAX_TURN], 1)
    return action.clamp(-1, 1).to(task.rl_device)


def planner(task: PandaGrasp, seed: int) -> Tensor:
    """Goes for a grasp where the hand has room. It reads true poses and shapes."""
    return ClearancePlanner(task).advise().clamp(-1, 1).to(task.rl_device)


BASELINES = {"random": random, "still": still, "teacher": teacher, "planner": planner}
