"""The fast network's masked branches, which are also told where their own mask lies."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from .mask_score import ContrastScore
from .masked_branch import BranchOutput, MaskedBranch
from .memory import mix_channels
from .moments import LOCATION, location_of, position_powers

CHANNELS, MOMENT_CHANNELS = 8, 16  # under the mask
BUDGET = 1 / 6  # the most that a mask's odds may come to, for each cell
OPEN_LENGTH = 4.0  # times the usual length of the score's first directions. Longer ones also turn more slowly
FEATURE_GAIN = 4.0  # moved from the first linear layer to its inputs, which makes that layer learn as much faster
FEATURE_FLOOR = 0.1  # added to every feature for its moments, so that one that is absent lies where the mask does


class ContrastBranch(MaskedBranch):
    """Its mask has a contrast score and a budget. Its maps lie channel by channel, as `GatedMemory` leaves them."""

    powers: Tensor
    attention: ContrastScore | None

    def __init__(
        self,
        in_channels: int,
        shape: tuple[int, int],
        outputs: int,
        masked: bool,
        hidden: int,
        context: int,
        channels: int,
    ) -> None:
        super().__init__(in_channels, shape[0] * shape[1], outputs, masked, hidden, context, channels)
        self.attention = ContrastScore(in_channels) if masked else None
        self.register_buffer("powers", position_powers(shape), persistent=False)

    def _features_and_logits(self, feature_map: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = feature_map.transpose(0, 1)
        features = mix_channels(self.features, maps).relu().view(self.features.out_channels, maps.shape[1], -1)
        logits = None if self.attention is None else rationed(self.attention(maps.flatten(2)))
        return features.permute(1, 2, 0), logits


class LocatingBranch(ContrastBranch):
    """A linear layer has to learn each cell's position apart. This hands it the mask's centre, spread and tilt.

    The mask is then worth most when it lies on the thing to steer by, and learning puts it there without labels.
    """

    def __init__(
        self, in_channels: int, shape: tuple[int, int], outputs: int, masked: bool, hidden: int, context: int
    ) -> None:
        super().__init__(in_channels, shape, outputs, masked, hidden, context, CHANNELS)
        self.location = nn.Linear(LOCATION, hidden, bias=False) if masked else None

    @torch.no_grad()
    def start_open(self) -> None:
        """For levelled features. The mask starts by spending its budget, so that nothing that moves is shut out."""
        if self.attention is not None:
            self.attention.weight *= OPEN_LENGTH
        self.features.weight *= FEATURE_GAIN
        self.linear.weight /= FEATURE_GAIN

    def beside_features(self, mask: Tensor | None, context: Tensor | None) -> Tensor | None:
        if mask is None:
            return context
        located = self._locate(mask.flatten(1) @ self.powers)
        return located if context is None else located + context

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


class PoolingBranch(LocatingBranch):
    """Is also told what lies under its mask, so it learns a handle's direction once, and not for each cell."""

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


class MomentBranch(ContrastBranch):
    """Reads only how much of each feature lies under its mask, and where.

    No weight belongs to one cell, so what it learns in one part of the picture holds in all of them.
    """

    def __init__(
        self, in_channels: int, shape: tuple[int, int], outputs: int, masked: bool, hidden: int, context: int
    ) -> None:
        super().__init__(in_channels, shape, outputs, masked, hidden, context, MOMENT_CHANNELS)
        self.linear = nn.Linear(LOCATION + MOMENT_CHANNELS * (1 + LOCATION), hidden)
        self.tail = nn.Sequential(
            nn.LayerNorm(hidden, elementwise_affine=False), nn.LeakyReLU(), nn.Linear(hidden, hidden), *self.tail
        )

    def first_layer(self, features: Tensor, mask: Tensor | None, context: Tensor | None) -> Tensor:
        mask = torch.ones_like(features[:, :, 0], dtype=self.powers.dtype) if mask is None else mask
        result = self._read(*self._sums(features, mask))
        return result if context is None else result + context

    def _first_layer_without_each_cell(self, branch: BranchOutput, mask: Tensor) -> Tensor:
        of_mask, of_features = self._sums(branch.features, mask)
        shares = mask.flatten(1) * self.powers.T[:, None]  # (6, B, cells)
        feature_shares = shares[..., None] * branch.features
        result = self._read(of_mask[:, :, None] - shares, of_features[:, :, None] - feature_shares).transpose(0, 1)
        return result if branch.context is None else result + branch.context

    def _sums(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Over the cells, of each of `powers` times the mask (6, B), and times the masked features (6, B, channels)."""
        weights = mask.flatten(1)
        masked = features.permute(2, 0, 1) * weights
        return (weights @ self.powers).T, (masked @ self.powers).permute(2, 1, 0)

    def _read(self, of_mask: Tensor, of_features: Tensor) -> Tensor:
        """The first layer, from `_sums`. With one cell's worth added to the mask's area, a faint mask says little."""
        area, amounts = of_mask[0].relu()[..., None] + 1, of_features[0].relu()
        place = location_of((of_mask[1:, ..., None] / area).movedim(0, -1))  # (..., 1, LOCATION)
        floored = (of_features[1:] + FEATURE_FLOOR * of_mask[1:, ..., None]) / (amounts + FEATURE_FLOOR * area)
        offsets = 2 * (location_of(floored.movedim(0, -1)) - place)  # (..., channels, LOCATION)
        return self.linear(torch.cat([place.flatten(-2), amounts / area, offsets.flatten(-2)], -1))


def rationed(logits: Tensor) -> Tensor:
    """A mask's logits (B, cells), lowered together until their odds fit the budget.

    Without it a mask drifts towards being bright everywhere, and then explains nothing.
    """
    return logits - nn.functional.softplus(logits.logsumexp(1, keepdim=True) - math.log(BUDGET * logits.shape[1]))
