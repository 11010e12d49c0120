"""Finds the table or background in a camera's pictures: by the user's regions, by class numbers, or from the pictures.

From the pictures, the surface is learned as the large, smooth regions whose colours keep coming back. It is then found
in any frame by those colours, and by being wide, which the parts of a robot that share its colour are not.
"""

from __future__ import annotations

from functools import partial
from typing import Callable, Mapping, NamedTuple, Sequence, cast

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.importing import import_name
from isaac_maskppo.utils.pictures import read_picture

Finder = Callable[[Tensor], Tensor]  # from frames (N, C, H, W) between 0 and 1, to booleans (N, H, W)
WORKING_SIDE = 96  # pixels along the longer side, at which regions are found
LEVELS = 24  # of each colour, in the table of the surface's colours
EDGE = 0.06  # a step in colour between neighbours that ends a region
LARGE = 0.08  # of the picture
RECURRING = 0.3  # of the frames must have a large region of a colour. A target fills the view only at the end
ALIKE = 0.06  # between two regions' mean colours
WIDE = 0.05  # of the side
SOMETIMES = 0.15  # of the frames. A place that shows it in fewer has something fixed there, such as a gripper's finger
LEAST_SHARE, LEAST_FOUND = 0.15, 0.8  # of a picture, and of the frames: with less, the surface is not trusted


class Surface(NamedTuple):
    """Where one camera's pictures show the surface."""

    in_frames: Callable[[Tensor, Observation], Tensor]  # as a `Finder`, but also given the frames' observation
    free: Tensor  # (h, w): the share of the frames in which each place showed it
    source: str  # how it is found, in words


def find_surface(
    camera: Camera, frames: Sequence[Tensor], seen: Sequence[Observation], told: object, labels: Sequence[Camera]
) -> Surface | None:
    """Works out where a camera shows the surface. Returns None if that cannot be done reliably.

    Args:
        camera: The camera.
        frames: Its single frames (N, 3 or 1, H, W) from 0 to 1, in each of the observations `seen`.
        seen: Some observations from all through the episodes.
        told: The user's own regions, which come first: a `Finder`, its `MODULE:NAME`, or a picture that is white on
            the surface. Or a dictionary of those, by camera.
        labels: The observation's pictures of class numbers. One of this camera's size comes next.
    """
    told = told.get(camera.name) if isinstance(told, Mapping) else told
    own_labels = [one for one in labels if (one.size, one.channels) == (camera.size, camera.channels // camera.depth)]
    in_frames: Callable[[Tensor, Observation], Tensor]
    if told is not None:
        in_frames, source = partial(_checked, _finder_of(told)), "as you gave it"
    elif len(own_labels) == 1:
        in_frames, source = _by_class(own_labels[0], seen), f"the large classes of “{own_labels[0].name}”"
    else:
        in_frames, source = _ByColour(torch.cat([_shrunk(one[-1:]) for one in frames])), "found from the pictures"
    found = torch.cat([_shrunk(in_frames(*pair)[:, None].float())[:, 0].cpu() for pair in zip(frames, seen)])
    is_trusted = found.any() if told is not None else (found.mean((1, 2)) >= LEAST_SHARE).float().mean() >= LEAST_FOUND
    return Surface(in_frames, found.mean(0), source) if is_trusted else None


def _finder_of(told: object) -> Finder:
    if callable(told):
        return told
    if not user_path(str(told)).is_file() and ":" in str(told):
        return cast(Finder, import_name(str(told)))
    white = torch.tensor(np.array(read_picture(user_path(str(told)), f"surface={told}").convert("L"), np.float32))

    def find(frames: Tensor) -> Tensor:
        sized = nn.functional.interpolate(white[None, None].to(frames.device), frames.shape[2:])[0]
        return (sized > white.max() / 2).expand(len(frames), -1, -1)

    return find


def _checked(find: Finder, frames: Tensor, obs: Observation) -> Tensor:
    found = torch.as_tensor(find(frames.clone()), device=frames.device)
    if found.shape != (wanted := (len(frames), *frames.shape[2:])) or found.dtype != torch.bool:
        raise UserError(f"surface gives {found.dtype} {tuple(found.shape)}. Return booleans {wanted}.")
    return found


def _by_class(labels: Camera, seen: Sequence[Observation]) -> Callable[[Tensor, Observation], Tensor]:
    """The surface is the classes that fill a large part of most frames."""
    pictures = torch.cat([labels.read(obs)[:, -1].long() for obs in seen])
    large = [int(one) for one in pictures.unique() if (pictures == one).float().mean((1, 2)).median() >= LEAST_SHARE]
    classes = torch.tensor(large, dtype=torch.long)
    return lambda frames, obs: torch.isin(labels.read(obs).flatten(0, 1).long(), classes.to(frames.device))


class _ByColour:
    """Finds the surface by its colours, which it learns from small frames."""

    def __init__(self, frames: Tensor) -> None:
        frames = frames.cpu().expand(-1, 3, -1, -1)
        regions = _recurring_regions(frames)
        self._table = _colour_table(frames, regions)
        self._allowed = _grown((regions.float().mean(0) >= SOMETIMES)[None], 2)[0]  # (h, w): where it can be

    def __call__(self, frames: Tensor, obs: Observation) -> Tensor:
        self._table, self._allowed = self._table.to(frames.device), self._allowed.to(frames.device)
        frames = frames.expand(-1, 3, -1, -1)
        small = _shrunk(frames)
        has_colour = self._table[_colour_numbers(small)] & self._allowed
        reach = max(1, round(WIDE * max(small.shape[2:]) / 2))
        region = ~_grown(~has_colour, reach)
        for _ in range(2 * reach):  # back to its edges, and a little way into corners, but not through a gap
            region = _grown(region, 1) & has_colour
        region = region | ~_grown(~_grown(region, 1), 1)  # its own specks of other colours
        if small.shape == frames.shape:
            return region
        inside = nn.functional.interpolate(region[:, None].float(), frames.shape[2:], mode="bilinear")[:, 0]
        return (inside > 0.99) | ((inside > 0) & self._table[_colour_numbers(frames)])


def _shrunk(frames: Tensor) -> Tensor:
    """Makes frames (N, C, H, W) smaller by a whole factor, until they are about `WORKING_SIDE`."""
    factor = max(1, round(max(frames.shape[2:]) / WORKING_SIDE))
    return nn.functional.avg_pool2d(frames, factor, ceil_mode=True) if factor > 1 else frames


def _grown(region: Tensor, reach: int) -> Tensor:
    """Widens a region (N, H, W) by that many pixels each way."""
    for axis in (1, 2):
        wider, length = region.clone(), region.shape[axis]
        for step in range(1, min(reach, length - 1) + 1):
            wider.narrow(axis, step, length - step).logical_or_(region.narrow(axis, 0, length - step))
            wider.narrow(axis, 0, length - step).logical_or_(region.narrow(axis, step, length - step))
        region = wider
    return region


def _colour_numbers(frames: Tensor) -> Tensor:
    """(N, H, W): each pixel's place in the table of colours."""
    red, green, blue = (frames * LEVELS).clamp(0, LEVELS - 1).int().unbind(1)
    return (red * LEVELS + green) * LEVELS + blue


def _recurring_regions(frames: Tensor) -> Tensor:
    """(N, H, W): the large smooth regions whose colour such a region has in many of the frames."""
    regions, colours = [], []
    for number, frame in enumerate(ndimage.median_filter(frames.numpy(), (1, 1, 3, 3))):
        steps = ndimage.morphological_gradient(frame, (1, 3, 3)).max(0)
        labels, _ = ndimage.label(steps < EDGE)
        sizes = np.bincount(labels.ravel())
        for label in np.flatnonzero(sizes[1:] >= LARGE * labels.size) + 1:
            regions.append((number, labels == label))
            colours.append(frame[:, labels == label].mean(1))
    found = np.zeros((len(frames), *frames.shape[2:]), bool)
    for (number, region), colour in zip(regions, colours):
        frames_with_it = {other for (other, _), one in zip(regions, colours) if np.abs(one - colour).max() < ALIKE}
        if len(frames_with_it) >= RECURRING * len(frames):
            found[number] |= region
    return torch.from_numpy(found)


def _colour_table(frames: Tensor, regions: Tensor) -> Tensor:
    """(LEVELS ** 3,): whether a colour is seen inside those regions nearly as often as anywhere else."""
    numbers = _colour_numbers(frames)

    def counts(pixels: Tensor) -> np.ndarray:
        cube = torch.bincount(numbers[pixels], minlength=LEVELS**3).view(LEVELS, LEVELS, LEVELS)
        return ndimage.gaussian_filter(cube.float().numpy(), 0.5).ravel()

    inside, outside = counts(regions), counts(~_grown(regions, 1))
    return torch.from_numpy((inside > 0.5 * outside) & (inside > 1e-5 * float(regions.sum())))
