"""Measures where in a picture the cells of a feature map look, whatever was cropped, resized or turned on the way."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np
import torch
from torch import Tensor

# Given weights (h, w) for the cells: their squared gradient (H, W) in one picture, and its sum in all the others.
Sensitivity = Callable[[Tensor], "tuple[Tensor, float]"]
MOST_SPREAD = 0.25  # of what the cells cover. A cell that sees all of it evenly has a deviation of 0.29
MOST_FROM_OTHERS = 0.25  # of the gradient of a camera's cells, which may come from other cameras


class Axis(NamedTuple):
    """Along one side of the picture. Kept cell i is centred on pixel `offset` + `stride` * i."""

    cells: slice  # of the feature map
    offset: float
    stride: float  # negative in a mirrored picture
    seen: tuple[float, float]  # the first and last pixel that any of them sees

    def weights(self, pixels: int) -> Tensor:
        """(pixels, cells): bilinear between the centres, level beyond them, and zero where nothing is seen."""
        count = self.cells.stop - self.cells.start
        places = torch.arange(pixels)
        at = ((places - self.offset) / self.stride).clamp(0, count - 1)
        inside = (places >= self.seen[0]) & (places <= self.seen[1])
        return (1 - (at[:, None] - torch.arange(count)).abs()).clamp(min=0) * inside[:, None]


class Placement(NamedTuple):
    down: Axis
    across: Axis
    transposed: bool  # whether the feature map's rows run across the picture
    size: tuple[int, int]

    def own_cells(self, features: Tensor) -> Tensor:
        """Of (..., h, w): those that look at this picture, with their rows running down it."""
        upright = features.transpose(-1, -2) if self.transposed else features
        return upright[..., self.down.cells, self.across.cells]

    def drawn(self, cells: Tensor) -> Tensor:
        """(N, h, w) of `own_cells`, to (N, H, W)."""
        return self.down.weights(self.size[0]).to(cells) @ cells @ self.across.weights(self.size[1]).to(cells).T


def measure_placement(sensitivity: Sensitivity, shape: tuple[int, int]) -> Placement | None:
    """None unless the cells lie on a grid over the picture, each sees only a part of it, and they see no other."""
    placement = _placement(sensitivity, torch.ones(shape))
    if placement is None:
        return None
    kept = _kept(placement, shape)
    if not kept.all():  # a line through another camera's cells hides that its own are only shut
        placement = _placement(sensitivity, kept) or placement
    own, others = sensitivity(_kept(placement, shape))
    return placement if others <= MOST_FROM_OTHERS * (others + own.sum()) else None


def _placement(sensitivity: Sensitivity, within: Tensor) -> Placement | None:
    """Each row is measured in the columns that `within` (h, w) has, and each column in its rows."""
    lines = []
    for axis, count in enumerate(within.shape):
        crossing = within.amax(axis, keepdim=True)
        found = [sensitivity((line[:, None] if axis == 0 else line) * crossing) for line in torch.eye(count)]
        lines.append((torch.stack([own for own, _ in found]).double(), np.array([others for _, others in found])))
    size = lines[0][0].shape[1], lines[0][0].shape[2]
    for transposed in (False, True):
        (rows, beside_rows), (columns, beside_columns) = lines[::-1] if transposed else lines
        down = _fitted(rows.sum(2).numpy(), beside_rows)
        across = _fitted(columns.sum(1).numpy(), beside_columns)
        if down and across:
            return Placement(down, across, transposed, size)
    return None


def _kept(placement: Placement, shape: tuple[int, int]) -> Tensor:
    kept = torch.zeros(shape)
    placement.own_cells(kept).fill_(1)
    return kept


def _fitted(profiles: np.ndarray, others: np.ndarray) -> Axis | None:
    """From each line of cells' squared gradient along a side (lines, pixels), and its sum in other pictures."""
    own = profiles.sum(1)
    shares = own / np.maximum(own + others, np.finfo(float).tiny)
    lines = np.flatnonzero((own > 0) & (shares >= shares.max() / 2))
    if len(lines) < 2:
        return None
    pixels = np.arange(profiles.shape[1])
    chances = profiles[lines] / own[lines, None]
    centres = chances @ pixels
    spread = np.median(np.sqrt((chances * (pixels - centres[:, None]) ** 2).sum(1)))
    stride, offset = np.polyfit(lines, centres, 1)
    fitted = offset + stride * np.arange(len(profiles))
    covered = abs(stride) * (lines[-1] - lines[0] + 1)
    if covered < 1 or spread > MOST_SPREAD * covered or np.abs(fitted[lines] - centres).max() > max(1.0, abs(stride)):
        return None
    shut = (own + others == 0) & (fitted >= 0) & (fitted <= pixels[-1])  # for this picture, and perhaps not the next
    kept = np.union1d(lines, np.flatnonzero(shut))
    lit = np.flatnonzero(chances.sum(0))
    first = min(lit[0], fitted[kept].min() - abs(stride) / 2)
    last = max(lit[-1], fitted[kept].max() + abs(stride) / 2)
    return Axis(slice(int(kept[0]), int(kept[-1]) + 1), float(fitted[kept[0]]), float(stride), (first, last))
