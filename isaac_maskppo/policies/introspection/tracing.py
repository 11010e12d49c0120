"""Watches the operations of one pass through somebody's torch code, whether or not modules do them."""

from __future__ import annotations

import collections
from contextlib import contextmanager
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence, Tuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Key = Tuple[str, int]  # a function's name, and how often it had been called before
LEARNED = ("conv2d", "linear")
# The operators behind those, and which argument is the weight.
LEARNED_OPERATORS = {"convolution": ("conv2d", 1), "addmm": ("linear", 2), "mm": ("linear", 1)}
GATES = ("relu", "relu_", "relu6", "hardtanh", "threshold", "clamp", "clamp_", "clamp_min", "clip", "tanh", "sigmoid")


class Operation(NamedTuple):
    key: Key
    output: Tensor
    weight: Tensor | None  # of a convolution or a linear layer, and otherwise None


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
        self._is_in_function = False

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        self._is_in_function = True
        try:
            return self._call(function, args, kwargs or {})
        finally:
            self._is_in_function = False

    def output_of(self, key: Key) -> Tensor | None:
        return next((one.output for one in self.operations if one.key == key), None)

    @contextmanager
    def through_scripts(self) -> Iterator[None]:
        """Keeps the operations inside TorchScript too. It calls no Python function, so its operators are watched."""
        with torch.jit.optimized_execution(False), _Operators(self._note_operator):  # fused ones would be hidden
            yield
        self.operations = [one for one in self.operations if one.output.requires_grad]

    def _note_operator(self, name: str, args: Sequence[object], result: object) -> None:
        """Keeps an operator that TorchScript ran. Autograd has yet to give `result` its gradient."""
        if not self._is_in_function and isinstance(result, Tensor) and _in_graph(args):
            name, place = LEARNED_OPERATORS.get(name, (name, 0))
            self._keep(name, result, args[place] if place else None)

    def _keep(self, name: str, output: Tensor, weight: object) -> None:
        self.operations.append(
            Operation((name, self._turns[name]), output, weight if isinstance(weight, Tensor) else None)
        )
        self._turns[name] += 1

    def _call(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name = getattr(function, "__name__", "")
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
            self._keep(name, result, args[1] if name in LEARNED and len(args) > 1 else None)
        return result


class _Operators(TorchDispatchMode):
    """Tells `note` of each operator that runs: its name, its arguments and its result."""

    def __init__(self, note: Callable[[str, Sequence[object], object], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_dispatch__(
        self,
        operator: torch._ops.OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        with torch._C.DisableTorchFunction():  # or `Trace` would take it for a call from Python
            result = operator(*args, **(kwargs or {}))
            self._note(operator.overloadpacket.__name__.lstrip("_"), args, result)
        return result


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
