"""What a recording holds, whatever its format: columns with a row for each frame, and the bounds of its episodes."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.contracts.recording import EPISODE, Column, Store
from isaac_maskppo.sources.recordings.lerobot import is_lerobot_dataset, open_lerobot_dataset
from isaac_maskppo.sources.recordings.media import PICTURES, VIDEOS, frame_rate, frames_of, is_damaged, stored_arrays


def is_recording(name: object) -> bool:
    if not isinstance(name, (str, Path)):
        return False
    return isinstance(name, Path) or Path(name).is_dir() or name.lower().endswith((".npz", *VIDEOS))


def open_store(path: Path) -> Store:
    if not path.exists():
        raise UserError(
            f"There is no recording {path}. Give a video, a folder of frames, an .npz or a LeRobot dataset's folder."
        )
    if is_lerobot_dataset(path):
        return open_lerobot_dataset(path)
    return _of_arrays(path) if path.suffix.lower() == ".npz" and path.is_file() else _of_footage(path)


def _of_footage(path: Path) -> Store:
    with closing(frames_of(path, [0])) as frames:
        first = next(frames, None)
    if first is None:
        raise UserError(f"{path} holds no frames. Give a video, or a folder of {', '.join(PICTURES)} files.")
    store = Store(path, {BARE: Column(first.shape, first.dtype, partial(frames_of, path))}, None)
    if path.is_dir():
        return store
    fault = "The video is damaged or cut off. Only the frames that can be read are used."
    return store._replace(fps=frame_rate(path), faults=[fault] * is_damaged(path))


def _of_arrays(path: Path) -> Store:
    """An array that lacks a row for some frame, such as a frame rate, is no column."""
    arrays = stored_arrays(path)
    largest = max(arrays.values(), key=lambda array: np.prod(array.shape, dtype=float), default=None)
    if largest is None or not largest.shape or not all(largest.shape):
        raise UserError(f"{path} holds no pictures. Give an array of shape (frames, height, width, 3).")
    frames = largest.shape[0]
    columns = {
        name: Column(array.shape[1:], array.dtype, array.rows)
        for name, array in arrays.items()
        if array.shape[:1] == (frames,)
    }
    episodes: Sequence[range] = [range(frames)]
    if EPISODE in arrays:
        if arrays[EPISODE].shape not in ((frames,), (frames, 1)):
            raise UserError(f"{EPISODE} in {path} has shape {arrays[EPISODE].shape}. Give a number for each frame.")
        episodes = _bounds(np.ravel(list(columns.pop(EPISODE).read(range(frames)))), path)
    return Store(path, columns, episodes, uneven=[name for name in arrays if name not in (*columns, EPISODE)])


def _bounds(numbers: np.ndarray, path: Path) -> list[range]:
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
    if len(starts) != len(np.unique(numbers)):
        raise UserError(f"The frames of each episode in {path} do not lie together. Sort them by episode, then time.")
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(numbers)])]
