"""Makes layers random, for the audit's check that a map depends on what was learned."""

from __future__ import annotations

from typing import Iterable, Iterator

import torch
from torch import Tensor, nn

WEIGHTED = (nn.Conv2d, nn.Linear)


def weight_of(layer: nn.Module) -> Tensor | None:
    """The weight of a convolution or a linear layer, scripted or not. Returns None for any other module."""
    is_scripted = isinstance(layer, torch.jit.ScriptModule) and layer.original_name in ("Conv2d", "Linear")
    is_weighted = is_scripted or isinstance(layer, WEIGHTED)
    return dict(layer.named_parameters(recurse=False)).get("weight") if is_weighted else None


def scramble(layers: Iterable[tuple[str, nn.Module]], seed: int) -> Iterator[str]:
    """In place, from the last to the first. Each keeps the size of its weights. Gives its name once it is done."""
    generator = torch.Generator().manual_seed(seed)
    for name, layer in reversed(list(layers)):
        if (parameter := weight_of(layer)) is not None:
            weight = parameter.data
            noise = torch.randn(weight.shape, generator=generator).to(weight.device)
            weight.copy_(noise * weight.square().mean().sqrt())
            yield name
