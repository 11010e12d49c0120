"""Watches undisturbed play: where each method's maps point, how sparse they are, and what they cost."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from functools import partial
from typing import Callable, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Maps, Masked, steps_into_chunk
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.task import Result, Segmented
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE
from isaac_maskppo.explain.maps.methods import maps_by
from isaac_maskppo.explain.trials import UNDISTURBED, Trials
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.intervals import SHARE, Estimate, estimate
from isaac_maskppo.utils.random_numbers import Reservoir

STRETCH = 5  # frames that count as one observation, where a recording has too few episodes to judge by
SECONDS_TO_TIME, MOST_ROUNDS = 0.5, 300


class Sample(NamedTuple):
    probes: list[Probe]  # of one row, by each camera
    covers: Mapping[str, Tensor]  # (1, h, w), by camera: how much of each cell is target
    group: int  # its episode, or its stretch of a recording


class Survey(NamedTuple):
    methods: dict[str, dict[str, Estimate]]  # the figures of each
    empty: list[str]  # the methods whose policy map was zero everywhere, in every frame
    records: list[Result]
    samples: list[Sample]  # even over all frames
    frames: int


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
        self._groups: dict[str, list[int]] = defaultdict(list)
        self.is_empty = True

    def add(
        self, maps: Mapping[str, Maps], covers: Mapping[str, Tensor], groups: Tensor, rows: Tensor, suffix: str
    ) -> None:
        """`maps` and `covers` are by camera. Only `rows` count."""
        for prefix, branch in (("", 0), ("value_", 1)):
            found = {camera: one.float().cpu() for camera, both in maps.items() if (one := both[branch]) is not None}
            if found and not suffix:
                together = torch.cat([one.flatten(1) for one in found.values()], 1)
                self.is_empty &= bool(prefix) or not together[rows].any()
                self._note(prefix, shape_of(together), "", groups, rows)
                if len(found) > 1 and not prefix:
                    shares = {f"share_on_{camera}": one.sum((1, 2)) / together.sum(1) for camera, one in found.items()}
                    self._note("", shares, "", groups, rows & (together.sum(1) > 0))
            for camera in (camera for camera in found if camera in covers):
                visible = covers[camera].amax((1, 2)) > 0
                self._note(prefix, localisation(found[camera], covers[camera]), suffix, groups, rows & visible)

    def figures(self) -> dict[str, Estimate]:
        return {
            name: estimate(values, self._groups[name], "pointing" in name and "chance" not in name, SHARE)
            for name, values in self._values.items()
        }

    def _note(self, prefix: str, figures: Mapping[str, Tensor], suffix: str, groups: Tensor, rows: Tensor) -> None:
        for name, values in figures.items():
            self._values[prefix + name + suffix] += values[rows].tolist()
            self._groups[prefix + name + suffix] += groups[rows].tolist()


def survey(trials: Trials, methods: Sequence[Method], episodes: int, slow_frames: int, localise: bool) -> Survey:
    """Fast methods see every frame. Slow ones see a sample, a third of it first frames if there is a target."""
    inspection = trials.inspection
    task = inspection.task
    segmented = task if localise and isinstance(task, Segmented) else None
    firsts = slow_frames // 3 if segmented else 0
    samples: dict[str, Reservoir[Sample]] = {
        "": Reservoir(slow_frames - firsts, inspection.seed),
        "_first_frame": Reservoir(firsts, inspection.seed),
    }
    tallies, counts = {method: Tally() for method in methods}, []

    def by_camera(method: Method, probes: Sequence[Probe]) -> Mapping[str, Maps]:
        return {probe.camera.name: inspection.map_cache.maps_by(method, probe) for probe in probes}

    def watch(moment: Moment) -> None:
        looks = steps_into_chunk(inspection.agent, moment.state, task.num_envs) == 0
        counted = (moment.episode >= 0) & looks
        if not counted.any():
            return
        probes = inspection.probes(moment.obs, moment.state)
        groups = moment.episode
        if isinstance(task, Recording) and episodes < LEAST_TO_JUDGE:
            groups = groups + episodes * (moment.time // STRETCH)
        pixels = segmented.segment() if segmented else {}
        covers = {
            one.camera.name: one.grid.pool(pixels[one.camera.name]).cpu() for one in probes if one.camera.name in pixels
        }
        chosen = {"": counted, "_first_frame": counted & (moment.time == 0)}
        counts.append(int(counted.sum()))
        for method in (method for method in methods if not method.slow):
            maps = moment.masks if method.name == "mask" else by_camera(method, probes)
            for suffix, rows in chosen.items():
                tallies[method].add(maps, covers, groups, rows, suffix)
        for suffix, rows in chosen.items():
            for env in rows.nonzero().flatten().tolist():
                if samples[suffix].wants_next():
                    own_covers = {camera: cover[[env]] for camera, cover in covers.items()}
                    samples[suffix].keep(Sample([probe.rows([env]) for probe in probes], own_covers, int(groups[env])))

    records = trials.records(UNDISTURBED, episodes, watch)
    for method in (method for method in methods if method.slow):
        for suffix, reservoir in samples.items():
            for sample in reservoir.items:
                maps, group = by_camera(method, sample.probes), torch.tensor([sample.group])
                tallies[method].add(maps, sample.covers, group, torch.tensor([True]), suffix)
    figures = {method.name: tally.figures() for method, tally in tallies.items()}
    empty = [one.name for one, tally in tallies.items() if tally.is_empty and figures[one.name] and one.name != "mask"]
    return Survey(figures, empty, records, samples[""].items, sum(counts))


def time_per_map(methods: Sequence[Method], probes: Sequence[Probe]) -> dict[str, float]:
    """Seconds for all the maps of one frame; and under `plain`, for a pass of the same agent without masks."""
    first = probes[0]
    plain = first._replace(agent=first.agent.without_masks()) if isinstance(first.agent, Masked) else first

    def one_pass(probe: Probe) -> object:
        return probe.respond().scores.cpu()  # which waits for a GPU

    def all_maps(method: Method) -> object:
        return [maps_by(method, probe) for probe in probes]

    masked = {"mask": partial(one_pass, first)} if any(method.name == "mask" for method in methods) else {}
    times = median_seconds({"plain": partial(one_pass, plain), **masked})  # in turns, to meet the same noise
    for method in methods:
        if method.name not in times:
            times.update(median_seconds({method.name: partial(all_maps, method)}))
    return times


def median_seconds(jobs: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Takes the jobs in turn."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.perf_counter() + SECONDS_TO_TIME
    for _ in range(MOST_ROUNDS):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
        if time.perf_counter() > deadline:  # once is enough for a slow method, which the survey has warmed up
            break
    return {name: statistics.median(values) for name, values in times.items()}
