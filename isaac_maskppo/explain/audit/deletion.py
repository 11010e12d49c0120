"""Deletion and insertion: the agent plays on with part of what it looks at taken away."""

from __future__ import annotations

import itertools
from typing import Callable, Iterable, Literal, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Chunked, Masked, Response
from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Memory, Observation, count_of
from isaac_maskppo.explain.evidence import PairedTest, Scale, play_until_decided, real_drops
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.cache import MapCache
from isaac_maskppo.explain.maps.methods import METHODS, maps_by
from isaac_maskppo.explain.trials import Condition, Trials
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.wording import counted
from isaac_maskppo.vision.changes import blurred

Fill = Literal["mean", "blur", "zero"]
PERCENTS = (5, 10, 20, 50)
MODES = ("drop", "keep")
WORTHWHILE_LEAD = 0.15  # over random regions, as a share of the undisturbed score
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
    looks: Sequence[int]  # after how many episodes a method's test may stop
    slow_looks: Sequence[int] | None  # for the slow methods, which then get only the top fifth. None: as the others
    fill: Fill
    binary: bool  # whether a score is a success
    undisturbed: np.ndarray  # some episodes' scores


def surviving(maps: Tensor, mode: str, percent: int) -> Tensor:
    """Like `maps` (N, ...), and true for the cells that are left."""
    flat = maps.flatten(1)
    shuffle = torch.rand_like(flat).argsort(1)  # breaks ties afresh in each row, or episodes would share their luck
    best = shuffle.gather(1, flat.gather(1, shuffle).topk(max(1, round(flat.shape[1] * percent / 100)), 1).indices)
    top = torch.zeros_like(flat, dtype=torch.bool).scatter_(1, best, True).view_as(maps)
    return top if mode == "keep" else ~top


def policy_maps(method: Method, probes: Sequence[Probe], cache: MapCache | None = None) -> list[Tensor]:
    """One for each camera."""
    maps = [(cache.maps_by if cache else maps_by)(method, probe).policy for probe in probes]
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
        if isinstance(agent, Chunked):
            return self._in_chunks(agent, obs, own, twins)
        probes = self._inspection.probes(obs, twins, policy_only=True)
        twin = agent.respond(obs, twins) if method.name == "mask" else None
        masks = [found.policy for found in twin.masks.values() if found.policy is not None] if twin else None
        maps = masks or policy_maps(method, probes, self._inspection.map_cache)
        response = agent.respond(painted_over(probes, maps, self._cut, self._fill), own)
        if not response.state:
            return response
        twin = response if method.baseline else twin or agent.respond(obs, twins)
        return response._replace(state=(*response.state, *(twin.state or ())))

    def _in_chunks(self, agent: Chunked, obs: Observation, own: Memory | None, twins: Memory | None) -> Response:
        """Only the frames that a plan is made from need a map."""
        steps_to_plan = -agent.steps_into_chunk(own, count_of(obs)) % agent.plays
        seen = obs
        if (steps_to_plan < agent.history).any():
            probes = self._inspection.probes(obs, twins, policy_only=True)
            seen = painted_over(probes, policy_maps(self._method, probes), self._cut, self._fill)
        response = agent.respond(seen, own)
        return response._replace(state=(*(response.state or ()), *agent.remember(obs, twins)))


def deletion(trials: Trials, methods: Sequence[Method], plan: DeletionPlan, say: Callable[[str], None]) -> Tree:
    """Points as [where][method][mode]. `where` is `cells` of the policy mask, or `pixels` of the input."""
    inspection = trials.inspection

    def hampered(where: str, method: Method, cut: Cut) -> Condition:
        agent: Agent = Occluded(inspection, method, cut, plan.fill)
        if where == "cells":
            assert isinstance(inspection.agent, Masked)
            ranking = torch.rand_like if method.name == "random" else torch.clone
            agent = inspection.agent.with_policy_mask(lambda mask: mask * surviving(ranking(mask), *cut))
        return Condition.of_agent(f"{where} {method.name} {cut}", agent)

    def tested(where: str, method: Method) -> Tested:
        in_brief = method.slow and plan.slow_looks
        cuts = [TOP_FIFTH] if in_brief else CUTS
        by_cut: dict[Cut, PairedTest] = {}

        def play(episodes: int) -> PairedTest:
            say(f"deletion: {where}, {method.label}, {counted(episodes, 'episode')}")
            for cut in cuts:
                by_chance = hampered(where, METHODS["random"], cut)
                by_cut[cut] = trials.test(by_chance, hampered(where, method, cut), episodes, scale)
            return _lead_test(by_cut)

        def is_decided(test: PairedTest) -> bool:
            return _outcome(test, plan) != "undecided" or not plan.undisturbed.any()  # no score, so none to lose

        lead = play_until_decided(play, in_brief or plan.looks, is_decided)
        return Tested(
            lead, {cut: test._replace(looks=lead.looks, weights=lead.weights) for cut, test in by_cut.items()}
        )

    scale = Scale(plan.binary).including(plan.undisturbed)
    masks = [method for method in methods if method.name == "mask"]
    result: Tree = {}
    for where, chosen in (("cells", masks), ("pixels", methods)):
        found = {method.name: tested(where, method) for method in chosen if method.name != "random"}
        if found:
            curves = {name: {**_curves(one), "outcome": _outcome(one.lead, plan)} for name, one in found.items()}
            result[where] = {"random": _curves(_random_regions(found.values())), **curves}
    return result


class Tested(NamedTuple):
    lead: PairedTest  # its drop is the map's lead over random regions, averaged over the cuts
    by_cut: dict[Cut, PairedTest]  # the control has random regions, and the changed play has the map's


def _lead_test(by_cut: Mapping[Cut, PairedTest]) -> PairedTest:
    """One test for all cuts: among eight separate ones, a useless map would often pass one."""
    leads = [test if cut.mode == "drop" else test.reversed() for cut, test in by_cut.items()]
    episodes = min(len(test.control) for test in leads)
    higher = np.array([test.control[:episodes] for test in leads])
    lower = np.array([test.changed[:episodes] for test in leads])
    scale = leads[0].scale.including(higher, lower)
    return PairedTest(higher.mean(0), lower.mean(0), scale._replace(binary=scale.binary and len(leads) == 1))


def _outcome(lead: PairedTest, plan: DeletionPlan) -> Outcome:
    return lead.outcome(WORTHWHILE_LEAD * (plan.undisturbed.mean() - lead.scale.lowest))


def _random_regions(found: Iterable[Tested]) -> Tested:
    """Random regions set against themselves, with each cut taken from the longest test that has it."""
    by_length = sorted(found, key=lambda one: len(one.lead.control))
    longest = {cut: test._replace(changed=test.control) for one in by_length for cut, test in one.by_cut.items()}
    by_cut = {cut: longest[cut] for cut in CUTS if cut in longest}
    return Tested(_lead_test(by_cut), by_cut)


def _curves(tested: Tested) -> Tree:
    curves: Tree = {mode: [] for mode in MODES}
    for cut, test in tested.by_cut.items():
        gap = test.reversed().estimate()
        curves[cut.mode].append({"percent": cut.percent, **test.score(test.changed), "minus_random": gap})
    top_fifth = tested.by_cut[TOP_FIFTH].estimate()
    worse = real_drops({cut: test.p for cut, test in tested.by_cut.items() if cut.mode == "keep"})
    return {
        **curves,
        "lead_over_random": tested.lead.estimate(),
        "lead_at_top_fifth": top_fifth,
        "worse_to_keep": sorted(cut.percent for cut in worse),
    }


def point_at(curves: Tree, cut: Cut) -> Tree:
    """Empty where that cut was not tried."""
    return next((point for point in curves[cut.mode] if point["percent"] == cut.percent), {})
