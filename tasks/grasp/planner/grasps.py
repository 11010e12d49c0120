"""A grasp is a place on the target: metres along it, metres across it, and radians turned from lining up with it."""

from __future__ import annotations

import math
from typing import Mapping

import torch
from torch import Tensor

from isaac_maskppo.sim.rotations import heading, quat_rotate
from isaac_maskppo.tasks.grasp.scene import MAX_MOVE, MAX_TURN

MOST_ACROSS, MOST_TURN = 0.02, 0.9


def grasp_grid(half_length: float) -> Tensor:
    """(K, 3), in an even grid."""
    along, across = torch.linspace(-half_length, half_length, 17), torch.linspace(-MOST_ACROSS, MOST_ACROSS, 5)
    return torch.cartesian_prod(along, across, torch.linspace(-MOST_TURN, MOST_TURN, 7))


def hand_poses(target: Tensor, grasps: Tensor, yaw: Tensor) -> Tensor:
    """The hand's x, y and yaw (N, K, 3) at `grasps` (N or 1, K, 3) of a target (N, 7), turning least from `yaw`."""
    along, across, turn = grasps.unbind(-1)
    axis = quat_rotate(target[:, 3:], target.new_tensor([1.0, 0.0, 0.0]))
    angle = heading(target[:, 3:])[:, None]
    x = target[:, :1] + along * axis[:, :1] - across * angle.sin()
    y = target[:, 1:2] + along * axis[:, 1:2] + across * angle.cos()
    change = torch.remainder(angle + turn - yaw[:, None] + math.pi / 2, math.pi) - math.pi / 2
    return torch.stack([x, y, yaw[:, None] + change], -1)


def moves_to(hands: Tensor, goal: Tensor) -> Tensor:
    """(N, K, 3): the actions, not yet clipped, that would take the arm from its `goal` (N, 4) to `hands` (N, K, 3)."""
    x, y, yaw = (hands - goal[:, None, [0, 1, 3]]).unbind(-1)
    cos, sin = goal[:, 3:].cos(), goal[:, 3:].sin()
    return torch.stack([(cos * x + sin * y) / MAX_MOVE, (cos * y - sin * x) / MAX_MOVE, yaw / MAX_TURN], -1)


def mirrored(obs: Mapping[str, Tensor], moves: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The same lesson with left and right exchanged."""
    return {**obs, "camera": obs["camera"].flip(-2)}, moves * moves.new_tensor([1, -1, -1])
