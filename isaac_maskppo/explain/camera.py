"""Makes a change at the camera: to the raw picture, beneath the wrappers that grey, resize, stack or scale it."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Callable, NamedTuple, Sequence

import torch
from gymnasium import spaces

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import (
    Camera,
    Known,
    Observation,
    cameras_of,
    count_of,
    named,
    observation_rows,
    spaces_by_name,
)
from isaac_maskppo.contracts.setup_options import InputOptions, ObservationOptions
from isaac_maskppo.contracts.task import Edit, Editable, EditRequest, Intervention
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.trials import Condition
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.sources.environments.wrappers import Layer, Tap, are_alike, kept_as_they_are
from isaac_maskppo.sources.recordings.recording import Recording, Row
from isaac_maskppo.utils.random_numbers import Reservoir
from isaac_maskppo.vision.disturbances import CameraChange, Disturbance, light_of, looks_of
from isaac_maskppo.vision.pasting import pasting
from isaac_maskppo.vision.reading import Footage, read_inputs
from isaac_maskppo.vision.surface import Surface, find_surface

DARK, BRIGHT = (0.0, 0.4), (0.6, 1.0)  # of the range: the shades of two trial pictures
SAMPLED, SAMPLED_NUMBERS, SAMPLED_EPISODES = 32, 12_000_000, 4  # at most, to learn the surface from
NONE = torch.empty(0)
ABOVE_NOISE = 3  # times the difference that the same trial picture makes when it is shown twice


class RawCamera(NamedTuple):
    """The rawest pictures in reach from which all of a policy's cameras are made.

    A change is any function of a batch of raw frames and of their looks, which are numbers that last for an episode.
    It must keep no state, since it may be called for each environment apart, or more than once for a frame.
    """

    cameras: Sequence[Camera]
    tap: Callable[[CameraChange], Tap] | None = None  # in play, if wrappers lie between them and the policy
    recording: Recording | None = None  # likewise, on a recording

    @classmethod
    def of(cls, inspection: Inspection) -> RawCamera:
        """Finds them by showing trial pictures at resets. The inspection must have observed some play."""
        task, observed = inspection.task, inspection.setup.cameras
        if isinstance(task, Recording) and task.raw_space is not None:
            row = task.first_row()
            cameras = _feeding(observed, task.raw_space, row.raw[0], partial(task.changed, row))
            return cls(cameras, recording=task) if cameras else cls(observed)
        if isinstance(task, EnvironmentTask):
            for layer in task.layers[:-1]:
                with suppress(LookupError, ValueError, AssertionError):  # it takes codes, which trial pictures are not
                    if cameras := _feeding(observed, layer.space, layer.first, partial(_at_reset, task, layer)):
                        return cls(cameras, tap=partial(Tap, task.environments, layer))
        return cls(observed)

    def condition(self, name: str, change: CameraChange) -> Condition:
        """The way to play with `change`. A recording cannot be played, so there use `seen`."""
        if self.recording:
            return Condition(name)
        if self.tap:
            return Condition(name, setting=self.tap(change))
        return Condition(name, edit=partial(_with_looks, change))

    def seen(self, row: Row, change: CameraChange) -> Observation:
        """What the policy would have been given at that row of a recording, with `change`."""
        return self.recording.changed(row, change) if self.recording else change(row.obs, torch.tensor([row.episode]))

    def sample(self, inspection: Inspection) -> list[Observation]:
        """Some raw observations of one row each, from all through the episodes."""
        count = min(SAMPLED, max(2, SAMPLED_NUMBERS // sum(math.prod(camera.shape) for camera in self.cameras)))
        if self.recording:
            lengths = list(enumerate(self.recording.lengths))[:count]
            steps = {episode: range(0, length, math.ceil(length * len(lengths) / count)) for episode, length in lengths}
            return [row.raw[-1] for row in self.recording.rows(steps)]
        if not self.tap:
            return list(inspection.footage.frames[:: math.ceil(len(inspection.footage.frames) / count)])
        kept: Reservoir[Observation] = Reservoir(count, inspection.seed)

        def keep(obs: Observation, looks: torch.Tensor) -> Observation:
            if kept.wants_next():
                kept.keep(observation_rows(obs, [len(kept.items) % count_of(obs)]))
            return obs

        with self.tap(keep)():
            inspection.play(SAMPLED_EPISODES)
        return kept.items

    def surfaces(self, inspection: Inspection, seen: Sequence[Observation]) -> dict[str, Surface]:
        """By camera, for those whose surface can be found in the raw observations `seen`."""
        cameras = [camera for camera in self.cameras if camera.kind != "depth"]
        labels = [one.camera for one in inspection.setup.inputs.values() if one.camera and one.role == "labels"]
        # Whose they are is known only if there is one camera, and they must be as they are beneath the wrappers.
        labels = [
            one for one in labels if len(cameras) == 1 and named(seen[0]).get(one.name, NONE).shape[1:] == one.shape
        ]
        told = inspection.subject.told.surface
        found = {
            one.name: find_surface(one, [light_of(one, obs) for obs in seen], seen, told, labels) for one in cameras
        }
        return {name: surface for name, surface in found.items() if surface}

    def why_not(self, disturbance: Disturbance) -> str | None:
        """Why it cannot be tried as it would happen at the camera. None if it can."""
        cameras = [camera for camera in self.cameras if disturbance.applies_to(camera)]
        if not cameras:
            kinds = " and ".join(sorted({camera.kind for camera in self.cameras}))
            return f"the rawest pictures in reach are {kinds}" if kinds else "no input is a camera"
        for camera in cameras if disturbance.needs != "pixels" else ():
            if not camera.has_known_light:
                unknown = f"the rawest “{camera.name}” in reach is normalised, so its black and white are not known"
                return f"{unknown} (if you know them, give its range in inputs)"
        return None


def _with_looks(change: CameraChange) -> Intervention:
    """Gives each episode of a play its own look."""
    episodes = torch.zeros((), dtype=torch.long)

    def intervene(obs: Observation, time: torch.Tensor) -> Observation:
        nonlocal episodes
        episodes = episodes + (time == 0)
        return change(obs, looks_of(torch.arange(len(time)), episodes))

    return intervene


def requested_edit(inspection: Inspection, request: EditRequest) -> Edit:
    """The task's own edit, or else a patch that is pasted into the first camera's picture."""
    task = inspection.task
    if isinstance(task, Editable) and (request.kind != "paste" or EditRequest("paste") in task.default_edits()):
        return task.edit(request)
    if request.kind != "paste":
        raise UserError(f"edit.kind={request.kind} is for our grasping tasks. Here, use paste.")
    limit = getattr(task, "step_limit", None) or getattr(task, "max_episode_length", math.inf)
    if (request.step or 0) >= limit:
        raise UserError(f"edit.step={request.step} is past the {limit} steps that an episode lasts here. Lower it.")
    return pasting(next(iter(inspection.setup.cameras or inspection.grids)), request)


def _at_reset(task: EnvironmentTask, layer: Layer, change: CameraChange) -> Observation:
    with kept_as_they_are(*task.environments), Tap(task.environments, layer, change)():
        task.begin_evaluation(0, 1)
        return observation_rows(task.reset()["obs"], [0])


def _feeding(
    observed: Sequence[Camera], space: spaces.Space, first: Observation, see: Callable[[CameraChange], Observation]
) -> list[Camera]:
    """The pictures in `space` that the `observed` cameras are made from, going by what `see` gives under a change.

    There are none unless every camera is made from them, and some camera is not just a copy.
    """
    pictures = _cameras_in(space, first, observed)
    if not pictures or not observed:
        return []
    showing = partial(_showing, pictures, first)
    dark, again = see(showing(None)), see(showing(None))
    shown = named(showing(None)(first, torch.zeros(1))).values()
    if all(any(are_alike(named(dark)[camera.name], part) for part in shown) for camera in observed):
        return []

    def difference(camera: Camera, obs: Observation) -> float:
        return float((camera.floats(obs) - camera.floats(dark)).abs().mean())

    fed = {}
    for picture in pictures:
        bright = see(showing(picture))
        fed[picture] = {one for one in observed if difference(one, bright) > ABOVE_NOISE * difference(one, again)}
    return [one for one in pictures if fed[one]] if set().union(*fed.values()) == set(observed) else []


def _showing(pictures: Sequence[Camera], first: Observation, bright: Camera | None) -> CameraChange:
    """Puts dark speckles in the place of each picture, but bright ones in the place of `bright`."""

    def change(obs: Observation, looks: torch.Tensor) -> Observation:
        for camera in pictures:
            black, white = camera.range_of(camera.floats(first))
            least, most = BRIGHT if camera is bright else DARK
            speckles = torch.rand(camera.channels, *camera.size, generator=torch.Generator().manual_seed(0))
            images = black + (white - black) * (least + (most - least) * speckles)
            obs = camera.write(obs, images.expand(count_of(obs), -1, -1, -1).to(camera.read(obs).device))
        return obs

    return change


def _cameras_in(space: spaces.Space, first: Observation, observed: Sequence[Camera]) -> list[Camera]:
    """Reads the cameras of a raw observation. What is known of the policy's own counts for their namesakes."""
    pictures = {camera.name: camera for camera in cameras_of(space)}
    told = {}
    for name, part in spaces_by_name(space).items():
        namesakes = [one for one in observed if one.name == name]
        if namesakes and part.shape == (math.prod(namesakes[0].shape),):  # it is flattened
            told[name] = InputOptions(role="camera", shape=list(namesakes[0].shape), channels=namesakes[0].kind)
        elif name in pictures:
            kinds = [one.kind for one in namesakes or observed if one.depth == pictures[name].own_axis]
            is_camera = namesakes and isinstance(space, spaces.Dict)
            told[name] = InputOptions(role="camera" if is_camera else None, channels=next(iter(kinds), None))
    readings = read_inputs(space, Footage([first]), ObservationOptions(inputs=told), Known()).values()
    return [one.camera for one in readings if one.camera and one.role == "camera"]
