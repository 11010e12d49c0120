"""Watches the operations of one pass through somebody's torch code, whether or not modules do them."""

from __future__ import annotations

import collections
from typing import Callable, Mapping, NamedTuple, Sequence, Tuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Key = Tuple[str, int]  # a function's name, and how often it had been called before
LEARNED = ("conv2d", "linear")
GATES = ("relu", "relu_", "relu6", "hardtanh", "threshold", "clamp", "clamp_", "clamp_min", "clip", "tanh", "sigmoid")


class Operation(NamedTuple):
    key: Key
    output: Tensor
    weight: object  # of a convolution or a linear layer, and otherwise None


class Trace(TorchFunctionMode):
    """Keeps each operation whose output has a gradient.

    `forcing` lets gradients through `no_grad` and `detach`, as around a frozen backbone: those spare its weights
    training, and the picture matters no less. `opening` lets them through shut gates, to show what a cell could see.
    """

    def __init__(self, forcing: bool, opening: bool = False) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self._forcing = forcing
        self._opening = opening
        self._turns: dict[str, int] = collections.Counter()

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(function, "__name__", "")
        kwargs = kwargs or {}
        if not _in_graph([*args, *kwargs.values()]):
            return function(*args, **kwargs)
        first = args[0] if args else None
        with torch.set_grad_enabled(self._forcing or torch.is_grad_enabled()):
            if self._forcing and name == "detach":
                return first
            if self._opening and name in GATES and isinstance(first, Tensor):
                gated = function(first.detach().clone(), *args[1:], **kwargs)
                assert isinstance(gated, Tensor)
                result: object = first + (gated - first).detach()
            else:
                result = function(*args, **kwargs)
        if isinstance(result, Tensor) and result.requires_grad:
            weight = args[1] if name in LEARNED and len(args) > 1 else None
            self.operations.append(Operation((name, self._turns[name]), result, weight))
            self._turns[name] += 1
        return result

    def output_of(self, key: Key) -> Tensor | None:
        return next((one.output for one in self.operations if one.key == key), None)


def slope(result: Tensor, sources: Sequence[Tensor], along: Tensor | None = None) -> list[Tensor | None]:
    """The gradient of the sum of `result`, weighted by `along`, at each source. None at one that it does not reach."""
    if not result.requires_grad or not sources:
        return [None] * len(sources)
    weights = torch.ones_like(result) if along is None else along
    return list(torch.autograd.grad(result, sources, weights, retain_graph=True, allow_unused=True))


def _in_graph(values: Sequence[object]) -> bool:
    for value in values:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and value.grad_fn is not None:
            return True
        if isinstance(value, (list, tuple)) and _in_graph(value):
            return True
    return False
