"""DDPG's networks (Lillicrap et al., 2015)."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, Observation, named
from isaac_maskppo.training.runs.checkpoint import Checkpoint


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)


class DdpgAgent(nn.Module):
    """An actor and a critic with their targets. It is also its own `Policy`."""

    def __init__(self, state_size: int, action_size: int, hidden: int) -> None:
        super().__init__()
        self.state_size, self.action_size = state_size, action_size
        self.actor = nn.Sequential(perceptron(state_size, hidden, action_size), nn.Tanh())
        self.critic = perceptron(state_size + action_size, hidden, 1)
        self.target_actor, self.target_critic = (
            copy.deepcopy(network).requires_grad_(False) for network in (self.actor, self.critic)
        )

    def q(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.critic(torch.cat([states, actions], -1))[..., 0]

    def next_value(self, states: Tensor) -> Tensor:
        """Returns the target networks' value, from which its own critic and the state-wise ones bootstrap."""
        return self.target_critic(torch.cat([states, self.target_actor(states)], -1))[..., 0]

    @torch.no_grad()
    def act(self, obs: Observation) -> PolicyOutput:
        states = torch.as_tensor(named(obs)[BARE], dtype=torch.float32)
        if states.shape[-1:] != (self.state_size,):
            raise UserError(f"The observation has shape {tuple(states.shape)}. Give rows of {self.state_size} numbers.")
        action = self.actor(states)
        return PolicyOutput(action, self.q(states, action))

    def reset(self, done: Tensor | None = None) -> None:
        """It remembers nothing."""


def load_policy(checkpoint: Checkpoint, device: torch.device) -> DdpgAgent:
    """Loads a DDPG agent. It stays on the CPU, where so small a network is quickest."""
    state = checkpoint.state
    agent = DdpgAgent(state["observation_shape"][0], state["actions"], checkpoint.config["train"]["hidden"])
    agent.load_state_dict(state["model"])
    return agent
