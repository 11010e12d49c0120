"""Random numbers: seeding those of a policy or an environment for a while, even samples, and random weights."""

from __future__ import annotations

import pickle
import random
from contextlib import contextmanager
from typing import Callable, Generic, Iterable, Iterator, Mapping, Sequence, TypeVar, Union

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Generator = Union[torch.Generator, np.random.Generator, np.random.RandomState, random.Random]
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
Item = TypeVar("Item")


def global_generators() -> list[Generator]:
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    # numpy's and Python's functions are methods of one hidden generator each.
    return [torch.default_generator, *on_gpus, np.random.rand.__self__, random.seed.__self__]  # type: ignore[attr-defined]


@contextmanager
def seeded(seed: int, generators: Sequence[Generator] | None = None) -> Iterator[None]:
    """Seeds `generators`, by default the global ones, and afterwards restores them, so the caller's draws are kept."""
    generators = global_generators() if generators is None else generators
    states = [_state_of(generator) for generator in generators]
    try:
        for place, generator in enumerate(generators):
            _seed(generator, (seed + place) % 2**32)
        yield
    finally:
        for generator, state in zip(generators, states):
            _restore(generator, state)


class SameNoise(TorchFunctionMode):
    """Gives all `rows` of a batch the same normal noise, and the same whatever their number."""

    def __init__(self, rows: int, seed: int) -> None:
        super().__init__()
        self._rows = rows
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = function(*args, **(kwargs or {}))
        is_noise = function is torch.randn or function is torch.randn_like
        if function is torch.normal and kwargs:  # as flow-matching policies draw theirs
            is_noise = "size" in kwargs and (kwargs.get("mean"), kwargs.get("std")) == (0, 1)
        if is_noise and isinstance(result, torch.Tensor) and result.shape[:1] == (self._rows,):
            return result.copy_(torch.randn(result.shape[1:], generator=self._generator))
        return result


def fingerprint(generators: Sequence[Generator]) -> list[bytes]:
    """Returns the generators' states as bytes, which change whenever one of them is drawn from."""
    states = map(_state_of, generators)
    return [state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state) for state in states]


def _state_of(generator: Generator) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _restore(generator: Generator, state: object) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state  # type: ignore[assignment]
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)  # type: ignore[arg-type]


def _seed(generator: Generator, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


class Reservoir(Generic[Item]):
    """An even sample of a stream. Ask `wants_next` for each item and `keep` it if so, to build only those wanted."""

    def __init__(self, size: int, seed: int) -> None:
        self.items: list[Item] = []
        self._size, self._random, self._seen, self._slot = size, np.random.default_rng(seed), 0, 0

    def wants_next(self) -> bool:
        self._seen += 1
        self._slot = int(self._random.integers(self._seen))
        return self._slot < self._size

    def keep(self, item: Item) -> None:
        if len(self.items) < self._size:
            self.items.insert(self._slot, item)
        else:
            self.items[self._slot] = item


def weight_of(layer: nn.Module) -> Tensor | None:
    """The weight of a convolution or a linear layer, scripted or not. Returns None for any other module."""
    is_scripted = isinstance(layer, torch.jit.ScriptModule) and layer.original_name in ("Conv2d", "Linear")
    is_weighted = is_scripted or isinstance(layer, (nn.Conv2d, nn.Linear))
    return dict(layer.named_parameters(recurse=False)).get("weight") if is_weighted else None


def scramble(layers: Iterable[tuple[str, nn.Module]], seed: int) -> Iterator[str]:
    """Gives layers random weights of their own size, from the last to the first, and yields each name once done."""
    generator = torch.Generator().manual_seed(seed)
    for name, layer in reversed(list(layers)):
        if (parameter := weight_of(layer)) is not None:
            weight = parameter.data
            noise = torch.randn(weight.shape, generator=generator).to(weight.device)
            weight.copy_(noise * weight.square().mean().sqrt())
            yield name
