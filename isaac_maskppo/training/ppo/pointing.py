"""A lesson beside imitation: a head of its own says which cells hold the target. It is privileged help."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.grid import Grid


class PointingHead(nn.Module):
    """It reads the memory, as the branches do, so it shapes what they are given. It is not a mask, no mask's weights
    get its gradient, and it is no part of the agent."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cells = nn.Linear(channels, 1)
        nn.init.zeros_(self.cells.weight)

    def forward(self, maps: Tensor, shares: Tensor) -> Tensor:
        """The loss, from the memory (B, C, h, w) and the target's share of each cell (B, h, w)."""
        logits = 4 * self.cells(maps.flatten(2).transpose(1, 2).float())[..., 0]
        wanted = shares.flatten(1) / shares.flatten(1).sum(1, keepdim=True).clamp(min=1e-6)  # zero if out of sight
        return nn.functional.kl_div(logits.log_softmax(1), wanted, reduction="batchmean")


def cell_shares(pixels: Tensor, grid: Grid) -> Tensor:
    """(N, h, w), from the target's pixels (N, H, W)."""
    shift = round(grid.offset - (grid.stride - 1) / 2)
    aligned = torch.roll(pixels.float(), (-shift, -shift), (1, 2))
    return nn.functional.adaptive_avg_pool2d(aligned, grid.shape)
