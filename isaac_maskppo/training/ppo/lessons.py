"""Lessons beside imitation, which are privileged help: which cells hold the target, and every object's true shape.

The second never says which object in the tray is the target.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Shaped
from isaac_maskppo.models.network import CameraNetwork

CLOSE_ENOUGH = 0.3  # of a trait, whose spread over objects is about 1
FRAMES, REPLAYS = 4, 4 / 3  # in a batch, for each episode in one of imitation; and how often each is drawn
EARLY_STEPS = 4  # the choice is made in these, while whole objects are in view
RATE_FACTOR = 2.0  # over imitation's


class PointingHead(nn.Module):
    """It reads the memory, as the branches do, so it shapes what they are given. It is not a mask, no mask's weights
    get its gradient, and it is no part of the agent."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cells = nn.Linear(channels, 1)
        nn.init.zeros_(self.cells.weight)

    def forward(self, maps: Tensor, shares: Tensor) -> Tensor:
        """The loss, from the memory (B, C, h, w) and the target's share of each cell (B, h, w)."""
        logits = 4 * self.cells(maps.flatten(2).transpose(1, 2).float())[..., 0]
        wanted = shares.flatten(1) / shares.flatten(1).sum(1, keepdim=True).clamp(min=1e-6)  # zero if out of sight
        return nn.functional.kl_div(logits.log_softmax(1), wanted, reduction="batchmean")


def cell_shares(pixels: Tensor, grid: Grid) -> Tensor:
    """(N, h, w), from the target's pixels (N, H, W)."""
    shift = round(grid.offset - (grid.stride - 1) / 2)
    aligned = torch.roll(pixels.float(), (-shift, -shift), (1, 2))
    return nn.functional.adaptive_avg_pool2d(aligned, grid.shape)


class ShapeLesson:
    def __init__(self, network: CameraNetwork, batch_episodes: int = 8) -> None:
        assert network.shape_matching
        self._network, self._batch_episodes = network, batch_episodes
        self._readers = nn.ModuleList([network.shape_matching.camera, network.shape_matching.target])
        self._optimiser = torch.optim.AdamW(self._readers.parameters())

    def learn(
        self, camera: Tensor, target: Tensor, seen: Tensor, wanted: Tensor, fresh: int, rate: float
    ) -> dict[str, Tensor]:
        """From the kept `Episodes`' pictures and true shapes, of which `fresh` are new."""
        self._optimiser.param_groups[0]["lr"] = RATE_FACTOR * rate
        self._readers.requires_grad_(True)
        for update in range(math.ceil(REPLAYS * fresh / self._batch_episodes)):
            rows = torch.randint(len(camera), (FRAMES * self._batch_episodes,), device=camera.device)
            steps = (EARLY_STEPS * torch.rand(len(rows), device=camera.device).square()).long()
            frames, pictures, cells = camera[rows, steps], target[rows], seen[rows, steps]
            if update % 2:
                frames, pictures, cells = frames.flip(2), pictures.flip(2), cells.flip(2)
            losses = self._losses(frames, pictures, cells.permute(0, 3, 1, 2), wanted[rows])
            torch.stack(list(losses.values())).sum().backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._readers.requires_grad_(False)
        return {name: loss.detach() for name, loss in losses.items()}

    def _losses(self, frames: Tensor, pictures: Tensor, cells: Tensor, wanted: Tensor) -> dict[str, Tensor]:
        traits, logits, described = self._network.study_shapes(frames, pictures)
        present = cells[:, :1].isfinite().float()
        errors = _error(traits, cells.nan_to_num()).mean(1, keepdim=True)
        shares = present / present.sum((2, 3), keepdim=True).clamp(min=1)  # or the nearest views would count the most
        return {
            "losses/seen_shape": (errors * shares).sum() / len(shares),
            "losses/target_shape": _error(described, wanted).mean(),
            "losses/presence": nn.functional.binary_cross_entropy_with_logits(logits, present),
        }


def true_shapes(task: Shaped, grid: Grid) -> tuple[Tensor, Tensor]:
    """Of the object at each cell's centre (N, h, w, D), NaN where there is none, and of the target (N, D)."""
    traits, targets, pixels = task.object_shapes()
    first, stride, rows = round(grid.offset), round(grid.stride), torch.arange(len(traits), device=traits.device)
    objects = pixels[:, first::stride, first::stride][:, : grid.shape[0], : grid.shape[1]]
    return traits[rows[:, None, None], objects].masked_fill(objects[..., None] < 0, math.nan), traits[rows, targets]


def _error(traits: Tensor, true: Tensor) -> Tensor:
    return nn.functional.smooth_l1_loss(traits, true, reduction="none", beta=CLOSE_ENOUGH)
