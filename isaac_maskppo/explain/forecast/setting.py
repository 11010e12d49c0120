"""Sets a replay up: which frames, which changes, and what stands in for each input."""

from __future__ import annotations

import math
from functools import partial
from typing import Callable, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import Observation, named, replaced, spaces_by_name
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.forecast.moments import STRETCHES, Stretch, stretches_of, thinned, with_those_before
from isaac_maskppo.explain.forecast.replay import Changes, has_memory
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.factors import Factor, build_factors, named_factors
from isaac_maskppo.sources.recordings.recording import Recording, Row
from isaac_maskppo.vision.disturbances import blanking
from isaac_maskppo.vision.reading import Footage

DONORS = 32  # frames
REMEMBERED_STEPS = 200  # of an episode, for a policy that must see every one
USUAL_PIXELS = 400 * 128 * 128  # in all the frames together
LEAST_FRAMES = 96
MOST_FRAMES = 400


class Setting(NamedTuple):
    stretches: list[Stretch]
    factors: dict[str, Factor]
    skipped: dict[str, str]  # why, by factor
    is_constant: dict[str, bool]  # by input
    changes: Changes  # the factors, and each input `without`


def without(name: str) -> str:
    return f"without {name}"


def set_up(
    inspection: Inspection, factors: Sequence[str] | None, episodes: int | None, frames: int | None, steps: int | None
) -> Setting:
    """`inspection` is opened on a recording. Each None stands for a default."""
    recording = inspection.task
    assert isinstance(recording, Recording)
    names = named_factors(inspection, factors)
    remembers = has_memory(inspection.steady_agent, recording.first_row().obs)
    most = steps or (REMEMBERED_STEPS if remembers and len(recording.lengths) > 1 else None)
    stretches = stretches_of([min(length, most or length) for length in recording.lengths], episodes or STRETCHES)
    footage = _footage(recording, thinned(stretches, DONORS))
    inspection.observe(footage, names)
    built, skipped = build_factors(inspection, names, bool(factors))
    if not remembers:
        pixels = sum(math.prod(camera.size) for camera in inspection.grids)
        stretches = thinned(stretches, frames or min(MOST_FRAMES, max(LEAST_FRAMES, USUAL_PIXELS // pixels)))
    changes = {name: factor.variant for name, factor in built.items()}
    is_constant = {}
    for name in spaces_by_name(recording.observation_space):
        donors = [named(obs)[name] for obs in footage.frames]
        is_constant[name] = all(torch.equal(donors[0], other) for other in donors)
        swapping = partial(_swapping, name, donors, inspection.seed)
        changes[without(name)] = partial(_of_rows, partial(blanking, name) if is_constant[name] else swapping)
    return Setting(stretches, built, skipped, is_constant, changes)


def _footage(recording: Recording, stretches: Sequence[Stretch]) -> Footage:
    rows = {(row.episode, row.step): row.obs for row in recording.rows(with_those_before(stretches, 1))}
    chosen = [(one.episode, step) for one in stretches for step in one.steps]
    steps = [(rows[episode, step - 1], rows[episode, step]) for episode, step in chosen if step]
    return Footage([rows[moment] for moment in chosen], steps)


def _of_rows(make: Callable[[], Intervention]) -> Callable[[Row, int], Observation]:
    edit = make()
    return lambda row, time: edit(row.obs, torch.tensor([time]))


def _swapping(name: str, donors: Sequence[Tensor], seed: int) -> Intervention:
    """That input comes from any other frame."""
    random = np.random.default_rng(seed)

    def intervene(obs: Observation, time: Tensor) -> Observation:
        return replaced(obs, {name: donors[int(random.integers(len(donors)))]})

    return intervene
