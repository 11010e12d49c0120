"""Remembers maps of frames that come again, as they do in small worlds, and wherever a hampered agent is stuck."""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import count_of, named
from isaac_maskppo.explain.maps.methods import maps_by

MOST_MAPS = 20_000  # of 2 kB each


class MapCache:
    """For one agent. With a memory, a frame seldom comes again in the same state, so those maps are not kept."""

    def __init__(self) -> None:
        self._maps: dict[tuple[object, ...], Maps] = {}

    def maps_by(self, method: Method, probe: Probe) -> Maps:
        if probe.state is not None or method.baseline:
            return maps_by(method, probe)
        if len(self._maps) > MOST_MAPS:
            self._maps.clear()
        parts = [part.cpu().numpy() for part in named(probe.obs).values()]
        digests = [
            hashlib.sha256(b"".join(part[row].tobytes() for part in parts)) for row in range(count_of(probe.obs))
        ]
        keys = [(method, probe.camera.name, probe.policy_only, digest.digest()) for digest in digests]
        if new := {key: row for row, key in enumerate(keys) if key not in self._maps}:
            found = maps_by(method, probe.rows(list(new.values())))
            for row, key in enumerate(new):
                self._maps[key] = Maps(*(None if maps is None else maps[row] for maps in found))
        return Maps(*map(_stacked, zip(*(self._maps[key] for key in keys))))


def _stacked(rows: tuple[Tensor | None, ...]) -> Tensor | None:
    maps = [row for row in rows if row is not None]
    return torch.stack(maps) if maps else None
