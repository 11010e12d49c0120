"""A policy or value branch whose features pass through an attention mask (equations 1 and 2)."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import MaskEdit


class BranchOutput(NamedTuple):
    output: Tensor  # (B, outputs)
    mask: Tensor | None  # (B, h, w)
    features: Tensor  # (B, h * w, channels), before the mask
    context: Tensor | None  # (B, width): what the first linear layer gets from elsewhere
    hidden: Tensor | None = None  # (B, width): a sealed branch's first layer

    def rows(self, which: slice) -> BranchOutput:
        mask, context = (None if part is None else part[which] for part in (self.mask, self.context))
        return BranchOutput(self.output[which], mask, self.features[which], context)


class MaskedBranch(nn.Module):
    """Features and mask are 1x1 convolutions of the same map. One linear layer follows, or two with `hidden`.

    Joining a context vector to the masked features before the first linear layer is the same as adding a
    linear function of it afterwards, which is how it is done here.
    """

    def __init__(
        self,
        in_channels: int,
        cells: int,
        outputs: int,
        masked: bool,
        hidden: int = 0,
        context: int = 0,
        channels: int = 32,
    ) -> None:
        super().__init__()
        self.features = nn.Conv2d(in_channels, channels, 1)
        self.attention = nn.Conv2d(in_channels, 1, 1) if masked else None
        self.linear = nn.Linear(cells * channels, hidden or outputs)  # its inputs go cell by cell
        self.context = nn.Linear(context, hidden or outputs, bias=False) if context else None
        self.tail = nn.Sequential(nn.LeakyReLU(), nn.Linear(hidden, outputs)) if hidden else nn.Sequential()

    @property
    def output_layer(self) -> nn.Linear:
        return [module for module in (self.linear, *self.tail) if isinstance(module, nn.Linear)][-1]

    def forward(self, feature_map: Tensor, context: Tensor | None = None, edit: MaskEdit | None = None) -> BranchOutput:
        """`feature_map` is (B, C, h, w). `edit` changes the mask before it is used, to test what it means.

        The first layers work in the map's precision. The mask and the output have the weights' own.
        """
        features, logits = self._features_and_logits(feature_map)
        mask = None
        if logits is not None:
            mask = logits.to(self.linear.weight.dtype).sigmoid().view(-1, *feature_map.shape[2:])
            mask = mask if edit is None else edit(mask)
        added = None if self.context is None else self.context(context)
        output = self.tail(self.first_layer(features, mask, self.beside_features(mask, added)))
        return BranchOutput(output, mask, features, added)

    def beside_features(self, mask: Tensor | None, context: Tensor | None) -> Tensor | None:
        """All that is added to the first layer's result."""
        return context

    def first_layer(self, features: Tensor, mask: Tensor | None, context: Tensor | None) -> Tensor:
        masked = features if mask is None else features * mask.flatten(1)[:, :, None].to(features.dtype)
        result = _linear(self._in_a_row(masked), self.linear.weight, self.linear.bias).to(self.linear.weight.dtype)
        return result if context is None else result + context

    def outputs_without_each_cell(self, branch: BranchOutput, mask: Tensor) -> Tensor:
        """(B, cells, outputs): the output under `mask` (B, h, w) with each cell in turn set to zero."""
        return self.tail(self._first_layer_without_each_cell(branch, mask)).transpose(0, 1)

    def _features_and_logits(self, feature_map: Tensor) -> tuple[Tensor, Tensor | None]:
        cells = feature_map.permute(0, 2, 3, 1).flatten(1, 2)
        logits = None if self.attention is None else _pointwise(self.attention, cells)
        return _pointwise(self.features, cells).relu(), logits

    def _weight_by_cell(self) -> Tensor:
        """The first layer's, as (cells, channels, width)."""
        return self.linear.weight.unflatten(1, (-1, self.features.out_channels)).permute(1, 2, 0)

    def _in_a_row(self, features: Tensor) -> Tensor:
        """(B, cells, channels) in the order of the first layer's inputs."""
        return features.flatten(1)

    def _first_layer_without_each_cell(self, branch: BranchOutput, mask: Tensor) -> Tensor:
        """(cells, B, width). The layer is linear in the masked features, so zeroing a cell takes away that cell's
        share of it. One batched product gives every share."""
        masked = (branch.features * mask.flatten(1)[:, :, None]).transpose(0, 1)  # (cells, B, channels), in float32
        whole = self.first_layer(branch.features, mask, self.beside_features(mask, branch.context))
        return torch.baddbmm(whole, masked, self._weight_by_cell(), alpha=-1)


def _pointwise(conv: nn.Conv2d, cells: Tensor) -> Tensor:
    """A 1x1 convolution of (B, cells, C) as a matrix product, which is faster on CPUs."""
    return _linear(cells, conv.weight.flatten(1), conv.bias)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    assert bias is not None
    return nn.functional.linear(inputs, weight.to(inputs.dtype), bias.to(inputs.dtype))
