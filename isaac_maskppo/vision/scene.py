"""Edits of a picture that stand in for changes of the scene: the surface, extra objects, the light and the viewpoint.

Each takes frames (N, 3 or 1, H, W) from 0 to 1, a strength (N,) and a `Scene`. Strength 0 changes nothing.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

LOOKS = 1024  # different forms of each change
DRAWS = 32  # random numbers for each
NOISE_SIDE = 64
FINEST, COARSEST = 0.015, 0.12  # a texture's cells, as shares of the picture's side
DISTRACTORS = 3
SMALLEST, LARGEST = 0.05, 0.1  # a distractor's half length, likewise
PLACES = 256  # that distractors are put in
SLANT, TINT, SHADOW = 0.35, 0.15, 0.45  # of the brightness: across the picture, between red and blue, and in shade
TURN, ZOOM = 5.0, 0.04  # degrees, and a share of the distance to the scene
FIELD_OF_VIEW = math.radians(60)  # along the longer side. It is a usual one, since pictures do not state theirs


class Scene(NamedTuple):
    """What an edit needs besides the frames."""

    looks: Tensor  # (N,) whole numbers. Frames of one episode have the same, and so get the same form of a change
    surface: Tensor | None = None  # (N, 1, H, W), true where a frame shows it
    free: Tensor | None = None  # (h, w): how often each place shows it

    def rows(self, rows: Tensor) -> Scene:
        return Scene(self.looks[rows], None if self.surface is None else self.surface[rows], self.free)

    def draws(self, change: int) -> list[Tensor]:
        """Random numbers (N, 1, 1, 1) from 0 to 1, that follow from each frame's look and the number of a change."""
        numbers = _uniform((LOOKS, DRAWS), change, self.looks.device)[self.looks % LOOKS]
        return list(numbers[:, :, None, None, None].unbind(1))


def surface(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """Covers the surface with blotches, stripes or checks of two colours. Its shadows stay."""
    assert scene.surface is not None
    kind, angle, size, start, *colours = scene.draws(0)
    along, across = _turned(frames, 2 * math.pi * angle)
    cell = (FINEST * (COARSEST / FINEST) ** size).clamp(min=1.5 / max(frames.shape[2:]))
    along, across = along / cell + NOISE_SIDE * start, across / cell
    places = torch.cat([along, across], 1).permute(0, 2, 3, 1) * (2 / NOISE_SIDE)
    noise = _uniform((1, 1, NOISE_SIDE, NOISE_SIDE), 0, frames.device).expand(len(frames), -1, -1, -1)
    blotches = nn.functional.grid_sample(noise, places, padding_mode="reflection", align_corners=True) > 0.5
    stripes = along % 2 < 1
    pattern = torch.where(kind < 0.5, blotches, stripes ^ ((kind < 0.75) & (across % 2 < 1)))
    one, other = (torch.cat(colours[first : first + frames.shape[1]], 1) for first in (0, 3))
    cloth = torch.where(pattern, one, other)
    light = frames.mean(1, keepdim=True)
    usual = (light * scene.surface).sum((2, 3), keepdim=True) / scene.surface.sum((2, 3), keepdim=True).clamp(min=1)
    shade = ((light + 0.05) / (usual + 0.05)).clamp(0.5, 1.2)
    return torch.lerp(frames, cloth * shade, by_frame(strength) * scene.surface)


def distractor(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """Puts a few rounded objects where the surface is most often free. All else stays in front of them."""
    assert scene.surface is not None and scene.free is not None
    draws = scene.draws(1)
    places = _free_places(scene.free.to(frames.device))
    for number in range(DISTRACTORS):
        place, angle, length, width, *colour = draws[7 * number : 7 * number + 7]
        centre = places[(place.flatten() * len(places)).long()]
        along, across = _turned(frames, 2 * math.pi * angle, centre[:, :, None, None, None].unbind(1))
        half = by_frame(strength) * (SMALLEST + (LARGEST - SMALLEST) * length)  # at 0, nothing is inside
        across = across / (half * (0.4 + 0.6 * width))
        inside = (along / half).square().square() + across.square().square() < 1
        paint = torch.cat(colour[: frames.shape[1]], 1) * (1 - 0.4 * across.square())
        frames = torch.where(inside & scene.surface, paint, frames)
    return frames


def lighting(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """Lights the scene from one side, with a warmer or colder lamp, and lays a soft shadow across it."""
    angle, warmth, shadow_angle, offset, width, *_ = scene.draws(2)
    strength = by_frame(strength)
    gain = 1 + 2 * SLANT * strength * _turned(frames, 2 * math.pi * angle)[0]
    distance = (_turned(frames, math.pi * shadow_angle)[0] - 0.6 * (offset - 0.5)).abs()
    gain = gain * (1 - SHADOW * strength * torch.sigmoid(60 * (0.06 + 0.12 * width - distance)))
    if frames.shape[1] == 1:
        return frames * gain
    tint = TINT * strength * (2 * warmth - 1)
    return frames * gain * torch.cat([1 + tint, torch.ones_like(tint), 1 - tint], 1)


def viewpoint(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """Turns the camera about a random axis, and moves it a little along its own. The picture's edge is repeated."""
    height, longitude, forward, *_ = (one.flatten() for one in scene.draws(3))
    z, longitude = 2 * height - 1, 2 * math.pi * longitude
    axis = torch.stack([(1 - z**2).sqrt() * longitude.cos(), (1 - z**2).sqrt() * longitude.sin(), z], 1)
    right, down = (one.flatten() for one in _turned(frames[:1], frames.new_zeros(1, 1, 1, 1)))
    focal = 0.5 / math.tan(FIELD_OF_VIEW / 2)
    rays = torch.stack([right, down, torch.full_like(right, focal)], 1)  # (pixels, 3)
    same = torch.eye(3, device=frames.device)
    cross = torch.linalg.cross(axis[:, None], same[None])
    angle = math.radians(TURN) * strength[:, None, None]
    rays = rays @ (same + angle.sin() * cross + (1 - angle.cos()) * cross @ cross)  # Rodrigues' formula
    zoom = 1 + ZOOM * (strength * (2 * forward - 1))[:, None, None]
    right, down = (2 * max(frames.shape[2:]) * focal * zoom * rays[..., :2] / rays[..., 2:]).unbind(2)
    places = torch.stack([right / frames.shape[3], down / frames.shape[2]], 2).unflatten(1, frames.shape[2:])
    moved = nn.functional.grid_sample(frames, places, padding_mode="border", align_corners=False)
    return torch.where(by_frame(strength) != 0, moved, frames)


def by_frame(strength: Tensor) -> Tensor:
    """Shapes strengths (N,) to broadcast over frames (N, C, H, W)."""
    return strength[:, None, None, None]


@lru_cache(maxsize=16)
def _uniform(shape: tuple[int, ...], seed: int, device: torch.device) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def _turned(frames: Tensor, angle: Tensor, centre: tuple[Tensor | float, ...] = (0.0, 0.0)) -> tuple[Tensor, Tensor]:
    """Each pixel's coordinates (N, 1, H, W) along turned axes through `centre`. The longer side has length 1."""
    side = max(frames.shape[2:])
    rows, columns = ((torch.arange(count, device=frames.device) - (count - 1) / 2) / side for count in frames.shape[2:])
    down, right = rows[:, None] - centre[0], columns - centre[1]
    return right * angle.cos() + down * angle.sin(), down * angle.cos() - right * angle.sin()


def _free_places(free: Tensor) -> Tensor:
    """(PLACES, 2): rows and columns, as in `_turned`, spread over the part of the surface that is most often free."""
    side = max(free.shape)
    reach = max(1, round(SMALLEST * side))
    room = nn.functional.avg_pool2d(free[None], 2 * reach + 1, 1, reach).flatten()
    cumulative = (room >= 0.8 * room.max()).cumsum(0)
    shares = (torch.arange(PLACES, device=free.device) + 0.5) / PLACES
    places = torch.searchsorted(cumulative.float(), shares * cumulative[-1])
    rows, columns = places // free.shape[1], places % free.shape[1]
    return torch.stack([rows - (free.shape[0] - 1) / 2, columns - (free.shape[1] - 1) / 2], 1) / side
