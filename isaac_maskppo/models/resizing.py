"""Brings a picture to a size that suits the network. Masks and windows are still given in the picture's own pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid


@dataclass(frozen=True)
class Resizing:
    """By a whole factor, up or down."""

    up: int = 1
    down: int = 1

    @classmethod
    def of(cls, size: Sequence[int], least_side: int, most_side: int) -> Resizing:
        """Both bounds are on the longer side, and 0 is none."""
        if most_side and max(size) > most_side:
            return cls(down=math.ceil(max(size) / most_side))
        return cls(up=max(1, math.ceil(least_side / max(size))))

    def size_of(self, size: Sequence[int]) -> tuple[int, int]:
        height, width = (math.ceil(side * self.up / self.down) for side in size)
        return height, width

    def resized(self, images: Tensor) -> Tensor:
        if self.down > 1:
            return nn.functional.avg_pool2d(images, self.down, ceil_mode=True)
        return images if self.up == 1 else nn.functional.interpolate(images, scale_factor=self.up)

    def span_of(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Along one axis, the first and the last resized pixel that each of these goes into."""
        first = pixels * self.up // self.down
        return first, first + self.up - 1

    def grid(self, size: tuple[int, int], layers: Sequence[tuple[int, int, int]]) -> Grid:
        grid = Grid.behind(self.size_of(size), layers)
        if min(grid.shape) < 1:
            raise UserError(
                f"The fast network needs images of 8 x 8 pixels or more, not {grid.picture[0]} x {grid.picture[1]}. "
                "Raise least_side or most_side."
            )
        if self.up == self.down:
            return grid
        scale = self.down / self.up
        return Grid(grid.shape, grid.stride * scale, (grid.offset + 0.5) * scale - 0.5, size)
