"""Batched rotations. Outside a back end, quaternions are (x, y, z, w), and a pose is position then quaternion."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def quat_mul(a: Tensor, b: Tensor) -> Tensor:
    a, b = torch.broadcast_tensors(a, b)
    av, aw, bv, bw = a[..., :3], a[..., 3:], b[..., :3], b[..., 3:]
    vector = aw * bv + bw * av + torch.linalg.cross(av, bv)
    return torch.cat([vector, aw * bw - (av * bv).sum(-1, keepdim=True)], -1)


def quat_conjugate(quat: Tensor) -> Tensor:
    return torch.cat([-quat[..., :3], quat[..., 3:]], -1)


def quat_rotate(quat: Tensor, vector: Tensor) -> Tensor:
    axis, vector = torch.broadcast_tensors(quat[..., :3], vector)
    twice = 2 * torch.linalg.cross(axis, vector)
    return vector + quat[..., 3:] * twice + torch.linalg.cross(axis, twice)


def quat_about(axis: int, angle: Tensor) -> Tensor:
    """The rotation by `angle` (rad) about x, y or z (0, 1, 2)."""
    quat = angle.new_zeros(*angle.shape, 4)
    quat[..., axis] = torch.sin(angle / 2)
    quat[..., 3] = torch.cos(angle / 2)
    return quat


def heading(quat: Tensor) -> Tensor:
    """Angle (rad) of the rotated x axis, seen from above."""
    x, y, z, w = quat.unbind(-1)
    # In float32, atan2's vector and scalar code round differently, so the angle would depend on its place in a batch.
    return torch.atan2(2 * (w * z + x * y).double(), 1 - 2 * (y * y + z * z).double()).to(quat.dtype)


def compose(parent: Tensor, child: Tensor) -> Tensor:
    """The pose `child`, given in the frame `parent`, in the frame that `parent` is given in."""
    position = parent[..., :3] + quat_rotate(parent[..., 3:], child[..., :3])
    return torch.cat([position, quat_mul(parent[..., 3:], child[..., 3:])], -1)


def look_at(eye: tuple[float, float, float], point: tuple[float, float, float]) -> Tensor:
    """Pose (7,) of an upright camera: x forward, y left, z up."""
    direction = torch.tensor(point) - torch.tensor(eye)
    yaw = torch.atan2(direction[1], direction[0])
    pitch = torch.atan2(-direction[2], direction[:2].norm())
    return torch.cat([torch.tensor(eye), quat_mul(quat_about(2, yaw), quat_about(1, pitch))])


def within_a_quarter_turn(angle: Tensor) -> Tensor:
    """Wraps an angle (rad) into [-pi/2, pi/2), for something that is the same after half a turn."""
    return torch.remainder(angle + math.pi / 2, math.pi) - math.pi / 2
