"""Many small tensors handled as one, since each copy between processes or from a GPU has a wait of its own."""

from __future__ import annotations

from typing import Iterable, Mapping, Sequence

import torch
from torch import Tensor


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    """Joins tensors into one vector of floats."""
    return torch.cat([tensor.detach().reshape(-1).float() for tensor in tensors])


@torch.no_grad()
def unflatten_into(tensors: Sequence[Tensor], vector: Tensor) -> None:
    """Copies a vector from `flattened` back into tensors of the same shapes."""
    pieces = vector.to(tensors[0].device).split([tensor.numel() for tensor in tensors])
    for tensor, piece in zip(tensors, pieces):
        tensor.copy_(piece.view(tensor.shape))


def mean_figures(updates: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Averages each named scalar over the updates."""
    return {name: torch.stack([update[name] for update in updates]).mean() for name in next(iter(updates), ())}


def read_figures(figures: Mapping[str, Tensor]) -> dict[str, float]:
    """Reads named scalars back from their device."""
    return dict(zip(figures, torch.stack(list(figures.values())).tolist()))
