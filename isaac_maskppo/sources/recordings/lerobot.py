"""Reads chosen frames of a LeRobot dataset of format v2 or v3, and never writes to it.

LeRobot's own class would first convert all of it. v2 has files for each episode, and v3 has many episodes in a file.
"""

from __future__ import annotations

import bisect
import io
import itertools
import json
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError, counted, shortened, spans
from isaac_maskppo.contracts.recording import PADDING, STATE_NAMES, Column, Store, Stream, action_among, is_picture
from isaac_maskppo.utils.importing import require
from isaac_maskppo.utils.pictures import MOST_PIXELS, check_picture_size, read_picture
from isaac_maskppo.utils.tree import leaves_in

FARTHEST_DECODED = 8  # frames that are decoded and dropped. For one farther on it is quicker to seek
ROWS_AT_ONCE, PICTURES_AT_ONCE = 16_384, 32
READABLE = ("video", "image", "float", "int", "uint", "bool")  # how those features' types begin
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
POINTER_BYTES = 200  # git leaves a shorter text in place of each large file that it has not fetched


class Place(NamedTuple):
    """Where an episode is stored."""

    number: int
    table: Path
    rows: range  # of that table
    videos: Mapping[str, tuple[Path, float]]  # by camera: a file, and the second in it where the episode starts


def is_lerobot_dataset(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def open_lerobot_dataset(root: Path) -> Store:
    """Opens the episodes whose files are all there. Its `faults` name the others."""
    require("pyarrow", "av")
    with _reading(root):
        info = json.loads((root / "meta" / "info.json").read_bytes())
        features = {
            name: one
            for name, one in info["features"].items()
            if name not in BOOKKEEPING and one["dtype"].startswith(READABLE) and not _is_depth(one)
        }
        cameras = [name for name, one in features.items() if one["dtype"] == "video"]
        version = str(info["codebase_version"])
        if version.startswith("v2."):
            listed = _places_in_v2(root, info["data_path"], info.get("video_path"), cameras, info["chunks_size"])
        elif version.startswith("v3."):
            listed = _places_in_v3(root, info.get("video_path"), cameras)
        else:
            raise UserError(f"{root} is a LeRobot dataset of format {version}. Give one of v2 or v3, or a video of it.")
        places, faults = _whole(root, sorted(listed, key=lambda place: place.number))
        ends = list(itertools.accumulate(len(place.rows) for place in places))
        read = partial(_read, root, places, [0, *ends], info["fps"])
        columns = {}
        for name, one in features.items():
            if name in cameras and name not in places[0].videos:
                continue
            check_picture_size(one.get("shape", ()), f"{name} in {root}")
            width = len(one["names"]) - one["names"].count(PADDING) if PADDING in (one.get("names") or ()) else None
            with closing(read(name, width, [0])) as stream:  # `info` may have a picture's channels either way
                first = next(stream)
            if first.size:
                columns[name] = Column(first.shape, first.dtype, partial(read, name, width))
        action, tasks = action_among(columns, root), _tasks(root)
        seen = [name for name, one in columns.items() if is_picture(one.shape) or name.startswith("observation.")]
        return Store(
            root,
            columns,
            [range(end - len(place.rows), end) for place, end in zip(places, ends)],
            action,
            extras=[name for name in columns if name not in (*seen, *STATE_NAMES, action)],
            fps=info["fps"],
            numbers=[place.number for place in places],
            instructions=list(dict.fromkeys(tasks.values())),
            instructions_at=partial(_instructions, root, tasks, partial(read, "task_index", None)) if tasks else None,
            joints=_names(features.get(action, {}).get("names")),
            faults=faults,
        )


def _names(names: object) -> list[str]:
    """The names of a feature's numbers, which older datasets list under a key such as `motors`."""
    return [name for name in leaves_in(names) if isinstance(name, str) and name != PADDING]


def _json_lines(path: Path) -> Iterator[Mapping[str, int]]:
    return (json.loads(line) for line in path.read_bytes().splitlines() if line.strip())


def _places_in_v2(root: Path, tables: str, films: str, cameras: Sequence[str], chunk_size: int) -> Iterator[Place]:
    """Lists the episodes of a v2 dataset. `tables` and `films` are templates of paths."""
    for episode in _json_lines(root / "meta" / "episodes.jsonl"):
        number = episode["episode_index"]
        keys = {"episode_index": number, "episode_chunk": number // chunk_size}
        videos = {name: (root / films.format(video_key=name, **keys), 0.0) for name in cameras}
        yield Place(number, root / tables.format(**keys), range(episode["length"]), videos)


def _places_in_v3(root: Path, films: str, cameras: Sequence[str]) -> Iterator[Place]:
    """Lists the episodes of a v3 dataset. Every table is searched, since a converted dataset's list may be stale."""
    from pyarrow import parquet

    held = {}
    for table in filter(_is_there, sorted(root.glob("data/**/*.parquet"))):
        with parquet.ParquetFile(table) as file:
            numbers = file.read(["episode_index"])["episode_index"].to_numpy()
        for number, first, count in zip(*np.unique(numbers, return_index=True, return_counts=True)):
            held[int(number)] = table, range(first, first + count)
    for listing in sorted(root.glob("meta/episodes/*/*.parquet")):
        light = [name for name in parquet.read_schema(listing).names if not name.startswith("stats/")]
        for episode in parquet.read_table(listing, columns=light).to_pylist():
            videos = {}
            for name in cameras:
                keys = {key: episode[f"videos/{name}/{key}"] for key in ("chunk_index", "file_index")}
                videos[name] = root / films.format(video_key=name, **keys), episode[f"videos/{name}/from_timestamp"]
            yield Place(episode["episode_index"], *held.get(episode["episode_index"], (root, range(0))), videos)


def _is_there(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > POINTER_BYTES


def _whole(root: Path, places: Sequence[Place]) -> tuple[list[Place], list[str]]:
    """The episodes that have all their files, and what was left out. A camera with no video at all costs no episode."""
    if not places:
        raise UserError(f"{root} holds no episodes. Was its recording ended with finalize()?")
    absent = [name for name in places[0].videos if not any(_is_there(place.videos[name][0]) for place in places)]
    whole = []
    for place in places:
        videos = {name: video for name, video in place.videos.items() if name not in absent}
        if place.rows and _is_there(place.table) and all(_is_there(file) for file, _ in videos.values()):
            whole.append(place._replace(videos=videos))
    if not whole or (absent and not whole[0].videos):
        raise UserError(f"No episode of the LeRobot dataset {root} has its table and its videos. Is all of it there?")
    faults = [f"The camera {name} is left out, since none of its videos is there." for name in absent]
    if lost := {place.number for place in places} - {place.number for place in whole}:
        faults.append(f"A table or video is missing for {counted(len(lost), 'episode')}, left out: {spans(lost)}.")
    return whole, faults


def _tasks(root: Path) -> dict[int, str]:
    """The instructions, by their numbers."""
    from pyarrow import parquet

    table, lines = root / "meta" / "tasks.parquet", root / "meta" / "tasks.jsonl"
    rows = parquet.read_table(table).to_pylist() if table.is_file() else _json_lines(lines) if lines.is_file() else []
    # The text is the table's index, which pandas names so if it has no name.
    return {row["task_index"]: str(row["task"] if "task" in row else row["__index_level_0__"]) for row in rows}


def _instructions(
    root: Path, tasks: Mapping[int, str], read: Callable[[Sequence[int]], Stream], indices: Sequence[int]
) -> list[str]:
    with _reading(root):
        return [tasks[int(row[0])] for row in read(indices)]


def _is_depth(feature: Mapping[str, Mapping[str, object]]) -> bool:
    """Whether a feature is a depth map, whose quantised video would be misread as colour."""
    about = feature.get("info") or {}
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _read(
    root: Path,
    places: Sequence[Place],
    starts: Sequence[int],
    fps: float,
    name: str,
    width: int | None,
    indices: Sequence[int],
) -> Stream:
    """The rows of one feature. `indices` count the frames of `places`, each of which begins at one of `starts`."""
    with _reading(root):
        for episode, some in itertools.groupby(indices, lambda at: bisect.bisect(starts, at) - 1):
            place = places[episode]
            rows = [place.rows[index - starts[episode]] for index in some]
            if name in place.videos:
                video, start = place.videos[name]
                times = (float(_as_array(cell, 1)[0]) for cell in _cells(place.table, "timestamp", rows))
                yield from _frames(video, [start + time for time in times], fps)
            else:
                yield from (_as_array(cell, width) for cell in _cells(place.table, name, rows))


def _cells(table: Path, name: str, rows: Sequence[int]) -> Iterator[object]:
    """Yields those rows of a column. Only the groups that hold them are read, and pictures only a few at a time."""
    from pyarrow import parquet

    with parquet.ParquetFile(table) as file:
        if rows[-1] >= file.metadata.num_rows:
            raise ValueError(f"{table.name} lacks frames that the list of episodes has")
        has_pictures = file.schema_arrow.field(name).type.num_fields == 2  # its bytes and its path
        ends = np.cumsum([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
        for group, some in itertools.groupby(rows, lambda row: bisect.bisect(ends, row)):
            batches = file.iter_batches(PICTURES_AT_ONCE if has_pictures else ROWS_AT_ONCE, [group], [name], False)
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
    """Yields a video's frames (H, W, 3) uint8 at those times, by the decoder that LeRobot uses."""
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
