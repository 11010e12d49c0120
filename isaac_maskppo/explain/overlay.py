"""Draws masks over pictures."""

from __future__ import annotations

import matplotlib
import numpy as np
from PIL import Image

# Its lightness rises steadily, so it reads the same in grey and with every kind of colour blindness.
COLOUR_MAP = "inferno"
PALETTE = (matplotlib.colormaps[COLOUR_MAP](np.arange(256))[:, :3] * 255).round().astype(np.uint8)
OPACITY = 0.6


def overlay(backdrop: np.ndarray, mask: np.ndarray, rows: tuple[int, int], shift: float = 0.0) -> np.ndarray:
    """`mask` (h, w), on a fixed scale from 0 to 1, stretched over these rows of `backdrop` (H, W, 3).

    `shift` is that of the network's `Grid`.
    """
    top, bottom = rows
    size = backdrop.shape[1], bottom - top
    padded, start = Image.fromarray(np.pad(mask.astype(np.float32), 1, "edge")), 1 - shift
    box = start, start, start + mask.shape[1], start + mask.shape[0]
    stretched = np.asarray(padded.resize(size, Image.Resampling.BILINEAR, box))
    colours = PALETTE[(stretched.clip(0, 1) * 255).round().astype(int)]
    picture = backdrop * (1 - OPACITY)
    picture[top:bottom] += OPACITY * colours
    return picture.round().astype(np.uint8)
