"""Opens an `.npz` as a recording: finds its actions and its episodes, and reads its arrays a row at a time."""

from __future__ import annotations

import json
import math
import re
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.recording import ACTION, EPISODE, NESTING, Column, Store, Stream, action_among
from isaac_maskppo.utils.pictures import check_picture_size

MOST_FORTRAN_BYTES = 2_000_000_000  # such an array is read whole, since its rows do not lie together
USUAL_EXTRAS = (EPISODE, "actions", "reward", "rewards", "done", "dones", "terminated", "truncated")

# Patterns for arrays' names, as `_plain` spells them.
AN_EPISODE = "(ep|episode|demo|traj|trajectory|rollout|trial)s?"
LABELS = f"{AN_EPISODE}(id|idx|index|indice|no|num|number|name|label)?s?"
LENGTHS = f"{AN_EPISODE}(len|length)s?"
STARTS = f"({AN_EPISODE}|is)?(start|first|begin)s?(idx|index|indices)?|newepisode"
ENDS = f"({AN_EPISODE}|is)?(end|last)s?(idx|index|indices)?"
DONES = f"({AN_EPISODE}|is|next)?(done|terminal|terminated|termination|truncated|truncation|timeout)s?"
COUNTERS = f"({AN_EPISODE})?(t|time|timestamp|step|timestep|frame|steptype)s?(id|idx|index)?"
OUTCOMES = "(next)?rewards?|next(obs|observation|state|image)s?|discounts?|frameindex"


class StoredArray(NamedTuple):
    """An array in an `.npz`, of which only the header has been read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def rows(self, indices: Sequence[int]) -> Stream:
        """Reads the rows with those numbers, which must rise."""
        with _archive(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            _, is_fortran, _ = _header(file)
            size = self.dtype.itemsize * math.prod(self.shape[1:])
            if is_fortran:
                if size * self.shape[0] > MOST_FORTRAN_BYTES:
                    raise UserError(f"{self.name} in {self.path} needs over 2 GB at once. Save it in C order.")
                whole = np.frombuffer(file.read(), self.dtype).reshape(self.shape, order="F")
                yield from (whole[index] for index in indices)
                return
            start = file.tell()
            for index in indices:
                file.seek(start + index * size)
                yield np.frombuffer(file.read(size), self.dtype).reshape(self.shape[1:])

    def values(self) -> np.ndarray:
        """Reads an array that has one value in each row, as a vector."""
        with _archive(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            return np.lib.format.read_array(file).ravel()


def open_npz(path: Path) -> Store:
    """Opens an `.npz`. Its largest array says how many frames there are, and those as long are its columns."""
    arrays, nesting = _contents(path)
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "buif"}
    largest = max(numeric.values(), key=lambda array: math.prod(array.shape), default=None)
    if largest is None or not largest.shape or not all(largest.shape):
        raise UserError(f"{path} holds no pictures. Give an array of shape (frames, height, width, 3).")
    check_picture_size(largest.shape[1:], f"A frame of {largest.name} in {path}")
    frames = largest.shape[0]
    lengths = {frames}
    action = action_among(numeric, path)
    if action and frames > 1 and arrays[action].shape[:1] == (frames - 1,):  # the last frame got no action
        frames -= 1
        lengths.add(frames)
    columns = {
        name: Column(array.shape[1:], array.dtype, array.rows)
        for name, array in numeric.items()
        if array.shape and array.shape[0] in lengths
    }
    if action and action not in columns:
        raise UserError(f"{action} in {path} has shape {arrays[action].shape}. Give an action for each of its frames.")
    marks = {name: array for name, array in arrays.items() if array.shape and math.prod(array.shape[1:]) == 1}
    if EPISODE in marks and ACTION in arrays:  # as `record` writes it, so `is_first` and its like are observations
        extras = {name for name in arrays if name in USUAL_EXTRAS}
    else:
        extras = {name for name in arrays if _is_named(name, OUTCOMES)}
        extras |= {name for name in marks if _is_named(name, LABELS, LENGTHS, STARTS, ENDS, DONES)}
        for name, array in arrays.items():
            if array.shape and name not in marks and _is_named(name, EPISODE, DONES):
                raise _not_by_frame(array)
    starts = _episode_starts(marks, frames, lengths)
    episodes = [range(start, stop) for start, stop in zip(starts, [*starts[1:], frames])]
    uneven = [name for name in numeric if name not in columns and name not in extras]
    return Store(path, columns, episodes, action, extras, nesting, uneven=uneven)


def _episode_starts(marks: Mapping[str, StoredArray], frames: int, lengths: set[int]) -> list[int]:
    """The first frame of each episode, by the most explicit kind of mark that there is.

    A done, for one, may end only a life, so it does not count where episodes have labels.
    """

    def by_frame(array: StoredArray) -> np.ndarray:
        if array.shape[0] not in lengths:
            raise _not_by_frame(array)
        return array.values()[:frames]

    def of_labels(array: StoredArray) -> np.ndarray:
        labels = by_frame(array)
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        if len(changes) + 1 != len(np.unique(labels)):
            raise UserError(
                f"The frames of each {array.name} in {array.path} do not lie together. Sort them by episode, then time."
            )
        return changes

    def of_lengths(array: StoredArray) -> np.ndarray:
        counts = array.values().astype(int)
        if (counts < 0).any():
            raise UserError(f"{array.name} in {array.path} has a negative length. Give each episode's frame count.")
        if counts.sum() not in lengths:
            raise UserError(f"{array.name} in {array.path} adds up to {counts.sum()}, and there are {frames} frames.")
        return counts.cumsum()

    def of_starts(array: StoredArray) -> np.ndarray:
        return np.flatnonzero(by_frame(array)) if _holds_flags(array) else _frame_numbers(array, frames)

    def of_ends(array: StoredArray) -> np.ndarray:
        if _holds_flags(array):
            return np.flatnonzero(by_frame(array)) + 1
        ends = _frame_numbers(array, frames)
        return ends + 1 if frames - 1 in ends[-1:] else ends  # each is an episode's last frame, or the one after

    def of_counter(array: StoredArray) -> np.ndarray:
        counts = array.values()[:frames].astype(float) if array.shape[0] in lengths else np.zeros(1)
        steps = np.diff(counts)
        falls = np.flatnonzero(steps < 0) + 1
        return falls if len(falls) <= (steps > 0).sum() else falls[:0]  # the time that is left falls at every step

    numeric = {name: array for name, array in marks.items() if array.dtype.kind in "buif"}
    kinds: list[tuple[Mapping[str, StoredArray], str, Callable[[StoredArray], np.ndarray]]] = [
        (marks, EPISODE, of_labels),
        (marks, LABELS, of_labels),
        (numeric, LENGTHS, of_lengths),
        (marks, STARTS, of_starts),
        (marks, f"{ENDS}|{DONES}", of_ends),
        (numeric, COUNTERS, of_counter),
    ]
    for arrays, pattern, starts_of in kinds:
        found = [starts_of(array) for name, array in arrays.items() if _is_named(name, pattern)]
        if found:
            return sorted({0, *(int(start) for start in np.concatenate(found) if start < frames)})
    return [0]


def _holds_flags(array: StoredArray) -> bool:
    return bool(np.isin(array.values(), (0, 1)).all()) and (array.shape[0] > 2 or array.dtype.kind == "b")


def _frame_numbers(array: StoredArray, frames: int) -> np.ndarray:
    numbers = array.values()
    if numbers.dtype.kind not in "uif" or not np.array_equal(numbers, np.intersect1d(numbers, range(frames + 1))):
        raise UserError(
            f"{array.name} in {array.path} holds neither a flag for each frame nor rising numbers of frames. Give one "
            f"of those, or an array `{EPISODE}` with a number for each frame."
        )
    return numbers.astype(int)


def _not_by_frame(array: StoredArray) -> UserError:
    return UserError(f"{array.name} in {array.path} has shape {array.shape}. Give a number for each frame.")


def _is_named(name: str, *patterns: str) -> bool:
    return any(re.fullmatch(pattern, _plain(name)) for pattern in patterns)


def _plain(name: str) -> str:
    """A name in lower case, without its separators and its group: `meta/Episode_Ends` becomes `episodeends`."""
    return re.sub(r"^(meta|data|infos?|steps)[/.]|[\W_]", "", name.casefold())


def _contents(path: Path) -> tuple[dict[str, StoredArray], object]:
    """The arrays by name, and the observation's nesting, which `record` writes as the archive's comment."""
    arrays = {}
    with _archive(path) as archive:
        for member in archive.namelist():
            name, _, suffix = member.rpartition(".")
            if suffix == "npy":
                with archive.open(member) as file:
                    shape, _, dtype = _header(file)
                arrays[name] = StoredArray(path, name, shape, dtype)
        _, is_ours, nesting = archive.comment.partition(NESTING)
        return arrays, json.loads(nesting) if is_ours else None


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez.") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran's order, and its type."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)
