"""The scripted baselines. Each gives the next actions (N, 3)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Policy
from isaac_maskppo.tasks.grasp.arm import as_actions
from isaac_maskppo.tasks.grasp.planner.clearance import ClearancePlanner
from isaac_maskppo.tasks.grasp.results import grasp_error
from isaac_maskppo.tasks.scripted import choose_script

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp


def random(task: PandaGrasp, seed: int) -> Tensor:
    """Uniform actions. They depend on the layout and the step, so not on the number of environments."""
    moments = zip(task.layout_numbers.tolist(), task.progress_buf.tolist())
    actions = np.array([np.random.default_rng([seed, *moment]).uniform(-1, 1, 3) for moment in moments])
    return torch.tensor(actions, dtype=torch.float32, device=task.rl_device)


def teacher(task: PandaGrasp) -> Tensor:
    """Centres on the target and lines up with it, whatever lies on top. It reads true poses, which no agent sees."""
    goal = task.arm.goal
    offset, turn = grasp_error(goal, task.target_pose())
    return as_actions(offset[:, 0], offset[:, 1], turn, goal[:, 3]).clamp(-1, 1).to(task.rl_device)


def planner(task: PandaGrasp) -> Tensor:
    """Goes for a grasp where the hand has room. It reads true poses and shapes."""
    return ClearancePlanner(task).advise().clamp(-1, 1).to(task.rl_device)


def baseline(task: PandaGrasp, name: str, seed: int = 0) -> Policy:
    """Returns `planner`, `teacher`, `still`, or `random` with this seed. It reads this task, and so plays only here."""
    scripts: dict[str, Callable[[], Tensor]] = {
        "random": lambda: random(task, seed),
        "still": task.zero_actions,
        "teacher": lambda: teacher(task),
        "planner": lambda: planner(task),
    }
    return choose_script("Grasping", name, scripts)
