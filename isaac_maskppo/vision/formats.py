"""Works out from some frames how a picture is stored: its shape if it is flattened, its layout, channels and range."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Iterator, Sequence, Tuple

import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import LEAST_SIDE, Camera, Known, Observation, from_imagenet, named
from isaac_maskppo.contracts.setup_options import Channels, InputOptions, Origin

Steps = Sequence[Tuple[Observation, Observation]]  # of one row, each with the next of its episode
SHIFTED = 0.2  # in a stack, older frames match the step before this much better than they match themselves
ALIKE = 0.02  # of the range: how near most pixels of two frames from one camera are
MOST_SIDE = 256  # pixels that are read along a side
NO_MEAN = 1e-3
WHITES = (1, 255, 65535)
LOOSE = 8  # a stated range that is this many times wider than the pictures' is only their type's
LEAST_FLAT = 256  # numbers in a vector that may be a flattened picture
MOST_ASPECT = 2.5  # of such a picture's sides
SMOOTHER = 0.8  # its true shape is at most this rough, beside any other


def as_picture(name: str, space: spaces.Space, shape: Sequence[int] | None) -> Camera:
    """A picture of that shape, which `space` holds as it is or flattened."""
    if not isinstance(space, spaces.Box) or not shape or space.shape not in (tuple(shape), (math.prod(shape),)):
        raise UserError(f"“{name}” is {space}, so it is no picture of shape {shape}. Correct its entry in inputs.")
    return Camera(name, tuple(shape), float(space.low.min()), float(space.high.max()), flat=len(space.shape) == 1)


def shape_of_flat(
    name: str, space: spaces.Space, frames: Sequence[Observation], known: Known, is_picture: bool
) -> Sequence[int] | None:
    """The shape in which a vector is a smooth picture, if just one stands out."""
    if len(space.shape or ()) != 1 or not isinstance(space, spaces.Box):
        return space.shape if is_picture else None
    count = space.shape[0]
    if name in known.unstacked and math.prod(known.unstacked[name].shape) == count:
        return known.unstacked[name].shape
    if count < LEAST_FLAT and not is_picture:
        return None
    rows = torch.cat([named(obs)[name] for obs in frames[:8]]).cpu().float().nan_to_num(0.0, 0.0, 0.0)

    def roughness(shape: tuple[int, ...]) -> float:
        images = Camera(name, shape, flat=True).read({name: rows})
        return float(images.diff(dim=2).square().mean() + images.diff(dim=3).square().mean())

    by_shape = {shape: roughness(shape) for shape in _picture_shapes(count)}
    ranked = sorted(by_shape, key=by_shape.__getitem__)
    shuffled = 4 * float(rows.var(1).mean())  # the roughness of the same numbers in any order
    if ranked and by_shape[ranked[0]] < min([shuffled / 2, *(SMOOTHER * by_shape[one] for one in ranked[1:2])]):
        return ranked[0]
    return None


def _picture_shapes(count: int) -> Iterator[tuple[int, ...]]:
    """The usual shapes of a grey or colour picture with that many numbers."""
    for channels in (one for one in (1, 3) if count % one == 0):
        pixels = count // channels
        for height in range(max(LEAST_SIDE, math.ceil(math.sqrt(pixels / MOST_ASPECT))), pixels):
            width, rest = divmod(pixels, height)
            if height > MOST_ASPECT * width or width < LEAST_SIDE:
                break
            if not rest:
                yield from [(height, width)] if channels == 1 else [(height, width, 3), (3, height, width)]


def can_have_range(told: Camera, found: Camera, light: Tensor) -> bool:
    """Whether these pictures can already have the range that the user gave. If not, they are converted to it."""
    fits = told.low <= float(light.min()) and float(light.max()) <= told.high
    if not fits and not math.isfinite(found.high - found.low):
        raise UserError(
            f"“{told.name}” goes from {light.min():g} to {light.max():g}, so its range is not {told.low:g} to "
            f"{told.high:g}. Correct that entry of inputs."
        )
    return fits and not (found.high == 1 and told.high >= 255)


def with_layout(camera: Camera, said: InputOptions, unstacked: Camera | None, is_ours: bool) -> tuple[Camera, Origin]:
    """Finds which end of the shape holds the channels. Our own networks keep the layout that they learned in."""
    first, last = (replace(camera, layout=layout) for layout in ("channels_first", "channels_last"))
    if said.layout and len(camera.shape) == 2:
        raise UserError(f"“{camera.name}” has no axis of channels, so it has no layout. Leave that out.")
    if said.layout:  # one that the picture cannot have is what the policy takes, and the picture is converted to it
        told, other = (last, first) if said.layout == "channels_last" else (first, last)
        return told if min(told.size) >= LEAST_SIDE else other, "user"
    if camera.layout or is_ours or len(camera.shape) == 2:
        return camera, "library"
    if first.size == last.size or min(*first.size, *last.size) < LEAST_SIDE:
        return camera, "assumed" if first.size == last.size else "evidence"
    for candidate in (first, last):
        if unstacked and candidate.size == unstacked.size:
            return candidate, "library"
    for candidate in (first, last):
        if candidate.size[0] == candidate.size[1] or 3 * candidate.own_axis <= min(candidate.size):
            return candidate, "evidence"
    return camera, "assumed"


def sampled_pixels(camera: Camera, frames: Sequence[Observation]) -> Tensor:
    """The camera's pictures in `frames` as floats (N, C, h, w). Of a large picture it keeps only some pixels."""
    every = math.ceil(max(camera.size) / MOST_SIDE)
    return torch.cat([camera.read(obs)[..., ::every, ::every].cpu().float() for obs in frames])


def are_centred(camera: Camera, frames: Sequence[Observation]) -> bool:
    """Whether each channel has had its own mean subtracted. A dark picture has no mean either, but nothing below 0."""
    has_negatives = False
    for images in map(camera.floats, frames):
        spans = images.amax((2, 3)) - images.amin((2, 3))
        if images.mean((2, 3)).abs().max() >= NO_MEAN or spans.max() >= 1 + NO_MEAN:
            return False
        has_negatives |= bool(images.min() < 0)
    return has_negatives


def frame_depth(camera: Camera, images: Tensor, steps: Steps) -> int:
    """The channels of one frame: fewer than there are, if they move along from step to step."""
    count = camera.own_axis
    if len(camera.shape) == 4:  # its frames have an axis of their own
        return count
    depths = [depth for depth in range(1, count) if count % depth == 0]
    pairs = [[sampled_pixels(camera, [obs])[0].nan_to_num(0.0, 0.0, 0.0) for obs in step] for step in steps]
    moved = sum(float((after - before).abs().mean()) for before, after in pairs)
    for depth in depths:
        if moved:
            newest_last = sum(float((after[:-depth] - before[depth:]).abs().mean()) for before, after in pairs)
            newest_first = sum(float((after[depth:] - before[:-depth]).abs().mean()) for before, after in pairs)
            if min(newest_last, newest_first) < SHIFTED * moved:
                return depth
        elif torch.equal(images[:, depth:], images[:, :-depth]) and (depth > 1 or count % 3):  # a grey scene in colour
            return depth
    return count


def kind_of_channels(camera: Camera, raw: Tensor, images: Tensor, depth: int) -> tuple[Channels, bool]:
    """What a frame of `depth` channels holds, and whether the pictures leave no doubt of it."""
    if depth == 1:
        return "depth" if "depth" in camera.name.lower() or not raw.isfinite().all() else "grey", True
    if depth % 4 == 0 and (depth == 4 or depth % 3):
        third, fourth = images[:, 2::4], images[:, 3::4]
        opaque = float(fourth.max())
        is_alpha = opaque in WHITES and opaque >= images.max() and ((fourth == 0) | (fourth == opaque)).all()
        if is_alpha and raw.isfinite().all() and not torch.equal(third, fourth):
            return "rgba", True
        low, high = camera.range_of(images)
        if (fourth - third).abs().median() > ALIKE * (high - low):
            return "rgbd", depth == 4
        return "grey", False  # like frames, but they do not move along
    return ("rgb", True) if depth % 3 == 0 else ("grey", depth == 2)


def _are_bytes(shades: Tensor) -> bool:
    """Whether several shades from 0 to 1 are all among a byte's 256, which shows how they were scaled."""
    levels = 255 * shades
    are_whole = (levels - levels.round()).abs().max() < 0.01
    return bool(are_whole and levels.min() > -0.5 and levels.max() < 255.5 and len(levels.round().unique()) > 3)


def with_range(camera: Camera, light: Tensor) -> Camera:
    """Finds black and white. Spaces often state no range, or one that the pictures do not have."""
    low, high = float(light.min()), float(light.max())
    are_whole = bool((light == light.round()).all())
    fits = camera.low <= low and high <= camera.high and math.isfinite(camera.high - camera.low)
    if camera.kind != "depth" and low < 0 and not fits:
        if camera.kind == "rgb" and _are_bytes(from_imagenet(light)):
            return replace(camera, low=-math.inf, high=math.inf, imagenet=True)
        for half in (one for one in (1.0, 0.5) if _are_bytes((light + one) / (2 * one))):
            return replace(camera, low=-half, high=half)
    if camera.kind == "depth" or (low < 0 and not fits):
        return replace(camera, low=-math.inf, high=math.inf)
    if low >= 0 and high <= 1 and (not fits or (camera.high > 1 and not are_whole)):
        return replace(camera, low=0.0, high=1.0)
    if fits and (camera.high <= 255 or LOOSE * high > camera.high):
        return camera
    if are_whole and low >= 0:
        return replace(camera, low=0.0, high=max(255.0, 2.0 ** math.ceil(math.log2(high + 1)) - 1))
    return replace(camera, low=-math.inf, high=math.inf)
