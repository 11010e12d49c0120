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
    size: tuple[int, int] | None = None  # of the picture, where the cells do not just cover it

    @classmethod
    def behind(cls, size: Sequence[int], layers: Sequence[tuple[int, int, int]]) -> Grid:
        """The grid that layers of (kernel, stride, padding) make of a picture of this height and width."""
        (height, width), stride, offset = size, 1, 0.0
        for kernel, step, padding in layers:
            height, width = ((side + 2 * padding - kernel) // step + 1 for side in (height, width))
            offset += stride * ((kernel - 1) / 2 - padding)
            stride *= step
        return cls((height, width), stride, offset, (size[0], size[1]))

    @classmethod
    def over(cls, size: Sequence[int], cells: int) -> Grid:
        """Square cells, this many along the picture's longer side unless it has fewer pixels."""
        stride = max(1.0, max(size) / cells)
        height, width = (max(1, round(side / stride)) for side in size)
        return cls((height, width), stride, (stride - 1) / 2, (size[0], size[1]))

    @property
    def picture(self) -> tuple[int, int]:
        return self.size or (round(self.shape[0] * self.stride), round(self.shape[1] * self.stride))

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The picture's left, top, right and bottom edges, in cells from the grid's own top left corner."""
        start = 0.5 - (self.offset + 0.5) / self.stride
        return start, start, start + self.picture[1] / self.stride, start + self.picture[0] / self.stride

    def centres(self, axis: int) -> Tensor:
        return self.offset + self.stride * torch.arange(self.shape[axis])

    def smooth(self, cells: Tensor) -> Tensor:
        """(..., h, w) to the picture's (..., H, W): bilinear between the cells' centres, and level beyond them."""
        weights = []
        for count, pixels in zip(self.shape, self.picture):
            at = ((torch.arange(pixels) - self.offset) / self.stride).clamp(0, count - 1)
            weights.append((1 - (at[:, None] - torch.arange(count)).abs()).clamp(min=0).to(cells.device))
        return weights[0] @ cells.float() @ weights[1].T

    def pool(self, pixels: Tensor) -> Tensor:
        """(..., H, W) to (..., h, w): the mean over each cell's pixels."""
        down, across = (
            one / one.sum(1, keepdim=True).clamp(min=1) for one in self._members(pixels.shape[-2:], pixels.device)
        )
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
