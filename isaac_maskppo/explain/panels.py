"""One moment as a row of labelled pictures, and such rows as an animation."""

from __future__ import annotations

import io
from typing import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.explain.overlay import PALETTE, overlay
from isaac_maskppo.runs.evaluation import Sight

HEIGHT, TITLE_HEIGHT, GAP = 224, 22, 4  # pixels
SCALE_WIDTH = 56
FONT = ImageFont.load_default(13)


def panel_row(sight: Sight, output: PolicyOutput, env: int, shift: float) -> Image.Image:
    masks = {"policy mask": output.policy_mask, "value mask": output.value_mask}
    maps = {title: mask[env].cpu().numpy() for title, mask in masks.items() if mask is not None}
    return labelled_row(sight, maps, shift)


def labelled_row(sight: Sight, maps: Mapping[str, np.ndarray], shift: float) -> Image.Image:
    panels = {"outside view": sight.outside, "agent's view": sight.view}
    panels.update({title: overlay(sight.backdrop, values, sight.rows, shift) for title, values in maps.items()})
    widths = [round(picture.shape[1] * HEIGHT / picture.shape[0]) for picture in panels.values()]
    row = Image.new("RGB", (sum(widths) + GAP * (len(panels) - 1), HEIGHT + TITLE_HEIGHT), "white")
    draw, left = ImageDraw.Draw(row), 0
    for (title, picture), width in zip(panels.items(), widths):
        row.paste(Image.fromarray(picture).resize((width, HEIGHT), Image.Resampling.BICUBIC), (left, TITLE_HEIGHT))
        draw.text((left + 2, 3), title, "black", FONT)
        if title.endswith("mask"):
            start = left + width - SCALE_WIDTH - 14
            row.paste(Image.fromarray(np.ascontiguousarray(PALETTE[None])).resize((SCALE_WIDTH, 10)), (start, 6))
            draw.text((start - 10, 3), "0", "black", FONT)
            draw.text((start + SCALE_WIDTH + 3, 3), "1", "black", FONT)
        left += width + GAP
    return row


def as_gif(rows: Sequence[Image.Image], seconds_each: float) -> bytes:
    """Loops, and lingers on the last row."""
    file = io.BytesIO()
    sample = np.concatenate([np.asarray(row)[::2, ::2] for row in rows[:: 1 + len(rows) // 16]])
    palette = Image.fromarray(sample).quantize(method=Image.Quantize.FASTOCTREE)  # shared, or colours would flicker
    first, *others = (row.quantize(palette=palette, dither=Image.Dither.NONE) for row in rows)
    durations = [1000 * seconds_each] * len(others) + [1000]
    first.save(file, "GIF", save_all=True, append_images=others, duration=durations, loop=0, optimize=False)
    return file.getvalue()
