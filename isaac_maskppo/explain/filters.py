"""Gaussians over pictures."""

from __future__ import annotations

import torch
from torch import Tensor


def blurred(images: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of (N, C, H, W), renormalised at the edges."""
    down, across = (bells(torch.arange(size).float(), size, sigma).to(images.device) for size in images.shape[2:])
    return (down / down.sum(1, keepdim=True)) @ images @ (across / across.sum(1, keepdim=True)).T


def bells(centres: Tensor, size: int, sigma: float) -> Tensor:
    """(len(centres), size): Gaussians with a peak of 1. Their far tails are cut, since denormal floats are slow."""
    distance = (torch.arange(size) - centres[:, None]).abs() / sigma
    return (-0.5 * distance.square()).exp() * (distance < 4)
