"""The hand's way down. A goal is x, y, height and yaw (N, 4) of the fingertips."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from isaac_maskppo.tasks.grasp import scene


def steered(goal: Tensor, actions: Tensor, steps: Tensor) -> Tensor:
    """The goal for step `steps` (N,), after an action in the hand's frame."""
    x, y, _, yaw = goal.unbind(1)
    forward, left = scene.MAX_MOVE * actions[:, 0], scene.MAX_MOVE * actions[:, 1]
    x, y = x + yaw.cos() * forward - yaw.sin() * left, y + yaw.sin() * forward + yaw.cos() * left
    return within_reach(x, y, yaw + scene.MAX_TURN * actions[:, 2], steps)


def within_reach(x: Tensor, y: Tensor, yaw: Tensor, steps: Tensor) -> Tensor:
    """The goal after this many steps of the descent."""
    edge = scene.TRAY_HALF_WIDTH
    height = scene.START_HEIGHT + steps / scene.EPISODE_STEPS * (scene.GRASP_HEIGHT - scene.START_HEIGHT)
    yaw = yaw.clamp(-scene.MAX_YAW, scene.MAX_YAW)
    return torch.stack([x.clamp(-edge, edge), y.clamp(-edge, edge), height, yaw], 1)


def steps_above(height: float) -> int:
    """How many steps end with the fingertips above this height (m)."""
    descent = (scene.START_HEIGHT - scene.GRASP_HEIGHT) / scene.EPISODE_STEPS
    return math.floor((scene.START_HEIGHT - height) / descent)
