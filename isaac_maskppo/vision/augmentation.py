"""The changes of `shortcuts`, for training: each episode draws its own strengths."""

from __future__ import annotations

import math
from functools import partial
from typing import ContextManager, Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.factor import Factor, as_factor, by_name
from isaac_maskppo.contracts.observation import (
    LEAST_SIDE,
    Camera,
    Known,
    Observation,
    count_of,
    named,
    observation_rows,
    replaced,
    spaces_by_name,
)
from isaac_maskppo.contracts.setup_options import ObservationOptions
from isaac_maskppo.utils.machine import reads_are_free
from isaac_maskppo.utils.random_numbers import Reservoir, seeded
from isaac_maskppo.vision.disturbances import DELAY, GENERAL, OF_THE_SCENE, changed, disturbance_of, light_of, scene_of
from isaac_maskppo.vision.reading import Footage, Reading, read_inputs, require_no_doubt
from isaac_maskppo.vision.scene import LOOKS
from isaac_maskppo.vision.surface import Surface, find_surface

SPARED = 0.5  # the chance that an episode goes without each change, so that the plain score holds
GREY_SPARED = 0.75  # grey hides what the other changes of colour would teach
SURFACE_FRAMES = 24
RELEARNED_AT = (0, 16, 256, 2048)  # steps
CACHED_NUMBERS = 400_000  # a CPU is far quicker on as many at a time as fit its cache


def known_factors(factors: Sequence[object]) -> list[object]:
    """Checks their names, and puts them in the order that they are made, the user's first. It imports nothing."""
    own = [one for one in factors if callable(one) or isinstance(one, Factor) or ":" in str(one)]
    names = [str(as_factor(one)) for one in factors if one not in own]
    for name in names:
        if name not in GENERAL:
            raise UserError(
                f"There is no augmentation {name}.{suggestion(name, GENERAL)} Choose from {', '.join(GENERAL)}. "
                "The grasping scene's own are under task.randomize."
            )
    return [*own, *(name for name in GENERAL if name in names)]


class Augmentation:
    """Changes the observations of several environments. Its own random numbers follow from `seed` and `steps`."""

    def __init__(
        self,
        factors: Sequence[object],
        space: spaces.Space,
        seed: int,
        told: ObservationOptions,
        known: Known,
    ) -> None:
        """It changes only the pictures whose role is `camera`, going by `told`, `known` and the first frames."""
        self.seed, self.steps = seed, 0
        self._space, self._told, self._known = space, told, known
        chosen = by_name([as_factor(one) for one in known_factors(factors)])
        self._factors = list(chosen)
        self._of_pictures = {name: disturbance_of(one) for name, one in chosen.items() if one != DELAY}
        parts = spaces_by_name(space)
        pictures = [name for name, part in parts.items() if math.prod(part.shape or ()) >= LEAST_SIDE**2]
        if self._of_pictures and not pictures:
            raise UserError(f"{self._factors[0]} changes pictures, and the observation has none: {space}.")
        told.check_names(parts, pictures)
        self._cameras: list[Camera] = []
        self._strengths: dict[str, Tensor] = {}  # (N, steps of the change), and 0 where it is spared
        self._last: Mapping[str, Tensor] = {}
        self._looks = torch.zeros(0, dtype=torch.long)  # (N,), for changes of the scene
        self._labels: list[Camera] = []
        self._surfaces: dict[str, Surface] = {}
        self._seen: Reservoir[Observation] = Reservoir(SURFACE_FRAMES, 0)
        self._steps_seen = 0 if any(one.needs == "surface" for one in self._of_pictures.values()) else math.inf

    def begin(self, obs: Observation, means: Mapping[str, tuple[float, ...]] | None = None) -> Observation:
        """Changes the first observations of all environments, and draws their strengths."""
        if self._of_pictures and not self._cameras:
            self._read(obs, means or {})
        self._strengths = {}
        self._remember(obs)
        return self._changed(obs, torch.ones(count_of(obs), dtype=torch.bool, device=_device_of(obs)))

    def step(self, obs: Observation, starts: Tensor) -> Observation:
        """Changes a step's observations. `starts` (N,) marks those that are an episode's first."""
        self.steps += 1
        if not self._strengths:  # the environment was reset before it was wrapped, or needs no reset
            return self.begin(obs)
        result = self._changed(obs, starts.to(_device_of(obs)).bool())
        self._remember(obs)
        return result

    def ending(self, obs: Observation) -> Observation:
        """Changes the observations that episodes ended in. Call it before the `step` that begins the next ones."""
        if not self._strengths:
            return self.begin(obs)
        return self._changed(obs, torch.zeros(count_of(obs), dtype=torch.bool, device=_device_of(obs)))

    def restart(self, rows: Tensor) -> None:
        """Draws new strengths for the environments `rows` (K,), which were reset between steps."""
        if self._strengths and len(rows):
            self.steps += 1
            some = next(iter(self._strengths.values()))
            starts = torch.zeros(len(some), dtype=torch.bool, device=some.device)
            starts[rows.to(some.device)] = True
            with self._seeded():
                self._draw(starts)

    def _seeded(self) -> ContextManager[None]:
        return seeded(int(np.random.SeedSequence([self.seed, self.steps]).generate_state(1)[0]))

    def _remember(self, obs: Observation) -> None:
        if DELAY in self._factors:
            self._last = {name: part.clone() for name, part in named(obs).items()}

    def _read(self, obs: Observation, means: Mapping[str, tuple[float, ...]]) -> None:
        readings = read_inputs(self._space, Footage([obs]), self._told, self._known._replace(means=means))
        pictures = [one for one in readings.values() if one.camera]
        cameras = [self._with_doubts_that_matter(one, obs, len(pictures)) for one in pictures if one.role == "camera"]
        require_no_doubt(cameras)
        self._cameras = [one.camera for one in cameras if one.camera]
        if len(cameras) == 1:
            self._labels = [one.camera for one in pictures if one.camera and one.role == "labels"]
        for name, change in self._of_pictures.items():
            if not any(map(change.applies_to, self._cameras)):
                kinds = {one.camera.kind if one.role == "camera" else one.role for one in pictures if one.camera}
                what = f"the pictures are {' and '.join(sorted(kinds))}" if kinds else "there is no picture"
                raise UserError(
                    f"{name} would change nothing, since {what}. Leave it out, or correct that with inputs."
                )

    def _with_doubts_that_matter(self, reading: Reading, obs: Observation, pictures: int) -> Reading:
        """Adjusts a reading's doubts to a first frame, which may be dark, and whose stacked frames are all alike."""
        camera = reading.camera
        assert camera is not None
        if reading.rivals.get("role") == "goal" or pictures == 1:  # changing a stored picture too does no harm
            reading = reading.without_doubt("role")
        is_stated = reading.origins["channels"] == "user" or camera.name in self._known.unstacked
        if not is_stated and camera.in_colour and len(camera.shape) < 4:
            first, second = camera.floats(obs)[:, :2].unbind(1)
            reading = reading.with_doubt("channels", "grey") if first.equal(second) else reading
        matters = camera.kind == "rgbd" or any(one.needs == "colour" for one in self._of_pictures.values())
        return reading if matters else reading.without_doubt("channels")

    def _learn_surfaces(self, obs: Observation) -> None:
        """Finds each camera's surface in the first frames, and again at `RELEARNED_AT`, as more have been seen."""
        for row in range(count_of(obs)) if self._steps_seen == 0 else [self.steps % count_of(obs)]:
            if self._seen.wants_next():
                self._seen.keep(observation_rows(obs, [row]))
        for camera in self._cameras if self._steps_seen in RELEARNED_AT else ():
            seen = self._seen.items
            frames = [light_of(camera, one) for one in seen]
            if found := camera.kind != "depth" and find_surface(camera, frames, seen, self._told.surface, self._labels):
                self._surfaces[camera.name] = found._replace(free=found.free.to(_device_of(obs)))
        if not self._surfaces:
            raise UserError("No table or background can be found in the first frames. Say where it is with surface=.")
        self._steps_seen += 1

    def _changed(self, obs: Observation, starts: Tensor) -> Observation:
        if self._steps_seen <= RELEARNED_AT[-1]:
            self._learn_surfaces(obs)
        with self._seeded():
            if not reads_are_free(starts.device) or starts.any():
                self._draw(starts)
            if DELAY in self._factors:
                late = (self._strengths[DELAY][:, 0] > 0) & ~starts
                parts = named(obs).items()
                obs = replaced(obs, {name: _by_row(late, self._last[name], part) for name, part in parts})
            for camera in self._cameras if self._of_pictures else ():
                obs = replaced(obs, {camera.name: self._of_camera(camera, obs)})
        return obs

    def _draw(self, starts: Tensor) -> None:
        for name in self._factors:
            one = self._of_pictures.get(name)
            (least, most), count = (one.trained, len(one.steps)) if one else ((1, 1), 1)
            draws = torch.rand(len(starts), 1 + count, device=starts.device)
            spared = GREY_SPARED if name == "grey" else SPARED
            fresh = (least + (most - least) * draws[:, 1:]) * (draws[:, :1] >= spared)
            self._strengths[name] = _by_row(starts, fresh, self._strengths.get(name, fresh))
        looks = (
            torch.randint(LOOKS, starts.shape, device=starts.device)
            if self._of_pictures.keys() & OF_THE_SCENE
            else 0 * starts.long()
        )
        self._looks = _by_row(starts, looks, self._looks if len(self._looks) == len(looks) else looks)

    def _of_camera(self, camera: Camera, obs: Observation) -> Tensor:
        pictures, surface = named(obs)[camera.name], self._surfaces.get(camera.name)
        changes = {name: one for name, one in self._of_pictures.items() if surface or one.needs != "surface"}
        names = [name for name, one in changes.items() if one.applies_to(camera)]
        of_depth = [name for name in names if changes[name].needs == "pixels"]
        place = self._cameras.index(camera)  # so that two cameras are not turned alike

        def of_rows(part: Tensor, rows: Tensor | slice) -> Tensor:
            labels = {one.name: named(obs)[one.name][rows] for one in self._labels if surface}
            of_frames = partial(self._of_frames, rows, self._looks[rows] + place, labels)
            of_light, of_rest = partial(of_frames, names, surface), partial(of_frames, of_depth, None)
            return named(changed({camera.name: part}, camera, of_light, of_rest))[camera.name]

        if not names or not reads_are_free(pictures.device) or pictures.dtype == torch.uint16:  # torch cannot index it
            return of_rows(pictures, slice(None))
        result = pictures.clone()
        rows = torch.cat([self._strengths[name] for name in names], 1).any(1).nonzero().flatten()
        for some in rows.split(max(1, CACHED_NUMBERS // pictures[0].numel())) if len(rows) else ():
            fresh = of_rows(pictures.index_select(0, some), some)
            # Interleaving the channels is far quicker by `stack` than by a copy.
            result.index_copy_(0, some, torch.stack(fresh.unbind(-1), -1) if camera.channels_last else fresh)
        return result

    def _of_frames(
        self,
        rows: Tensor | slice,
        looks: Tensor,
        labels: Observation,
        names: Sequence[str],
        surface: Surface | None,
        frames: Tensor,
    ) -> Tensor:
        """Makes the changes `names` to the single frames of `rows`. A stack's frames have their episode's strengths."""
        scene = scene_of(frames, looks, labels, surface)
        for name in names:
            change, strengths = self._of_pictures[name].change, self._strengths[name][rows]
            strengths = strengths.repeat_interleave(len(frames) // len(strengths), 0)
            if not reads_are_free(frames.device) or (used := strengths.any(1)).all():
                frames = change(frames, strengths, scene).clamp_(0, 1)
            elif len(some := used.nonzero().flatten()):
                fresh = change(frames.index_select(0, some), strengths[some], scene.rows(some))
                frames.index_copy_(0, some, fresh.clamp_(0, 1))
        return frames


def _device_of(obs: Observation) -> torch.device:
    return next(iter(named(obs).values())).device


def _by_row(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (other.dim() - 1)), chosen, other)
