"""Makes layers random, for the audit's check that a map depends on what was learned."""

from __future__ import annotations

from typing import Iterable, Iterator

import torch
from torch import nn

WEIGHTED = (nn.Conv2d, nn.Linear)


def scramble(layers: Iterable[tuple[str, nn.Module]], seed: int) -> Iterator[str]:
    """In place, from the last to the first. Each keeps the size of its weights. Gives its name once it is done."""
    generator = torch.Generator().manual_seed(seed)
    for name, layer in reversed(list(layers)):
        if isinstance(layer, WEIGHTED):
            weight = layer.weight.data
            noise = torch.randn(weight.shape, generator=generator).to(weight.device)
            weight.copy_(noise * weight.square().mean().sqrt())
            yield name
