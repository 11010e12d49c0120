"""Tells each cell how far the object in it is shaped like the subject of the target's picture."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .encoder import EDGE_CHANNELS, FAST_LAYERS, edges_of
from .matching import centre_prior

TRAITS = 7  # as `Prop.shape_traits`
REACHES = (1, 2, 1, 2, 3)  # cells
SCORES = 4


class ShapeMatching(nn.Module):
    """Only `ShapeLesson` changes the two readers. From grasps alone neither learns, as each is useless until the
    other works."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.camera, self.target = (ShapeReader(channels).requires_grad_(False) for _ in range(2))
        self.modulation = nn.Conv2d(SCORES, 2 * channels, 1)

    def describe(self, pictures: Tensor, learning: bool = False) -> tuple[Tensor, Tensor]:
        """The target's traits (B, TRAITS), and features (B, C, h, w) that tell it from its background."""
        traits, logits, features = self.target(pictures, learning)
        return (traits.flatten(2) * (logits + centre_prior(logits)).flatten(2).softmax(2)).sum(2), features

    def forward(self, pictures: Tensor, features: Tensor, wanted: Tensor) -> Tensor:
        """`features` (B, C, h, w), scaled and shifted cell by cell."""
        traits, logits, _ = self.camera(pictures)
        present, distance = logits.sigmoid(), (traits - wanted[..., None, None]).abs().mean(1, keepdim=True)
        alike = present * (-2 * distance).exp()
        against_best = (alike / (alike.amax((2, 3), keepdim=True) + 0.01)).square()
        maps = torch.cat([present, 2 * alike, against_best, against_best.square()], 1)
        scale, shift = self.modulation(maps.contiguous(memory_format=torch.channels_last)).chunk(2, 1)
        return torch.addcmul(shift, features, 1 + scale)


class ShapeReader(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = NormedConv(3 + EDGE_CHANNELS, 16, *FAST_LAYERS[0])
        self.second = NormedConv(16, channels, *FAST_LAYERS[1])
        self.around = nn.ModuleList(NormedConv(channels, channels, 3, 1, reach, reach) for reach in REACHES)
        self.output = nn.Conv2d(channels, TRAITS + 1, 1)

    def forward(self, pictures: Tensor, learning: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """For each cell: traits (B, TRAITS, h, w), the logit (B, 1, h, w) that it holds an object, and features."""
        inputs = torch.cat([pictures, edges_of(pictures)], 1).contiguous(memory_format=torch.channels_last)
        features = self.second(self.first(inputs, learning), learning)
        for layer in self.around:
            features = features + layer(features, learning)
        output = self.output(features).float()
        return output[:, :TRAITS], output[:, TRAITS:], features


class NormedConv(nn.Module):
    """Its BatchNorm follows `learning`, and not the mode that a trainer puts the whole network in."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int, reach: int = 1) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, kernel, stride, padding, reach), nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor, learning: bool) -> Tensor:
        norm = self.norm
        statistics = norm.running_mean, norm.running_var
        return nn.functional.batch_norm(self.conv(maps), *statistics, norm.weight, norm.bias, learning).relu()
