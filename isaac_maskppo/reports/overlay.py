"""Draws masks over pictures, and one moment as a row of labelled pictures."""

from __future__ import annotations

import math
from typing import Mapping

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Sight

# Its lightness rises steadily, so it reads the same in grey and with every kind of colour blindness.
COLOUR_MAP = "inferno"
PALETTE = (matplotlib.colormaps[COLOUR_MAP](np.arange(256))[:, :3] * 255).round().astype(np.uint8)
OPACITY = 0.6
HEIGHT, TITLE_HEIGHT, GAP = 224, 22, 4  # pixels
SCALE_WIDTH = 56
FONT = ImageFont.load_default(13)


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


def mask_row(sight: Sight, masks: Maps | None, env: int, grid: Grid | None) -> np.ndarray:
    panels = views_of(sight)
    for title, mask in zip(("policy mask", "value mask"), masks or ()):
        if mask is not None and grid:
            panels[title] = overlay(sight.backdrop, mask[env].float().cpu().numpy(), sight.rows, grid)
    return labelled_row(panels)


def views_of(sight: Sight) -> dict[str, np.ndarray]:
    outside = {} if sight.outside is None else {"outside view": sight.outside}
    return {**outside, "agent's view": sight.view}


def labelled_row(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    widths = [max(1, round(picture.shape[1] * HEIGHT / picture.shape[0])) for picture in panels.values()]
    row = Image.new("RGB", (sum(widths) + GAP * (len(panels) - 1), HEIGHT + TITLE_HEIGHT), "white")
    draw, left = ImageDraw.Draw(row), 0
    for (title, picture), width in zip(panels.items(), widths):
        resampling = Image.Resampling.NEAREST if len(picture) < HEIGHT / 4 else Image.Resampling.BICUBIC
        row.paste(Image.fromarray(picture).resize((width, HEIGHT), resampling), (left, TITLE_HEIGHT))
        draw.text((left + 2, 3), title, "black", FONT)
        if title in ("policy mask", "value mask"):
            start = left + width - SCALE_WIDTH - 14
            row.paste(Image.fromarray(np.ascontiguousarray(PALETTE[None])).resize((SCALE_WIDTH, 10)), (start, 6))
            draw.text((start - 10, 3), "0", "black", FONT)
            draw.text((start + SCALE_WIDTH + 3, 3), "1", "black", FONT)
        left += width + GAP
    return np.asarray(row)
