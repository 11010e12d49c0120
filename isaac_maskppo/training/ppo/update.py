"""PPO's loss and gradient step. `Update` reads no value back from the device, so it can be compiled whole."""

from __future__ import annotations

import time
from functools import cached_property
from typing import Mapping, NamedTuple, Sequence

import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.algos_torch.torch_ext import policy_kl
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import warn
from isaac_maskppo.contracts.observation import Observation, count_of, observation_rows
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.plugins.rl_games import microbatch_size, microbatches
from isaac_maskppo.training.runs.ranks import Ranks
from isaac_maskppo.training.tensors import flattened, unflatten_into


class UpdateResult(NamedTuple):
    figures: dict[str, Tensor]  # scalars, by the name under which they are logged
    means: Tensor  # (B, actions), of the policy
    spreads: Tensor


class Update:
    def __init__(self, agent: A2CAgent, compiled: bool) -> None:
        self._agent = agent
        self._network = agent.model.a2c_network
        self._weights = [weight for weight in agent.model.parameters() if weight.requires_grad]
        mode = "reduce-overhead" if torch.device(agent.ppo_device).type == "cuda" else None  # that is, CUDA graphs
        self._compiled = torch.compile(self.loss, fullgraph=True, dynamic=False, mode=mode) if compiled else None

    @cached_property
    def _gradients(self) -> list[Tensor]:
        """Buffers of our own have their weights' strides, and a CUDA graph's next replay cannot overwrite them.

        They are made at the first step, since a stored linear score changes its weight's shape as it loads.
        """
        return [torch.zeros_like(weight) for weight in self._weights]

    def loss(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, UpdateResult]:
        agent = self._agent
        given = {key: batch[key] for key in ("obs", "rnn_states", "dones")}
        result = agent.model(
            {**given, "is_train": True, "prev_actions": batch["actions"], "seq_length": agent.seq_length}
        )
        before, now, means, spreads = batch["old_logp_actions"], result["prev_neglogp"], result["mus"], result["sigmas"]
        loss, actor, critic, entropy, _, _ = agent.calc_losses(
            agent.actor_loss_func,
            before,
            now,
            batch["advantages"],
            agent.e_clip,
            batch["old_values"],
            result["values"],
            batch["returns"],
            means,
            result["entropy"],
            None,
        )
        if self._network.settings.discrete:
            divergence = self._network.agent.head.divergence(batch["mu"], means).mean()
        else:
            divergence = policy_kl(means, spreads, batch["mu"], batch["sigma"])
        figures = {
            "losses/a_loss": actor,
            "losses/c_loss": critic,
            "losses/entropy": entropy,
            "info/kl": divergence,
            "info/clip_fraction": (((before - now).exp() - 1).abs() > agent.e_clip).float().mean(),
            **self._network.update_metrics,
        }
        total = loss + sum((self._network.get_aux_loss() or {}).values())
        detached = {name: one.detach() for name, one in figures.items()}
        return total, UpdateResult(detached, means.detach(), spreads.detach())

    def step(self, minibatch: Mapping[str, Tensor], ranks: Ranks) -> UpdateResult:
        """One step of the optimiser, on the mean gradient of every microbatch of the minibatch on every rank."""
        agent, means, spreads = self._agent, [], []
        figures: dict[str, Tensor] = {}
        torch._foreach_zero_(self._gradients)
        for share, microbatch in microbatches(minibatch, agent.seq_length):
            gradients, (noted, mean, spread) = self._differentiate(microbatch)
            torch._foreach_add_(self._gradients, list(gradients), alpha=share)
            figures = {name: figures.get(name, 0) + share * figure for name, figure in noted.items()}
            means.append(mean.clone())
            spreads.append(spread.clone())
        if ranks.total > 1:
            unflatten_into(self._gradients, ranks.average_(flattened(self._gradients)))
        for weight, gradient in zip(self._weights, self._gradients):
            weight.grad = gradient
        most = agent.grad_norm if agent.truncate_grads else float("inf")
        figures["info/grad_norm"] = nn.utils.clip_grad_norm_(self._weights, most, foreach=True)
        agent.optimizer.step()
        return UpdateResult(figures, torch.cat(means), torch.cat(spreads))

    def _differentiate(self, microbatch: Mapping[str, Tensor]) -> tuple[Sequence[Tensor], UpdateResult]:
        if self._compiled:
            try:
                torch.compiler.cudagraph_mark_step_begin()
                return self._with_gradients(*self._compiled(microbatch))
            except RuntimeError as error:  # what every stage of the compiler raises, for want of Triton or g++ too
                reason = str(error).strip().partition("\n")[0][:200]
                warn(f"The update does not compile ({reason}), so it runs uncompiled. compile=false skips the attempt.")
                self._compiled = None
        return self._with_gradients(*self.loss(microbatch))

    def _with_gradients(self, loss: Tensor, result: UpdateResult) -> tuple[Sequence[Tensor], UpdateResult]:
        return torch.autograd.grad(loss, self._weights, materialize_grads=True), result


def learning_seconds(network: MaskedActorCritic, obs: Observation) -> float:
    """For each frame of `obs`, one pass forward and back. The weights and their gradients stay as they are."""
    weights = list(network.parameters())
    batch = observation_rows(obs, slice(microbatch_size(weights[0].device.type)))
    seconds = []
    for _ in range(2):  # the first also chooses kernels
        start = time.monotonic()
        output = network(batch)
        total = output.policy.output.sum() + output.value.output.sum()
        torch.autograd.grad(total, weights, materialize_grads=True)[0].cpu()  # which waits for a GPU
        seconds.append(time.monotonic() - start)
    return min(seconds) / count_of(batch)
