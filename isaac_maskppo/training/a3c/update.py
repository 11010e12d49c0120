"""One A3C update: its settings, its loss over a rollout of T steps in N games, and the weights that workers share."""

from __future__ import annotations

from typing import Mapping, Optional

import torch
from pydantic import Field
from torch import Tensor, nn

from isaac_maskppo.models.actor_critic import NetworkOutput
from isaac_maskppo.training.a3c.network import NetworkSettings
from isaac_maskppo.training.tensors import flattened, unflatten_into
from isaac_maskppo.utils.validation import Settings

MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class ActorCriticSettings(Settings):
    """The keys that all Atari recipes have."""

    workers: Optional[int] = Field(ge=1, le=256)
    learning_rate: float = Field(gt=0)
    grad_norm: Optional[float] = Field(gt=0)
    gamma: float = Field(gt=0, le=1)
    tau: float = Field(ge=0, le=1)
    entropy_coef: float = Field(ge=0)
    critic_coef: float = Field(ge=0)


class A3cSettings(ActorCriticSettings):
    network: NetworkSettings
    games_per_worker: int = Field(ge=1, le=1024)
    rollout_length: int = Field(ge=1, le=1000)
    adam_epsilon: float = Field(gt=0)
    amsgrad: bool


def sampled(logits: Tensor) -> Tensor:
    """Draws an action for each row, by Gumbel's trick."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(1)


def advantages(rewards: Tensor, dones: Tensor, values: Tensor, gamma: float, tau: float) -> Tensor:
    """Generalised advantage estimates (T, N). `values` has one more row: the state after the rollout."""
    going_on = gamma * (1 - dones.float())
    result = rewards + going_on * values[1:] - values[:-1]
    for time in reversed(range(len(rewards) - 1)):
        result[time] += tau * going_on[time] * result[time + 1]
    return result


def a3c_loss(
    logits: Tensor, values: Tensor, actions: Tensor, rewards: Tensor, dones: Tensor, settings: A3cSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the loss, summed over steps as the authors do and averaged over games, and its terms' means."""
    fixed = values.detach()
    advantage = advantages(rewards.clamp(-1, 1), dones, fixed, settings.gamma, settings.tau)
    log_policy = logits.log_softmax(-1)
    actor = -(log_policy.gather(-1, actions[..., None])[..., 0] * advantage).mean()
    critic = (values[:-1] - (fixed[:-1] + advantage)).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(-1).mean()
    loss = len(rewards) * (actor + settings.critic_coef * critic - settings.entropy_coef * entropy)
    return loss, {"losses/a_loss": actor, "losses/c_loss": critic, "losses/entropy": entropy}


def mask_means(output: NetworkOutput) -> dict[str, Tensor]:
    masks = {"policy": output.policy.mask, "value": output.value.mask}
    return {f"mask/{name}_mean": mask.mean() for name, mask in masks.items() if mask is not None}


class SharedState:
    """The weights and Adam state that workers update in shared memory. With no lock, a killed one blocks nobody."""

    def __init__(self, network: nn.Module, step: int, adam: Mapping[str, Tensor] | None = None) -> None:
        self.weights = flattened(network.parameters()).share_memory_()
        self.adam = {"step": torch.zeros(()), **{name: torch.zeros_like(self.weights) for name in MOMENTS}}
        for name, tensor in self.adam.items():
            if adam:
                tensor.copy_(adam[name])
            tensor.share_memory_()
        self.step = torch.tensor(step).share_memory_()  # of the environment; only the parent writes it

    def optimiser(self, settings: A3cSettings) -> torch.optim.Adam:
        """Makes one worker's Adam, over the shared tensors."""
        adam = torch.optim.Adam(
            [self.weights], settings.learning_rate, eps=settings.adam_epsilon, amsgrad=settings.amsgrad, fused=True
        )
        adam.state[self.weights] = dict(self.adam)
        return adam

    def copy_to(self, network: nn.Module) -> None:
        unflatten_into(list(network.parameters()), self.weights)
