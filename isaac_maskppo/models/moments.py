"""Where a set of weighted cells lies: its centre, spread and tilt."""

from __future__ import annotations

import torch
from torch import Tensor

LOCATION = 5  # numbers: the centre's x and y, the spread, and the elongation along the axes and along the diagonals
LEAST_VARIANCE = 0.02  # about two cells', so that a single bright cell has no direction


def position_powers(shape: tuple[int, int]) -> Tensor:
    """(cells, 6): 1, x, y, xx, xy and yy of each cell, where x and y run from -1 to 1."""
    y, x = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in shape)).unbind(1)
    return torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y], 1)


def location_of(means: Tensor) -> Tensor:
    """(..., LOCATION), each of about unit size, from the weighted means (..., 5) of x, y, xx, xy and yy."""
    x, y, xx, xy, yy = means.unbind(-1)
    across = xx - x * x
    skew = xy - x * y
    down = yy - y * y
    variance = across + down + LEAST_VARIANCE
    return torch.stack([4 * x, 4 * y, variance, 2 * (across - down) / variance, 4 * skew / variance], -1)
