"""How fast a run will go, before its first update."""

from __future__ import annotations

import time

import torch

from isaac_maskppo.contracts.observation import Observation, count_of, observation_rows
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.plugins.rl_games import microbatch_size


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
