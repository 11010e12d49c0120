"""A baseline that reads its task, and not the observation."""

from __future__ import annotations

from typing import Callable, Mapping

from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation


class ScriptedPolicy:
    is_blind = True

    def __init__(self, actions: Callable[[], Tensor]) -> None:
        self._actions = actions

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(self._actions())

    def reset(self, done: Tensor | None = None) -> None:
        """It remembers nothing."""


def choose_script(task: str, name: str, scripts: Mapping[str, Callable[[], Tensor]]) -> ScriptedPolicy:
    """Returns the policy that plays the script with this name. `task` is for the error if there is none."""
    if name not in scripts:
        raise UserError(f"{task} has no policy={name}. Use policy={'|'.join(scripts)}, or a checkpoint.")
    return ScriptedPolicy(scripts[name])
