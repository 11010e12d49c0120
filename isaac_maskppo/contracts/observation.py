"""Batches of observations, in their environment's own layout, and the pictures in them."""

from __future__ import annotations

import math
from typing import Callable, Dict, List, Mapping, NamedTuple, Tuple, Union

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

Observation = Union[Tensor, Mapping[str, Tensor]]
Memory = Tuple[Tensor, ...]  # what an agent remembers. Each part has a row for each environment
Rows = Union[Tensor, slice, List[int]]
Record = Dict[str, object]  # as it goes into JSON

BARE = "image"  # the name of an observation that is no dictionary
LEAST_SIDE = 5  # pixels


def named(obs: Observation) -> Mapping[str, Tensor]:
    return obs if isinstance(obs, Mapping) else {BARE: obs}


def replaced(obs: Observation, parts: Mapping[str, Tensor]) -> Observation:
    return {**obs, **parts} if isinstance(obs, Mapping) else parts.get(BARE, obs)


def each(change: Callable[[Tensor], Tensor], obs: Observation) -> Observation:
    return replaced(obs, {key: change(part) for key, part in named(obs).items()})


def count_of(obs: Observation) -> int:
    return len(next(iter(named(obs).values())))


def observation_rows(obs: Observation, rows: Rows) -> Observation:
    return each(lambda part: part[rows], obs)


def memory_rows(memory: Memory | None, rows: Rows) -> Memory | None:
    return None if memory is None else tuple(part[rows] for part in memory)


class Camera(NamedTuple):
    """One picture of an observation: (H, W), or with channels before or after those, and perhaps frames before all."""

    name: str
    shape: tuple[int, ...]  # without the batch
    low: float = 0.0
    high: float = 255.0  # infinite where the environment states no range

    @property
    def channels_last(self) -> bool:
        return len(self.shape) > 2 and self.shape[-1] <= self.shape[-3]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return height, width

    @property
    def channels(self) -> int:
        """Of all its frames together."""
        return math.prod(self.shape) // math.prod(self.size)

    @property
    def in_colour(self) -> bool:
        """Whether its channels go red, green, blue, red and so on. Three stacked grey frames would pass for that."""
        own = 1 if len(self.shape) == 2 else self.shape[-1 if self.channels_last else -3]
        return own % 3 == 0

    def read(self, obs: Observation) -> Tensor:
        """(N, channels, H, W), in the observation's own type and range."""
        pictures = named(obs)[self.name]
        return (pictures.movedim(-1, -3) if self.channels_last else pictures).reshape(-1, self.channels, *self.size)

    def laid_out(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        """The reverse of `read`."""
        if images.is_floating_point() and not dtype.is_floating_point:
            images = images.round().clamp_(self.low, self.high)
        if self.channels_last:
            return images.to(dtype).reshape(-1, *self.shape[:-3], self.shape[-1], *self.size).movedim(-3, -1)
        return images.to(dtype).reshape(-1, *self.shape)

    def write(self, obs: Observation, images: Tensor) -> Observation:
        return replaced(obs, {self.name: self.laid_out(images, named(obs)[self.name].dtype)})

    def range_of(self, images: Tensor) -> tuple[float, float]:
        """Black and white. Without a stated range, the darkest and the brightest that these pictures hold."""
        if math.isfinite(self.high - self.low):
            return self.low, self.high
        low, high = float(images.min()), float(images.max())
        return low, high if high > low else low + 1

    def shown(self, obs: Observation, env: int) -> np.ndarray:
        """(H, W, 3) uint8: its newest frame."""
        images = self.read(observation_rows(obs, [env]))[0].float().cpu()
        newest = images[-3:] if self.in_colour else images[-1:].expand(3, -1, -1)
        low, high = self.range_of(newest)
        if self.channels == 3 and high == 255 and max(self.size) < 16:  # a grid of small codes, as in MiniGrid
            high = max(1.0, float(newest.max()))
        return (255 * (newest - low) / (high - low)).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()


def spaces_by_name(space: spaces.Space) -> Mapping[str, spaces.Space]:
    return space.spaces if isinstance(space, spaces.Dict) else {BARE: space}


def cameras_of(space: spaces.Space) -> list[Camera]:
    """The parts of an observation that are pictures."""
    found = []
    for name, part in spaces_by_name(space).items():
        if isinstance(part, spaces.Box) and 2 <= len(part.shape) <= 4:
            camera = Camera(name, part.shape, float(part.low.min()), float(part.high.max()))
            stacked_vectors = len(part.shape) == 2 and (camera.low != 0 or camera.high not in (1, 255))
            if min(camera.size) >= LEAST_SIDE and not stacked_vectors:
                found.append(camera)
    return found
