"""What a user may say about a policy's inputs, outputs and actions. It loads no torch, so a typo shows at once."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Callable, Collection, Dict, List, Literal, Mapping, Optional, Union, get_args

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.utils.validation import Settings, any_case, one_or_many

Role = Literal["camera", "goal", "labels", "state", "text"]
Channels = Literal["rgb", "bgr", "rgba", "rgbd", "grey", "depth"]  # of one frame
Layout = Literal["channels_first", "channels_last"]
Output = Literal["action", "logits", "spread", "value", "memory", "other"]
ActionKind = Literal["choice", "delta", "absolute"]
Fit = Literal["crop", "pad", "stretch"]  # for a recorded frame of another shape than the policy's
Region = Union[str, Path, Callable[..., object]]  # a picture's file, or a function of frames, or its name
Origin = Literal["user", "library", "evidence", "assumed"]  # where an entry of the setup came from


def setting_line(key: str, value: object, name: str | None = None) -> str:
    """A setting to paste, for a command and for Python. `name` is that of an input."""
    typed = shlex.quote(f"{key}{f'.{name}' if name else ''}={as_typed(value)}")
    return f"{typed} (in Python, {key}={json.dumps({name: value} if name else value, ensure_ascii=False)})"


def as_typed(value: object) -> str:
    """Writes a value as a command takes it: in Hydra's grammar, where a dictionary's keys have no quotes."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_as_element(one)}" for key, one in value.items()) + "}"
    return f"[{','.join(map(_as_element, value))}]" if isinstance(value, (list, tuple)) else str(value)


def _as_element(value: object) -> str:
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z_][\w.:-]*", value):
        return json.dumps(value)
    return json.dumps(value) if value is None or isinstance(value, bool) else as_typed(value)


def _spelled(word: object) -> str:
    found = str(word).lower().replace("-", "").replace("gray", "grey")
    if found not in get_args(Channels):
        raise ValueError(f"give one of {', '.join(get_args(Channels))}, or a dictionary of them by camera")
    return found


class InputOptions(Settings):
    """What the user says of one input. A lone word is its role."""

    role: Optional[Role] = None
    shape: Optional[List[PositiveInt]] = Field(None, min_length=2, max_length=4)
    layout: Optional[Layout] = None
    channels: Optional[Channels] = None
    stack: Optional[PositiveInt] = None  # the frames in one observation
    range: Union[List[float], Literal["imagenet"], None] = None  # black and white

    _lower = field_validator("role", "layout", "range", mode="before")(any_case)

    @model_validator(mode="before")
    @classmethod
    def _role_alone(cls, value: object) -> object:
        return {"role": value} if isinstance(value, str) else value

    @field_validator("channels", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        return None if value is None else _spelled(value)

    @field_validator("range")
    @classmethod
    def _rising(cls, value: object) -> object:
        if isinstance(value, list) and (len(value) != 2 or value[0] >= value[1]):
            raise ValueError("give black and then white, as in [0,1], or imagenet")
        return value


class ActionOptions(Settings):
    """What the user says of the action. A lone word is its kind."""

    kind: Optional[ActionKind] = None
    joints: Optional[List[str]] = None
    scale: Optional[List[PositiveFloat]] = None  # for each joint, the size of a usual move

    _lower = field_validator("kind", mode="before")(any_case)

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value


class ObservationOptions(Settings):
    """What the user says of the inputs. `channels` is short for that entry of every picture, or of those named."""

    inputs: Optional[Dict[str, InputOptions]] = None
    channels: Union[Channels, Dict[str, Channels], None] = None
    surface: Union[Region, Dict[str, Region], None] = None  # where the table or background is

    @field_validator("channels", mode="before")
    @classmethod
    def _channels_in_any_spelling(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return {camera: _spelled(word) for camera, word in value.items()}
        return None if value is None else _spelled(value)

    def of_input(self, name: str) -> InputOptions:
        """All that is said of the input `name`."""
        told = (self.inputs or {}).get(name, InputOptions())
        channels = self.channels.get(name) if isinstance(self.channels, Mapping) else self.channels
        return told.model_copy(update={"channels": told.channels or channels})

    def check_names(self, inputs: Collection[str], cameras: Collection[str]) -> None:
        """Refuses a setting for an input that the observation does not have."""
        for name in self.inputs or ():
            if name not in inputs:
                raise UserError(f"inputs names {name}.{suggestion(name, inputs)} The inputs are {list(inputs)}.")
        for key, by_camera in (("channels", self.channels), ("surface", self.surface)):
            if isinstance(by_camera, Mapping) and (unknown := by_camera.keys() - set(cameras)):
                raise UserError(f"{key} names {sorted(unknown)}. The cameras are {list(cameras)}.")


class SetupOptions(ObservationOptions):
    """Any part of a `Setup` that the user sets."""

    outputs: Union[List[Output], Dict[str, Output], None] = None
    actions: Optional[ActionOptions] = None
    success: Optional[Literal["last", "any"]] = None
    fit: Optional[Fit] = None
    instruction: Optional[str] = None

    _lower = field_validator("success", "fit", mode="before")(any_case)

    @field_validator("outputs", mode="before")
    @classmethod
    def _one_action(cls, value: object) -> object:
        if value is None:
            return None
        named = value if isinstance(value, Mapping) else dict(enumerate(one_or_many(value)))  # type: ignore[arg-type]
        roles = {key: any_case(role) for key, role in named.items()}
        if not set(roles.values()) <= set(get_args(Output)) or not {"action", "logits"} & set(roles.values()):
            raise ValueError(f"name each output as one of {', '.join(get_args(Output))}, with the action or logits")
        return roles if isinstance(value, Mapping) else list(roles.values())

    def overridden_by(self, other: SetupOptions) -> SetupOptions:
        """These settings, with those that `other` has in their place. Their inputs are joined."""
        given = {key: value for key in SetupOptions.model_fields if (value := getattr(other, key)) is not None}
        return self.model_copy(update={**given, "inputs": {**(self.inputs or {}), **(other.inputs or {})} or None})
