"""A mask's logits, from how far each cell stands out."""

from __future__ import annotations

import math
from typing import Mapping

import torch
from torch import Tensor, nn

from .memory import mix_channels

DIRECTIONS = 8  # with only two, an object may well start out as dark as the background
GAIN = 8.0  # small weights, multiplied up, learn as fast as the layers after them
FLOOR = 1e-2  # the squared distance of a cell that is just like the reference
FIRST_LENGTH = 0.5  # of all the directions together. Longer ones let the gaudiest object take the whole mask
FIRST_BIAS = -2.0
LINEAR_GAIN = 4.0


class ContrastScore(nn.Conv2d):
    """A cell at a distance r from a reference cell, along a few learned directions, has odds of r^2 exp(2r).

    A linear score can be bright around an object as easily as on it, since a hole locates a thing as well as a peak
    does. Here no weights can make a thing darker than a plain background that fills most of the picture. The second
    factor sharpens the mask as the weights grow.

    Stored weights with one direction are those of a linear score. They load as they are, and score as they did.
    """

    bias: nn.Parameter
    power: float | None = None  # if set, the odds are r to this power, and do not sharpen

    def __init__(self, channels: int) -> None:
        super().__init__(channels, DIRECTIONS, 1)
        self.bias = nn.Parameter(torch.zeros(1))
        self._register_load_state_dict_pre_hook(ContrastScore._fit_stored_directions, with_module=True)

    @torch.no_grad()
    def start_evenly(self) -> None:
        """No direction is favoured, so the first masks lie on all that is rare."""
        nn.init.orthogonal_(self.weight.view(DIRECTIONS, -1), FIRST_LENGTH / GAIN / math.sqrt(DIRECTIONS))
        self.bias.fill_(FIRST_BIAS)

    def forward(self, maps: Tensor, reference: Tensor | None = None) -> Tensor:
        """Logits (B, cells) of `maps` (C, B, cells). The `reference` (C,) is by default each picture's mean cell."""
        if len(self.weight) == 1:
            return LINEAR_GAIN * mix_channels(self, maps).view(maps.shape[1:]).to(self.weight.dtype)
        directions = GAIN * self.weight.flatten(1)
        along = (directions.to(maps.dtype) @ maps.flatten(1)).view(-1, *maps.shape[1:]).to(directions.dtype)
        usual = along.mean(2, keepdim=True) if reference is None else (directions @ reference)[:, None, None]
        squared = (along - usual).square().sum(0) + FLOOR
        if self.power:
            return self.power / 2 * squared.log() + self.bias
        return squared.log() + 2 * squared.sqrt() + self.bias

    def _fit_stored_directions(self, stored: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """In place, since an optimiser may hold the parameter already."""
        weight = stored.get(f"{prefix}weight")
        if weight is not None and weight.shape == (1, *self.weight.shape[1:]):
            self.weight.data = self.weight.data[:1].clone()
