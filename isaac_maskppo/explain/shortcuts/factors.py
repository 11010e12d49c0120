"""Which changes can be tried on a policy's task, and how each is played or shown in a recording."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Callable, Mapping, NamedTuple, Optional, Sequence

import numpy as np
import torch

from isaac_maskppo.contracts.errors import UserError, suggestion, warn
from isaac_maskppo.contracts.factor import Factor, as_factor, by_name
from isaac_maskppo.contracts.observation import Camera, Observation
from isaac_maskppo.contracts.task import Varied
from isaac_maskppo.explain.camera import RawCamera
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.trials import Condition
from isaac_maskppo.sources.recordings.recording import Row
from isaac_maskppo.vision.disturbances import DELAY, GENERAL, Delay, Disturbance, disturbance_of, light_of
from isaac_maskppo.vision.surface import Surface

REGION_COLOUR = np.array([255, 0, 255])
REGIONS_SHOWN = 4  # frames


class Change(NamedTuple):
    """A factor that is ready to be tried."""

    name: str  # the factor's. One that is tried on each camera apart has a change for each
    in_words: Callable[[float], str]  # at a strength
    at: Callable[[float], Condition]  # the way to play it, at a strength
    advice: str  # the setting that trains the dependence away
    training_name: Optional[str]  # as the remedy calls it. None if no command can train on it
    is_graded: bool = False
    on_a_row: Optional[Callable[[Row], Observation]] = None  # of a recording, if it is a change at the camera

    @property
    def description(self) -> str:
        return self.in_words(1.0)

    @property
    def condition(self) -> Condition:
        return self.at(1.0)

    def variant(self) -> Callable[[Row, int], Observation]:
        """A new function that changes a recording's rows in order. It also takes the steps since any were left out."""
        on_a_row, edit = self.on_a_row, self.condition.edit()
        if on_a_row:
            return lambda row, time: on_a_row(row)
        assert edit is not None, "a recording has no settings of its own to change"
        return lambda row, time: edit(row.obs, torch.tensor([time]))


class Changes(NamedTuple):
    ready: dict[str, Change]  # by a name of each one's own
    skipped: dict[str, str]  # why, by factor
    regions: dict[str, np.ndarray]  # by caption, (H, W, 3) uint8: some frames with the surface marked

    def worst(self, harm: Callable[[str], float]) -> dict[str, str]:
        """For each factor, the name of its change that does the most harm."""
        return {self.ready[key].name: key for key in sorted(self.ready, key=harm)}


def named_factors(inspection: Inspection, wanted: Sequence[str | Factor] | None) -> dict[str, str | Factor]:
    """The factors by name, and by default all of ours. A name that this task does not have is refused."""
    task = inspection.task
    known = [*GENERAL, *(task.factors() if isinstance(task, Varied) else ())]
    factors = by_name(map(as_factor, wanted or known))
    for name, factor in factors.items():
        if isinstance(factor, str) and name not in known:
            raise UserError(f"There is no factor {name} here.{suggestion(name, known)} Choose from {known}.")
        if isinstance(factor, Factor) and name in known:
            raise UserError(f"One of our factors is called {name}. Give yours another name.")
    return factors


def build_factors(
    inspection: Inspection,
    factors: Mapping[str, str | Factor],
    were_asked_for: bool,
    others: Mapping[str, Inspection] = {},
) -> Changes:
    """Readies those that apply. The inspection must have observed some play. `others` is from `opened_factors`."""
    task, at_camera = inspection.task, _AtTheCamera(inspection)
    own = task.factors() if isinstance(task, Varied) else {}
    ready, skipped = {}, {}
    for name, factor in factors.items():
        if isinstance(task, Varied) and name in own:
            ready[name] = Change(name, _of_the_task, partial(_varying, task, name), own[name], name, is_graded=True)
        elif isinstance(factor, Factor) and name in others:
            elsewhere = Condition(name, setting=partial(inspection.playing_in, others[name]))
            ready[name] = _ungraded(name, factor.description, elsewhere, "train in that environment too", None)
        elif name == DELAY:
            ready[name] = _ungraded(
                name, "observations one step late", Condition(name, edit=Delay), "augment=[delay]", name
            )
        elif reason := at_camera.why_not(disturbance_of(factor)):
            skipped[name] = reason
        else:
            ready.update(at_camera.changes(name, factor))
    if not ready:
        name, reason = next(iter(skipped.items()))
        raise UserError(f"{name} cannot be tried, since {reason}. Name other factors, or correct the setup.")
    for name in skipped if were_asked_for else ():
        warn(f"{name} is left out, since {skipped[name]}.")
    if inspection.subject.told.surface is not None and "surfaces" not in vars(at_camera):
        warn("surface has no effect without the factor surface or distractor.")
    return Changes(ready, skipped, at_camera.regions())


def opened_factors(
    inspection: Inspection, options: PlayOptions, factors: Sequence[object], stack: ExitStack
) -> dict[str, Inspection]:
    """Opens the policy in each factor that is an environment, until `stack` closes."""
    others = {}
    for factor in factors:
        if isinstance(factor, Factor) and factor.env is not None:
            subject = replace(inspection.subject, env=factor.env, segmentation=None)
            steps = getattr(inspection.task, "step_limit", None)
            others[factor.name] = stack.enter_context(
                Inspection.opened(subject, options, inspection.task.num_envs, steps)
            )
    return others


def _ungraded(name: str, description: str, condition: Condition, advice: str, training_name: str | None) -> Change:
    return Change(name, lambda strength: description, lambda strength: condition, advice, training_name)


def _of_the_task(strength: float) -> str:
    return f"the task's own, at {'full strength' if strength == 1 else f'strength {strength:g}'}"


def _varying(task: Varied, name: str, strength: float) -> Condition:
    return Condition(f"{name} at {strength}", setting=partial(task.varying, name, strength))


class _AtTheCamera:
    """Makes changes of the raw pictures. It looks for their surface only if a change needs that."""

    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection
        self._raw = RawCamera.of(inspection)

    @cached_property
    def _sample(self) -> list[Observation]:
        return self._raw.sample(self._inspection)

    @cached_property
    def surfaces(self) -> dict[str, Surface]:
        return self._raw.surfaces(self._inspection, self._sample)

    def why_not(self, disturbance: Disturbance) -> str | None:
        if (reason := self._raw.why_not(disturbance)) or disturbance.needs != "surface":
            return reason
        lacking = [
            one.name for one in self._raw.cameras if disturbance.applies_to(one) and one.name not in self.surfaces
        ]
        return f"no surface is found reliably in “{lacking[0]}” (surface= says where it is)" if lacking else None

    def changes(self, name: str, factor: str | Factor) -> dict[str, Change]:
        """One change, except that a camera is bumped by itself."""
        cameras = self._raw.cameras
        if name != "viewpoint" or len(cameras) == 1:
            return {name: self._change(name, name, factor, cameras)}
        keys = {f"{name} of {camera.name}": camera for camera in cameras}
        return {key: self._change(key, name, factor, [camera], f", in “{camera.name}”") for key, camera in keys.items()}

    def regions(self) -> dict[str, np.ndarray]:
        pictures = {}
        for camera in (one for one in self._raw.cameras if one.name in vars(self).get("surfaces", ())):
            surface, marked = self.surfaces[camera.name], []
            for obs in self._sample[:: max(1, len(self._sample) // REGIONS_SHOWN)][:REGIONS_SHOWN]:
                inside, picture = surface.in_frames(light_of(camera, obs), obs)[-1].cpu().numpy(), camera.shown(obs, 0)
                marked.append(np.where(inside[..., None], (picture + REGION_COLOUR) // 2, picture).astype(np.uint8))
            pictures[f"The surface in “{camera.name}”, {surface.source}, in magenta"] = np.concatenate(marked, 1)
        return pictures

    def _change(self, key: str, name: str, factor: str | Factor, cameras: Sequence[Camera], where: str = "") -> Change:
        disturbance, raw = disturbance_of(factor), self._raw
        on = partial(disturbance.on, cameras, surfaces=self.surfaces if disturbance.needs == "surface" else {})
        training_name = factor if isinstance(factor, str) else factor.source
        return Change(
            name,
            in_words=lambda strength: disturbance.in_words(strength) + where,
            at=lambda strength: raw.condition(key if strength == 1 else f"{key} at {strength}", on(strength)),
            advice=f"augment=[{training_name}]" if training_name else "give it to Augment",
            training_name=training_name,
            is_graded=disturbance.is_graded,
            on_a_row=partial(raw.seen, change=on(1.0)),
        )
