"""The ways to take hold of a target of any shape, and what each costs for lack of room. It reads the true state."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.rotations import heading, quat_rotate, within_a_quarter_turn
from isaac_maskppo.tasks.grasp.scene import FINGER_OPEN, TRAY_HALF_WIDTH
from isaac_maskppo.utils.machine import median_along

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

TURNS, SHIFTS = 24, (-0.9, -0.65, -0.3, 0.0, 0.3, 0.65, 0.9)  # over half a circle; along it, in half lengths
FINGER_HALF_WIDTH, FINGER_OUTSIDE = 0.016, FINGER_OPEN + 0.03  # m, each with a margin for a hand guided by eye
PALM_HALF_SIZES, PALM_HEIGHT = (0.035, 0.105), 0.06  # m; the second at the end of the descent
SOFTNESS = 0.004  # m
CPU_ENVS_AT_ONCE, GPU_ENVS_AT_ONCE = 8, 512  # each takes about 2 MB, and a CPU is quickest within its cache

# What a grasp costs, roughly in chance of success.
COST_OF_WIDTH = 3.0  # for each metre past the target's narrowest
COST_OF_NO_ROOM = 0.4  # if the target would barely fit between the fingers
COST_OF_A_BLOW, COST_OF_A_WALL = 1.2, 0.6
COST_OF_LEAVING_THE_MIDDLE = 0.15  # at the farthest shift

# The dense reward's potential.
DISTANCE_WEIGHT, YAW_WEIGHT, COST_WEIGHT = 5.0, 0.4, 2.0  # per m, per rad, and for a grasp's cost
POTENTIAL_TEMPERATURE = 0.09  # smooths over neighbouring grasps, and favours those with more good ones around them


class Grasps(NamedTuple):
    """Each is (N, K), for K grasps in each environment."""

    shifts: Tensor  # m along the target, from its centre
    yaws: Tensor  # of the hand
    costs: Tensor

    def turns_from(self, yaw: Tensor) -> Tensor:
        """(N, K): the shortest turns from the hand's `yaw` (N,). The hand is the same after half a circle."""
        return within_a_quarter_turn(self.yaws - yaw[:, None])

    def potential(self, hand: Tensor, target: Tensor) -> Tensor:
        """(N,): how near the hand's goal (N, 4) is to any grasp with room, on a target whose pose is (N, 7)."""
        distances = (places_along(target, self.shifts) - hand[:, None, :2]).norm(dim=2)
        way = DISTANCE_WEIGHT * distances + YAW_WEIGHT * self.turns_from(hand[:, 3]).abs()
        costs = way + COST_WEIGHT * (self.costs - self.costs.amin(1, keepdim=True))
        return POTENTIAL_TEMPERATURE * (-costs / POTENTIAL_TEMPERATURE).logsumexp(1)


def places_along(target: Tensor, shifts: Tensor) -> Tensor:
    """(N, K, 2): the points at `shifts` (N, K) along a target whose pose is (N, 7), seen from above."""
    long_axis = quat_rotate(target[:, 3:], torch.eye(3, device=target.device)[0])
    return target[:, None, :2] + shifts[..., None] * long_axis[:, None, :2]


def survey(task: PandaGrasp) -> Grasps:
    """Rates the grasps of every environment's target, as the objects lie now."""
    poses = task.object_poses()
    outlines = np.array([[prop.outline for prop in props] for props in task.objects.props_by_env], np.float32)
    size = CPU_ENVS_AT_ONCE if task.device.type == "cpu" else GPU_ENVS_AT_ONCE
    batches = zip(poses.split(size), send(outlines, task.device).split(size), task.targets.split(size))
    rated = [_rate(*batch) for batch in batches]
    return Grasps(*(torch.cat(parts) for parts in zip(*rated)))


def _rate(poses: Tensor, outlines: Tensor, targets: Tensor) -> Grasps:
    """Rates grasps from the objects' poses (N, O, 7), points on their surfaces (N, O, P, 3), and the targets (N,)."""
    rows = torch.arange(len(poses), device=poses.device)
    target, own = poses[rows, targets], outlines[rows, targets]
    points = poses[:, :, None, :3] + quat_rotate(poses[:, :, None, 3:], outlines)  # (N, O, P, 3)
    half_length = torch.minimum(own[..., 0].amax(1), -own[..., 0].amin(1))
    spare = (half_length - median_along(own[..., 1].abs(), 1)).relu()  # a ball has no other place to hold it
    pairs = torch.cartesian_prod(torch.tensor(SHIFTS), math.pi / TURNS * torch.arange(TURNS))
    shares, turns = send(pairs, poses.device).T
    shifts, yaws = spare[:, None] * shares, heading(target[:, 3:])[:, None] + turns
    places = places_along(target, shifts)

    cos, sin = yaws.cos()[..., None, None], yaws.sin()[..., None, None]
    x, y, heights = points[:, None].movedim(-1, 0).contiguous()  # (N, 1, O, P)
    x, y = x - places[..., 0, None, None], y - places[..., 1, None, None]  # (N, K, O, P)
    forward, left = (cos * x + sin * y).abs(), cos * y - sin * x
    across = left[rows, :, targets]
    width = across.amax(-1) - across.amin(-1)
    near = forward[rows, :, targets] < FINGER_HALF_WIDTH
    no_room = ((across.abs() * near).amax(-1) - (FINGER_OPEN - 0.004)).div(SOFTNESS / 2).sigmoid()

    left = left.abs()
    at_fingers = torch.minimum(FINGER_HALF_WIDTH - forward, FINGER_OUTSIDE - left)
    under_palm = torch.minimum(PALM_HALF_SIZES[0] - forward, PALM_HALF_SIZES[1] - left).minimum(heights - PALM_HEIGHT)
    depths = torch.maximum(at_fingers, under_palm).amax(-1)  # (N, K, O): how far each is in the hand's way
    is_target = torch.arange(poses.shape[1], device=poses.device) == targets[:, None, None]
    blow = (depths.masked_fill(is_target, -1).amax(-1) / SOFTNESS - 1).sigmoid()
    reach = places.abs() + FINGER_OUTSIDE * torch.stack([yaws.sin(), yaws.cos()], -1).abs()
    wall = ((reach.amax(-1) - TRAY_HALF_WIDTH) / SOFTNESS - 1).sigmoid()

    costs = COST_OF_WIDTH * (width - width.amin(1, keepdim=True)) + COST_OF_NO_ROOM * no_room
    costs += COST_OF_A_BLOW * blow + COST_OF_A_WALL * wall
    return Grasps(shifts, yaws, costs + COST_OF_LEAVING_THE_MIDDLE * (shares / SHIFTS[-1]).abs())
