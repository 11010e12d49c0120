"""After the last step: the fingers close, and the hand rises."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.tasks.grasp import scene
from isaac_maskppo.tasks.grasp.rules import Outcome, judge

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

LIFT_STAGES = 4  # the target's height is read after each, to tell a drop from a miss


def end_episodes(task: PandaGrasp, envs: np.ndarray) -> None:
    """Gives these environments their reward, and fills `extras`."""
    ended = task.reset_buf.bool()
    with task.moving_only(envs):
        outcome = torch.where(ended, _close_and_lift(task), -1)
    success = (outcome == Outcome.GRASPED).float()
    task.rew_buf += success
    task.extras.update(success=success, outcome=outcome, target=task.targets)
    if task.layout_cache:
        task.layout_cache.note(ended.float(), success)
        task.extras["retried"] = send(task.layout_cache.retried(task.schedule.current), task.device)
    if task.schedule.held_out:
        task.extras["hidden_share"] = task.hidden_share.clone()


def _close_and_lift(task: PandaGrasp) -> Tensor:
    """The `Outcome` (N,)."""
    arm, look = task.arm, task.on_ending or (lambda: None)
    arm.move(arm.goal, 0.0, scene.CLOSE_SECONDS)
    bed = peak = task.target_pose()[:, 2]
    for stage in range(1, LIFT_STAGES + 1):
        look()
        goal = arm.goal.clone()
        goal[:, 2] = scene.GRASP_HEIGHT + (scene.LIFT_HEIGHT - scene.GRASP_HEIGHT) * stage / LIFT_STAGES
        arm.move(goal, 0.0, scene.LIFT_SECONDS / LIFT_STAGES)
        peak = torch.maximum(peak, task.target_pose()[:, 2])
    arm.hold(scene.HOLD_SECONDS)
    look()
    return judge(task.sim.body_poses()[:, task.scene.first_object_body :, 2], task.targets, peak - bed)
