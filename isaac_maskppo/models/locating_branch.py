"""A masked branch that is also told where its own mask lies."""

from __future__ import annotations

import math

from torch import Tensor, nn

from .gated_memory import mix_channels
from .mask_score import ContrastScore
from .masked_branch import BranchOutput, MaskedBranch
from .moments import LOCATION, location_of, position_powers

CHANNELS = 8  # under the mask
BUDGET = 1 / 6  # the most that a mask's odds may come to, for each cell


class LocatingBranch(MaskedBranch):
    """A linear layer has to learn each cell's position apart. This hands it the mask's centre, spread and tilt.

    The mask is then worth most when it lies on the thing to steer by, and learning puts it there without labels.
    Its maps lie channel by channel, as `GatedMemory` leaves them.
    """

    powers: Tensor
    attention: ContrastScore | None

    def __init__(
        self, in_channels: int, shape: tuple[int, int], outputs: int, masked: bool, hidden: int, context: int
    ) -> None:
        super().__init__(in_channels, shape[0] * shape[1], outputs, masked, hidden, context, CHANNELS)
        self.attention = ContrastScore(in_channels) if masked else None
        self.location = nn.Linear(LOCATION, hidden, bias=False) if masked else None
        self.register_buffer("powers", position_powers(shape), persistent=False)

    def beside_features(self, mask: Tensor | None, context: Tensor | None) -> Tensor | None:
        if mask is None:
            return context
        located = self._locate(mask.flatten(1) @ self.powers)
        return located if context is None else located + context

    def _features_and_logits(self, feature_map: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = feature_map.transpose(0, 1)
        features = mix_channels(self.features, maps).relu().view(CHANNELS, feature_map.shape[0], -1).permute(1, 2, 0)
        if self.attention is None:
            return features, None
        return features, rationed(self.attention(maps.flatten(2)))

    def _weight_by_cell(self) -> Tensor:
        return self.linear.weight.unflatten(1, (CHANNELS, -1)).permute(2, 1, 0)

    def _in_a_row(self, features: Tensor) -> Tensor:
        return features.transpose(1, 2).flatten(1)

    def _first_layer_without_each_cell(self, branch: BranchOutput, mask: Tensor) -> Tensor:
        shares = mask.flatten(1).T[:, :, None] * self.powers[:, None]  # (cells, B, 6)
        whole = shares.sum(0)
        return super()._first_layer_without_each_cell(branch, mask) + self._locate(whole - shares) - self._locate(whole)

    def _locate(self, sums: Tensor) -> Tensor:
        """From the mask's sums (..., 6) over `powers`. With one cell's worth added, a faint mask says little."""
        assert self.location is not None
        return self.location(location_of(sums[..., 1:] / (sums[..., :1] + 1)))


def rationed(logits: Tensor) -> Tensor:
    """A mask's logits (B, cells), lowered together until their odds fit the budget.

    Without it a mask drifts towards being bright everywhere, and then explains nothing.
    """
    return logits - nn.functional.softplus(logits.logsumexp(1, keepdim=True) - math.log(BUDGET * logits.shape[1]))
