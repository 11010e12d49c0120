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
from isaac_maskppo.contracts.observation import (
    LEAST_SIDE,
    Camera,
    Known,
    Observation,
    count_of,
    named,
    replaced,
    spaces_by_name,
)
from isaac_maskppo.contracts.setup_options import ObservationOptions
from isaac_maskppo.utils.machine import reads_are_free
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.vision.disturbances import DELAY, DISTURBANCES, GENERAL, changed, spelled
from isaac_maskppo.vision.reading import Footage, Reading, read_inputs, require_no_doubt

SPARED = 0.5  # the chance that an episode goes without each change, so that the plain score holds
GREY_SPARED = 0.75  # grey hides what the other changes of colour would teach
CACHED_NUMBERS = 400_000  # a CPU is far quicker on as many at a time as fit its cache


def known_factors(factors: Sequence[str]) -> list[str]:
    """In the order that they are made."""
    names = [spelled(str(name)) for name in factors]
    for name in names:
        if name not in GENERAL:
            raise UserError(
                f"There is no augmentation {name}.{suggestion(name, GENERAL)} Choose from {', '.join(GENERAL)}. "
                "The grasping scene's own are under task.randomize."
            )
    return [name for name in GENERAL if name in names]


class Augmentation:
    """For environments side by side. Its random numbers follow from `seed` and `steps`, and are nobody else's."""

    def __init__(
        self,
        factors: Sequence[str],
        space: spaces.Space,
        seed: int,
        told: ObservationOptions,
        known: Known,
    ) -> None:
        """It changes only the pictures whose role is `camera`, going by `told`, `known` and the first frames."""
        self.seed, self.steps = seed, 0
        self._space, self._told, self._known = space, told, known
        self._factors = known_factors(factors)
        self._of_pictures = [name for name in self._factors if name != DELAY]
        parts = spaces_by_name(space)
        pictures = [name for name, part in parts.items() if math.prod(part.shape or ()) >= LEAST_SIDE**2]
        if self._of_pictures and not pictures:
            raise UserError(f"{self._of_pictures[0]} changes pictures, and the observation has none: {space}.")
        told.check_names(parts, pictures)
        self._cameras: list[Camera] = []
        self._strengths: dict[str, Tensor] = {}  # (N, steps of the change), and 0 where it is spared
        self._last: Mapping[str, Tensor] = {}

    def begin(self, obs: Observation, means: Mapping[str, tuple[float, ...]] | None = None) -> Observation:
        """For the first observations of all environments."""
        if self._of_pictures and not self._cameras:
            self._read(obs, means or {})
        self._strengths = {}
        self._remember(obs)
        return self._changed(obs, torch.ones(count_of(obs), dtype=torch.bool, device=_device_of(obs)))

    def step(self, obs: Observation, starts: Tensor) -> Observation:
        """`starts` (N,) marks the observations that are an episode's first."""
        self.steps += 1
        if not self._strengths:  # the environment was reset before it was wrapped, or needs no reset
            return self.begin(obs)
        result = self._changed(obs, starts.to(_device_of(obs)).bool())
        self._remember(obs)
        return result

    def ending(self, obs: Observation) -> Observation:
        """For the observations that episodes ended in. It comes before the `step` that begins the next ones."""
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
        for name in self._of_pictures:
            if not any(map(DISTURBANCES[name].applies_to, self._cameras)):
                kinds = {one.camera.kind if one.role == "camera" else one.role for one in pictures if one.camera}
                what = f"the pictures are {' and '.join(sorted(kinds))}" if kinds else "there is no picture"
                raise UserError(
                    f"{name} would change nothing, since {what}. Leave it out, or correct that with inputs."
                )

    def _with_doubts_that_matter(self, reading: Reading, obs: Observation, pictures: int) -> Reading:
        """A first frame shows less than play does. It may be dark, and a stack's frames are all alike."""
        camera = reading.camera
        assert camera is not None
        if reading.rivals.get("role") == "goal" or pictures == 1:  # changing a stored picture too does no harm
            reading = reading.without_doubt("role")
        if not any(DISTURBANCES[name].needs == "colour" for name in self._of_pictures):
            return reading if camera.kind == "rgbd" else reading.without_doubt("channels")
        is_stated = reading.origins["channels"] == "user" or camera.name in self._known.unstacked
        if is_stated or not camera.in_colour or len(camera.shape) == 4:
            return reading
        first, second = camera.floats(obs)[:, :2].unbind(1)
        return reading.with_doubt("channels", "grey") if first.equal(second) else reading

    def _changed(self, obs: Observation, starts: Tensor) -> Observation:
        with self._seeded():
            if not reads_are_free(starts.device) or starts.any():
                self._draw(starts)
            if DELAY in self._factors:
                late = (self._strengths[DELAY][:, 0] > 0) & ~starts
                parts = named(obs).items()
                obs = replaced(obs, {name: _by_row(late, self._last[name], part) for name, part in parts})
            for camera in self._cameras if self._of_pictures else ():
                obs = replaced(obs, {camera.name: self._of_camera(camera, named(obs)[camera.name])})
        return obs

    def _draw(self, starts: Tensor) -> None:
        for name in self._factors:
            one = DISTURBANCES.get(name)
            (least, most), count = (one.trained, len(one.steps)) if one else ((1, 1), 1)
            draws = torch.rand(len(starts), 1 + count, device=starts.device)
            spared = GREY_SPARED if name == "grey" else SPARED
            fresh = (least + (most - least) * draws[:, 1:]) * (draws[:, :1] >= spared)
            self._strengths[name] = _by_row(starts, fresh, self._strengths.get(name, fresh))

    def _of_camera(self, camera: Camera, pictures: Tensor) -> Tensor:
        names = [name for name in self._of_pictures if DISTURBANCES[name].applies_to(camera)]
        of_depth = [name for name in names if DISTURBANCES[name].needs == "pixels"]

        def of_rows(part: Tensor, rows: Tensor | slice) -> Tensor:
            changes = (partial(self._of_frames, chosen, rows) for chosen in (names, of_depth))
            return named(changed({camera.name: part}, camera, *changes))[camera.name]

        if not names or not reads_are_free(pictures.device) or pictures.dtype == torch.uint16:  # torch cannot index it
            return of_rows(pictures, slice(None))
        result = pictures.clone()
        rows = torch.cat([self._strengths[name] for name in names], 1).any(1).nonzero().flatten()
        for some in rows.split(max(1, CACHED_NUMBERS // pictures[0].numel())) if len(rows) else ():
            fresh = of_rows(pictures.index_select(0, some), some)
            # Interleaving the channels is far quicker by `stack` than by a copy.
            result.index_copy_(0, some, torch.stack(fresh.unbind(-1), -1) if camera.channels_last else fresh)
        return result

    def _of_frames(self, names: Sequence[str], rows: Tensor | slice, frames: Tensor) -> Tensor:
        """The frames of a stack have their episode's strengths."""
        for name in names:
            strengths = self._strengths[name][rows]
            strengths = strengths.repeat_interleave(len(frames) // len(strengths), 0)
            if not reads_are_free(frames.device) or (used := strengths.any(1)).all():
                frames = DISTURBANCES[name].change(frames, strengths).clamp_(0, 1)
            elif len(some := used.nonzero().flatten()):
                frames.index_copy_(
                    0, some, DISTURBANCES[name].change(frames.index_select(0, some), strengths[some]).clamp_(0, 1)
                )
        return frames


def _device_of(obs: Observation) -> torch.device:
    return next(iter(named(obs).values())).device


def _by_row(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (other.dim() - 1)), chosen, other)
