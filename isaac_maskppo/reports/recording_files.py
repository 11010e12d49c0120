"""Writes collected episodes as an `.npz`, or as a LeRobot dataset."""

from __future__ import annotations

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Mapping, Sequence

import numpy as np
from tqdm import tqdm

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import cameras_of, spaces_by_name
from isaac_maskppo.contracts.recording import (
    ACTION,
    EPISODE,
    LEAST_WIDTH,
    NESTING,
    PADDING,
    STATE,
    is_picture,
    lerobot_features,
)
from isaac_maskppo.contracts.task import Task, instruction_of, step_seconds_of
from isaac_maskppo.explain.evaluation import Collected
from isaac_maskppo.utils.files import write_atomically

LEROBOT_FOLDERS = ("meta", "data", "videos", "images")
LARGEST_LOSSLESS = 256 * 256  # pixels. Larger pictures go into videos, as LeRobot's own recorder puts them


def write_npz(path: Path, collected: Collected) -> None:
    episodes = range(len(collected.records))
    numbers = np.repeat(episodes, [collected.lengths[episode] for episode in episodes])

    def write(file: IO[bytes]) -> None:
        """As `numpy.savez_compressed`, which would need every array in memory."""
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = NESTING + json.dumps(collected.nesting).encode()  # which numpy passes over
            with archive.open(f"{EPISODE}.npy", "w") as member:
                np.save(member, numbers)
            for name, like in collected.first_row.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": like.dtype.str, "fortran_order": False, "shape": (len(numbers), *like.shape)}
                    np.lib.format.write_array_header_1_0(member, header)
                    for episode in episodes:
                        member.writelines(row.tobytes() for row in collected.rows(episode, name))

    write_atomically(path, write)


def lerobot_layout(task: Task) -> dict[str, list[str]]:
    """The parts of the observation in each feature. One that is the same in every episode would only slow training."""
    fixed = getattr(task, "fixed_observations", ())
    parts = {name: part for name, part in spaces_by_name(task.observation_space).items() if name not in fixed}
    for camera in cameras_of(task.observation_space):
        part = parts.get(camera.name)
        if part is not None and (part.dtype != np.uint8 or camera.shape != (*camera.size, 3)):
            raise UserError(
                f"LeRobot takes uint8 pictures of shape (height, width, 3), and “{camera.name}” is {part.dtype} "
                f"{camera.shape}. Record to out=FILE.npz instead."
            )
    return {STATE: [], **lerobot_features({name: part.shape or () for name, part in parts.items()}), ACTION: [ACTION]}


def write_lerobot(folder: Path, collected: Collected, task: Task) -> None:
    """`folder` must not exist. ACT and Diffusion Policy need a state, so a task without one gets zeros."""
    import datasets
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    datasets.disable_progress_bars()  # one for each episode
    layout = lerobot_layout(task)
    features = {feature: _feature(parts, collected.first_row) for feature, parts in layout.items()}
    dataset = LeRobotDataset.create(
        "local/recording", max(1, round(1 / step_seconds_of(task))), features, folder, video_backend="pyav"
    )
    names = [name for parts in layout.values() for name in parts]
    try:
        for episode in tqdm(range(len(collected.records)), "Writing", unit=" episodes", disable=None, leave=False):
            for arrays in zip(*(collected.rows(episode, name) for name in names)):
                row = dict(zip(names, arrays))
                frame = {feature: _joined([row[name] for name in parts]) for feature, parts in layout.items()}
                dataset.add_frame({**frame, "task": instruction_of(task)})
            dataset.save_episode(parallel_encoding=False)
    finally:
        dataset.finalize()


def _feature(parts: Sequence[str], row: Mapping[str, np.ndarray]) -> dict[str, object]:
    shape = _joined([row[name] for name in parts]).shape
    if is_picture(shape):
        kind = "image" if math.prod(shape[:2]) <= LARGEST_LOSSLESS else "video"
        return {"dtype": kind, "shape": shape, "names": ["height", "width", "channels"]}
    names = [f"{name}.{index}" for name in parts for index in range(row[name].size)]
    return {"dtype": "float32", "shape": shape, "names": [*names, *[PADDING] * (shape[0] - len(names))]}


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if arrays and is_picture(arrays[0].shape):
        return arrays[0]
    numbers = [number for array in arrays for number in array.flat]
    return np.array([*numbers, *[0] * (LEAST_WIDTH - len(numbers))], np.float32)
