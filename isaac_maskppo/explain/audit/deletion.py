"""Deletion, insertion and inversion in closed loop: the agent plays on with part of what it looks at taken away."""

from __future__ import annotations

import itertools
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.core.policy import MaskEdit, NetworkPolicy, PolicyOutput
from isaac_maskppo.explain.audit.subject import Subject, estimate
from isaac_maskppo.explain.probe import Probe, blurred
from isaac_maskppo.explain.saliency import BASELINES, SLOW, maps_by

PERCENTS = (5, 10, 20, 50)
MODES = ("drop", "keep")
FILLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda images: images.mean((2, 3), keepdim=True),
    "blur": lambda images: blurred(images, images.shape[2] / 8),
    "zero": torch.zeros_like,
}


def surviving(maps: Tensor, mode: str, percent: int) -> Tensor:
    """(N, h, w) bool: the cells left when the map's top `percent` are dropped, or are all that is kept."""
    flat = maps.flatten(1)
    shuffle = torch.rand_like(flat).argsort(1)  # breaks ties afresh in each row, or episodes would share their luck
    best = shuffle.gather(1, flat.gather(1, shuffle).topk(max(1, round(flat.shape[1] * percent / 100)), 1).indices)
    top = torch.zeros_like(flat, dtype=torch.bool).scatter_(1, best, True).view_as(maps)
    return top if mode == "keep" else ~top


def with_mask_edit(subject: Subject, edit: MaskEdit) -> NetworkPolicy:
    policy = NetworkPolicy(subject.network)
    policy.edit_policy_mask = edit
    return policy


class Blinkered:
    """Plays on pictures with cells painted over. The maps come from a twin that sees, and remembers, whole pictures."""

    def __init__(self, subject: Subject, method: str, mode: str, percent: int) -> None:
        self._player, self._twin = NetworkPolicy(subject.network), NetworkPolicy(subject.network)
        self._method, self._choice, self._fill = method, (mode, percent), FILLS[subject.fill]

    def act(self, obs: Any) -> PolicyOutput:
        probe = Probe(self._twin.network, obs, self._twin.state)
        seen = None if self._method in BASELINES else self._twin.act(obs)
        maps = seen.policy_mask if seen and self._method == "mask" else maps_by(self._method, probe).policy
        assert maps is not None
        image = probe.image
        left = probe.network.grid.spread(surviving(maps, *self._choice)[:, None], image.shape[2:])
        painted = torch.lerp(self._fill(image), image, left).contiguous(memory_format=torch.channels_last)
        return self._player.act(probe.obs_with(painted))

    def reset(self, done: Tensor | None = None) -> None:
        self._player.reset(done)
        self._twin.reset(done)


def deletion(subject: Subject, binary: bool, say: Callable[[str], None]) -> dict[str, Any]:
    """Points as [where][method][mode]. `where` is `cells` of the policy mask, or `pixels` of the input."""

    def on_cells(method: str, mode: str, percent: int) -> NetworkPolicy:
        ranking = torch.rand_like if method == "random" else torch.clone
        return with_mask_edit(subject, lambda mask: mask * surviving(ranking(mask), mode, percent))

    chosen = [method for method in subject.policy_methods if subject.slow_deletion or method not in SLOW]
    players: dict[str, tuple[list[str], Callable[..., Any]]] = {
        "cells": (["mask"] if "mask" in chosen else [], on_cells),
        "pixels": (chosen, lambda *arguments: Blinkered(subject, *arguments)),
    }
    result: dict[str, Any] = {}
    for where, (methods, player) in players.items():
        by_chance: dict[tuple[str, int], np.ndarray] = {}
        for method in dict.fromkeys(["random", *methods]) if methods else ():
            say(f"deletion and insertion: {where}, {method}")
            curves: dict[str, Any] = {mode: [] for mode in MODES}
            leads = []
            for mode, percent in itertools.product(MODES, PERCENTS):
                scores = subject.scores(player(method, mode, percent))
                gap = scores - by_chance.setdefault((mode, percent), scores)  # episode by episode
                leads.append(gap if mode == "keep" else -gap)
                curves[mode].append(
                    {"percent": percent, **estimate(scores, binary=binary), "minus_random": estimate(gap)}
                )
            # One figure for the verdict: among eight separate tests, a useless map would often pass one.
            result.setdefault(where, {})[method] = {**curves, "lead_over_random": estimate(np.mean(leads, 0))}
    return result
