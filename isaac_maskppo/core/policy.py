"""The one interface through which agents are evaluated and explained."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple, Protocol, Tuple

import torch
from torch import Tensor, nn

State = Tuple[Tensor, Tensor]
MaskEdit = Callable[[Tensor], Tensor]


class PolicyOutput(NamedTuple):
    """What a policy lacks, such as a scripted one's value or plain PPO's masks, is None."""

    action: Tensor  # (N, actions), or (N,) for a discrete choice
    value: Tensor | None = None  # (N,)
    policy_mask: Tensor | None = None  # (N, h, w), 0 to 1
    value_mask: Tensor | None = None  # (N, h, w), 0 to 1


class Policy(Protocol):
    def act(self, obs: Any) -> PolicyOutput: ...

    def reset(self, done: Tensor | None = None) -> None:
        """Clears the recurrent state where `done` (N,) is set; with no argument, everywhere."""


def shift_of(policy: Policy) -> float:
    """That of its masks' `Grid`, for drawing them."""
    return policy.network.grid.shift if isinstance(policy, NetworkPolicy) else 0.0


def invert(mask: Tensor) -> Tensor:
    return 1 - mask  # equation 8


def select_rows(batch: Any, rows: Any) -> Any:
    """Indexes an observation or a recurrent state by environment."""
    if isinstance(batch, Mapping):
        return {key: value[rows] for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(part[rows] for part in batch)
    return None if batch is None else batch[rows]


class NetworkPolicy:
    """Plays the most likely action of a `MaskedActorCritic`, and keeps its recurrent state."""

    def __init__(self, network: nn.Module) -> None:
        self.network: Any = network.eval()
        self.state: State | None = None
        self.edit_policy_mask: MaskEdit | None = None
        self.playing: Tensor | None = None  # if set, only these rows are computed, and the others are zero

    @torch.no_grad()
    def act(self, obs: Any) -> PolicyOutput:
        state, rows = self.state, self.playing
        count = len(next(iter(obs.values())) if isinstance(obs, Mapping) else obs)
        if state is not None and len(state[0]) != count:
            raise ValueError(f"The policy remembers {len(state[0])} environments, not {count}. Call reset() first.")

        def widen(part: Any) -> Any:
            if part is None or rows is None:
                return part
            return part.new_zeros(count, *part.shape[1:]).index_copy_(0, rows.to(part.device), part)

        if rows is not None:
            obs, state = select_rows(obs, rows), select_rows(state, rows)
        output = self.network(obs, state, edit_policy_mask=self.edit_policy_mask)
        self.state = widen(output.state[0]), widen(output.state[1])
        action = self.network.head.mode(output.policy.output)
        return PolicyOutput(*map(widen, (action, output.value.output[:, 0], output.policy.mask, output.value.mask)))

    def reset(self, done: Tensor | None = None) -> None:
        if done is None or self.state is None:
            self.state = self.playing = None
            return
        hidden, cell = self.state
        ended = torch.as_tensor(done, device=hidden.device).bool().view(-1, 1, 1, 1)
        self.state = hidden * ~ended, cell * ~ended
