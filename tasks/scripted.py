"""A baseline that reads its task, and not the observation."""

from __future__ import annotations

from typing import Callable

from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation


class ScriptedPolicy:
    is_blind = True

    def __init__(self, actions: Callable[[], Tensor]) -> None:
        self._actions = actions

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(self._actions())

    def reset(self, done: Tensor | None = None) -> None:
        """It remembers nothing."""
