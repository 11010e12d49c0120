"""Turns the cells that a seal chose into one vector for each branch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .moments import LOCATION, location_of

HEADS = 4
NEARNESS = (0.0, 4.0, 16.0, 64.0)  # how fast each head's attention falls with the squared distance, in half pictures
SOFTENING = 0.25
FAINT = 1e-6  # a weight that counts as none


class WindowAttention(nn.Module):
    """Tells each chosen cell what the others hold, and in which direction they lie."""

    nearness: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ask = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(2 * width + 2 * HEADS, width)
        self.back = nn.Linear(width, width)
        self.register_buffer("nearness", torch.tensor(NEARNESS)[:, None, None], persistent=False)

    def forward(self, cells: Tensor, places: Tensor, log_weights: Tensor) -> Tensor:
        """`cells` (B, K, width) lie at `places` (B, K, 2). One with no weight is not attended to."""
        normed = nn.functional.layer_norm(cells, cells.shape[2:])
        queries, keys, values = self.ask(normed).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        distances = (places[:, :, None] - places[:, None]).square().sum(3)
        prior = log_weights[:, None, None] - self.nearness * distances[:, None]
        shares = (queries @ keys.transpose(2, 3) / queries.shape[3] + prior).softmax(3)  # (B, heads, K, K)
        heard = (shares @ values).transpose(1, 2).flatten(2)
        directions = 8 * (shares @ places[:, None] - places[:, None]).transpose(1, 2).flatten(2)
        return cells + self.back(self.mix(torch.cat([normed, heard, directions], 2)).relu())


class WindowReader(nn.Module):
    """Gives each chosen cell its place, absolute and from the mask's centre. Then they attend to each other."""

    def __init__(self, channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels + 4 + LOCATION, width)
        self.layers = nn.ModuleList(WindowAttention(width) for _ in range(layers))

    def forward(self, features: Tensor, powers: Tensor, weights: Tensor) -> Tensor:
        """(B, K, width), from `features` (B, K, C), their `position_powers` (B, K, 6) and `weights` (B, K)."""
        places = powers[:, :, 1:3]
        means = pooled(powers[:, :, 1:], weights)[:, None]
        whole = location_of(means).expand(-1, places.shape[1], -1) / 2
        cells = self.embed(torch.cat([features, 2 * places, 4 * (places - means[:, :, :2]), whole], 2)).relu()
        log_weights = softened_log(weights)
        for layer in self.layers:
            cells = layer(cells, places, log_weights)
        return cells * (weights > 0)[:, :, None]


def softened_log(weights: Tensor) -> Tensor:
    """A prior for attention. At the mask's own sharpness, the clutter around its peak could not be heard."""
    return (SOFTENING * weights.clamp(min=FAINT).log()).masked_fill(weights == 0, -1e4)


def pooled(values: Tensor, weights: Tensor) -> Tensor:
    """The mean of `values` (B, K, C) under `weights` (B, K), and zero where there are none."""
    return (weights[:, None] @ values)[:, 0] / (weights.sum(1, keepdim=True) + FAINT)
