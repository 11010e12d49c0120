"""Finds what a policy keeps between calls, in attributes, closures and globals, and swaps it in and out.

The policy is only ever handed copies, so its owner's objects stay as they were.
"""

from __future__ import annotations

import collections
import functools
import inspect
import pickle
import random
import sysconfig
import types
from contextlib import contextmanager
from typing import Callable, Iterable, Iterator, Mapping, MutableMapping, NamedTuple, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.utils.random_numbers import GENERATORS, Generator

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
CONTAINERS = (list, tuple, set, dict, collections.deque, collections.OrderedDict)
MOST_OBJECTS = 20_000
MOST_ITEMS = 100_000  # in a container. With more it is a data set, and no memory
MOST_BYTES = 32_000_000  # in an array, likewise
TORCHS_OWN = frozenset(vars(nn.Module()))
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Attributes(MutableMapping):
    """A mapping of some attributes that are in no `__dict__`, such as a module's buffers."""

    def __init__(self, owner: object, names: Iterable[str]) -> None:
        self.owner = owner
        self._names = list(names)

    def __getitem__(self, name: str) -> object:
        return getattr(self.owner, name)

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Place(NamedTuple):
    """Somewhere that values are kept by name."""

    entries: MutableMapping
    fixed: frozenset[object]  # the names that hold no data, such as layers, and are left alone

    @property
    def are_buffers(self) -> bool:
        return isinstance(self.entries, Attributes) and isinstance(self.entries.owner, nn.Module)

    def read(self) -> dict[object, object]:
        return {name: value for name, value in self.entries.items() if name not in self.fixed}

    def fill(self, values: Mapping[object, object]) -> None:
        for name in self.read().keys() - values.keys():
            del self.entries[name]
        self.entries.update(values)


class HiddenState:
    """What `places` hold, as bytes that can go in a row of an agent's memory."""

    def __init__(self, places: Sequence[Place], reset: Callable[[], object] | None = None) -> None:
        """An episode starts from what they hold now, or from what `reset` makes of that."""
        self.places = places
        self._fresh = self.saved()
        if reset:
            with self.holding():
                reset()
                self._fresh = self.saved()

    def saved(self) -> bytes:
        return pickle.dumps([place.read() for place in self.places])

    @contextmanager
    def holding(self, saved: bytes | None = None) -> Iterator[None]:
        """Inside, the places hold copies of `saved`, or of an episode's start."""
        originals = [place.read() for place in self.places]
        try:
            for place, values in zip(self.places, pickle.loads(saved or self._fresh)):
                place.fill(values)
            yield
        finally:
            for place, values in zip(self.places, originals):
                place.fill(values)

    def changed(self) -> list[Place]:
        """The places that now hold something other than an episode's start."""
        return [place for place, start in zip(self.places, self._starts) if not _same(place.read(), start)]

    @functools.cached_property
    def _starts(self) -> list[object]:
        return pickle.loads(self._fresh)

    def of_places(self, places: Sequence[Place]) -> HiddenState:
        """A state of only those places, whose episodes start as this one's do."""
        with self.holding():
            return HiddenState(places)


def reach_of(policy: object) -> tuple[list[Place], list[Generator]]:
    """Finds the places and the random generators that can be reached from `policy`, the nearest first."""
    places: list[Place] = []
    generators: list[Generator] = []
    waiting = collections.deque([policy])
    seen: dict[int, object] = {}
    while waiting and len(seen) < MOST_OBJECTS:
        one = waiting.popleft()
        if id(one) in seen or isinstance(one, (*PLAIN, Tensor, np.ndarray, types.ModuleType, random.SystemRandom)):
            continue
        seen[id(one)] = one
        if isinstance(one, GENERATORS):
            generators.append(one)
            continue
        waiting.extend(_parts_of(one))
        for entries, ignored in _entries_of(one):
            others = {name: value for name, value in entries.items() if name not in ignored and not _is_data(value)}
            places.append(Place(entries, frozenset({*ignored, *others})))
            waiting.extend(others.values())
    return places, generators


def _parts_of(one: object) -> Iterable[object]:
    if isinstance(one, (list, tuple, set, collections.deque)):
        return one if len(one) <= MOST_ITEMS else ()
    if isinstance(one, functools.partial):
        return one.func, one.args, one.keywords
    if isinstance(one, types.MethodType):
        return one.__self__, one.__func__
    if isinstance(one, types.FunctionType):
        return one.__closure__ or ()
    if isinstance(one, spaces.Space):
        return [one.np_random]  # which makes it, if nothing has been drawn yet
    return [type(one), *(one.children() if isinstance(one, nn.Module) else ())]


def _entries_of(one: object) -> Iterator[tuple[MutableMapping, Iterable[object]]]:
    """Yields each mapping in which an object keeps values, with the names in it that are of no interest."""
    if isinstance(one, dict):
        if len(one) <= MOST_ITEMS:
            yield one, ()
    elif isinstance(one, types.CellType):
        if one != types.CellType():  # which is empty
            yield Attributes(one, ["cell_contents"]), ()
    elif isinstance(one, types.FunctionType):
        yield vars(one), ()
        if _is_users(one.__globals__.get("__file__")):
            yield Attributes(one, ["__defaults__"]), ()
            yield one.__globals__, one.__globals__.keys() - set(one.__code__.co_names)
    elif isinstance(one, type):
        if one.__module__ != "builtins" and _is_users(getattr(inspect.getmodule(one), "__file__", None)):
            yield Attributes(one, [name for name in vars(one) if name == "__call__" or not name.startswith("_")]), ()
    elif isinstance(one, nn.Module):
        yield Attributes(one, [name for name, _ in one.named_buffers(recurse=False)]), ()
        if not isinstance(one, torch.jit.ScriptModule):
            yield vars(one), TORCHS_OWN
    elif isinstance(getattr(one, "__dict__", None), dict):
        yield vars(one), ()


def _is_users(file: object) -> bool:
    """Whether code from that file is the user's, and no library's. A notebook has no file, and counts."""
    return not str(file).startswith(LIBRARIES)


def _is_data(value: object) -> bool:
    if type(value) in PLAIN or isinstance(value, np.generic):
        return True
    if type(value) is Tensor:
        is_dense = value.layout == torch.strided and not value.is_quantized
        return is_dense and value.numel() * value.element_size() <= MOST_BYTES
    if type(value) is np.ndarray:
        return value.dtype != object and value.nbytes <= MOST_BYTES
    if type(value) not in CONTAINERS:
        return False
    assert isinstance(value, CONTAINERS)
    try:
        return len(value) <= MOST_ITEMS and all(map(_is_data, value.items() if isinstance(value, dict) else value))
    except RecursionError:  # it holds itself
        return False


def _same(one: object, other: object) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.shape == other.shape and bool(((one == other) | (one != one)).all())
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.tobytes() == other.tobytes()
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[name]) for name, value in one.items())
    if isinstance(one, (list, tuple, collections.deque)) and isinstance(other, (list, tuple, collections.deque)):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other or one != one)
