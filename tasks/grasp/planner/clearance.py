"""A teacher for any shape: it closes across the target's narrow side, where the hand has room."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Mapping

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.rotations import heading, quat_rotate
from isaac_maskppo.tasks.grasp.planner.grasps import mirrored, moves_to
from isaac_maskppo.tasks.grasp.scene import FINGER_OPEN, MAX_TURN, MAX_YAW, TRAY_HALF_WIDTH
from isaac_maskppo.utils.machine import median_along

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

TURNS, SHIFTS = 24, (-0.9, -0.65, -0.3, 0.0, 0.3, 0.65, 0.9)  # over half a circle; along it, in half lengths
FINGER_HALF_WIDTH, FINGER_OUTSIDE = 0.016, FINGER_OPEN + 0.03  # m, each with a margin for a hand guided by eye
PALM_HALF_SIZES, PALM_HEIGHT = (0.035, 0.105), 0.06  # m; the second at the end of the descent
SOFTNESS = 0.004  # m

# What a grasp costs, roughly in chance of success.
COST_OF_WIDTH = 3.0  # for each metre past the target's narrowest
COST_OF_NO_ROOM = 0.4  # if the target would barely fit between the fingers
COST_OF_A_BLOW, COST_OF_A_WALL = 1.2, 0.6
COST_OF_LEAVING_THE_MIDDLE = 0.15  # at the farthest shift
COST_PER_RADIAN, COST_PER_STEP_LATE = 0.06, 0.3
ARRIVAL_STEP = 9
TEMPERATURE, NEIGHBOURHOOD = 0.03, 0.35  # for averaging around the best grasp; the second in radians


class ClearancePlanner:
    """It reads true poses and shapes, and needs no practice."""

    mirrored = staticmethod(mirrored)

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task

    def practise(self, progress: float) -> tuple[int, dict[str, float]]:
        raise UserError("This teacher needs no practice. Set train.teacher.practice_until_step=0.")

    @torch.no_grad()
    def advise(self) -> Tensor:
        """(N, 3): the way to the chosen grasp, in units of a full action and not clipped. Call it at every step."""
        task = self._task
        if not task.progress_buf.all():
            self._shifts, self._turns, self._costs = self._survey()
        target, goal = task.target_pose(), task.arm.goal
        turns = torch.remainder(self._turns - goal[:, 3:] + math.pi / 2, math.pi) - math.pi / 2
        late = (turns.abs() / MAX_TURN - (ARRIVAL_STEP - task.progress_buf[:, None]).clamp(min=0.5)).relu()
        costs = self._costs + COST_PER_RADIAN * turns.abs() + COST_PER_STEP_LATE * late
        costs = costs + ((goal[:, 3:] + turns).abs() > MAX_YAW).float()
        best = costs.argmin(1, keepdim=True)
        apart = (turns - turns.gather(1, best)) / NEIGHBOURHOOD
        opposite = self._shifts * self._shifts.gather(1, best) < 0
        weights = (-costs / TEMPERATURE - apart.square() / 2).masked_fill(opposite, -math.inf).softmax(1)
        place = target[:, :2] + (weights * self._shifts).sum(1, keepdim=True) * _long_axis(target)
        hand = torch.cat([place, goal[:, 3:] + (weights * turns).sum(1, keepdim=True)], 1)
        return moves_to(hand[:, None], goal)[:, 0]

    def state_dict(self, practising: bool) -> dict[str, object]:
        return {}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """It learns nothing."""

    def _survey(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each grasp's shift (m), yaw and cost, (N, K) each."""
        task, target = self._task, self._task.target_pose()
        rows, poses = torch.arange(task.num_envs), task.sim.body_poses()[:, task.scene.first_object_body :]
        outlines = poses.new_tensor(np.array([[prop.outline for prop in props] for props in task.objects.props_by_env]))
        points = poses[:, :, None, :3] + quat_rotate(poses[:, :, None, 3:], outlines)  # (N, O, P, 3)
        own = outlines[rows, task.targets]
        half_length = torch.minimum(own[..., 0].amax(1), -own[..., 0].amin(1))
        spare = (half_length - median_along(own[..., 1].abs(), 1)).relu()  # a ball has no other place to hold it
        shares, turns = torch.cartesian_prod(
            poses.new_tensor(SHIFTS), math.pi / TURNS * torch.arange(TURNS).to(poses)
        ).T
        shifts, yaws = spare[:, None] * shares, heading(target[:, 3:])[:, None] + turns
        places = target[:, None, :2] + shifts[..., None] * _long_axis(target)[:, None]  # (N, K, 2)

        cos, sin = yaws.cos()[..., None, None], yaws.sin()[..., None, None]
        x, y = (points[:, None, :, :, axis] - places[:, :, None, None, axis] for axis in range(2))  # (N, K, O, P)
        forward, left = (cos * x + sin * y).abs(), cos * y - sin * x
        across = left[rows, :, task.targets]
        width = across.amax(-1) - across.amin(-1)
        near = forward[rows, :, task.targets] < FINGER_HALF_WIDTH
        no_room = ((across.abs() * near).amax(-1) - (FINGER_OPEN - 0.004)).div(SOFTNESS / 2).sigmoid()

        left, heights = left.abs(), points[:, None, :, :, 2]
        at_fingers = torch.minimum(FINGER_HALF_WIDTH - forward, FINGER_OUTSIDE - left)
        under_palm = torch.minimum(PALM_HALF_SIZES[0] - forward, PALM_HALF_SIZES[1] - left).minimum(
            heights - PALM_HEIGHT
        )
        depths = torch.maximum(at_fingers, under_palm).amax(-1)  # (N, K, O): how far each is in the hand's way
        depths[rows, :, task.targets] = -1
        blow = (depths.amax(-1) / SOFTNESS - 1).sigmoid()
        reach = places.abs() + FINGER_OUTSIDE * torch.stack([yaws.sin(), yaws.cos()], -1).abs()
        wall = ((reach.amax(-1) - TRAY_HALF_WIDTH) / SOFTNESS - 1).sigmoid()

        costs = COST_OF_WIDTH * (width - width.amin(1, keepdim=True)) + COST_OF_NO_ROOM * no_room
        costs += COST_OF_A_BLOW * blow + COST_OF_A_WALL * wall
        return shifts, yaws, costs + COST_OF_LEAVING_THE_MIDDLE * (shares / SHIFTS[-1]).abs()


def _long_axis(target: Tensor) -> Tensor:
    """(N, 2), seen from above."""
    return quat_rotate(target[:, 3:], target.new_tensor([1.0, 0.0, 0.0]))[:, :2]
