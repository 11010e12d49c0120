"""Gaussians over pictures."""

from __future__ import annotations

import torch
from torch import Tensor

LEAST_SIGMA = 0.01  # pixels, which blurs nothing
REACH = 4  # in sigmas. The far tails are cut, since denormal floats are slow


def blurred(images: Tensor, sigma: float | Tensor) -> Tensor:
    """Gaussian blur of (N, C, H, W), renormalised at the edges. `sigma` is for all of them, or (N,)."""
    sigmas = sigma.clamp(min=LEAST_SIGMA)[:, None] if isinstance(sigma, Tensor) else images.new_full((1, 1), sigma)

    def weights(size: int) -> Tensor:
        """(N or 1, 1, size, size). Each row is the one before, moved along."""
        bell = _bell(torch.arange(1 - size, size, device=images.device).abs() / sigmas)
        rows = bell.unfold(1, size, 1).flip(1)
        return (rows / rows.sum(2, keepdim=True))[:, None]

    down = weights(images.shape[2])
    across = down if images.shape[2] == images.shape[3] else weights(images.shape[3])
    if len(sigmas) == 1:  # one product for all is quicker
        return down[0, 0] @ images @ across[0, 0].T
    return down @ images @ across.mT


def bells(centres: Tensor, size: int, sigma: float) -> Tensor:
    """(len(centres), size): Gaussians with a peak of 1."""
    return _bell((torch.arange(size) - centres[:, None]).abs() / sigma)


def _bell(distance: Tensor) -> Tensor:
    return (-0.5 * distance.clamp(max=REACH).square()).exp() * (distance < REACH)
