"""Random printed patterns, for objects, trays and backgrounds."""

from __future__ import annotations

import colorsys
from functools import lru_cache

import numpy as np
from PIL import Image

SIDE = 32  # pixels
GREY_SHARE = 0.15  # of colours: black, white and what lies between
HUE_ENDS = {"red": 18, "orange": 42, "yellow": 70, "green": 165, "blue": 255, "purple": 300, "pink": 340}  # degrees
DOWN, ACROSS = np.mgrid[:SIDE, :SIDE] / SIDE


def draw_colour(random: np.random.Generator) -> np.ndarray:
    """Draws a random colour (3,), from 0 to 1."""
    if random.random() < GREY_SHARE:
        return np.array(colorsys.hsv_to_rgb(random.random(), random.uniform(0, 0.15), random.uniform(0.05, 1)))
    return np.array(colorsys.hsv_to_rgb(random.random(), random.uniform(0.3, 1), random.uniform(0.3, 1)))


def colour_name(colour: np.ndarray) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    if value < 0.2:
        return "black"
    if saturation < 0.2:
        return "white" if value > 0.75 else "grey"
    return next((name for name, end in HUE_ENDS.items() if 360 * hue < end), "red")


def draw_pattern(random: np.random.Generator, ground: np.ndarray, most_prints: int = 2) -> np.ndarray:
    """(SIDE, SIDE, 3), uint8: prints on a ground of this colour, and uneven as a real surface is."""
    picture = np.tile(ground, (SIDE, SIDE, 1))
    for _ in range(random.integers(most_prints + 1)):
        picture[_printed(random)] = draw_colour(random)
    unevenness = 1 + random.uniform(0, 0.3) * (2 * _blotches(random) - 1)
    return (255 * (picture * unevenness[..., None]).clip(0, 1)).astype(np.uint8)


@lru_cache(maxsize=4096)
def numbered_pattern(number: int) -> np.ndarray:
    random = np.random.default_rng(number)
    return draw_pattern(random, draw_colour(random))


def _printed(random: np.random.Generator) -> np.ndarray:
    """(SIDE, SIDE): where the ink goes."""
    along, other = (ACROSS, DOWN) if random.random() < 0.5 else (DOWN, ACROSS)
    repeats, width, start = random.integers(2, 7), random.uniform(0.15, 0.5), random.uniform(0, 0.6)
    band = (along > start) & (along < start + width)
    kind = random.choice(("stripes", "band", "checks", "dots", "text", "blotches"))
    if kind == "stripes":
        return (repeats * (along + random.integers(2) * other)) % 1 < width
    if kind == "checks":
        return (np.floor(repeats * along) + np.floor(repeats * other)) % 2 == 0
    if kind == "dots":
        return np.hypot(repeats * along % 1 - 0.5, repeats * other % 1 - 0.5) < 0.8 * width
    if kind == "text":
        return band & (along * SIDE % 4 < 3) & (random.random((SIDE, SIDE)) < 0.6)
    return band if kind == "band" else _blotches(random) < width


def _blotches(random: np.random.Generator) -> np.ndarray:
    """(SIDE, SIDE): smooth noise from 0 to 1."""
    cells = random.integers(3, 12)
    coarse = Image.fromarray(random.random((cells, cells), np.float32))
    return np.array(coarse.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
