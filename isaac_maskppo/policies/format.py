"""`PolicyFormat`: all that we need to know about one library's policies."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.contracts.observation import BARE, Camera, Conversion, Observation
from isaac_maskppo.contracts.setup_options import Role
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.sources.environments.wrappers import Normaliser
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.tree import nested

STATE_NAMES = ("state", "states", "hidden", "hidden_state", "h", "hx", "memory", "carry", "rnn_state", "lstm_state")


class Recurrence:
    """Calls a policy that may be handed its own memory: `output, ..., state = policy(obs, state)`.

    It keeps that memory in an attribute, where it is found and swapped like any other hidden state.
    """

    def __init__(self, policy: object, place: int | str | None = None) -> None:
        """`place` is where the user says that the memory is among the outputs. By default it is the last."""
        try:
            names = list(inspect.signature(getattr(policy, "forward", policy)).parameters)  # type: ignore[arg-type]
        except (TypeError, ValueError):  # it has no signature
            names = []
        self.is_recurrent = len(names) > 1 and (names[1] in STATE_NAMES or place is not None)
        self.state: object = None  # which begins an episode
        self._place = place

    def __call__(self, policy: Callable[..., object], obs: object) -> object:
        if not self.is_recurrent:
            return policy(obs)
        output = policy(obs, self.state)
        if self._place is not None:
            self.state = output[self._place]  # type: ignore[index]
            return output
        if not isinstance(output, tuple):
            return output
        self.state = output[-1]
        return output[:-1] if len(output) > 2 else output[0]


class PolicySpaces(NamedTuple):
    """What a policy will be given, and how its answer is read."""

    observation_space: spaces.Space  # flat
    native_space: spaces.Space  # the environment's own, which may be nested
    cameras: Sequence[Camera]  # all its pictures
    example: Observation  # two first frames
    reader: OutputReader  # which has the action space
    recurrence: Recurrence
    instruction: str = ""  # the task in words
    file: Path | None = None  # the policy's. Those beside it may say how it is called
    conversions: Sequence[Conversion] = ()

    def converted(self, obs: Observation) -> Observation:
        """Gives each picture the range and layout that the user says the policy takes."""
        for conversion in self.conversions:
            obs = conversion.apply(obs)
        return obs

    def native(self, obs: object) -> object:
        """Puts flat tensors or arrays back into the structure that the environment gives them."""
        if not isinstance(obs, Mapping):
            return obs
        return nested(obs, self.native_space) if isinstance(self.observation_space, spaces.Dict) else obs[BARE]


class Adapted(NamedTuple):
    agent: Agent
    checks: list[Check]  # what was tried on the policy


class Advice(NamedTuple):
    """How a library's own trainer can train some shortcuts away."""

    factors: Sequence[str]  # those that it can
    how: str
    train: str  # to paste


class PolicyFormat(ABC):
    """Loads one library's policies, makes agents of them, and words their remedy.

    A new format is a subclass in a file of its own, and an entry in `FORMATS`. It needs only `knows` and `adapt`.
    """

    prefix: str | None = None  # as in policy=PREFIX:FILE
    suffix: str | None = None  # of a file that needs no prefix, since opening it runs no code
    names_its_inputs = False  # whether a recording is fitted to `inputs` even where an environment has other names
    converts = False  # whether its policies call `PolicySpaces.converted`. Most libraries scale pictures themselves

    @abstractmethod
    def knows(self, policy: object) -> bool:
        """Whether `policy` is of this format. The library may not be installed, so this must not import it."""

    @abstractmethod
    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        """Makes an agent of `policy`, and tries it on the example."""

    def file_in(self, path: Path) -> Path:
        """The file with the weights, given the path that the user named."""
        return path

    def title(self, file: Path) -> str:
        """A name for the policy in `file`, for a page's heading."""
        return file.name

    def load(self, file: Path, device: str) -> object:
        """Opens the policy in `file`. `device` is the user's `rl_device`."""
        raise NotImplementedError

    def taken(self, policy: object) -> object:
        """The form in which the other methods take a policy that the user hands us."""
        return policy

    def weights(self, policy: object) -> nn.Module | None:
        """The module whose digest identifies a policy that came from no file."""
        return policy if isinstance(policy, nn.Module) else None

    def inputs(self, policy: object) -> Mapping[str, Input] | None:
        """What the policy takes, where its library says so. A recording is fitted to that."""
        return None

    def normaliser(self, policy: object) -> Normaliser | None:
        """The wrapper that scaled its observations in training, if the policy as the user hands it still holds that."""
        return None

    def roles(self, policy: object) -> Mapping[str, Role]:
        """What each input is, where its library says so."""
        return {}

    def takes_instruction(self, policy: object) -> bool:
        """Whether it is told its task in words, by `PolicySpaces.instruction` or by a recording's frames."""
        return False

    def own_pictures(self, policy: object) -> Mapping[str, Tensor]:
        """Inputs that the policy always had, and that a recording may lack."""
        return {}

    def prepared(self, policy: object, task: Task | Recording, actions: spaces.Space | None) -> object:
        """Readies `task` for the policy before its first reset. Returns the policy, or another to adapt instead."""
        return policy

    def advice(self, factors: Sequence[str], cameras: Sequence[Camera]) -> Advice | None:
        """How the library's trainer takes these changes. None: wrap its environment in `Augment`."""
        return None


def descends_from(candidate: object, module: str) -> bool:
    """Whether its class, or one of that class's bases, is from `module` or below it. This imports nothing."""
    return any(f"{kind.__module__}.".startswith(f"{module}.") for kind in type(candidate).__mro__)
