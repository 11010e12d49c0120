"""A policy or value branch over the cells that a seal chose."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .moments import LOCATION, location_of
from .window_reader import pooled, softened_log


class SealedBranch(nn.Module):
    """It weighs the chosen cells again for its own purpose, and reads what lies under those weights, and where."""

    def __init__(self, width: int, remembered: int, outputs: int, hidden: int, context: int) -> None:
        super().__init__()
        self.attention = nn.Linear(width, 1, bias=False)
        self.linear = nn.Linear(width + 2 * LOCATION + remembered + context, hidden)
        self.output_layer = nn.Linear(hidden, outputs)

    def forward(self, cells: Tensor, powers: Tensor, weights: Tensor, beside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output (B, outputs), its own weights (B, K), which are at most 1, and its first layer (B, hidden).

        `cells` is (B, K, width), `powers` their `position_powers`, and `beside` the memory and the context.
        """
        logits = self.attention(cells)[:, :, 0] + 2 * softened_log(weights)
        own = (logits - logits.amax(1, keepdim=True)).exp() * (weights > 0)
        places = [location_of(pooled(powers[:, :, 1:], one)) for one in (weights, own)]
        hidden = self.linear(torch.cat([pooled(cells, own), *places, beside], 1))
        return self.output_layer(nn.functional.leaky_relu(hidden)), own, hidden
