"""Watches undisturbed play: where each method's maps point, and how sparse they are."""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Maps, steps_into_chunk
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.task import Result, Segmented
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE
from isaac_maskppo.explain.trials import UNDISTURBED, Trials
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.intervals import SHARE, estimate
from isaac_maskppo.utils.random_numbers import Reservoir
from isaac_maskppo.utils.tree import Tree

STRETCH = 5  # frames that count as one observation, where a recording has too few episodes to judge by


class Sample(NamedTuple):
    probes: list[Probe]  # of one row, by each camera
    covers: Mapping[str, Tensor]  # (1, h, w), by camera: how much of each cell is target
    group: int  # its episode, or its stretch of a recording


class Survey(NamedTuple):
    methods: dict[str, Tree]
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

    def add(
        self, maps: Mapping[str, Maps], covers: Mapping[str, Tensor], groups: Tensor, rows: Tensor, suffix: str
    ) -> None:
        """`maps` and `covers` are by camera. Only `rows` count."""
        for prefix, branch in (("", 0), ("value_", 1)):
            found = {camera: one.float().cpu() for camera, both in maps.items() if (one := both[branch]) is not None}
            if found and not suffix:
                together = torch.cat([one.flatten(1) for one in found.values()], 1)
                self._note(prefix, shape_of(together), "", groups, rows)
                if len(found) > 1 and not prefix:
                    shares = {f"share_on_{camera}": one.sum((1, 2)) / together.sum(1) for camera, one in found.items()}
                    self._note("", shares, "", groups, rows & (together.sum(1) > 0))
            for camera in (camera for camera in found if camera in covers):
                visible = covers[camera].amax((1, 2)) > 0
                self._note(prefix, localisation(found[camera], covers[camera]), suffix, groups, rows & visible)

    def figures(self) -> Tree:
        absent = (f"{strict}pointing{when}" for strict in ("", "strict_") for when in ("", "_first_frame"))
        result: Tree = {**dict.fromkeys(absent), "ci95": {}, "frames": {}}
        for name, values in self._values.items():
            is_rate = "pointing" in name and "chance" not in name
            found = estimate(values, self._groups[name], binary=is_rate, within=SHARE)
            result[name], result["ci95"][name], result["frames"][name] = found["mean"], found["ci95"], found["count"]
        return result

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
    return Survey(figures, records, samples[""].items, sum(counts))
