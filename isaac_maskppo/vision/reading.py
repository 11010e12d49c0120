"""Works out what each input of an observation is: its role, and for a picture its shape, channels and range."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Collection, Iterable, Iterator, Mapping, NamedTuple, Sequence

import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import (
    LEAST_SIDE,
    Camera,
    Known,
    Observation,
    cameras_of,
    from_imagenet,
    named,
    spaces_by_name,
)
from isaac_maskppo.contracts.setup_options import Channels, InputOptions, ObservationOptions, Origin, Role, setting_line

SHIFTED = 0.2  # in a stack, older frames match the step before this much better than they match themselves
ALIKE = 0.02  # of the range: how near most pixels of two frames from one camera are
MOST_SIDE = 256  # pixels that are read along a side
NO_MEAN = 1e-3
WHITES = (1, 255, 65535)
LOOSE = 8  # a stated range that is this many times wider than the pictures' is only their type's
MOST_CLASSES = 64
LEAST_FLAT = 256  # numbers in a vector that may be a flattened picture
MOST_ASPECT = 2.5  # of such a picture's sides
SMOOTHER = 0.8  # its true shape is at most this rough, beside any other
GOAL_NAME = re.compile(r"goal|target|desired|reference|template", re.IGNORECASE)
LABELS_NAME = re.compile(r"seg|label|mask|semantic|instance|class|(?<![a-z])ids?(?![a-z])", re.IGNORECASE)
CAMERA_NAME = re.compile(r"cam|rgb|wrist|front|overhead|depth|view|pixels", re.IGNORECASE)
PLACE_NAME = re.compile(r"left|right|top|side|hand|head|eye|rear|back", re.IGNORECASE)  # likelier a camera than not


class Footage(NamedTuple):
    """What has been seen of an environment or a recording."""

    frames: Sequence[Observation]
    steps: Sequence[tuple[Observation, Observation]] = ()  # of one row, each with the next of its episode
    moving: Collection[str] = ()  # inputs that were seen to change within an episode, beyond those in `steps`

    @classmethod
    def of(cls, episodes: Sequence[Sequence[Observation]]) -> Footage:
        """From runs of frames that follow each other."""
        return cls([obs for run in episodes for obs in run], [step for run in episodes for step in zip(run, run[1:])])

    def moves(self, name: str) -> bool:
        """Whether that input was seen to change within an episode."""
        return name in self.moving or not all(are_same(named(a)[name], named(b)[name]) for a, b in self.steps)


class Reading(NamedTuple):
    """What one input is taken to be."""

    name: str
    role: Role
    camera: Camera | None  # for any picture, whatever its role
    origins: Mapping[str, Origin]  # by entry: role, and for a picture shape, layout, channels and range
    rivals: Mapping[str, object] = {}  # for each entry that is only assumed, another value that fits
    taken: Camera | None = None  # the picture as the policy takes it, if the user says that it differs

    @property
    def origin(self) -> Origin:
        """Where its role came from."""
        return self.origins["role"]

    @property
    def entries(self) -> dict[str, object]:
        """What `inputs` would have to say for this reading."""
        camera = self.taken or self.camera
        if camera is None:
            return {"role": self.role}
        span = [_plain(camera.low), _plain(camera.high)] if math.isfinite(camera.high - camera.low) else None
        return {
            "role": self.role,
            "shape": list(camera.shape),
            "layout": "channels_last" if camera.channels_last else "channels_first",
            "channels": camera.kind,
            "stack": camera.channels // camera.depth,
            "range": "imagenet" if camera.imagenet else span,
        }

    def with_doubt(self, entry: str, rival: object) -> Reading:
        return self._replace(origins={**self.origins, entry: "assumed"}, rivals={**self.rivals, entry: rival})

    def without_doubt(self, entry: str) -> Reading:
        return self._replace(rivals={other: value for other, value in self.rivals.items() if other != entry})


def read_inputs(space: spaces.Space, seen: Footage, told: ObservationOptions, known: Known) -> dict[str, Reading]:
    """Reads every part of the flat `space`. The user's word comes first, then the libraries', then the evidence."""
    parts = spaces_by_name(space)
    pictures = {camera.name: camera for camera in cameras_of(space)}
    readings = {}
    for name, part in parts.items():
        said = told.of_input(name)
        camera = None if said.role in ("state", "text") else pictures.get(name)
        origin: Origin = "user" if said.shape else "library"
        if name in known.fitted:
            camera = known.fitted[name]
        elif said.shape and camera and said.layout and sorted(said.shape) == sorted(camera.shape):
            pass  # the policy takes it with its channels at the other end
        elif said.shape or (camera is None and said.role in ("camera", "goal", "labels")):
            camera = _shaped(name, part, said.shape or _shape_of_flat(name, part, seen, known, is_picture=True))
        elif (
            camera is None
            and not (said.role or name in known.roles)
            and (shape := _shape_of_flat(name, part, seen, known, False))
        ):
            camera, origin = _shaped(name, part, shape), "evidence"
        if camera is not None:
            readings[name] = _read_picture(camera, origin, seen, said, known)
        elif extra := (told.inputs or {}).get(name, InputOptions()).model_dump(exclude_none=True).keys() - {"role"}:
            raise UserError(
                f"“{name}” is no picture, so it has no {min(extra)}. If it is a flattened one, give its shape."
            )
        else:
            readings[name] = Reading(name, said.role or "state", None, {"role": "user" if said.role else "library"})
    told.check_names(parts, [name for name, one in readings.items() if one.camera])
    return {
        name: _with_role(one, parts[name], readings, seen, told.of_input(name).role, known) if one.camera else one
        for name, one in readings.items()
    }


def doubts_in_words(readings: Iterable[Reading]) -> str:
    """Names each input that has two readings, with the lines that settle it. It is empty if none has."""
    doubts = []
    for one in (one for one in readings if one.rivals):
        taken = {entry: one.entries[entry] for entry in one.rivals}
        lines = "".join(f"\n  {setting_line('inputs', entries, one.name)}" for entries in (taken, one.rivals))
        doubts.append(f"Two readings fit the {' and '.join(one.rivals)} of “{one.name}”. Add the right one:{lines}")
    return "\n".join(doubts)


def require_no_doubt(readings: Iterable[Reading]) -> None:
    """Raises a `UserError` with the lines to paste if any input has two readings."""
    if doubts := doubts_in_words(readings):
        raise UserError(f"A wrong guess would give a wrong result. {doubts}")


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number


def is_constant(name: str, frames: Sequence[Observation]) -> bool:
    """Whether the input `name` is the same in every row of these observations."""
    first = named(frames[0])[name][:1]
    return all(are_same(named(obs)[name], first) for obs in frames)


def are_same(one: Tensor, other: Tensor) -> bool:
    """Whether two tensors are equal, where NaN equals NaN, as in a depth picture."""
    return torch.equal(one, other) or (one.is_floating_point() and torch.equal(one.nan_to_num(), other.nan_to_num()))


def _with_role(
    reading: Reading,
    space: spaces.Space,
    readings: Mapping[str, Reading],
    seen: Footage,
    told: Role | None,
    known: Known,
) -> Reading:
    """Tells a camera from a stored picture and from class numbers. Where both fit, it is a camera with a rival."""

    def decided(role: Role, origin: Origin) -> Reading:
        rivals = {entry: one for entry, one in reading.rivals.items() if role == "camera" or entry == "layout"}
        return reading._replace(role=role, origins={**reading.origins, "role": origin}, rivals=rivals)

    def doubted(rival: Role) -> Reading:
        return decided("camera", "assumed").with_doubt("role", rival)

    name = reading.name
    others = [one.camera for one in readings.values() if one.camera and one.name != name]
    if told:
        return decided(told, "user")
    if known.roles.get(name) == "goal":
        return decided("goal", "library")
    holds_classes = _holds_classes(reading, space, others, seen)
    if holds_classes is not False:
        return decided("labels", "evidence") if holds_classes else doubted("labels")
    if name in known.roles:
        return decided(known.roles[name], "library")
    if not others or seen.moves(name):
        return decided("camera", "evidence")
    if GOAL_NAME.search(name) and not all(GOAL_NAME.search(one.name) for one in others):
        return decided("goal", "evidence")
    is_named_so = CAMERA_NAME.search(name) or (
        PLACE_NAME.search(name) and not any(seen.moves(one.name) for one in others)
    )
    if is_named_so and not is_constant(name, seen.frames):
        return decided("camera", "evidence")
    return doubted("goal")


def _holds_classes(reading: Reading, space: spaces.Space, others: Sequence[Camera], seen: Footage) -> bool | None:
    """Whether a picture's pixels are class numbers and not light. None where both fit."""
    camera = reading.camera
    assert camera is not None and isinstance(space, spaces.Box)
    values = _pictures(camera, seen).unique()
    if camera.kind == "depth" or not values.equal(values.round()) or len(values) > MOST_CLASSES:
        return False
    is_whole_type = space.dtype is not None and space.dtype.kind in "iub"
    is_narrow = float(space.high.max()) - float(space.low.min()) < MOST_CLASSES
    if LABELS_NAME.search(camera.name) or (is_whole_type and is_narrow):
        return True
    if len(values) == 1 or camera.high <= 1:
        return False
    are_small = bool(values.max() < MOST_CLASSES / 2)
    is_signed = space.dtype is not None and space.dtype.kind == "i"
    if (are_small and max(camera.size) < 16) or (is_signed and camera.own_axis == 1):  # MiniGrid's, and ManiSkill's
        return True
    stands_out = camera.own_axis == 1 and any(one.in_colour for one in others) and not CAMERA_NAME.search(camera.name)
    return None if are_small or stands_out else False


def _shaped(name: str, space: spaces.Space, shape: Sequence[int] | None) -> Camera:
    """A picture of that shape, which `space` holds as it is or flattened."""
    if not isinstance(space, spaces.Box) or not shape or space.shape not in (tuple(shape), (math.prod(shape),)):
        raise UserError(f"“{name}” is {space}, so it is no picture of shape {shape}. Correct its entry in inputs.")
    return Camera(name, tuple(shape), float(space.low.min()), float(space.high.max()), flat=len(space.shape) == 1)


def _shape_of_flat(
    name: str, space: spaces.Space, seen: Footage, known: Known, is_picture: bool
) -> Sequence[int] | None:
    """The shape in which a vector is a smooth picture, if just one stands out."""
    if len(space.shape or ()) != 1 or not isinstance(space, spaces.Box):
        return space.shape if is_picture else None
    count = space.shape[0]
    if name in known.unstacked and math.prod(known.unstacked[name].shape) == count:
        return known.unstacked[name].shape
    if count < LEAST_FLAT and not is_picture:
        return None
    rows = torch.cat([named(obs)[name] for obs in seen.frames[:8]]).cpu().float().nan_to_num(0.0, 0.0, 0.0)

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


def _read_picture(camera: Camera, of_shape: Origin, seen: Footage, said: InputOptions, known: Known) -> Reading:
    """Finds a picture's layout, channels and range. Its role is left as `camera`."""
    name, unstacked = camera.name, known.unstacked.get(camera.name)
    origins: dict[str, Origin] = {"role": "assumed", "shape": of_shape}
    rivals: dict[str, object] = {}
    camera, origins["layout"] = _with_layout(camera, said, unstacked, is_ours=name in known.roles)
    if origins["layout"] == "assumed":
        rivals["layout"] = "channels_first" if camera.channels_last else "channels_last"
    raw = _pictures(camera, seen, finite=False)
    images = raw.nan_to_num(0.0, 0.0, 0.0)
    kind = said.channels or camera.known_channels
    origins["channels"] = "user" if said.channels else "library"
    if not kind:
        depth = camera.channels // said.stack if said.stack else _frame_depth(camera, images, seen)
        if unstacked and not said.stack and depth % unstacked.channels == 0:
            depth = unstacked.channels
        kind, is_sure = _kind(camera, raw, images, max(1, depth))
        origins["channels"] = "evidence" if is_sure else "assumed"
        if not is_sure:
            rivals["channels"] = "rgbd" if kind == "grey" else "grey"
    camera = replace(camera, known_channels=kind, means=known.means.get(name))
    if camera.own_axis % camera.depth or (said.stack and said.stack * camera.depth != camera.channels):
        word = f"stack={said.stack}" if said.stack else f"channels={kind}"
        raise UserError(f"“{name}” has {camera.channels} channels, so {word} cannot be right.")
    stated = camera.low, camera.high
    light = images.unflatten(1, (-1, camera.depth))[:, :, :3]
    camera = _with_range(camera, light)
    if kind != "depth" and not said.range and (camera.centred or _are_centred(camera, seen)):
        camera = replace(camera, centred=True)
    origins["range"] = "user" if said.range else "library" if (camera.low, camera.high) == stated else "evidence"
    taken = camera
    if said.range == "imagenet":
        if camera.kind != "rgb":
            raise UserError(f"“{name}” is {camera.kind}, and only rgb can be standardised as for ImageNet.")
        taken = replace(camera, low=-math.inf, high=math.inf, imagenet=True)
        camera = camera if math.isfinite(camera.high - camera.low) else taken
    elif said.range:
        taken = replace(camera, low=said.range[0], high=said.range[1])
        is_stated = (camera.low, camera.high) == stated and camera.high in (1, 255)
        camera = camera if is_stated or not _can_have(taken, camera, light) else taken
    if said.layout and said.layout != camera.layout:
        *frames, first, second, third = camera.shape
        shape = (*frames, third, first, second) if camera.channels_last else (*frames, second, third, first)
        taken = replace(taken, shape=shape, layout=said.layout)
    return Reading(name, "camera", camera, origins, rivals, None if taken == camera else taken)


def _can_have(told: Camera, found: Camera, light: Tensor) -> bool:
    """Whether these pictures can already have the range that the user gave. If not, they are converted to it."""
    fits = told.low <= float(light.min()) and float(light.max()) <= told.high
    if not fits and not math.isfinite(found.high - found.low):
        raise UserError(
            f"“{told.name}” goes from {light.min():g} to {light.max():g}, so its range is not {told.low:g} to "
            f"{told.high:g}. Correct that entry of inputs."
        )
    return fits and not (found.high == 1 and told.high >= 255)


def _with_layout(camera: Camera, said: InputOptions, unstacked: Camera | None, is_ours: bool) -> tuple[Camera, Origin]:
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


def _pictures(camera: Camera, seen: Footage, finite: bool = True) -> Tensor:
    """(N, C, h, w) floats, of all the frames seen."""
    images = torch.cat([_thinned(camera, obs) for obs in seen.frames])
    return images.nan_to_num(0.0, 0.0, 0.0) if finite else images


def _thinned(camera: Camera, obs: Observation) -> Tensor:
    """(N, C, h, w) floats. Of a large picture it keeps only some pixels."""
    every = math.ceil(max(camera.size) / MOST_SIDE)
    return camera.read(obs)[..., ::every, ::every].cpu().float()


def _are_centred(camera: Camera, seen: Footage) -> bool:
    """Whether each channel has had its own mean subtracted. A dark picture has no mean either, but nothing below 0."""
    has_negatives = False
    for images in map(camera.floats, seen.frames):
        spans = images.amax((2, 3)) - images.amin((2, 3))
        if images.mean((2, 3)).abs().max() >= NO_MEAN or spans.max() >= 1 + NO_MEAN:
            return False
        has_negatives |= bool(images.min() < 0)
    return has_negatives


def _frame_depth(camera: Camera, images: Tensor, seen: Footage) -> int:
    """The channels of one frame: fewer than there are, if they move along from step to step."""
    count = camera.own_axis
    if len(camera.shape) == 4:  # its frames have an axis of their own
        return count
    depths = [depth for depth in range(1, count) if count % depth == 0]
    steps = [[_thinned(camera, obs)[0].nan_to_num(0.0, 0.0, 0.0) for obs in step] for step in seen.steps]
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


def _with_range(camera: Camera, light: Tensor) -> Camera:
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
