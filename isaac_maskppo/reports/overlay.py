"""Draws masks over pictures."""

from __future__ import annotations

import math

import matplotlib
import numpy as np
from PIL import Image

from isaac_maskppo.contracts.grid import Grid

# Its lightness rises steadily, so it reads the same in grey and with every kind of colour blindness.
COLOUR_MAP = "inferno"
PALETTE = (matplotlib.colormaps[COLOUR_MAP](np.arange(256))[:, :3] * 255).round().astype(np.uint8)
OPACITY = 0.6


def overlay(backdrop: np.ndarray, mask: np.ndarray, rows: tuple[int, int], grid: Grid) -> np.ndarray:
    """`mask` (h, w), on a fixed scale from 0 to 1, over these rows of `backdrop` (H, W, 3)."""
    top, bottom = rows
    margin = 1 + math.ceil(max(0, -grid.box[0], grid.box[2] - grid.shape[1], grid.box[3] - grid.shape[0]))
    padded = Image.fromarray(np.pad(mask.astype(np.float32), margin, "edge"))
    left, upper, right, lower = (margin + edge for edge in grid.box)
    size = backdrop.shape[1], bottom - top
    stretched = np.asarray(padded.resize(size, Image.Resampling.BILINEAR, (left, upper, right, lower)))
    colours = PALETTE[(stretched.clip(0, 1) * 255).round().astype(int)]
    picture = backdrop * (1 - OPACITY)
    picture[top:bottom] += OPACITY * colours
    return picture.round().astype(np.uint8)
