"""Tells each cell how far its colours are those of the target's picture."""

from __future__ import annotations

import colorsys

import torch
from torch import Tensor, nn

from .actor_critic import being_exported

HUES, SHADES, GREYS = 12, ((0.45, 0.75), (0.9, 0.75), (0.7, 0.3)), (0.08, 0.25, 0.5, 0.9)  # shades: saturation, value
SHARPNESS = 14.0  # of a pixel's choice among the palette's colours
BRIGHTNESS_WEIGHT = 0.45  # shading changes brightness far more than hue
COMMON = 0.02  # a colour with this share of the background counts half
CENTRE_SPREAD = 0.35  # in half pictures: where a photograph's subject is expected
SCORES = 8
LOCAL_SCORES = 4
CELL_SAMPLES = 4  # every second pixel of a cell's side
LEVELS = 64  # of each of red, green and blue, in the table


class ColourMatching(nn.Module):
    """Compares histograms over a fixed palette, so it serves colours that training never showed.

    Where the target lies in its own picture is learned, and so is what to make of a match.
    """

    palette: Tensor

    def __init__(self, channels: int, local: bool = False) -> None:
        """With `local`, a cell's scores depend on its own pixels alone, as a seal needs."""
        super().__init__()
        self._local = local
        self._table: Tensor | None = None
        colours = [colorsys.hsv_to_rgb(hue / HUES, *shade) for hue in range(HUES) for shade in SHADES]
        colours += [(grey, grey, grey) for grey in GREYS]
        self.register_buffer("palette", _opponents(torch.tensor(colours)[..., None, None]).flatten(1), persistent=False)
        self.subject = nn.Conv2d(channels, 1, 1)
        self.modulation = nn.Conv2d(LOCAL_SCORES if local else SCORES, 2 * channels, 1)

    def describe(self, pictures: Tensor, features: Tensor) -> Tensor:
        """(B, 2, K): the target's histogram without its background's colours, and with them."""
        cells = self._histograms(pictures, features.shape[2:])
        down, across = (torch.linspace(-1, 1, side, device=cells.device) for side in cells.shape[2:])
        border = (torch.maximum(down[:, None].abs(), across.abs()) > 0.8).float()
        background = (cells * border).sum((2, 3)) / border.sum()
        logits = 0.2 * self.subject(features).float() + centre_prior(features)
        whole = (cells.flatten(2) * logits.flatten(2).softmax(2)).sum(2)
        both = torch.stack([whole * (COMMON / (COMMON + background)).square(), whole], 1)
        return both / both.sum(2, keepdim=True)

    def forward(self, pictures: Tensor, features: Tensor, target: Tensor) -> Tensor:
        """`features` (B, C, h, w), scaled and shifted cell by cell. `target` is from `describe`."""
        scores = self._own_scores if self._local else self._scores_in_picture
        maps = scores(self._histograms(pictures, features.shape[2:]), _root(target)).unflatten(2, features.shape[2:])
        scale, shift = self.modulation(maps.contiguous(memory_format=torch.channels_last)).chunk(2, 1)
        return torch.addcmul(shift, features, 1 + scale)

    def _own_scores(self, cells: Tensor, wanted: Tensor) -> Tensor:
        """(B, LOCAL_SCORES, h * w): Bhattacharyya's coefficients, and the same sharpened."""
        plain = (wanted @ _root(cells).flatten(2)).float()
        return torch.cat([plain, plain**3], 1)

    def _scores_in_picture(self, cells: Tensor, wanted: Tensor) -> Tensor:
        """(B, SCORES, h * w): also for the picture's rare colours, for a cell's neighbours, and against the best."""
        rare = cells * (5 * COMMON / (5 * COMMON + cells.mean((2, 3), keepdim=True)))  # so not the tray's
        around = nn.functional.avg_pool2d(rare, 3, 1, 1)
        plain = wanted @ _root(cells).flatten(2)
        others = [wanted[:, :1] @ _root(part).flatten(2) for part in (rare, around)]
        scores = torch.cat([plain, *others], 1).float()
        against_best = (scores / (scores.amax(2, keepdim=True) + 0.02)).square()
        return torch.cat([scores, against_best], 1)

    def _histograms(self, pictures: Tensor, shape: torch.Size) -> Tensor:
        """(B, K, h, w), from every second pixel."""
        samples = pictures[:, :, ::2, ::2]
        # Whatever the picture's size, a sealed cell's samples lie in its own window.
        high, wide = (CELL_SAMPLES if self._local else side // cells for side, cells in zip(samples.shape[2:], shape))
        with torch.autocast(pictures.device.type, enabled=False):
            if samples.dtype == torch.bfloat16 and not being_exported():  # training, which is inexact anyway
                cells = self._looked_up(samples, high, wide)
            else:
                cells = nn.functional.avg_pool2d(self._shares(samples.float()), (high, wide))
        return cells[:, :, : shape[0], : shape[1]] if self._local else cells

    def _shares(self, pixels: Tensor) -> Tensor:
        """(B, K, H, W): how each pixel is shared among the palette's colours."""
        weight, bias = 2 * SHARPNESS * self.palette, -SHARPNESS * self.palette.square().sum(1)
        return nn.functional.linear(_opponents(pixels).permute(0, 2, 3, 1), weight, bias).softmax(3).permute(0, 3, 1, 2)

    def _looked_up(self, samples: Tensor, high: int, wide: int) -> Tensor:
        """The cells' mean `_shares`, from a table of colours, in a fifth of the time."""
        if self._table is None or self._table.device != samples.device:
            levels = (torch.arange(LEVELS, device=samples.device) + 0.5) / LEVELS
            self._table = self._shares(torch.cartesian_prod(levels, levels, levels)[..., None, None]).flatten(1)
        red, green, blue = (LEVELS * samples).int().clamp_(0, LEVELS - 1).unbind(1)
        bags = ((red * LEVELS + green) * LEVELS + blue).unfold(1, high, high).unfold(2, wide, wide)
        means = nn.functional.embedding_bag(bags.reshape(-1, high * wide), self._table, mode="sum") / (high * wide)
        return means.view(*bags.shape[:3], -1).permute(0, 3, 1, 2)


def centre_prior(maps: Tensor) -> Tensor:
    """Logits (h, w) of where a photograph's subject lies."""
    down, across = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
    return -(down[:, None] ** 2 + across**2) / (2 * CENTRE_SPREAD**2)


def _opponents(pictures: Tensor) -> Tensor:
    """(B, 3, H, W): red against green, yellow against blue, and brightness."""
    red, green, blue = pictures.unbind(1)
    brightness = torch.maximum(torch.maximum(red, green), blue) + 0.08
    chroma = (0.866 * (red - green) / brightness, ((red + green) / 2 - blue) / brightness)
    return torch.stack([1.3 * chroma[0], 1.3 * chroma[1], BRIGHTNESS_WEIGHT * brightness.log()], 1)


def _root(shares: Tensor) -> Tensor:
    return (shares + 1e-6).sqrt()
