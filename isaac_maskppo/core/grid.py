"""Where on its picture each cell of a mask lies."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor


class Grid(NamedTuple):
    """Cell (i, j) is centred on pixel (offset + stride * i, offset + stride * j), counting pixels' centres from 0."""

    shape: tuple[int, int]
    stride: float
    offset: float

    @classmethod
    def behind(cls, size: Sequence[int], layers: Sequence[tuple[int, int, int]]) -> Grid:
        """The grid that layers of (kernel, stride, padding) make of a picture of this height and width."""
        (height, width), stride, offset = size, 1, 0.0
        for kernel, step, padding in layers:
            height, width = ((side + 2 * padding - kernel) // step + 1 for side in (height, width))
            offset += stride * ((kernel - 1) / 2 - padding)
            stride *= step
        return cls((height, width), stride, offset)

    @property
    def shift(self) -> float:
        """How far, in cells, each lies from where stretching the mask over the picture would put it."""
        return (self.offset - (self.stride - 1) / 2) / self.stride

    def pool(self, pixels: Tensor) -> Tensor:
        """(..., H, W) to (..., h, w): the mean over each cell's pixels."""
        down, across = (one / one.sum(1, keepdim=True) for one in self._members(pixels.shape[-2:], pixels.device))
        return down @ pixels.float() @ across.T

    def spread(self, cells: Tensor, size: Sequence[int]) -> Tensor:
        """(..., h, w) to (..., H, W): each pixel takes its cell's value."""
        down, across = self._members(size, cells.device)
        return down.T @ cells.float() @ across

    def _members(self, size: Sequence[int], device: torch.device) -> list[Tensor]:
        """(cells, pixels) for each axis: 1 where the cell is the one nearest to the pixel."""
        members = []
        for cells, pixels in zip(self.shape, size):
            nearest = ((torch.arange(pixels, device=device) - self.offset) / self.stride + 0.5).floor()
            members.append((nearest.clamp(0, cells - 1) == torch.arange(cells, device=device)[:, None]).float())
        return members
