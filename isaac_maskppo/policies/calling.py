"""A policy that is handed its own memory: `output, ..., state = policy(obs, state)`."""

from __future__ import annotations

import inspect
from typing import Callable, Mapping, NamedTuple

from gymnasium import spaces

from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.utils.nesting import nested

STATE_NAMES = ("state", "states", "hidden", "hidden_state", "h", "hx", "memory", "carry", "rnn_state", "lstm_state")


class Recurrence:
    """Keeps that memory in an attribute, where it is found and swapped like any other hidden state."""

    def __init__(self, policy: object) -> None:
        try:
            names = list(inspect.signature(getattr(policy, "forward", policy)).parameters)  # type: ignore[arg-type]
        except (TypeError, ValueError):  # it has no signature
            names = []
        self.is_recurrent = len(names) > 1 and names[1] in STATE_NAMES
        self.state: object = None  # which begins an episode

    def __call__(self, policy: Callable[..., object], obs: object) -> object:
        if not self.is_recurrent:
            return policy(obs)
        output = policy(obs, self.state)
        if not isinstance(output, tuple):
            return output
        self.state = output[-1]
        return output[:-1] if len(output) > 2 else output[0]


class PolicySpaces(NamedTuple):
    observation_space: spaces.Space  # flat
    native_space: spaces.Space  # the environment's own, which may be nested
    reader: OutputReader  # which has the action space
    recurrence: Recurrence
    instruction: str = ""  # the task in words

    def native(self, obs: object) -> object:
        """Flat tensors or arrays, in the structure that the environment gives them."""
        if not isinstance(obs, Mapping):
            return obs
        return nested(obs, self.native_space) if isinstance(self.observation_space, spaces.Dict) else obs[BARE]
