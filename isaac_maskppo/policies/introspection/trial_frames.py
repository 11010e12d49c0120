"""Observations to try a policy on, without moving its environment: a real one, and others made from it."""

from __future__ import annotations

from typing import Iterator, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Camera, Observation, named, observation_rows, replaced

BLOCKS = 8  # of colour, along a side
TOLERANCE = 1e-3  # of the largest output. Another batch or kernel rounds differently


def trial_frames(example: Observation, cameras: Sequence[Camera]) -> list[Observation]:
    """Makes six observations of one row each. The first is real, and the second has noise in every picture."""
    real = observation_rows(example, slice(0, 1))
    random = torch.Generator().manual_seed(0)
    frames = [real] * 6
    for camera in cameras:
        made = _pictures_like(camera.floats(real), camera, random)
        frames[1:] = [camera.write(frame, picture) for frame, picture in zip(frames[1:], made)]
    return frames


def _pictures_like(image: Tensor, camera: Camera, random: torch.Generator) -> Iterator[Tensor]:
    """Noise, dark, light, blocks of colour, and `image` with one light block."""
    low, high = camera.range_of(image)
    noise = torch.rand(image.shape, generator=random).to(image.device).mul_(high - low).add_(low)
    yield noise
    blocks = torch.rand(1, camera.channels, BLOCKS, BLOCKS, generator=random).round().to(image.device)
    for shades in (torch.zeros_like(blocks), torch.ones_like(blocks), blocks):
        # With a little noise, since a policy may divide by a picture's deviation.
        yield nn.functional.interpolate(low + (high - low) * shades, camera.size).lerp_(noise, 0.1)
    marked = image.clone()
    height, width = camera.size
    marked[..., height // 2 :, width // 2 :][..., : 1 + height // BLOCKS, : 1 + width // BLOCKS] = high
    yield marked


def batch_of(frames: Sequence[Observation]) -> Observation:
    first = frames[0]
    return replaced(first, {name: torch.cat([named(frame)[name] for frame in frames]) for name in named(first)})


def agree(one: Tensor, other: Tensor, tolerance: float = TOLERANCE) -> bool:
    """Whether two outputs are equal but for rounding."""
    return bool((one - other).abs().max() <= tolerance * one.abs().max())
