"""Rewards and outcomes, as plain batched functions."""

from __future__ import annotations

import math
from enum import IntEnum

import torch
from torch import Tensor

from isaac_maskppo.sim.rotations import heading
from isaac_maskppo.tasks.grasp.scene import SUCCESS_HEIGHT

PICKED_UP_RISE = 0.03  # m: a target that rose this much had left its bed


class Outcome(IntEnum):
    GRASPED = 0
    WRONG_OBJECT = 1
    DROPPED = 2
    MISSED = 3


def grasp_error(fingertips: Tensor, target_pose: Tensor) -> tuple[Tensor, Tensor]:
    """Offset (N, 2) from the fingertips to the handle, seen from above, and the turn (N,) that lines them up.

    The handle looks the same from both ends, so the turn is within a quarter circle.
    """
    turn = torch.remainder(heading(target_pose[:, 3:]) - fingertips[:, 3] + math.pi / 2, math.pi) - math.pi / 2
    return target_pose[:, :2] - fingertips[:, :2], turn


def judge(heights: Tensor, targets: Tensor, target_rise: Tensor) -> Tensor:
    """The `Outcome` (N,), from the objects' final heights (N, O) and the most that the target rose in the lift."""
    lifted = heights > SUCCESS_HEIGHT
    outcome = torch.where(target_rise > PICKED_UP_RISE, int(Outcome.DROPPED), int(Outcome.MISSED))
    outcome = torch.where(lifted.any(1), int(Outcome.WRONG_OBJECT), outcome)
    return torch.where(lifted.gather(1, targets[:, None])[:, 0], int(Outcome.GRASPED), outcome)
