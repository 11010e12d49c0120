"""The layers that turn a picture into a feature map an eighth of its size, and vectors into a context."""

from __future__ import annotations

import math
from functools import reduce
from typing import Mapping, Sequence, Tuple

import torch
from torch import Tensor, nn

Layer = Tuple[int, int, int]  # kernel, stride, padding
PAPER_LAYERS = ((3, 2, 1),) * 3
FAST_LAYERS = ((4, 4, 0), (4, 2, 1))  # reads each pixel once
BRIGHTNESS_CUT = 0.8  # the share of a first filter's answer to brightness that is taken away at the start
FLAT_GAIN = 3.0  # what is added to its answer to a flat colour, as against a texture
EDGE_CHANNELS, HALF_EDGE = 2, 0.1  # a step of this much, summed over red, green and blue, counts half
VECTOR_CHANNELS, FARTHEST = 64, 10.0  # the second in standard deviations


class ConvBlock(nn.Module):
    """A strided convolution, BatchNorm and ReLU.

    The statistics change only in `calibrate`, whatever the module's mode. With batch statistics, PPO's update
    would see another policy than the one that acted. Being fixed, they fold into the convolution for free.
    """

    def __init__(self, in_channels: int, out_channels: int, layer: Layer = PAPER_LAYERS[0]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, *layer, bias=False)
        self.norm = nn.BatchNorm2d(out_channels, momentum=1.0)

    def forward(self, images: Tensor) -> Tensor:
        norm = self.norm
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = self.conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        return nn.functional.conv2d(images, weight, bias, self.conv.stride, self.conv.padding).relu_()

    @torch.no_grad()
    def start_on_colour(self) -> None:
        """For a first layer over red, green and blue. Random filters answer mostly to brightness, in which a dull
        object is just like a shadow. A mask that starts dark on its target may then never find it."""
        weight = self.conv.weight
        weight -= BRIGHTNESS_CUT * weight.mean(1, keepdim=True)
        weight += FLAT_GAIN * weight.mean((2, 3), keepdim=True)

    def calibrate(self, images: Tensor) -> Tensor:
        self.norm.train()(self.conv(images))
        return self(images)


class Surround(nn.Module):
    """Tells each cell what lies around it. Alone, a cell sees 15 pixels; three of these layers make that 127."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        reaches = [2 ** (layer % 3) for layer in range(layers)]
        self.layers = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=r, dilation=r) for r in reaches)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = features + layer(features).relu_() / len(self.layers)
        return features


class CoarseSurround(nn.Module):
    """Tells each cell what lies around it, on a grid of half the resolution. That costs a quarter as much."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(layers))

    def forward(self, features: Tensor) -> Tensor:
        first, *others = self.layers
        coarse = first(nn.functional.avg_pool2d(features, 2, ceil_mode=True)).relu_()
        for layer in others:
            coarse = coarse + layer(coarse).relu_()
        height, width = features.shape[2:]
        return features + nn.functional.interpolate(coarse, scale_factor=2.0)[:, :, :height, :width]


def edges_of(pictures: Tensor) -> Tensor:
    """(B, 2, H, W), from 0 to 1: where the colour changes across the picture, and down it, but not from what to what.

    A network that must ignore colour otherwise spends most of its training on learning to.
    """
    pixels = pictures.contiguous()
    across, down = (reduce(torch.add, pixels.diff(dim=axis).abs().unbind(1)) for axis in (3, 2))  # `sum` is far slower
    steps = torch.stack([nn.functional.pad(across, (0, 1)), nn.functional.pad(down, (0, 0, 0, 1))], 1)
    return steps / (steps + HALF_EDGE)


def extractor(in_channels: int, out_channels: int, layers: Sequence[Layer] = PAPER_LAYERS) -> nn.Sequential:
    widths = [in_channels, *(16, 32)[: len(layers) - 1], out_channels]
    return nn.Sequential(*(ConvBlock(*sizes) for sizes in zip(widths, widths[1:], layers)))


class VectorEncoder(nn.Module):
    """Joint readings and the like. As in `ConvBlock`, their statistics change only in `calibrate`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shapes: Mapping[str, Sequence[int]], categories: Mapping[str, Sequence[int]]) -> None:
        """`categories` has the first value and the count of each input that is a discrete choice."""
        super().__init__()
        self._keys, self._categories = list(shapes), categories
        size = sum(categories[key][1] if key in categories else math.prod(shape) for key, shape in shapes.items())
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        self.linear = nn.Linear(size, VECTOR_CHANNELS)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        standard = (self._joined(obs) - self.mean) / self.spread
        return self.linear(standard.clamp(-FARTHEST, FARTHEST)).relu().float()

    def calibrate(self, obs: Mapping[str, Tensor]) -> None:
        joined = self._joined(obs)
        spread = joined.std(0, correction=0)
        self.mean.copy_(joined.mean(0))
        self.spread.copy_(spread.where(spread > 1e-4, 1.0))  # one that has not moved yet may later

    def _joined(self, obs: Mapping[str, Tensor]) -> Tensor:
        columns = []
        for key in self._keys:
            part = obs[key].to(self.mean.device).reshape(obs[key].shape[0], -1)
            if key in self._categories:
                first, count = self._categories[key]
                part = part == torch.arange(first, first + count, device=part.device)
            columns.append(part.float())
        return torch.cat(columns, 1)
