"""A locating branch that is also told what lies under its mask, wherever that is."""

from __future__ import annotations

from torch import Tensor, nn

from .locating_branch import CHANNELS, LocatingBranch
from .masked_branch import BranchOutput


class PoolingBranch(LocatingBranch):
    """What a linear layer must learn for each cell apart, such as a handle's direction, this learns once."""

    def __init__(
        self, in_channels: int, shape: tuple[int, int], outputs: int, masked: bool, hidden: int, context: int
    ) -> None:
        super().__init__(in_channels, shape, outputs, masked, hidden, context)
        self.pooled = nn.Linear(CHANNELS, hidden, bias=False) if masked else None

    def first_layer(self, features: Tensor, mask: Tensor | None, context: Tensor | None) -> Tensor:
        result = super().first_layer(features, mask, context)
        if mask is None:
            return result
        weights = mask.flatten(1)[:, :, None]
        return result + self._pool((features * weights).sum(1), weights.sum(1))

    def _first_layer_without_each_cell(self, branch: BranchOutput, mask: Tensor) -> Tensor:
        weights = mask.flatten(1).T[:, :, None]  # (cells, B, 1)
        shares = branch.features.transpose(0, 1) * weights
        total, weight = shares.sum(0), weights.sum(0)
        change = self._pool(total - shares, weight - weights) - self._pool(total, weight)
        return super()._first_layer_without_each_cell(branch, mask) + change

    def _pool(self, total: Tensor, weight: Tensor) -> Tensor:
        """With one cell's worth added, a faint mask says little."""
        assert self.pooled is not None
        return self.pooled(total / (weight.relu() + 1))
