"""A3C's loss over one rollout of T steps in N games."""

from __future__ import annotations

from torch import Tensor

from isaac_maskppo.training.a3c.settings import A3cSettings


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
    """Summed over the rollout, as the authors do, and averaged over games. The terms are means, for the log."""
    fixed = values.detach()
    advantage = advantages(rewards.clamp(-1, 1), dones, fixed, settings.gamma, settings.tau)
    log_policy = logits.log_softmax(-1)
    actor = -(log_policy.gather(-1, actions[..., None])[..., 0] * advantage).mean()
    critic = (values[:-1] - (fixed[:-1] + advantage)).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(-1).mean()
    loss = len(rewards) * (actor + settings.critic_coef * critic - settings.entropy_coef * entropy)
    return loss, {"losses/a_loss": actor, "losses/c_loss": critic, "losses/entropy": entropy}
