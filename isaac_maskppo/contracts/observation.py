"""Batches of observations, in their environment's own layout, and the pictures in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Dict, List, Mapping, NamedTuple, Tuple, Union

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.setup_options import Channels, Layout, Role
from isaac_maskppo.utils.machine import reads_are_free

Observation = Union[Tensor, Mapping[str, Tensor]]
Memory = Tuple[Tensor, ...]  # what an agent remembers. Each part has a row for each environment
Rows = Union[Tensor, slice, List[int]]
Record = Dict[str, object]  # as it goes into JSON

BARE = "image"  # the name of an observation that is no dictionary
ACTION_MASKS = "<action masks>"  # in an observation but not in its space, for an agent that asks for them
IMAGENET_MEANS, IMAGENET_DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEAST_SIDE = 5  # pixels
LEAST_DEPTH_SIDE = 32  # of an array with two axes and no usual range, which could as well be a stack of vectors


def named(obs: Observation) -> Mapping[str, Tensor]:
    return obs if isinstance(obs, Mapping) else {BARE: obs}


def replaced(obs: Observation, parts: Mapping[str, Tensor]) -> Observation:
    return {**obs, **parts} if isinstance(obs, Mapping) else parts.get(BARE, obs)


def each(change: Callable[[Tensor], Tensor], obs: Observation) -> Observation:
    return replaced(obs, {key: change(part) for key, part in named(obs).items()})


def count_of(obs: Observation) -> int:
    return len(next(iter(named(obs).values())))


def observation_rows(obs: Observation, rows: Rows) -> Observation:
    def of_part(part: Tensor) -> Tensor:
        """torch 2.4 cannot index uint16."""
        return part.view(torch.int16)[rows].view(part.dtype) if part.dtype == torch.uint16 else part[rows]

    return each(of_part, obs)


def memory_rows(memory: Memory | None, rows: Rows) -> Memory | None:
    return None if memory is None else tuple(part[rows] for part in memory)


@dataclass(frozen=True)  # torch 2.4 cannot compile the properties of a NamedTuple
class Camera:
    """One picture of an observation: (H, W), or with channels before or after those, and perhaps frames before all."""

    name: str
    shape: tuple[int, ...]  # without the batch
    low: float = 0.0
    high: float = 255.0  # infinite where the environment states no range
    known_channels: Channels | None = None
    centred: bool = False  # whether each channel, from 0 to 1, has had its own mean subtracted, as in Isaac Lab
    means: tuple[float, ...] | None = None  # those of a usual frame, where the environment shows them
    imagenet: bool = False  # whether its colours, from 0 to 1, have been standardised by ImageNet's statistics
    layout: Layout | None = None  # None: the channels are at the shorter end
    flat: bool = False  # whether the observation holds it as one vector

    @property
    def channels_last(self) -> bool:
        if len(self.shape) == 2:
            return False
        return self.layout == "channels_last" if self.layout else self.shape[-1] <= self.shape[-3]

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return height, width

    @property
    def channels(self) -> int:
        """Of all its frames together."""
        return math.prod(self.shape) // math.prod(self.size)

    @property
    def own_axis(self) -> int:
        """The length of its axis of channels, which may hold several frames."""
        return 1 if len(self.shape) == 2 else self.shape[-1 if self.channels_last else -3]

    @property
    def kind(self) -> Channels:
        """What a frame's channels are. Until that is known, a guess from their number."""
        return self.known_channels or ("rgb" if self.own_axis % 3 == 0 else "grey")

    @property
    def depth(self) -> int:
        """The number of channels in one frame."""
        return 1 if self.kind in ("grey", "depth") else len(self.kind)

    @property
    def in_colour(self) -> bool:
        return self.depth > 1

    @property
    def has_known_light(self) -> bool:
        """Whether its values can be turned back into light from black to white."""
        return self.centred or self.imagenet or math.isfinite(self.high - self.low)

    def read(self, obs: Observation) -> Tensor:
        """(N, channels, H, W), in the observation's own type and range."""
        pictures = named(obs)[self.name]
        pictures = pictures.reshape(-1, *self.shape) if self.flat else pictures
        return (pictures.movedim(-1, -3) if self.channels_last else pictures).reshape(-1, self.channels, *self.size)

    def floats(self, obs: Observation) -> Tensor:
        """As `read`, in finite floats. Infinite depth becomes the picture's farthest, and a missing one its nearest."""
        images = self.read(obs)
        if not images.is_floating_point() or _is_seen_to_be_finite(images):
            return images.float()
        images = images.float()
        finite = images.isfinite()
        nearest = images.where(finite, math.inf).amin((2, 3), keepdim=True).nan_to_num(posinf=0.0)
        farthest = images.where(finite, -math.inf).amax((2, 3), keepdim=True).nan_to_num(neginf=0.0)
        return images.where(finite, torch.where(images > 0, farthest, nearest))

    def laid_out(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        """The reverse of `read`."""
        if images.is_floating_point() and not dtype.is_floating_point:
            limits = torch.iinfo(torch.uint8 if dtype == torch.bool else dtype)
            images = images.round().clamp_(limits.min, limits.max)
        if self.channels_last:
            pictures = images.to(dtype).reshape(-1, *self.shape[:-3], self.shape[-1], *self.size).movedim(-3, -1)
        else:
            pictures = images.to(dtype).reshape(-1, *self.shape)
        return pictures.flatten(1) if self.flat else pictures

    def write(self, obs: Observation, images: Tensor) -> Observation:
        """A pixel that was not finite, and is still as `floats` gave it, gets its own value back."""
        dtype = named(obs)[self.name].dtype
        if dtype.is_floating_point and not _is_seen_to_be_finite(own := self.read(obs)):
            images = images.where(own.isfinite() | (images != self.floats(obs)), own)
        return replaced(obs, {self.name: self.laid_out(images, dtype)})

    def range_of(self, images: Tensor) -> tuple[float, float]:
        """Black and white: its stated range, or failing that the darkest and the brightest of these finite pictures."""
        low, high = (float(end) for end in images.detach().aminmax())
        if math.isfinite(self.high - self.low):
            return min(low, self.low), max(high, self.high)
        return low, high if high > low else low + 1

    def uncentred(self, frames: Tensor) -> Tensor:
        """Centred frames (N, C, H, W) from 0 to 1 again, with the usual means, or the nearest that fit."""
        usual = torch.stack([frames.new_full((1, 1), mean) for mean in self.means or (0.5,)])
        return frames + usual.maximum(-frames.amin((2, 3), keepdim=True)).minimum(1 - frames.amax((2, 3), keepdim=True))

    def shown(self, obs: Observation, env: int) -> np.ndarray:
        """(H, W, 3) uint8: its newest frame."""
        newest = self.floats(observation_rows(obs, slice(env, env + 1)))[0, -self.depth :].cpu()
        newest = newest[:3] if self.in_colour else newest.expand(3, -1, -1)
        newest = self.uncentred(newest[None])[0] if self.centred else newest
        newest = from_imagenet(newest) if self.imagenet else newest
        newest = newest.flip(0) if self.kind == "bgr" else newest
        low, high = (0.0, 1.0) if self.centred or self.imagenet else self.range_of(newest)
        if self.channels == 3 and high == 255 and max(self.size) < 16:  # a grid of small codes, as in MiniGrid
            high = max(1.0, float(newest.max()))
        return (255 * (newest - low) / (high - low)).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()


class Known(NamedTuple):
    """What the libraries of a policy and its environment state about the inputs."""

    roles: Mapping[str, Role] = {}
    unstacked: Mapping[str, Camera] = {}  # each picture before a wrapper stacked or flattened it
    means: Mapping[str, tuple[float, ...]] = {}  # that have been subtracted from its channels
    fitted: Mapping[str, Camera] = {}  # pictures that a recording's frames have been made to fit


class Conversion(NamedTuple):
    """From a picture as its source gives it, to the range or layout that the policy takes."""

    given: Camera
    taken: Camera

    def apply(self, obs: Observation) -> Observation:
        images, given, taken = self.given.read(obs), self.given, self.taken
        if taken.imagenet and not given.imagenet:
            unit = (images.float() - given.low) / (given.high - given.low)
            images = to_imagenet(unit.unflatten(1, (-1, 3))).flatten(1, 2)
        elif (given.low, given.high) != (taken.low, taken.high):
            images = taken.low + (images.float() - given.low) * ((taken.high - taken.low) / (given.high - given.low))
        return replaced(obs, {given.name: taken.laid_out(images, images.dtype)})


def _is_seen_to_be_finite(images: Tensor) -> bool:
    return reads_are_free(images.device) and bool(images.isfinite().all())


def to_imagenet(frames: Tensor) -> Tensor:
    """Standardises colours (..., 3, H, W) from 0 to 1, as networks that were pretrained on ImageNet take them."""
    channels = zip(frames.unbind(-3), IMAGENET_MEANS, IMAGENET_DEVIATIONS)
    return torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], -3)


def from_imagenet(frames: Tensor) -> Tensor:
    """The reverse of `to_imagenet`."""
    channels = zip(frames.unbind(-3), IMAGENET_MEANS, IMAGENET_DEVIATIONS)
    return torch.stack([channel * deviation + mean for channel, mean, deviation in channels], -3)


def centred(images: Tensor) -> Tensor:
    return images - images.mean((-2, -1), keepdim=True)


def spaces_by_name(space: spaces.Space) -> Mapping[str, spaces.Space]:
    return space.spaces if isinstance(space, spaces.Dict) else {BARE: space}


def cameras_of(space: spaces.Space) -> list[Camera]:
    """The parts of an observation that are pictures."""
    found = []
    for name, part in spaces_by_name(space).items():
        if isinstance(part, spaces.Box) and 2 <= len(part.shape) <= 4:
            camera = Camera(name, part.shape, float(part.low.min()), float(part.high.max()))
            like_light = camera.low == 0 and camera.high in (1, 255, 65535)
            like_depth = camera.low >= 0 and min(camera.size) >= LEAST_DEPTH_SIDE
            stacked_vectors = len(part.shape) == 2 and not (like_light or like_depth)
            if min(camera.size) >= LEAST_SIDE and not stacked_vectors:
                found.append(camera)
    return found
