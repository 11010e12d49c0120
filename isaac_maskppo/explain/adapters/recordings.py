"""A video, a folder of frames or an `.npz` as a task of one episode, which the agent watches and cannot change."""

from __future__ import annotations

import itertools
import re
import zipfile
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

import imageio_ffmpeg
import numpy as np
import torch
from gymnasium import spaces
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import BARE, Camera, Observation, observation_rows
from isaac_maskppo.contracts.task import Budget, Info, Result, Sight
from isaac_maskppo.explain.adapters.arrays import as_tensor
from isaac_maskppo.explain.evaluation import ScoredByReturn

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".gif", ".m4v")
SEGMENTATION = "segmentation"  # its name in an .npz
USUAL_FRAMES, MOST_BYTES, USUAL_FPS = 1000, 2_000_000_000, 10
Shapes = Mapping[str, Sequence["int | None"]]


def is_recording(name: object) -> bool:
    if not isinstance(name, (str, Path)):
        return False
    return isinstance(name, Path) or Path(name).is_dir() or name.lower().endswith((".npz", *VIDEOS))


class Recording(ScoredByReturn):
    num_envs, backend = 1, "a recording"
    budget = Budget(evaluated=1, explained=1, audited=1, distinct=1, side_by_side=1, watched_steps=None)
    action_space = spaces.Discrete(1)  # it takes no notice of them
    on_ending: Callable[[], None] | None = None

    def __init__(self, path: Path, wanted: Shapes | None, steps: int | None, fixed: Mapping[str, Tensor]) -> None:
        """Pictures are fitted to the policy's `wanted` shapes. `fixed` has inputs that a recording may lack."""
        if not path.exists():
            raise UserError(f"There is no recording {path}. Give a video, a folder of frames or an .npz.")
        self.source, self.step_seconds, most = str(path), 1 / USUAL_FPS, steps or USUAL_FRAMES
        open_inputs = wanted and {name: shape for name, shape in wanted.items() if name not in fixed}
        if path.suffix.lower() == ".npz" and path.is_file():
            parts = self._from_arrays(path, wanted, open_inputs, most + 1)
        else:
            name, shape = _only_input(path, open_inputs)
            parts = {name: _fitted(itertools.islice(self._frames(path), most + 1), shape, path)}
        self._length = min(most, *map(len, parts.values()))
        if not steps and len(next(iter(parts.values()))) > most:
            warn(f"Only the first {most:,} frames of {path} are used. game_steps sets how many.")
        parts.update({name: one.expand(self._length, *one.shape) for name, one in fixed.items() if name not in parts})
        boxes = {name: _box(part) for name, part in parts.items()}
        self._all: Observation = parts[BARE] if list(parts) == [BARE] else parts
        self.observation_space = boxes[BARE] if list(parts) == [BARE] else spaces.Dict(list(boxes.items()))
        camera = next((name for name, box in boxes.items() if len(box.shape) > 1), None)
        if camera is None:
            raise UserError(f"{path} holds no pictures. Give an array of shape (frames, height, width, 3).")
        box = boxes[camera]
        self._camera = Camera(camera, box.shape, float(box.low.min()), float(box.high.max()))
        self._time = 0

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        """There is only the one."""

    def reset(self) -> dict[str, Observation]:
        self._time = 0
        return {"obs": observation_rows(self._all, [0])}

    def step(self, actions: Tensor) -> tuple[dict[str, Observation], Tensor, Tensor, Info]:
        self._time = (self._time + 1) % self._length
        return {"obs": observation_rows(self._all, [self._time])}, torch.zeros(1), torch.tensor([self._time == 0]), {}

    def episode_record(self, info: Info, env: int) -> Result:
        return {"score": 0.0, "outcome": "recorded"}

    def sight(self, env: int) -> Sight:
        view = self._camera.shown(self._all, self._time)
        return Sight(None, view, view, (0, len(view)))

    def close(self) -> None:
        """It holds no file."""

    def _frames(self, path: Path) -> Iterator[np.ndarray]:
        try:
            if path.is_dir():
                for file in sorted(_pictures_in(path), key=_in_number_order):
                    with Image.open(file) as picture:
                        yield np.asarray((ImageOps.exif_transpose(picture) or picture).convert("RGB"))
                return
            reader = imageio_ffmpeg.read_frames(str(path.resolve()))
            about = next(reader)
            self.step_seconds = 1 / (about["fps"] or USUAL_FPS)
            for frame in reader:
                yield np.frombuffer(frame, np.uint8).reshape(about["size"][1], about["size"][0], 3)
        except (OSError, RuntimeError, Image.DecompressionBombError) as error:
            reason = (str(error).strip().splitlines() or ["it is damaged"])[-1][:150]
            raise UserError(f"Cannot read the recording {path}: {reason}") from None

    def _from_arrays(
        self, path: Path, wanted: Shapes | None, open_inputs: Shapes | None, most: int
    ) -> dict[str, Tensor]:
        arrays = _read_arrays(path)
        labels = arrays.pop(SEGMENTATION, None)
        if open_inputs and set(open_inputs) <= set(arrays):
            given = {name: array for name, array in arrays.items() if name in (wanted or ())}
        else:
            pictures = {name: array for name, array in arrays.items() if array.ndim > 3 or array.dtype == np.uint8}
            given = {"view": arrays["view"]} if "view" in pictures else pictures  # as `explain` writes them
            if wanted is None and len(given) != 1:
                given = arrays
            elif len(given) == 1:
                given = {_only_input(path, open_inputs)[0]: next(iter(given.values()))}
            else:
                raise UserError(
                    f"{path} holds {list(arrays)}, and the policy takes {list(wanted or ())}. Name them alike."
                )
        if len({array.shape[:1] for array in given.values()}) != 1 or not all(
            one.ndim and one.size for one in given.values()
        ):
            raise UserError(f"The arrays in {path} must each have a row for every frame. Save them again.")
        parts = {}
        for name, array in given.items():
            shape = (wanted or {}).get(name)
            is_ready = shape is None or array.shape[1:] == tuple(shape)
            parts[name] = as_tensor(array[:most]) if is_ready else _fitted(_as_frames(array[:most], name), shape, path)
        if labels is not None:
            name, first = next(iter(parts.items()))
            if labels.ndim != 3 or len(labels) != len(next(iter(given.values()))):
                raise UserError(f"The segmentation in {path} has shape {labels.shape}. Give (frames, height, width).")
            size = Camera(name, first.shape[1:]).size
            pixels = torch.nn.functional.interpolate(
                as_tensor(labels[:most, None] != 0).byte(), size, mode="nearest-exact"
            )
            self.segment = lambda: {name: pixels[self._time].bool()}
        return parts


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise UserError(f"{path} holds over {MOST_BYTES / 1e9:g} GB. Save a shorter part of it.")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: array for name, array in arrays.items() if array.dtype.kind in "buif"}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez.") from None


def _only_input(path: Path, wanted: Shapes | None) -> tuple[str, Sequence[int | None] | None]:
    if wanted and len(wanted) > 1:
        raise UserError(f"The policy takes {list(wanted)}, and {path} is one camera. Give an .npz with all of them.")
    return next(iter(wanted.items())) if wanted else (BARE, None)


def _as_frames(array: np.ndarray, name: str) -> Iterator[np.ndarray]:
    camera = Camera(BARE, array.shape[1:])
    if array.dtype != np.uint8 or array.ndim < 3:
        raise UserError(
            f"{name} is {array.dtype} of shape {array.shape}. Give it as the policy takes it, or as uint8 pictures."
        )
    frames = camera.read(as_tensor(array))
    return iter(
        (frames[:, -3:] if camera.in_colour else frames[:, -1:].expand(-1, 3, -1, -1)).permute(0, 2, 3, 1).numpy()
    )


def _fitted(frames: Iterator[np.ndarray], shape: Sequence[int | None] | None, path: Path) -> Tensor:
    """At the policy's size, grey if it takes no colour, and stacked with earlier frames if it takes several."""
    first = next(frames, None)
    if first is None:
        raise UserError(f"{path} holds no frames. Give a video, or a folder of {', '.join(PICTURES)} files.")
    camera = Camera(BARE, tuple(side or 0 for side in shape) if shape and all(shape) else first.shape)
    if not 2 <= len(camera.shape) <= 4:
        raise UserError(f"The policy takes an input of shape {camera.shape}, which is not a picture.")
    mode, depth, kept = ("RGB", 3, []) if camera.in_colour else ("L", 1, [])
    for frame in itertools.chain([first], frames):
        picture = Image.fromarray(frame).convert(mode).resize(camera.size[::-1], Image.Resampling.BOX)
        kept.append(as_tensor(np.atleast_3d(np.asarray(picture))).permute(2, 0, 1))
        if len(kept) * camera.channels * kept[0][0].numel() > MOST_BYTES:
            raise UserError(f"{path} would take over {MOST_BYTES / 1e9:g} GB. Lower game_steps, or scale it down.")
    earlier = (torch.arange(len(kept))[:, None] + torch.arange(1 - camera.channels // depth, 1)).clamp(min=0)
    return camera.laid_out(torch.stack(kept)[earlier].flatten(1, 2), torch.uint8)


def _box(part: Tensor) -> spaces.Box:
    dtype = part[:1].numpy().dtype
    low, high = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
    return spaces.Box(low, high, tuple(part.shape[1:]), np.uint8 if dtype == np.uint8 else np.float32)


def _pictures_in(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix.lower() in PICTURES and not file.name.startswith(".")]


def _in_number_order(file: Path) -> list[tuple[int, str]]:
    """frame_2 comes before frame_10."""
    return [(int(part), "") if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", file.name.casefold())]
