"""An even sample from a stream of unknown length."""

from __future__ import annotations

from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    """Ask `wants_next` for every item, and `keep` it if so. An unwanted item need never be built."""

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
