"""Tells each cell how far what lies around it is like the subject of the target's picture."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .encoder import Surround
from .matching import centre_prior

TRAITS = 16
LAYERS = 3  # with which a cell of the target's picture sees all of it


class ShapeMatching(nn.Module):
    """Both pictures are reduced to a few learned traits, which multiply. A shape shows only over many cells, so this
    comes after the camera's `Surround`, where `ColourMatching` comes before."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.surround = Surround(channels, LAYERS)  # of the target's picture, which is read once an episode
        self.subject = nn.Conv2d(channels, 1, 1)
        self.wanted = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, TRAITS)
        )
        self.seen = nn.Conv2d(channels, TRAITS, 1)
        self.agreement = nn.Conv2d(TRAITS, channels, 1)

    def describe(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The target's traits (B, TRAITS), and logits (B, 1, h, w) of where in its picture it lies."""
        features = self.surround(features)
        logits = 0.5 * self.subject(features).float() + centre_prior(features)
        pooled = (features.flatten(2) * logits.flatten(2).softmax(2)).sum(2)
        return self.wanted(pooled), logits

    def forward(self, features: Tensor, traits: Tensor) -> Tensor:
        product = self.seen(features) * traits[..., None, None].to(features.dtype)
        return torch.add(features, self.agreement(product))
