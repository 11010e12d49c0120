"""Deletion and insertion: the agent plays on with part of what it looks at taken away."""

from __future__ import annotations

import itertools
from typing import Callable, Literal, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Masked, Response
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Memory, Observation
from isaac_maskppo.contracts.tree import Tree
from isaac_maskppo.contracts.wording import counted
from isaac_maskppo.explain.filters import blurred
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.intervals import ANYTHING, SIGNED_SHARE, estimate, paired_difference, score_estimate
from isaac_maskppo.explain.maps.methods import METHODS, maps_by

Fill = Literal["mean", "blur", "zero"]
PERCENTS = (5, 10, 20, 50)
MODES = ("drop", "keep")
FILLS: dict[Fill, Callable[[Tensor], Tensor]] = {
    "mean": lambda images: images.mean((2, 3), keepdim=True),
    "blur": lambda images: blurred(images, images.shape[2] / 8),
    "zero": torch.zeros_like,
}


class Cut(NamedTuple):
    mode: str  # the top regions are dropped, or are all that is kept
    percent: int


CUTS = [Cut(*one) for one in itertools.product(MODES, PERCENTS)]
TOP_FIFTH = Cut("drop", 20)  # the one that every method gets


class DeletionPlan(NamedTuple):
    episodes: int
    slow_episodes: int | None  # for the slow methods, which then get only the top fifth. None: as the others
    fill: Fill
    binary: bool  # whether a score is a success


def surviving(maps: Tensor, mode: str, percent: int) -> Tensor:
    """Like `maps` (N, ...), and true for the cells that are left."""
    flat = maps.flatten(1)
    shuffle = torch.rand_like(flat).argsort(1)  # breaks ties afresh in each row, or episodes would share their luck
    best = shuffle.gather(1, flat.gather(1, shuffle).topk(max(1, round(flat.shape[1] * percent / 100)), 1).indices)
    top = torch.zeros_like(flat, dtype=torch.bool).scatter_(1, best, True).view_as(maps)
    return top if mode == "keep" else ~top


def policy_maps(method: Method, probes: Sequence[Probe]) -> list[Tensor]:
    """One for each camera."""
    maps = [maps_by(method, probe).policy for probe in probes]
    return [found for found in maps if found is not None]


def painted_over(probes: Sequence[Probe], maps: Sequence[Tensor], cut: Cut, fill: Fill) -> Observation:
    """The cells of all cameras are ranked together."""
    flat = [found.flatten(1).cpu() for found in maps]
    obs, left = probes[0].obs, surviving(torch.cat(flat, 1), *cut).split([found.shape[1] for found in flat], 1)
    for probe, cells in zip(probes, left):
        image = probe.image
        pixels = probe.grid.spread(cells.unflatten(1, (1, *probe.grid.shape)).to(image.device), probe.camera.size)
        obs = probe.camera.write(obs, torch.lerp(FILLS[fill](image), image, pixels))
    return obs


class Occluded:
    """Sees pictures with cells painted over. The maps come from a twin that sees, and remembers, whole pictures."""

    def __init__(self, inspection: Inspection, method: Method, cut: Cut, fill: Fill) -> None:
        self._inspection, self._method, self._cut, self._fill = inspection, method, cut, fill

    def respond(self, obs: Observation, state: Memory | None) -> Response:
        """Its memory is its own, and then the twin's."""
        agent, method = self._inspection.agent, self._method
        own, twins = (state[: len(state) // 2], state[len(state) // 2 :]) if state else (None, None)
        probes = self._inspection.probes(obs, twins)
        twin = agent.respond(obs, twins) if method.name == "mask" else None
        masks = [found.policy for found in twin.masks.values() if found.policy is not None] if twin else None
        response = agent.respond(painted_over(probes, masks or policy_maps(method, probes), self._cut, self._fill), own)
        if not response.state:
            return response
        twin = response if method.baseline else twin or agent.respond(obs, twins)
        return response._replace(state=(*response.state, *(twin.state or ())))


def deletion(inspection: Inspection, methods: Sequence[Method], plan: DeletionPlan, say: Callable[[str], None]) -> Tree:
    """Points as [where][method][mode]. `where` is `cells` of the policy mask, or `pixels` of the input."""

    def on_cells(method: Method, cut: Cut) -> Agent:
        assert isinstance(inspection.agent, Masked)
        ranking = torch.rand_like if method.name == "random" else torch.clone
        return inspection.agent.with_policy_mask(lambda mask: mask * surviving(ranking(mask), *cut))

    def on_pixels(method: Method, cut: Cut) -> Agent:
        return Occluded(inspection, method, cut, plan.fill)

    masks = [method for method in methods if method.name == "mask"]
    result: Tree = {}
    for where, tested, hampered in (("cells", masks, on_cells), ("pixels", methods, on_pixels)):
        by_chance: dict[Cut, np.ndarray] = {}
        for method in dict.fromkeys([METHODS["random"], *tested]) if tested else ():
            in_brief = method.slow and plan.slow_episodes
            episodes = in_brief or plan.episodes
            say(f"deletion: {where}, {method.label}, {counted(episodes, 'episode')}")
            scores = {
                cut: inspection.scores(episodes, hampered(method, cut)) for cut in ([TOP_FIFTH] if in_brief else CUTS)
            }
            by_chance = by_chance or scores
            result.setdefault(where, {})[method.name] = _curves(scores, by_chance, plan.binary)
    return result


def _curves(scores: dict[Cut, np.ndarray], by_chance: dict[Cut, np.ndarray], binary: bool) -> Tree:
    curves: Tree = {mode: [] for mode in MODES}
    leads = []
    for cut, own in scores.items():
        chance = by_chance[cut][: len(own)]  # the same episodes
        gap = paired_difference(own, chance, binary)
        curves[cut.mode].append({"percent": cut.percent, **score_estimate(own, binary), "minus_random": gap})
        leads.append(own - chance if cut.mode == "keep" else chance - own)
    top_fifth = paired_difference(by_chance[TOP_FIFTH][: len(leads[0])], scores[TOP_FIFTH], binary)
    # One figure for the verdict: among eight separate tests, a useless map would often pass one.
    lead = estimate(np.mean(leads, 0), within=SIGNED_SHARE if binary else ANYTHING) if len(leads) > 1 else top_fifth
    return {**curves, "lead_over_random": lead, "lead_at_top_fifth": top_fifth}


def point_at(curves: Tree, cut: Cut) -> Tree:
    """Empty where that cut was not tried."""
    return next((point for point in curves[cut.mode] if point["percent"] == cut.percent), {})
