"""A second critic, for training only, that reads the simulator's state.

It knows what lies under the pile, so its advantages are far less noisy than the pixel critic's. The agent's input
stays pixels, and the value mask stays on the pixel critic, which learns the same returns.
"""

from __future__ import annotations

from typing import Protocol, cast

import torch
from torch import Tensor, nn

from isaac_maskppo.training.ppo.settings import TrueCriticSettings
from isaac_maskppo.utils.tree import Tree

BATCH = 512


class StateObserver(Protocol):
    def observe(self, actions: Tensor | None = None) -> Tensor:
        """(N, features): the task's state now, or as `actions` would leave it if only the robot moved."""


class TrueCritic:
    def __init__(self, network: nn.Module, settings: TrueCriticSettings, device: torch.device) -> None:
        """`network` is a `StateObserver`, and turns a batch of what it observed into values (B,)."""
        self._network, self.settings, self._device = network.to(device), settings, device
        self._optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, weight_decay=0.05, fused=True)
        self._seen: list[Tensor] = []
        self._replay = torch.zeros(0, device=device)  # rows of a state and its return

    def look(self) -> None:
        """Before each step of a rollout, and after the last."""
        self._seen.append(cast(StateObserver, self._network).observe().to(self._device))

    @torch.no_grad()
    def lead(self, actions: Tensor, means: Tensor) -> Tensor:
        """(N, 1): how much more it expects after each action than after the mean one, times `lead_weight`.

        The luck of the grasp is not in this, and most of the critic's own error cancels.
        """
        states = torch.cat([cast(StateObserver, self._network).observe(one) for one in (actions, means)])
        chosen, usual = self._network.eval()(states.to(self._device)).view(2, -1, 1)
        return self.settings.lead_weight * (chosen - usual)

    @torch.no_grad()
    def values(self) -> Tensor:
        """(T + 1, N, 1), of what it has looked at since the last time."""
        self._states, self._seen = torch.stack(self._seen), []
        return self._network.eval()(self._states.flatten(0, 1)).view(*self._states.shape[:2], 1)

    @torch.enable_grad()
    def learn(self, returns: Tensor, rate_share: float) -> Tensor:
        """From the returns (T, N, 1) of the states just valued, and from the latest before them. Gives the loss."""
        settings, rows = self.settings, torch.cat([self._states[:-1], returns], 2).flatten(0, 1)
        self._replay = torch.cat([self._replay, rows])[-max(settings.replay_steps, len(rows)) :]
        self._optimiser.param_groups[0]["lr"] = settings.learning_rate * rate_share
        self._network.train()
        losses = []
        for _ in range(max(1, round(settings.replays * len(rows) / BATCH))):
            batch = self._replay[torch.randint(len(self._replay), (BATCH,), device=self._device)]
            loss = (self._network(batch[:, :-1]) - batch[:, -1]).square().mean()
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    def state_dict(self) -> dict[str, object]:
        network, optimiser = self._network.state_dict(), self._optimiser.state_dict()
        return {"network": network, "optimiser": optimiser, "replay": self._replay.clone()}

    def load_state_dict(self, state: Tree) -> None:
        self._network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._replay = state["replay"].to(self._device)
