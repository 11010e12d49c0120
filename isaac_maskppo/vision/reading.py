"""Works out what each input of an observation is: its role, and for a picture its shape, channels and range."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Collection, Iterable, Mapping, NamedTuple, Sequence

import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Known, Observation, cameras_of, named, spaces_by_name
from isaac_maskppo.contracts.setup_options import InputOptions, ObservationOptions, Origin, Role, setting_line
from isaac_maskppo.vision import formats

MOST_CLASSES = 64
GOAL_NAME = re.compile(r"goal|target|desired|reference|template", re.IGNORECASE)
LABELS_NAME = re.compile(r"seg|label|mask|semantic|instance|class|(?<![a-z])ids?(?![a-z])", re.IGNORECASE)
CAMERA_NAME = re.compile(r"cam|rgb|wrist|front|overhead|depth|view|pixels", re.IGNORECASE)
PLACE_NAME = re.compile(r"left|right|top|side|hand|head|eye|rear|back", re.IGNORECASE)  # likelier a camera than not


class Footage(NamedTuple):
    """What has been seen of an environment or a recording."""

    frames: Sequence[Observation]
    steps: formats.Steps = ()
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
        camera, origin = _picture_in(name, part, pictures.get(name), seen, said, known)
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
    first = named(seen.frames[0])[name][:1]
    if is_named_so and not all(are_same(named(obs)[name], first) for obs in seen.frames):
        return decided("camera", "evidence")
    return doubted("goal")


def _holds_classes(reading: Reading, space: spaces.Space, others: Sequence[Camera], seen: Footage) -> bool | None:
    """Whether a picture's pixels are class numbers and not light. None where both fit."""
    camera = reading.camera
    assert camera is not None and isinstance(space, spaces.Box)
    values = formats.sampled_pixels(camera, seen.frames).nan_to_num(0.0, 0.0, 0.0).unique()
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


def _picture_in(
    name: str, space: spaces.Space, camera: Camera | None, seen: Footage, said: InputOptions, known: Known
) -> tuple[Camera | None, Origin]:
    """Finds the picture that an input holds, if any, and its shape's origin. `camera` is what `space` alone shows."""
    camera = None if said.role in ("state", "text") else camera
    if name in known.fitted:
        return known.fitted[name], "user" if said.shape else "library"
    if said.shape and camera and said.layout and sorted(said.shape) == sorted(camera.shape):
        return camera, "user"  # the policy takes it with its channels at the other end
    if said.shape:
        return formats.as_picture(name, space, said.shape), "user"
    if camera is None and said.role in ("camera", "goal", "labels"):
        shape = formats.shape_of_flat(name, space, seen.frames, known, is_picture=True)
        return formats.as_picture(name, space, shape), "library"
    if camera is None and not said.role and name not in known.roles:
        shape = formats.shape_of_flat(name, space, seen.frames, known, is_picture=False)
        return formats.as_picture(name, space, shape) if shape else None, "evidence"
    return camera, "library"


def _read_picture(camera: Camera, of_shape: Origin, seen: Footage, said: InputOptions, known: Known) -> Reading:
    """Finds a picture's layout, channels and range. Its role is left as `camera`."""
    name, unstacked = camera.name, known.unstacked.get(camera.name)
    origins: dict[str, Origin] = {"role": "assumed", "shape": of_shape}
    rivals: dict[str, object] = {}
    camera, origins["layout"] = formats.with_layout(camera, said, unstacked, is_ours=name in known.roles)
    if origins["layout"] == "assumed":
        rivals["layout"] = "channels_first" if camera.channels_last else "channels_last"
    raw = formats.sampled_pixels(camera, seen.frames)
    images = raw.nan_to_num(0.0, 0.0, 0.0)
    kind = said.channels or camera.known_channels
    origins["channels"] = "user" if said.channels else "library"
    if not kind:
        depth = camera.channels // said.stack if said.stack else formats.frame_depth(camera, images, seen.steps)
        if unstacked and not said.stack and depth % unstacked.channels == 0:
            depth = unstacked.channels
        kind, is_sure = formats.kind_of_channels(camera, raw, images, max(1, depth))
        origins["channels"] = "evidence" if is_sure else "assumed"
        if not is_sure:
            rivals["channels"] = "rgbd" if kind == "grey" else "grey"
    camera = replace(camera, known_channels=kind, means=known.means.get(name))
    if camera.own_axis % camera.depth or (said.stack and said.stack * camera.depth != camera.channels):
        word = f"stack={said.stack}" if said.stack else f"channels={kind}"
        raise UserError(f"“{name}” has {camera.channels} channels, so {word} cannot be right.")
    stated = camera.low, camera.high
    light = images.unflatten(1, (-1, camera.depth))[:, :, :3]
    camera = formats.with_range(camera, light)
    if kind != "depth" and not said.range and (camera.centred or formats.are_centred(camera, seen.frames)):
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
        camera = camera if is_stated or not formats.can_have_range(taken, camera, light) else taken
    if said.layout and said.layout != camera.layout:
        *frames, first, second, third = camera.shape
        shape = (*frames, third, first, second) if camera.channels_last else (*frames, second, third, first)
        taken = replace(taken, shape=shape, layout=said.layout)
    return Reading(name, "camera", camera, origins, rivals, None if taken == camera else taken)
