"""Deletion and insertion: how the agent does with part of what it looks at taken away.

The audit tests each map in play, or on a recording. A short form of the test ends every training run with a mask.
"""

from __future__ import annotations

from typing import Callable, Iterable, Literal, Mapping, NamedTuple, Optional, Sequence, TypedDict

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Chunked, Masked, Response, has_policy_mask, mean_colour
from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Memory, Observation, count_of
from isaac_maskppo.explain.audit.result import Curves, Point
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.evaluation import is_scored_by_success
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE, PairedTest, Scale, play_until_decided, real_drops
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS, MapCache, maps_by
from isaac_maskppo.explain.trials import Condition, Trials
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.utils.intervals import Estimate, score_estimate
from isaac_maskppo.vision.changes import blurred

Fill = Literal["mean", "blur", "zero"]
PERCENTS = (5, 10, 20, 50)
Mode = Literal["drop", "keep"]
MODES: tuple[Mode, ...] = ("drop", "keep")
WORTHWHILE_LEAD = 0.15  # over random regions, as a share of the undisturbed score
FILLS: dict[Fill, Callable[[Tensor], Tensor]] = {
    "mean": mean_colour,
    "blur": lambda images: blurred(images, images.shape[2] / 8),
    "zero": torch.zeros_like,
}


class Cut(NamedTuple):
    mode: Mode  # the top regions are dropped, or are all that is kept
    percent: int


CUTS = [Cut(mode, percent) for mode in MODES for percent in PERCENTS]
TOP_FIFTH = Cut("drop", 20)  # the one that every method gets


class DeletionPlan(NamedTuple):
    looks: Sequence[int]  # after how many episodes a method's test may stop
    slow_looks: Sequence[int] | None  # for the slow methods, which then get only the top fifth. None: as the others
    fill: Fill
    binary: bool  # whether a score is a success
    undisturbed: np.ndarray  # some episodes' scores
    shuts_cells: bool  # whether the policy mask itself may be altered, which makes the actions another policy's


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


def deletion(
    trials: Trials, methods: Sequence[Method], plan: DeletionPlan, say: Callable[[str], None]
) -> dict[str, dict[str, Curves]]:
    """Tests each method in play. The results are by `cells` of the policy mask or `pixels` of the input, and method."""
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
    masks = [method for method in methods if method.name == "mask" and plan.shuts_cells]
    result = {}
    for where, chosen in (("cells", masks), ("pixels", methods)):
        found = {method.name: tested(where, method) for method in chosen if method.name != "random"}
        if found:
            result[where] = {"random": _curves(_random_regions(found.values()))}
            for name, one in found.items():
                result[where][name] = {**_curves(one), "outcome": _outcome(one.lead, plan)}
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


def _curves(tested: Tested) -> Curves:
    worse = real_drops({cut: test.p for cut, test in tested.by_cut.items() if cut.mode == "keep"})
    curves: Curves = {
        "drop": [],
        "keep": [],
        "lead_over_random": tested.lead.estimate(),
        "lead_at_top_fifth": tested.by_cut[TOP_FIFTH].estimate(),
        "worse_to_keep": sorted(cut.percent for cut in worse),
    }
    for cut, test in tested.by_cut.items():
        gap = test.reversed().estimate()
        curves[cut.mode].append({"percent": cut.percent, **test.score(test.changed), "minus_random": gap})
    return curves


def point_at(curves: Curves, cut: Cut) -> Point:
    """The point of that cut. Its mean is None where the cut was not tried."""
    untried: Point = {"mean": None, "ci95": None, "count": 0}
    return next((point for point in curves[cut.mode] if point["percent"] == cut.percent), untried)


def open_loop_deletion(
    samples: Sequence[Sample], methods: Sequence[Method], fill: Fill, seed: int, cache: MapCache
) -> dict[str, Curves]:
    """Tests each method on a recording, which has no score, by how far the outputs move without its top regions.

    Its control is its own map in a random place. Scattered cells have far more edges than a map's regions have, and
    those alone move a network's outputs.
    """
    torch.manual_seed(seed)
    _, groups = np.unique([sample.group for sample in samples], return_inverse=True)
    moves = {}
    for method in dict.fromkeys([METHODS["random"], *methods]):
        by_frame = _moves(samples, method, fill, cache)
        moves[method.name] = np.stack([by_frame[groups == group].mean(0) for group in range(groups.max() + 1)], 1)
    fifth = PERCENTS.index(TOP_FIFTH.percent)
    result: dict[str, Curves] = {}
    for name, (own, by_chance) in moves.items():
        lead = PairedTest(own.mean(1), by_chance.mean(1), Scale(binary=False))
        result[name] = {
            "drop": [{"percent": percent, **lead.score(column)} for percent, column in zip(PERCENTS, own.T)],
            "elsewhere": [{"percent": percent, **lead.score(column)} for percent, column in zip(PERCENTS, by_chance.T)],
            "lead_over_random": lead.estimate(),
            "outcome": lead.outcome(WORTHWHILE_LEAD * by_chance.mean()),
            "lead_at_top_fifth": PairedTest(own[:, fifth], by_chance[:, fifth], lead.scale).estimate(),
        }
    return result


def _moves(samples: Sequence[Sample], method: Method, fill: Fill, cache: MapCache) -> np.ndarray:
    """(frames, 2, sizes): the length of the change in the outputs, by the map and by its control."""
    rows = []
    for sample in samples:
        first, maps = sample.probes[0], policy_maps(method, sample.probes, cache)
        plain = first.respond().scores
        for ranking in [maps] if method.name == "random" else [maps, elsewhere(maps)]:
            painted = (painted_over(sample.probes, ranking, Cut("drop", percent), fill) for percent in PERCENTS)
            rows.append([float((first._replace(obs=obs).respond().scores - plain).norm()) for obs in painted])
    return np.reshape(rows, (len(samples), -1, len(PERCENTS)))[:, [0, -1]]


def elsewhere(maps: Sequence[Tensor]) -> list[Tensor]:
    """Shifts each camera's map (1, h, w) at random, around its edges. Maps of one shape are shuffled among cameras."""
    is_uniform = len({found.shape for found in maps}) == 1
    shuffled = [maps[place] for place in torch.randperm(len(maps))] if is_uniform else maps
    return [found.roll([int(torch.randint(side, ())) for side in found.shape[1:]], (1, 2)) for found in shuffled]


EVERYTHING = Cut("drop", 100)
WORTHWHILE = 1 / 3  # of what the picture is worth to the agent. A mask whose lead is shown to be less is rejected


class MaskCheck(TypedDict, total=False):
    supported: Optional[bool]  # None: undecided
    text: str
    episodes: int
    without_top_fifth: Estimate
    without_random_fifth: Estimate
    without_picture: Estimate
    lead_over_random: Estimate


def check_mask(inspection: Inspection, episodes: int) -> MaskCheck:
    """Plays the same episodes without the policy mask's top fifth of the picture, a random fifth, and all of it."""
    if not has_policy_mask(inspection.agent):
        return {"supported": None, "text": "The mask is not tested: only the policy's can change how the agent plays."}
    if episodes < LEAST_TO_JUDGE:
        text = f"The policy mask is not tested: that needs {LEAST_TO_JUDGE} episodes or more. Run maskppo audit."
        return {"supported": None, "text": text}
    if isinstance(inspection.task, EnvironmentTask) and not Trials(inspection, episodes).are_paired:
        text = "The policy mask is not tested: a seed does not repeat its episode here. Run maskppo audit."
        return {"supported": None, "text": text}

    def scores(method: str, cut: Cut) -> np.ndarray:
        return inspection.scores(episodes, Occluded(inspection, METHODS[method], cut, "mean"))

    top = scores("mask", TOP_FIFTH)
    chance = scores("random", TOP_FIFTH)
    blind = scores("random", EVERYTHING)
    return judge_mask(top, chance, blind, is_scored_by_success(inspection.task))


def judge_mask(top: np.ndarray, chance: np.ndarray, blind: np.ndarray, binary: bool) -> MaskCheck:
    """From each episode's score without the mask's top fifth, without a random fifth, and without the picture."""
    scale = Scale(binary).including(top, chance, blind)
    lead = PairedTest(chance, top, scale)
    sees = PairedTest(chance, blind, scale).shows_drop()
    worthwhile = chance - WORTHWHILE * (chance - blind)  # the score that a worthwhile mask would leave at most
    supported: bool | None = None
    if lead.shows_drop():
        supported = True
        verdict = "A short deletion test supports the policy mask"
    elif sees and PairedTest(worthwhile, top, scale).rules_out(0.0):
        supported = False
        verdict = "A short deletion test rejects the policy mask, so do not read it as an explanation"
    elif sees:
        verdict = "A short deletion test cannot judge the policy mask, so run maskppo audit"
    else:
        verdict = "A short deletion test cannot judge the policy mask, since the picture is not shown to help the agent"
    measure, form = ("success", ".0%") if binary else ("the score", ".3g")
    figures = (
        f"{measure} is {top.mean():{form}} without the mask's top fifth of the picture, {chance.mean():{form}} "
        f"without a random fifth, and {blind.mean():{form}} with the whole picture hidden"
    )
    return {
        "supported": supported,
        "text": f"{verdict}. Over {len(top)} episodes, {figures}.",
        "episodes": len(top),
        "without_top_fifth": score_estimate(top, binary),
        "without_random_fifth": score_estimate(chance, binary),
        "without_picture": score_estimate(blind, binary),
        "lead_over_random": lead.estimate(),
    }
