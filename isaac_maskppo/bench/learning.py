"""One of PPO's updates: forward, backward and Adam, on a minibatch of whole episodes."""

from __future__ import annotations

import copy
from functools import partial
from typing import Callable, Mapping

import torch
from torch import Tensor, nn

from isaac_maskppo.bench.plain_network import PlainNetwork
from isaac_maskppo.bench.timing import Stage, stage, take_turns
from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.masked_branch import MaskedBranch
from isaac_maskppo.models.network import GraspNetwork

UPDATE_ROUNDS, MASK_LOSS_ROUNDS = 15, 3
THRESHOLD, REFERENCE = 0.01, "learned"


def learning_stages(network: GraspNetwork, obs: Mapping[str, Tensor], steps: int) -> dict[str, Stage]:
    """`obs` holds episodes of `steps`, one after another."""
    device, count = obs["camera"].device, len(obs["camera"])
    with torch.no_grad():
        state = network(obs, None, steps).state
    starts, plain = (torch.arange(count, device=device) % steps == 0).byte(), PlainNetwork(network)

    def our_loss() -> Tensor:
        output = network(obs, state, steps, starts)
        return _regression(output.policy.output, output.value.output)

    full_state = tuple(part.float() for part in state)
    work = {
        "plain": _updater(plain, lambda: _regression(*plain(obs, full_state, steps, starts))),
        "ours": _updater(network, our_loss),
    }
    seconds = take_turns(work, UPDATE_ROUNDS)
    return {
        "update": stage("samples/s", count, seconds["ours"], seconds["plain"]),
        "mask_loss": _mask_loss_stage(network, obs, steps),
    }


def outputs_one_cell_at_a_time(branch: MaskedBranch, maps: Tensor, context: Tensor | None) -> Tensor:
    """The paper's way to `outputs_without_each_cell`: (B, cells, outputs)."""
    height, width = maps.shape[2:]
    holes = 1 - torch.eye(height * width, device=maps.device, dtype=maps.dtype).view(-1, height, width)
    return torch.stack([branch(maps, context, partial(torch.mul, hole)).output for hole in holes], 1)


@torch.no_grad()
def _mask_loss_stage(network: GraspNetwork, obs: Mapping[str, Tensor], steps: int) -> Stage:
    output = network(obs, None, steps)
    maps, context, *_ = network.perceive(obs, None, steps)
    branches = [copy.deepcopy(one).to(maps.dtype) for one in (network.policy, network.value)]  # converted once
    context = None if context is None else context.to(maps.dtype)
    work = {
        "ours": lambda: mask_attention_loss(network, output, THRESHOLD, REFERENCE),
        "loop": lambda: [outputs_one_cell_at_a_time(one, maps, context) for one in branches],
    }
    return stage("samples/s", len(maps), *take_turns(work, MASK_LOSS_ROUNDS).values())


def _regression(policy: Tensor, value: Tensor) -> Tensor:
    """Stands in for PPO's loss, which is as cheap: a few numbers for each sample."""
    return (policy - 0.5).square().mean() + (value - 0.5).square().mean()


def _updater(network: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], None]:
    optimiser = torch.optim.Adam(network.parameters(), 1e-6, fused=True)

    def update() -> None:
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()

    return update
