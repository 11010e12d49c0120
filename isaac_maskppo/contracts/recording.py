"""What a recording holds, and by which names: in an `.npz`, and in LeRobot's datasets and policies."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Callable, Collection, Generator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from .errors import UserError, spans
from .observation import BARE, LEAST_SIDE, Observation, named

ACTION = "action"
ACTION_NAMES = r"(data[/.])?((expert|policy|agent)_)?(actions?|acts?|acs?|a)(_taken)?"
NESTING = b"observation: "  # in the comment of an `.npz`, before `Store.nesting` as JSON
EPISODE = "episode"  # a number for each frame
SEGMENTATION = "segmentation"
INSTRUCTION = "<instruction>"  # in an observation but not in its space, for an agent that asks for it
INSTRUCTION_BYTES = 2048
STATE = "observation.state"
ENVIRONMENT_STATE = "observation.environment_state"
STATE_NAMES = (STATE, "agent_pos", "state")
LEAST_WIDTH = 2  # LeRobot reads a vector of one number as a scalar, and then cannot train on it
PADDING = "padding"  # the name of a zero that makes up that width
Shapes = Mapping[str, Sequence[int]]
Stream = Generator[np.ndarray, None, None]


class Column(NamedTuple):
    """One array of a recording, with a row for each frame."""

    shape: tuple[int, ...]  # of a row
    dtype: np.dtype
    read: Callable[[Sequence[int]], Stream]  # gives the rows of those frames, whose numbers rise


class Store(NamedTuple):
    """What a recording holds, whatever its format. It is open, and its frames have not been read."""

    path: Path
    columns: Mapping[str, Column]
    episodes: Sequence[range] | None  # their frames. None for a video, which is one episode of unknown length
    action: str | None = None  # the column of the recorded actions
    extras: Collection[str] = ()  # columns, such as rewards, that a policy gets only if it is known to take them
    nesting: object = None  # the observation's dictionaries and lists, with a column's name for each array
    is_footage: bool = False  # whether it holds plain pictures, as opposed to arrays that may be observations
    fps: float = 0.0  # zero where it states none
    numbers: Sequence[int] = ()  # by which users know its episodes, if not from 0 on
    instructions: Sequence[str] = ()  # each of its tasks, in words
    instructions_at: Callable[[Sequence[int]], Sequence[str]] | None = None  # gives that of each of those frames
    joints: Sequence[str] = ()  # the names of the action's numbers
    faults: Sequence[str] = ()  # what a reader must know of it
    uneven: Sequence[str] = ()  # arrays that are no columns, since they lack a row for some frame

    @property
    def episode_numbers(self) -> Sequence[int]:
        return self.numbers or range(len(self.episodes or [None]))

    def places_of(self, numbers: Collection[int]) -> list[int]:
        """Where those episodes are among `episodes`. Raises UserError if it lacks one."""
        if lacking := set(numbers) - set(self.episode_numbers):
            if list(self.episode_numbers) == [0]:
                raise UserError("This recording is one episode. Leave out episode.")
            own = spans(self.episode_numbers)
            raise UserError(f"This recording has episodes {own}, and not {spans(lacking)}. Name some with episode.")
        return [place for place, number in enumerate(self.episode_numbers) if number in numbers]

    def only(self, numbers: Collection[int]) -> Store:
        """The same recording with just those episodes."""
        places = self.places_of(set(numbers))
        episodes = self.episodes and [self.episodes[place] for place in places]
        return self._replace(episodes=episodes, numbers=sorted(set(numbers)))


def action_among(names: Collection[str], path: Path) -> str | None:
    """Finds the array of the recorded actions by its usual spellings. Raises UserError if two could be meant."""
    found = [name for name in names if re.fullmatch(ACTION_NAMES, name.strip().casefold())]
    if len(found) > 1 and ACTION not in found:
        raise UserError(f"{path} has both {found[0]} and {found[1]}. Name the actions that were played `{ACTION}`.")
    return ACTION if ACTION in found else next(iter(found), None)


def instructed(obs: Observation, text: str) -> Observation:
    """Adds an instruction to an observation of one row, as padded bytes, so that it can travel in a batch."""
    if len(encoded := text.encode()) > INSTRUCTION_BYTES:
        raise UserError(f"A task's text has {len(encoded):,} bytes. Shorten it to {INSTRUCTION_BYTES:,}.")
    row = torch.frombuffer(bytearray(encoded.ljust(INSTRUCTION_BYTES, b"\0")), dtype=torch.uint8)
    return {**named(obs), INSTRUCTION: row[None]}


def text_of(row: Tensor) -> str:
    return row.cpu().numpy().tobytes().rstrip(b"\0").decode()


def is_picture(shape: Sequence[int]) -> bool:
    return len(shape) >= 2 and sorted(shape)[-2] >= LEAST_SIDE


def lerobot_features(shapes: Shapes) -> dict[str, list[str]]:
    """The parts of an observation that go into each feature, named as by LeRobot's own `preprocess_observation`.

    Without a part that is plainly the state, that is all the vectors side by side.
    """
    features = {_picture_feature(name): [name] for name, shape in shapes.items() if is_picture(shape)}
    vectors = [name for name, shape in shapes.items() if not is_picture(shape)]
    of_environment = [name for name in vectors if name in (ENVIRONMENT_STATE, "environment_state")]
    others = [name for name in vectors if name not in of_environment]
    state = [name for name in others if name in STATE_NAMES][:1] or others
    features.update({name if name.startswith("observation.") else f"observation.{name}": [name] for name in vectors})
    features = {feature: parts for feature, parts in features.items() if parts[0] not in state}
    return {**features, STATE: state} if state else features


def _picture_feature(name: str) -> str:
    if name.startswith("observation."):
        return name
    if name in (BARE, "pixels"):
        return "observation.image"
    path = name.split("/")
    return f"observation.images.{'_'.join(path[1:] if path[0] == 'pixels' else path)}"
