"""What a policy will be given, and what it must return."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from gymnasium import spaces

from isaac_maskppo.contracts.nesting import nested
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.explain.adapters.outputs import OutputReader
from isaac_maskppo.explain.adapters.recurrence import Recurrence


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
