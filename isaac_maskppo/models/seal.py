"""Chooses a few cells of a feature map. Nothing of the others gets past it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import MaskEdit

from .mask_score import ContrastScore

REFERENCE_RATE = 0.5  # how far the reference moves towards the latest mean cell


class Choice(NamedTuple):
    cells: Tensor  # (B, K): their numbers, in order of position
    features: Tensor  # (B, K, C)
    weights: Tensor  # (B, K): the mask there, which is 1 at its peak

    def on_grid(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """`values` (B, K) as maps (B, h, w), with zeros in all other cells."""
        empty = values.new_zeros(values.shape[0], shape[0] * shape[1])
        return empty.scatter(1, self.cells, values).unflatten(1, shape)


class Seal(nn.Module):
    """Each cell is scored against a running mean over training, since its own picture's mean would let every pixel
    reach the weights of the chosen cells."""

    reference: Tensor
    absent: Tensor

    def __init__(self, channels: int, present: Tensor, windows: int) -> None:
        """`present` (h, w) is false where a shorter camera's cells are padded."""
        super().__init__()
        self.attention = ContrastScore(channels)
        self.windows = min(windows, int(present.sum()))
        self.register_buffer("reference", torch.zeros(channels))
        self.register_buffer("absent", ~present.flatten(), persistent=False)

    def forward(self, feature_map: Tensor, edit: MaskEdit | None = None) -> Choice:
        """`feature_map` is (B, C, h, w). With `edit`, the choice follows the edited mask."""
        maps = feature_map.flatten(2)
        logits = self.attention(maps.transpose(0, 1), self.reference).masked_fill(self.absent, -torch.inf)
        cells = best_cells(logits.detach(), self.windows)
        kept = logits.gather(1, cells)
        choice = Choice(cells, _at(maps, cells), (kept - kept.amax(1, keepdim=True)).exp())
        if edit is None:
            return choice
        mask = edit(choice.on_grid(choice.weights, (feature_map.shape[2], feature_map.shape[3]))).flatten(1)
        cells = best_cells(mask.detach().masked_fill(self.absent, -torch.inf), self.windows)
        return Choice(cells, _at(maps, cells), mask.gather(1, cells))

    @torch.no_grad()
    def follow(self, feature_map: Tensor, rate: float = REFERENCE_RATE) -> None:
        """Moves the reference towards these pictures' mean cell."""
        present = (~self.absent).float()
        self.reference.lerp_(feature_map.flatten(2).float().mean(0) @ present / present.sum(), rate)


def best_cells(scores: Tensor, count: int) -> Tensor:
    """(B, count): the highest of `scores` (B, cells), in order of position. The earlier cell wins a tie.

    `topk` breaks ties, and so orders later sums, by what the other cells hold.
    """
    least = scores.topk(count, 1).values[:, -1:]
    above = scores > least
    tied = scores == least
    room = count - above.long().sum(1, keepdim=True)
    chosen = above | (tied & (tied.long().cumsum(1) <= room))
    earliness = torch.arange(scores.shape[1], 0, -1, device=scores.device)
    return (chosen.float() * earliness).topk(count, 1).indices


def _at(maps: Tensor, cells: Tensor) -> Tensor:
    return maps.transpose(1, 2).gather(1, cells[:, :, None].expand(-1, -1, maps.shape[1])).float()
