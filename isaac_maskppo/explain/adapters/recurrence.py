"""A policy that is handed its own memory: `output, ..., state = policy(obs, state)`."""

from __future__ import annotations

import inspect
from typing import Callable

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
