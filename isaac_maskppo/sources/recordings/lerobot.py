"""Reads chosen frames of a LeRobot dataset of format v3. LeRobot's own class would first convert all of it."""

from __future__ import annotations

import bisect
import io
import itertools
import json
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.recording import ACTION, PADDING, Column, Store, Stream, action_among
from isaac_maskppo.utils.importing import require
from isaac_maskppo.utils.pictures import MOST_PIXELS, check_picture_size, read_picture
from isaac_maskppo.utils.tree import leaves_in

FARTHEST_DECODED = 8  # frames that are decoded and dropped. For one farther on it is quicker to seek
ROWS_AT_ONCE = 32


class Place(NamedTuple):
    """Of an episode."""

    frames: range  # in the whole dataset
    table: Path
    videos: Mapping[str, tuple[Path, float]]  # by camera: a file of many episodes, and the second where it starts


def is_lerobot_dataset(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def open_lerobot_dataset(root: Path) -> Store:
    require("pyarrow", "av")
    from pyarrow import parquet

    with _reading(root):
        info = json.loads((root / "meta" / "info.json").read_bytes())
        if not str(version := info["codebase_version"]).startswith("v3."):
            raise UserError(
                f"{root} is a LeRobot dataset of format {version}, and only v3 is read. Give a copy in format v3, or "
                "one of its videos."
            )
        features = {
            name: one
            for name, one in info["features"].items()
            if (name == ACTION or name.startswith("observation.")) and one["dtype"] not in ("string", "language")
        }
        videos = [name for name, one in features.items() if one["dtype"] == "video"]
        rows = []
        for file in sorted(root.glob("meta/episodes/*/*.parquet")):
            light = [name for name in parquet.read_schema(file).names if not name.startswith("stats/")]
            rows += parquet.read_table(file, columns=light).to_pylist()
        rows.sort(key=lambda row: row["episode_index"])
        if not rows:
            raise UserError(f"{root} holds no episodes. Was its recording ended with finalize()?")
        places = [_place(root, info["data_path"], info["video_path"], videos, row) for row in rows]
        columns = {}
        for name, one in features.items():
            if _is_depth(one):
                continue
            check_picture_size(one.get("shape", ()), f"{name} in {root}")
            width = len(one["names"]) - one["names"].count(PADDING) if PADDING in (one.get("names") or ()) else None
            read = partial(_read, root, places, name, info["fps"], width)
            with closing(read(places[0].frames[:1])) as stream:  # `info` may have a picture's channels either way
                first = next(stream)
            if first.size:
                columns[name] = Column(first.shape, first.dtype, read)
        instructions = [next(iter(row.get("tasks") or ()), "") for row in rows]
        episodes = [place.frames for place in places]
        action, joints = action_among(columns, root), _names(features.get(ACTION, {}).get("names"))
        return Store(root, columns, episodes, action, fps=info["fps"], instructions=instructions, joints=joints)


def _names(names: object) -> list[str]:
    """The names of a feature's numbers, which older datasets list under a key such as `motors`."""
    return [name for name in leaves_in(names) if isinstance(name, str) and name != PADDING]


def _place(root: Path, tables: str, films: str, cameras: Sequence[str], row: Mapping[str, int]) -> Place:
    """`tables` and `films` are templates of paths, and `row` is the episode's in `meta/episodes`."""

    def numbers(key: str) -> dict[str, int]:
        return {part: row[f"{key}/{part}"] for part in ("chunk_index", "file_index")}

    videos = {
        name: (root / films.format(video_key=name, **numbers(f"videos/{name}")), row[f"videos/{name}/from_timestamp"])
        for name in cameras
    }
    frames = range(row["dataset_from_index"], row["dataset_to_index"])
    return Place(frames, root / tables.format(**numbers("data")), videos)


def _is_depth(feature: Mapping[str, Mapping[str, object]]) -> bool:
    """Its video is quantised, and would be misread as colour."""
    about = feature.get("info") or {}
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _read(
    root: Path, places: Sequence[Place], name: str, fps: float, width: int | None, indices: Sequence[int]
) -> Stream:
    starts = [place.frames.start for place in places]
    with _reading(root):
        if name not in places[0].videos:
            for table, some in itertools.groupby(indices, lambda at: places[bisect.bisect(starts, at) - 1].table):
                yield from (_as_array(cell, width) for cell in _cells(table, name, list(some)))
            return
        for episode, some in itertools.groupby(indices, lambda at: bisect.bisect(starts, at) - 1):
            video, start = places[episode].videos[name]
            yield from _frames(video, [start + (index - starts[episode]) / fps for index in some], fps)


def _cells(table: Path, name: str, indices: Sequence[int]) -> Iterator[object]:
    """Only the groups of rows that hold those frames are read, and a few rows at a time, since they may be pictures."""
    from pyarrow import parquet

    with parquet.ParquetFile(table) as file:
        stored = file.read(["index"])["index"].to_numpy()
        rows = np.searchsorted(stored, indices).clip(max=len(stored) - 1)
        if not np.array_equal(stored[rows], indices):
            raise ValueError(f"{table.name} lacks frames that the episodes' table lists")
        ends = np.cumsum([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        for group, some in itertools.groupby(rows.tolist(), lambda row: bisect.bisect(ends, row)):
            batches = file.iter_batches(ROWS_AT_ONCE, [group], [name], use_threads=False)
            first, batch = int(ends[group - 1]) if group else 0, next(batches)
            for row in some:
                while row >= first + len(batch):
                    first, batch = first + len(batch), next(batches)
                yield batch[name][row - first].as_py()


def _as_array(cell: object, width: int | None) -> np.ndarray:
    if isinstance(cell, dict):
        return np.asarray(read_picture(io.BytesIO(cell["bytes"]), "a picture of the dataset").convert("RGB"))
    return np.atleast_1d(np.asarray(cell, np.float32))[:width]


def _frames(video: Path, seconds: Sequence[float], fps: float) -> Stream:
    """(H, W, 3) uint8, by the decoder that LeRobot uses."""
    import av

    with av.open(f"file:{video.resolve()}", options={"max_pixels": str(MOST_PIXELS)}) as container:
        stream = container.streams.video[0]
        check_picture_size((stream.height, stream.width), f"A frame of {video}")
        stream.codec_context.thread_count = 1  # more would each hold frames, and start afresh at every seek
        decoded, now = container.decode(stream), -np.inf
        for second in seconds:
            if second - now > FARTHEST_DECODED / fps:
                container.seek(round(second / float(stream.time_base or 1)), stream=stream)
                decoded = container.decode(stream)
            frame = next((one for one in decoded if one.time > second - 0.5 / fps), None)
            if frame is None or frame.time > second + 0.5 / fps:
                raise ValueError(f"{video.name} has no frame at {second:.2f} s")
            now = frame.time
            yield frame.to_ndarray(format="rgb24")


@contextmanager
def _reading(root: Path) -> Iterator[None]:
    import av
    import pyarrow

    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, av.FFmpegError, pyarrow.ArrowException) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else shortened(" ".join(str(error).split()), 250)
        raise UserError(f"Cannot read the LeRobot dataset {root}: {reason}. Is all of it there?") from None
