"""A sealed network's parts: the seal that chooses a few cells, their reader, and the branches over them."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import MaskEdit
from isaac_maskppo.models.mask_score import ContrastScore
from isaac_maskppo.models.moments import LOCATION, location_of

REFERENCE_RATE = 0.5  # how far the reference moves towards the latest mean cell

HEADS = 4
NEARNESS = (0.0, 4.0, 16.0, 64.0)  # how fast each head's attention falls with the squared distance, in half pictures
SOFTENING = 0.25
FAINT = 1e-6  # a weight that counts as none


class Choice(NamedTuple):
    cells: Tensor  # (B, K): their numbers, in order of position
    features: Tensor  # (B, K, C)
    weights: Tensor  # (B, K): the mask there, which is 1 at its peak

    def on_grid(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """`values` (B, K) as maps (B, h, w), with zeros in all other cells."""
        empty = values.new_zeros(values.shape[0], shape[0] * shape[1])
        return empty.scatter(1, self.cells, values).unflatten(1, shape)


class Seal(nn.Module):
    """Chooses a few cells of a feature map. Nothing of the others gets past it.

    Each cell is scored against a running mean over training, since its own picture's mean would let every pixel
    reach the weights of the chosen cells.
    """

    reference: Tensor
    absent: Tensor

    def __init__(self, channels: int, present: Tensor, windows: int) -> None:
        """`present` (h, w) is false where a shorter camera's cells are padded."""
        super().__init__()
        self.attention = ContrastScore(channels)
        self.windows = min(windows, int(present.sum()))
        self.register_buffer("reference", torch.zeros(channels))
        self.register_buffer("absent", ~present.flatten(), persistent=False)

    def forward(self, feature_map: Tensor, edit: MaskEdit | None = None) -> Choice:
        """`feature_map` is (B, C, h, w). With `edit`, the choice follows the edited mask."""
        maps = feature_map.flatten(2)
        logits = self.attention(maps.transpose(0, 1), self.reference).masked_fill(self.absent, -torch.inf)
        cells = best_cells(logits.detach(), self.windows)
        kept = logits.gather(1, cells)
        choice = Choice(cells, _at(maps, cells), (kept - kept.amax(1, keepdim=True)).exp())
        if edit is None:
            return choice
        mask = edit(choice.on_grid(choice.weights, (feature_map.shape[2], feature_map.shape[3]))).flatten(1)
        cells = best_cells(mask.detach().masked_fill(self.absent, -torch.inf), self.windows)
        return Choice(cells, _at(maps, cells), mask.gather(1, cells))

    @torch.no_grad()
    def follow(self, feature_map: Tensor, rate: float = REFERENCE_RATE) -> None:
        """Moves the reference towards these pictures' mean cell."""
        present = (~self.absent).float()
        self.reference.lerp_(feature_map.flatten(2).float().mean(0) @ present / present.sum(), rate)


def best_cells(scores: Tensor, count: int) -> Tensor:
    """(B, count): the highest of `scores` (B, cells), in order of position. The earlier cell wins a tie.

    `topk` breaks ties, and so orders later sums, by what the other cells hold.
    """
    least = scores.topk(count, 1).values[:, -1:]
    above = scores > least
    tied = scores == least
    room = count - above.long().sum(1, keepdim=True)
    chosen = above | (tied & (tied.long().cumsum(1) <= room))
    earliness = torch.arange(scores.shape[1], 0, -1, device=scores.device)
    return (chosen.float() * earliness).topk(count, 1).indices


def _at(maps: Tensor, cells: Tensor) -> Tensor:
    return maps.transpose(1, 2).gather(1, cells[:, :, None].expand(-1, -1, maps.shape[1])).float()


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


class SealedBranch(nn.Module):
    """It weighs the chosen cells again for its own purpose, and reads what lies under those weights, and where."""

    def __init__(self, width: int, remembered: int, outputs: int, hidden: int, context: int) -> None:
        super().__init__()
        self.attention = nn.Linear(width, 1, bias=False)
        self.linear = nn.Linear(width + 2 * LOCATION + remembered + context, hidden)
        self.output_layer = nn.Linear(hidden, outputs)

    def forward(self, cells: Tensor, powers: Tensor, weights: Tensor, beside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output (B, outputs), its own weights (B, K), which are at most 1, and its first layer (B, hidden).

        `cells` is (B, K, width), `powers` their `position_powers`, and `beside` the memory and the context.
        """
        logits = self.attention(cells)[:, :, 0] + 2 * softened_log(weights)
        own = (logits - logits.amax(1, keepdim=True)).exp() * (weights > 0)
        places = [location_of(pooled(powers[:, :, 1:], one)) for one in (weights, own)]
        hidden = self.linear(torch.cat([pooled(cells, own), *places, beside], 1))
        return self.output_layer(nn.functional.leaky_relu(hidden)), own, hidden
