"""Finds what a camera's channels are, and its range, from the pictures themselves."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.channels import Channels
from isaac_maskppo.contracts.checks import CHANNELS, Check, check
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation

SHIFTED = 0.2  # in a stack, older frames match the step before this much better than they match themselves
ALIKE = 0.02  # of the range: how near most pixels of two frames from one camera are
MOST_SIDE = 256
NO_MEAN = 1e-3
WHITES = (1, 255, 65535)
LOOSE = 8  # a stated range that is this many times wider than the pictures' is only their type's
IN_WORDS = {
    "rgb": "colour",
    "bgr": "colour, blue first",
    "rgba": "colour with alpha",
    "rgbd": "colour with depth",
    "grey": "grey",
    "depth": "depth",
}


class Footage(NamedTuple):
    frames: Sequence[Observation]
    steps: Sequence[tuple[Observation, Observation]] = ()  # of one row, each with the next of its episode


class Reading(NamedTuple):
    camera: Camera
    is_sure: bool
    check: Check


def read_camera(camera: Camera, seen: Footage, told: Channels | None, unstacked: Camera | None) -> Reading:
    """`told` is the user's word for a frame's channels, and `unstacked` the camera before a wrapper stacked it."""
    if told:
        camera = replace(camera, known_channels=told)
        if camera.own_axis % camera.depth:
            raise UserError(f"“{camera.name}” has {camera.own_axis} channels, so channels={told} cannot be right.")
    raw = torch.cat([_thinned(camera, frame) for frame in seen.frames])
    images = _finite(raw)
    is_sure = True
    if not told:
        depth = _frame_depth(camera, images, seen)
        if unstacked and depth % unstacked.channels == 0:
            depth = unstacked.channels
        kind, is_sure = _kind(camera, raw, images, depth)
        camera = replace(camera, known_channels=kind)
    by_frame = images.unflatten(1, (-1, camera.depth))
    camera = _with_range(camera, by_frame[:, :, :3])
    if camera.kind != "depth" and all(_is_centred(camera.floats(frame)) for frame in seen.frames) and images.any():
        camera = replace(camera, centred=True)
    frames = by_frame.shape[1]
    what = IN_WORDS[camera.kind] if frames == 1 else f"{frames} frames, each {IN_WORDS[camera.kind]}"
    span = f"from {camera.low:g} to {camera.high:g}" if math.isfinite(camera.high - camera.low) else "of no fixed range"
    span = "with each channel's mean subtracted" if camera.centred else span
    advice = "" if is_sure else " If that is wrong, set channels."
    return Reading(
        camera,
        is_sure,
        check(CHANNELS, "holds" if is_sure else "assumed", f"“{camera.name}” is {what}, {span}.{advice}"),
    )


def require_known_channels(readings: Sequence[Reading]) -> None:
    """For a change of colour."""
    for camera, is_sure, _ in readings:
        if not is_sure:
            raise UserError(
                f"The {camera.own_axis} channels of “{camera.name}” could be colour or not, and a wrong guess would "
                "give a wrong result. Say what one frame has: channels=rgb, bgr, rgba, rgbd, grey or depth."
            )


def _is_centred(images: Tensor) -> bool:
    spans = images.amax((2, 3)) - images.amin((2, 3))
    return bool(images.mean((2, 3)).abs().max() < NO_MEAN and spans.max() < 1 + NO_MEAN)


def _thinned(camera: Camera, obs: Observation) -> Tensor:
    """(N, C, h, w) floats: of a large picture, only some pixels."""
    every = math.ceil(max(camera.size) / MOST_SIDE)
    return camera.read(obs)[..., ::every, ::every].cpu().float()


def _finite(images: Tensor) -> Tensor:
    return images.nan_to_num(0.0, 0.0, 0.0)


def _frame_depth(camera: Camera, images: Tensor, seen: Footage) -> int:
    """The channels of one frame: fewer than there are, if they move along from step to step."""
    count = camera.own_axis
    if len(camera.shape) == 4:  # its frames have an axis of their own
        return count
    depths = [depth for depth in range(1, count) if count % depth == 0]
    steps = [[_finite(_thinned(camera, obs))[0] for obs in step] for step in seen.steps]
    moved = sum(float((after - before).abs().mean()) for before, after in steps)
    for depth in depths:
        if moved:
            newest_last = sum(float((after[:-depth] - before[depth:]).abs().mean()) for before, after in steps)
            newest_first = sum(float((after[depth:] - before[:-depth]).abs().mean()) for before, after in steps)
            if min(newest_last, newest_first) < SHIFTED * moved:
                return depth
        elif torch.equal(images[:, depth:], images[:, :-depth]) and (depth > 1 or count % 3):  # a grey scene in colour
            return depth
    return count


def _kind(camera: Camera, raw: Tensor, images: Tensor, depth: int) -> tuple[Channels, bool]:
    """And whether that is sure."""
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


def _with_range(camera: Camera, light: Tensor) -> Camera:
    """Spaces often state no range, or one that the pictures do not have."""
    low, high = float(light.min()), float(light.max())
    are_whole = bool((light == light.round()).all())
    fits = camera.low <= low and high <= camera.high and math.isfinite(camera.high - camera.low)
    if camera.kind == "depth" or (low < 0 and not fits):
        return replace(camera, low=-math.inf, high=math.inf)
    if low >= 0 and high <= 1 and (not fits or (camera.high > 1 and not are_whole)):
        return replace(camera, low=0.0, high=1.0)
    if fits and (camera.high <= 255 or LOOSE * high > camera.high):
        return camera
    if are_whole and low >= 0:
        return replace(camera, low=0.0, high=max(255.0, 2.0 ** math.ceil(math.log2(high + 1)) - 1))
    return replace(camera, low=-math.inf, high=math.inf)
