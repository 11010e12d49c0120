"""A video, a folder of frames or an `.npz` as a task of one episode, which the agent watches and cannot change."""

from __future__ import annotations

import itertools
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Callable, Generator, Iterable, Iterator, Mapping, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.checks import AS_IN_PLAY, Check, check
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import BARE, Camera, Observation, cameras_of
from isaac_maskppo.contracts.task import Budget, Info, Result
from isaac_maskppo.explain.adapters.arrays import as_tensor
from isaac_maskppo.explain.adapters.fitting import Fit, Fitter, Input
from isaac_maskppo.explain.adapters.media import (
    PICTURES,
    VIDEOS,
    StoredArray,
    Stream,
    frame_rate,
    frames_of,
    is_damaged,
    stored_arrays,
)
from isaac_maskppo.explain.evaluation import ScoredByReturn

SEGMENTATION = "segmentation"  # its name in an .npz
USUAL_FRAMES = 1000
USUAL_FPS = 10
RESHAPED = {"crop": "cropped to their middle", "pad": "padded with black", "stretch": "stretched"}


class Source(NamedTuple):
    """Of one part of the observation."""

    read: Callable[[], Stream]
    convert: Callable[[Iterable[np.ndarray]], Iterator[Tensor]]  # to observations of one row
    space: spaces.Box


def is_recording(name: object) -> bool:
    if not isinstance(name, (str, Path)):
        return False
    return isinstance(name, Path) or Path(name).is_dir() or name.lower().endswith((".npz", *VIDEOS))


class Recording(ScoredByReturn):
    """It is read afresh from each reset, and holds one frame at a time."""

    num_envs = 1
    backend = "a recording"
    budget = Budget(evaluated=1, explained=1, audited=1, distinct=1, side_by_side=1, watched_steps=None)
    action_space = spaces.Discrete(1)  # it takes no notice of them
    native_space: spaces.Space

    def __init__(
        self,
        path: Path,
        wanted: Mapping[str, Input] | None,
        steps: int | None,
        fixed: Mapping[str, Tensor],
        fit: Fit | None = None,
    ) -> None:
        """Pictures are fitted to the policy's `wanted` inputs. `fixed` has inputs that a recording may lack."""
        if not path.exists():
            raise UserError(f"There is no recording {path}. Give a video, a folder of frames or an .npz.")
        self.source = str(path)
        self.step_seconds = 1 / USUAL_FPS
        self.checks: list[Check] = []
        self._path = path
        self._wanted = wanted or {}
        self._open = [name for name in self._wanted if name not in fixed]
        self._fit = fit
        self._most = steps or USUAL_FRAMES
        self._limit_is_known = steps is not None
        self._fitters: dict[str, Fitter] = {}
        self._labels: Source | None = None
        self._sources = self._of_arrays() if path.suffix.lower() == ".npz" and path.is_file() else self._of_frames()
        self._fixed = {name: part[None] for name, part in fixed.items() if name not in self._sources}
        boxes = {name: source.space for name, source in self._sources.items()}
        boxes.update({name: _box(part.shape[1:], part.numpy().dtype) for name, part in self._fixed.items()})
        self.observation_space = boxes[BARE] if list(boxes) == [BARE] else spaces.Dict(list(boxes.items()))
        if not cameras_of(self.observation_space):
            raise UserError(f"{path} holds no pictures. Give an array of shape (frames, height, width, 3).")
        if fit and not any(fitter.reshapes for fitter in self._fitters.values()):
            warn(f"fit has no effect, since the frames of {path} have the policy's shape.")
        self._rows = self._read()

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        """There is only the one."""

    def reset(self) -> dict[str, Observation]:
        self._rows.close()
        self._rows = self._read()
        return self._observe(next(self._rows))

    def step(self, actions: Tensor) -> tuple[dict[str, Observation], Tensor, Tensor, Info]:
        row = next(self._rows, None)
        return self.reset() if row is None else self._observe(row), torch.zeros(1), torch.tensor([row is None]), {}

    def episode_record(self, info: Info, env: int) -> Result:
        return {"score": 0.0, "outcome": "recorded"}

    def close(self) -> None:
        self._rows.close()

    def _observe(self, row: dict[str, Tensor]) -> dict[str, Observation]:
        if (labels := row.pop(SEGMENTATION, None)) is not None:
            self._segments = {cameras_of(self.observation_space)[0].name: labels}
        parts = {**row, **self._fixed}
        return {"obs": parts if isinstance(self.observation_space, spaces.Dict) else parts[BARE]}

    def _read(self) -> Generator[dict[str, Tensor], None, None]:
        sources = {**self._sources, **({SEGMENTATION: self._labels} if self._labels else {})}
        with ExitStack() as files:
            rows = zip(*(one.convert(files.enter_context(closing(one.read()))) for one in sources.values()))
            for row in itertools.islice(rows, self._most):
                yield dict(zip(sources, row))
            if not self._limit_is_known and next(rows, None):
                self._limit_is_known = True
                self._note(f"Only the first {self._most:,} frames are used. game_steps sets how many.")

    def _note(self, text: str) -> None:
        warn(f"{self._path}: {text}")
        self.checks.append(check(AS_IN_PLAY, "assumed", text))

    def _of_frames(self) -> dict[str, Source]:
        name = self._only_input()
        source = self._fitted(name, partial(frames_of, self._path))
        if self._path.is_file():
            self.step_seconds = 1 / (frame_rate(self._path) or USUAL_FPS)
            if is_damaged(self._path):
                self._note("The video is damaged or cut off. Only the frames that can be read are used.")
        return {name: source}

    def _of_arrays(self) -> dict[str, Source]:
        path, arrays = self._path, stored_arrays(self._path)
        labels = arrays.pop(SEGMENTATION, None)
        given = self._matched(arrays)
        lengths = {array.shape[:1] for array in given.values()}
        if len(lengths) != 1 or not all(array.shape and all(array.shape) for array in given.values()):
            raise UserError(f"The arrays in {path} must each have a row for every frame. Save them again.")
        sources = {name: self._of_array(name, array) for name, array in given.items()}
        cameras = cameras_of(spaces.Dict([(name, source.space) for name, source in sources.items()]))
        if labels is not None and cameras:
            if len(labels.shape) != 3 or labels.shape[:1] not in lengths:
                raise UserError(f"The segmentation in {path} has shape {labels.shape}. Give (frames, height, width).")
            name, size = cameras[0].name, cameras[0].size
            fitter = self._fitters.get(name) or Fitter(name, Input(size), np.empty(labels.shape[1:]), "stretch")
            self._labels = Source(labels.rows, partial(map, fitter.labels), _box(size, np.dtype(np.uint8)))
            self.segment = lambda: self._segments
        return sources

    def _matched(self, arrays: Mapping[str, StoredArray]) -> Mapping[str, StoredArray]:
        """By the policy's names for them."""
        if self._open and set(self._open) <= set(arrays):
            return {name: array for name, array in arrays.items() if name in self._wanted}
        pictures = {name: array for name, array in arrays.items() if len(array.shape) > 3 or array.dtype == np.uint8}
        given = {"view": arrays["view"]} if "view" in pictures else pictures  # as `explain` writes them
        if len(given) == 1:
            return {self._only_input(): next(iter(given.values()))}
        if self._wanted:
            raise UserError(
                f"{self._path} holds {list(arrays)}, and the policy takes {list(self._wanted)}. Name them alike."
            )
        return arrays

    def _of_array(self, name: str, array: StoredArray) -> Source:
        wanted = self._wanted.get(name, Input(array.shape[1:]))
        camera = wanted.camera
        needs_scaling = camera and array.dtype == np.uint8 and wanted.dtype != np.uint8
        if array.shape[1:] != tuple(wanted.shape) or needs_scaling:
            if array.dtype != np.uint8 or len(array.shape) < 3:
                raise UserError(
                    f"{name} is {array.dtype} of shape {array.shape}. Give it as the policy takes it, or as uint8 "
                    "pictures."
                )
            return self._fitted(name, partial(_newest_frames, array))
        dtype = np.dtype(wanted.dtype if camera and wanted.dtype else array.dtype)
        space = _box(array.shape[1:], dtype)
        if camera:
            space = spaces.Box(camera.low, camera.high, camera.shape, dtype.type)

        def convert(rows: Iterable[np.ndarray]) -> Iterator[Tensor]:
            for row in rows:
                if camera:
                    _check_range(row, camera, dtype)
                yield as_tensor(row.astype(dtype))[None]

        self.checks.append(check(AS_IN_PLAY, "holds" if wanted.dtype else "assumed", f"“{name}” is given as it is."))
        return Source(array.rows, convert, space)

    def _fitted(self, name: str, read: Callable[[], Stream]) -> Source:
        with closing(read()) as frames:
            first = next(frames, None)
        if first is None:
            raise UserError(f"{self._path} holds no frames. Give a video, or a folder of {', '.join(PICTURES)} files.")
        wanted = self._wanted.get(name)
        self._fitters[name] = fitter = Fitter(name, wanted, first, self._fit)
        given = (
            f"“{name}” goes {fitter.change} pixels, with values from {fitter.camera.low:g} to {fitter.camera.high:g}"
        )
        if wanted and wanted.dtype:
            self.checks.append(check(AS_IN_PLAY, "repaired", f"{given}, as the policy takes it."))
        else:
            self.checks.append(check(AS_IN_PLAY, "assumed", f"{given}. No environment says what range it takes."))
        if fitter.reshapes and self._fit:
            self.checks.append(check(AS_IN_PLAY, "holds", f"Its frames are {RESHAPED[fitter.fit]}, as you said."))
        elif fitter.reshapes:
            self._note(
                f"To go {fitter.change}, its frames are {RESHAPED[fitter.fit]}. If the policy's own were not, set "
                "fit to stretch or pad."
            )
        return Source(read, fitter.observations, fitter.space)

    def _only_input(self) -> str:
        if len(self._open) > 1:
            raise UserError(
                f"The policy takes {self._open}, and {self._path} is one camera. Give an .npz with all of them."
            )
        return self._open[0] if self._open else BARE


def _newest_frames(array: StoredArray) -> Stream:
    """(H, W, 3) uint8."""
    camera = Camera(BARE, array.shape[1:])
    with closing(array.rows()) as rows:
        for row in rows:
            newest = camera.read(as_tensor(row)[None])[0, -camera.depth :]
            yield newest.expand(3, -1, -1).permute(1, 2, 0).numpy()


def _check_range(row: np.ndarray, camera: Camera, dtype: np.dtype) -> None:
    light = camera.floats({camera.name: as_tensor(row)[None]})[0, -camera.depth :][:3]
    low, high = float(light.min()), float(light.max())
    are_fractions = bool((light != light.round()).any())
    if (
        low < camera.low
        or high > camera.high
        or (are_fractions and (dtype.kind != "f" or high <= 1 < camera.high < np.inf))
    ):
        raise UserError(
            f"The recording's “{camera.name}” goes from {low:g} to {high:g}, and the policy takes {dtype} from "
            f"{camera.low:g} to {camera.high:g}. Save it so, or as uint8 pictures."
        )


def _box(shape: tuple[int, ...], dtype: np.dtype) -> spaces.Box:
    if dtype.kind == "u":
        return spaces.Box(0, np.iinfo(dtype).max, tuple(shape), dtype.type)
    return spaces.Box(-np.inf, np.inf, tuple(shape), np.float32)
