"""The mask-attention loss (equations 3 to 7): it pushes a mask down wherever the output does not depend on it."""

from __future__ import annotations

from typing import Callable, NamedTuple

import torch
from torch import Tensor, nn

from .actor_critic import MaskedActorCritic, NetworkOutput
from .masked_branch import BranchOutput, MaskedBranch

Difference = Callable[[Tensor, Tensor], Tensor]


class MaskLoss(NamedTuple):
    loss: Tensor  # a scalar, not yet weighted
    selected_share: dict[str, Tensor]  # of cells, by branch


def mask_attention_loss(
    network: MaskedActorCritic, output: NetworkOutput, threshold: float, reference: str, every: int = 1
) -> MaskLoss:
    """`reference` is the mask in which one cell at a time is zeroed: `ones`, as in the paper, or the `learned` one.

    The loss is a mean over frames, so one frame in `every` estimates it.
    """
    branches: dict[str, tuple[nn.Module, BranchOutput, Difference]] = {
        "policy": (network.policy, output.policy, network.head.divergence),  # equation 3
        "value": (network.value, output.value, lambda value, other: (value - other).abs().sum(-1)),  # equation 4
    }
    loss, shares = output.value.output.new_zeros(()), {}
    for name, (branch, whole, difference) in branches.items():
        result = whole.rows(slice(None, None, every))
        if result.mask is None or not isinstance(branch, MaskedBranch) or name not in network.trained_branches:
            continue
        with torch.no_grad():
            base = {"ones": torch.ones_like(result.mask), "learned": result.mask}[reference]
            selected = difference(result.output[:, None], branch.outputs_without_each_cell(result, base)) < threshold
        per_state = (result.mask.flatten(1) * selected).sum(1) / selected.sum(1).clamp(min=1)  # equations 6 and 7
        loss = loss + per_state.mean()  # equation 5
        shares[name] = selected.float().mean()
    return MaskLoss(loss, shares)
