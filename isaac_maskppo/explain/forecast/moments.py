"""Chooses the frames of a recording that a forecast looks at. Their number does not grow with the recording."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

STRETCHES = 16
LEAST_STRETCHES = 8  # for a call
LEAST_STRETCH = 25  # frames of one that is only a part of an episode


class Stretch(NamedTuple):
    """An episode, or a part of one where there are few. Each counts as one observation."""

    episode: int
    steps: Sequence[int]


def stretches_of(lengths: Sequence[int], count: int) -> list[Stretch]:
    """About `count`, from all over a recording whose episodes have these lengths."""
    episodes = _evenly(range(len(lengths)), count)
    pieces = 1 if len(episodes) >= LEAST_STRETCHES else math.ceil(STRETCHES / len(episodes))
    return [
        Stretch(episode, steps.tolist())
        for episode in episodes
        for steps in np.array_split(np.arange(lengths[episode]), np.clip(lengths[episode] // LEAST_STRETCH, 1, pieces))
    ]


def thinned(stretches: Sequence[Stretch], frames: int) -> list[Stretch]:
    """To about `frames` in all, evenly along each."""
    each = max(1, round(frames / len(stretches)))
    return [one._replace(steps=_evenly(one.steps, each)) for one in stretches]


def with_those_before(stretches: Sequence[Stretch], before: int) -> dict[int, set[int]]:
    """Their steps by episode, each with that many before it."""
    steps: dict[int, set[int]] = {}
    for episode, own in stretches:
        for step in own:
            steps.setdefault(episode, set()).update(range(max(0, step - before), step + 1))
    return steps


def _evenly(items: Sequence[int], count: int) -> list[int]:
    """The middles of `count` equal parts, or all."""
    return sorted({items[int((place + 0.5) * len(items) / count)] for place in range(count)})
