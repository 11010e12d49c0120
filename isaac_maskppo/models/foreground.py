"""An encoder for scenes in which what matters may be small and dim, such as a ball among walls and bricks."""

from __future__ import annotations

from typing import Mapping, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.utils.machine import median_along

from .encoder import ConvBlock

SCENERY_SHARE = 1e-3  # of a whole picture's variance, added to the foreground's, since the first frames may be alike
STILLNESS_CUT = 0.9  # the share of a first filter's answer to what stands still that is taken away at the start
FIRST_SCALE = 0.25  # BatchNorm undoes a convolution's scale, so smaller weights only learn faster


def scenery_of(images: Tensor) -> Tensor:
    """(C, H, W): what stays put in these pictures (B, C, H, W). A pixel that keeps changing gets the median colour.

    A mean picture would not do: where a thing often is, its absence would stand out.
    """
    ranked = images.sort(0).values
    quarter = len(images) // 4
    plain = median_along(ranked[2 * quarter].flatten(1), 1)
    return plain[:, None, None].clamp(ranked[quarter], ranked[-1 - quarter])


class Foreground(nn.Sequential):
    """Runs its blocks on how a picture differs from the scenery, and then brings the loudest cells down to one level.

    Without the first step, scenery sets the statistics and drowns whatever moves. Without the second, the largest
    thing that moves takes the whole mask. Weights that were stored without a background skip both.
    """

    background: Tensor | None  # (C, H, W)

    def __init__(self, blocks: nn.Sequential, shape: Sequence[int]) -> None:
        super().__init__(*blocks)
        self.register_buffer("background", torch.zeros(*shape[1:], shape[0]).movedim(-1, 0))  # laid out as pictures are
        self._register_load_state_dict_pre_hook(Foreground._fit_stored, with_module=True)

    def forward(self, images: Tensor) -> Tensor:
        if self.background is None:
            return super().forward(images)
        features = super().forward(images - self.background.to(images.dtype))
        return features * (1 + features.square().mean(1, keepdim=True)).rsqrt().to(features.dtype)

    @torch.no_grad()
    def start_on_change(self, frames: int) -> None:
        """In a stack of `frames`, what moves starts out counting for more than what has changed once and stays so."""
        for block in self:
            block.get_parameter("conv.weight").mul_(FIRST_SCALE)
        if frames > 1:
            by_frame = self.get_parameter("0.conv.weight").unflatten(1, (frames, -1))
            by_frame -= STILLNESS_CUT * by_frame.mean(1, keepdim=True)

    def calibrate(self, images: Tensor) -> None:
        first, *others = (block for block in self if isinstance(block, ConvBlock))
        self.background = torch.empty_like(images[0]).copy_(scenery_of(images))
        first.calibrate(images - self.background)
        first.get_buffer("norm.running_var").add_(SCENERY_SHARE * first.conv(images).var((0, 2, 3)))
        features = first(images - self.background)
        for block in others:
            features = block.calibrate(features)

    def _fit_stored(self, stored: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        background = stored.get(f"{prefix}background")
        if background is None:
            self.background = None
        elif self.background is None:
            self.background = torch.empty_like(background, device=self.get_parameter("0.conv.weight").device)
