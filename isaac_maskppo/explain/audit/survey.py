"""Watches undisturbed play: where each method's maps point, how sparse they are, and what they cost."""

from __future__ import annotations

import copy
import statistics
import time
from collections import defaultdict
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.core.policy import NetworkPolicy
from isaac_maskppo.explain.audit.subject import Subject, estimate
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.explain.saliency import METHODS, SLOW, Maps, maps_by
from isaac_maskppo.explain.sampling import Reservoir
from isaac_maskppo.runs.evaluation import Moment, play

SECONDS_TO_TIME = 1.0


class Sample(NamedTuple):
    probe: Probe  # of one row
    cover: Tensor | None  # (1, h, w): how much of each cell is target
    episode: Tensor  # (1,)


class Survey(NamedTuple):
    methods: dict[str, dict[str, Any]]
    records: list[dict[str, Any]]
    probes: list[Probe]  # an even sample of frames


def localisation(maps: Tensor, cover: Tensor) -> dict[str, Tensor]:
    """For each frame: whether the peak is on or within one cell of the target, and the share of the map on it.

    Strict pointing allows no such slack: the peak's own cell must hold part of the target.
    """
    near = nn.functional.max_pool2d((cover > 0).float()[:, None], 3, 1, 1).flatten(1)
    flat = maps.flatten(1)
    peaks = flat == flat.amax(1, keepdim=True)  # ties share the credit, so a flat map scores chance
    total, chance = flat.sum(1), cover.mean((1, 2))
    return {
        "pointing": (near * peaks).sum(1) / peaks.sum(1),
        "pointing_chance": near.mean(1),
        "strict_pointing": ((cover > 0).flatten(1) * peaks).sum(1) / peaks.sum(1),
        "strict_pointing_chance": (cover > 0).float().mean((1, 2)),
        "mass": torch.where(total > 0, (flat * cover.flatten(1)).sum(1) / total, chance),
        "mass_chance": chance,
    }


def shape_of(maps: Tensor) -> dict[str, Tensor]:
    """Sparseness is Gini's index: 0 for a flat map, near 1 for a single cell. Contrast is range over peak."""
    ordered = maps.flatten(1).sort(1).values
    cells = ordered.shape[1]
    weights = 2 * torch.arange(1, cells + 1, device=maps.device) - cells - 1
    return {
        "sparseness": (ordered * weights).sum(1) / (cells * ordered.sum(1)).clamp(min=1e-30),
        "contrast": (ordered[:, -1] - ordered[:, 0]) / ordered[:, -1].clamp(min=1e-30),
    }


class Tally:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._episodes: dict[str, list[int]] = defaultdict(list)

    def add(self, maps: Maps, cover: Tensor | None, episode: Tensor, rows: Tensor, suffix: str = "") -> None:
        for prefix, found in (("", maps.policy), ("value_", maps.value)):
            if found is None:
                continue
            found = found.cpu()
            if not suffix:
                self._note(prefix, shape_of(found), "", episode, rows)
            if cover is not None:
                self._note(prefix, localisation(found, cover), suffix, episode, rows & (cover.amax((1, 2)) > 0))

    def figures(self) -> dict[str, Any]:
        result: dict[str, Any] = {"pointing": None, "pointing_first_frame": None, "ci95": {}, "frames": {}}
        for name, values in self._values.items():
            found = estimate(values, self._episodes[name], binary="pointing" in name and "chance" not in name)
            result[name], result["ci95"][name], result["frames"][name] = found.values()
        return result

    def _note(self, prefix: str, figures: dict[str, Tensor], suffix: str, episode: Tensor, rows: Tensor) -> None:
        for name, values in figures.items():
            self._values[prefix + name + suffix] += values[rows].tolist()
            self._episodes[prefix + name + suffix] += episode[rows].tolist()


def survey(subject: Subject, localise: bool) -> Survey:
    """Fast methods see every frame. Slow ones see a sample, a third of it first frames if there is a target."""
    network, task = subject.network, subject.task
    localise = localise and task.commentary.has_target
    firsts = subject.frames // 3 * localise
    samples = {"": Reservoir(subject.frames - firsts, subject.seed), "_first_frame": Reservoir(firsts, subject.seed)}
    tallies = {method: Tally() for method in subject.methods}

    def watch(moment: Moment) -> None:
        probe, counted, cover = Probe(network, moment.obs, moment.state), moment.episode >= 0, None
        if localise and (pixels := task.commentary.target_pixels()) is not None:
            cover = network.grid.pool(pixels).cpu()
        chosen = {"": counted, "_first_frame": counted & (moment.time == 0)}
        for method in (method for method in subject.methods if method not in SLOW):
            acted = Maps(moment.output.policy_mask, moment.output.value_mask)
            maps = acted if method == "mask" else maps_by(method, probe)
            for suffix, rows in chosen.items():
                tallies[method].add(maps, cover, moment.episode, rows, suffix)
        for suffix, rows in chosen.items():
            for env in rows.nonzero().flatten().tolist():
                if samples[suffix].wants_next():
                    row = [env]
                    samples[suffix].keep(
                        Sample(probe.rows(row), None if cover is None else cover[row], moment.episode[row])
                    )

    torch.manual_seed(subject.seed)
    records = play(task, NetworkPolicy(network), subject.episodes, subject.seed, watch)
    for method in (method for method in subject.methods if method in SLOW):
        for suffix, reservoir in samples.items():
            for probe, cover, episode in reservoir.items:
                tallies[method].add(maps_by(method, probe), cover, episode, torch.tensor([True]), suffix)
    return Survey(
        {method: tally.figures() for method, tally in tallies.items()}, records, [s.probe for s in samples[""].items]
    )


def time_per_map(methods: Sequence[str], probe: Probe) -> dict[str, float]:
    """Seconds for both maps of one frame; and under `plain`, for a pass of the same network without masks."""
    plain = copy.deepcopy(probe.network)
    plain.policy.attention = plain.value.attention = None
    jobs = {method: (METHODS[method], probe) for method in methods}
    jobs["plain"] = METHODS["mask"], probe._replace(network=plain)
    # These two take turns, so that both meet the same noise.
    together: dict[str, Any] = {name: jobs.pop(name) for name in ("mask", "plain") if name in jobs}
    times = median_seconds(together)
    for name, job in jobs.items():
        times.update(median_seconds({name: job}))
    return times


def median_seconds(jobs: dict[str, tuple[Callable[[Probe], Maps], Probe]]) -> dict[str, float]:
    """Takes the jobs in turn."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    deadline, rounds = time.perf_counter() + SECONDS_TO_TIME, 0
    while rounds < 3 or (time.perf_counter() < deadline and rounds < 300):
        rounds += 1
        for name, (method, probe) in jobs.items():
            start = time.perf_counter()
            for found in method(probe):
                _ = found is None or found.cpu()  # waits for a GPU
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}
