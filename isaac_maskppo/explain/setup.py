"""`Setup`: the one description of a policy's inputs, outputs and action, which every analysis reads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Dict, List, Literal, Mapping, NamedTuple, Optional, Protocol, Sequence, TypedDict, runtime_checkable

import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.checks import CHANNELS, OUTPUTS, Check, check
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation, Record, named
from isaac_maskppo.contracts.setup_options import ActionKind, ActionOptions, Origin
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.vision.reading import Reading

SOURCES = {"user": "as you said", "library": "as its library states", "evidence": "as seen", "assumed": "assumed"}
ROLES = {"camera": "a camera", "goal": "a stored picture", "labels": "class numbers", "state": "state", "text": "text"}
FRAMES = {"rgb": "colour", "bgr": "colour, blue first", "rgba": "colour with alpha", "rgbd": "colour with depth"}
KINDS = {"choice": "a choice", "delta": "a move from where it is", "absolute": "a target to go to"}
FOLLOWS = 0.25  # a target is this much nearer to its joint's position than positions are to each other
LEAST_FRAMES = 8  # to tell that from


@runtime_checkable
class Steered(Protocol):
    """A task whose action is a move from where it is, and which names that action's numbers."""

    move_names: Sequence[str]


class Outputs(NamedTuple):
    roles: Mapping[str, str]  # by place or name. Empty where the policy's library tells them apart
    reading: str  # of the action or logits, in words
    origin: Origin

    @classmethod
    def of(cls, reader: OutputReader) -> Outputs:
        parts = [f"“{path}” as {reading}" if path else f"as {reading}" for path, reading in reader.readings.items()]
        return cls({str(key): role for key, role in reader.roles.items()}, ", ".join(parts), reader.origin)


class Action(NamedTuple):
    kind: ActionKind
    joints: List[str]  # empty for a choice
    scale: Optional[List[float]]  # of a usual move of each joint, if the user gave it
    origin: Origin  # of the kind


class Success(NamedTuple):
    at: Literal["last", "any"]
    origin: Origin


class Instruction(NamedTuple):
    texts: List[str]  # a recording may have several
    origin: Origin

    def __str__(self) -> str:
        source = "as you said" if self.origin == "user" else "as the recording or environment states"
        among = f"one of {len(self.texts):,}, such as " if self.texts[1:] else ""
        return f"The instruction is {among}“{self.texts[0]}” ({source})."


class SetupRecord(TypedDict):
    """A `Setup` as JSON."""

    text: List[str]
    inputs: Dict[str, Record]
    outputs: Record
    action: Record
    success: Optional[Record]
    instruction: Optional[Record]


@dataclass(frozen=True)
class Setup:
    """What each input and output of a policy is, and where each of those facts came from. Print it to read it."""

    inputs: Mapping[str, Reading]
    outputs: Outputs
    action: Action
    success: Success | None  # None where the task defines it, or nothing is played
    instruction: Instruction | None = None  # None for a policy that takes none

    @property
    def pictures(self) -> list[Camera]:
        """Every picture, whatever its role."""
        return [one.camera for one in self.inputs.values() if one.camera]

    @property
    def cameras(self) -> list[Camera]:
        """The pictures that a camera takes. Only these are changed."""
        return [one.camera for one in self.inputs.values() if one.camera and one.role == "camera"]

    def checks(self) -> list[Check]:
        pictures = [one for one in self.inputs.values() if one.camera]
        found = [check(CHANNELS, "assumed" if one.rivals else "holds", _of_input(one)) for one in pictures]
        return [check(OUTPUTS, "holds", self._of_outputs()), *found]

    def as_record(self) -> SetupRecord:
        return {
            "text": self._lines(),
            "inputs": {name: {**one.entries, "origins": dict(one.origins)} for name, one in self.inputs.items()},
            "outputs": self.outputs._asdict(),
            "action": self.action._asdict(),
            "success": self.success._asdict() if self.success else None,
            "instruction": self.instruction._asdict() if self.instruction else None,
        }

    def __str__(self) -> str:
        return setup_as_text(self.as_record())

    def _lines(self) -> list[str]:
        action = self.action
        joints = f" for {', '.join(action.joints)}" if action.joints else ""
        lines = [*map(_of_input, self.inputs.values()), *map(str, filter(None, [self.instruction])), self._of_outputs()]
        if action.origin == "assumed":
            lines.append(f"The action is a move or a target{joints}. `actions` can say which.")
        else:
            lines.append(f"The action is {KINDS[action.kind]}{joints} ({SOURCES[action.origin]}).")
        if self.success:
            source = "as you said" if self.success.origin == "user" else "as Stable-Baselines3 does"
            when = "the last step" if self.success.at == "last" else "any step"
            lines.append(f"Success, where the environment reports it, is read at {when} ({source}).")
        return lines

    def _of_outputs(self) -> str:
        roles, reading, origin = self.outputs
        listed = ", ".join(role if key.isdecimal() else f"{role} “{key}”" for key, role in roles.items())
        if not reading:
            return "Its outputs are read as its library states."
        which = f"It returns: {listed}. The action is" if len(roles) > 1 else "Its output is"
        return f"{which} read {reading} ({SOURCES[origin]})."


def setup_as_text(record: SetupRecord) -> str:
    return "\n".join(["Setup", *(f"- {line}" for line in record["text"])])


def read_action(
    told: ActionOptions | None,
    space: spaces.Space | None,
    actions: Tensor,
    frames: Sequence[Observation],
    names: Sequence[str] = (),
    are_moves: bool = False,
) -> Action:
    """Works out what kind of action a policy gives.

    Args:
        told: The user's word, which comes first.
        space: The environment's action space. A recording has none.
        actions: (N, ...), the policy's on `frames`.
        frames: Observations of one row each, or none before any play.
        names: The joints', where the recording or the task has them.
        are_moves: Whether the task says that its actions are moves.
    """
    told = told or ActionOptions()
    is_choice = not actions.is_floating_point()
    if told.kind and (told.kind == "choice") != is_choice:
        kind = "a choice" if is_choice else "continuous"
        raise UserError(f"actions={told.kind} cannot be right, since this policy's action is {kind}. Leave it out.")
    width = 0 if is_choice else actions[0].numel()
    for key, given in (("joints", told.joints), ("scale", told.scale)):
        if given and len(given) != width:
            raise UserError(f"actions.{key} has {len(given)} entries, and the action has {width} continuous numbers.")
    joints = told.joints or (list(names) if len(names) == width else [f"joint {number}" for number in range(width)])
    if told.kind or is_choice:
        origin: Origin = "user" if told.kind else "evidence" if space is None else "library"
        return Action(told.kind or "choice", joints, told.scale, origin)
    if are_moves:
        return Action("delta", joints, told.scale, "library")
    if len(frames) >= LEAST_FRAMES and _follows_the_state(actions.flatten(1).float().cpu(), frames):
        return Action("absolute", joints, told.scale, "evidence")
    return Action("delta", joints, told.scale, "assumed")


def _follows_the_state(actions: Tensor, frames: Sequence[Observation]) -> bool:
    """Whether most joints of the actions (N, J) each stay near some number of the state, as targets do."""
    vectors = [name for name, part in named(frames[0]).items() if part.dim() == 2 and part.is_floating_point()]
    if not vectors:
        return False
    state = torch.cat([torch.cat([named(obs)[name].float().cpu() for name in vectors], 1) for obs in frames])
    gaps = (actions[:, :, None] - state[:, None, :]).square().mean(0).sqrt()  # (J, numbers of the state)
    return bool((gaps < FOLLOWS * state.std(0)).any(1).float().mean() >= 0.5)


def _of_input(reading: Reading) -> str:
    camera = reading.camera
    role = f"“{reading.name}” is {ROLES[reading.role]} ({SOURCES[reading.origin]})"
    if camera is None:
        return f"{role}."
    height, width = camera.size
    facts = [f"{width} x {height}" + (", flattened" if camera.flat else "")]
    if reading.role != "labels":
        frames, frame = camera.channels // camera.depth, FRAMES.get(camera.kind, camera.kind)
        facts += [frame if frames == 1 else f"{frames} frames, each {frame}", _span(camera)]
    if taken := reading.taken:
        layout = "" if taken.channels_last == camera.channels_last else f", with {str(taken.layout).replace('_', ' ')}"
        facts.append(f"and the policy gets it {_span(taken)}{layout}")
    doubts = f" Its {' and '.join(reading.rivals)} could be otherwise: see `inputs`." if reading.rivals else ""
    return f"{role}: {', '.join(facts)}.{doubts}"


def _span(camera: Camera) -> str:
    if camera.imagenet:
        return "standardised as for ImageNet"
    if camera.centred:
        return "with each channel's mean subtracted"
    return f"from {camera.low:g} to {camera.high:g}" if math.isfinite(camera.high - camera.low) else "of no fixed range"
