"""A run's curves, as `metrics.jsonl` and for TensorBoard."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Mapping

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from isaac_maskppo.utils.files import unwritable, writable_folder, write_atomically

MOST_POINTS = 2000  # of a curve that is drawn


def each_row(path: Path) -> Iterator[dict[str, float]]:
    return (row for row in map(_as_row, _whole_lines(path)) if row)


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Leaves out a row that a crash cut short."""
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if not line.startswith(b'{"step"') or _as_row(line))


def _as_row(line: bytes) -> dict[str, float]:
    """Empty for any other line, such as a note that the user added."""
    with suppress(ValueError, LookupError, TypeError):
        row = json.loads(line)
        if isinstance(row["step"], (int, float)):
            return row
    return {}


def read_metrics(path: Path) -> list[dict[str, float]]:
    return list(each_row(path))


def read_thinned(path: Path, until_step: float = float("inf")) -> list[dict[str, float]]:
    """Evenly spaced rows and the last, in memory that does not grow with the run."""
    kept: list[dict[str, float]] = []
    spacing, last = 1, None
    for number, last in enumerate(row for row in each_row(path) if row["step"] <= until_step):
        if number % spacing == 0:
            kept.append(last)
        if len(kept) > MOST_POINTS:
            kept, spacing = kept[::2], 2 * spacing
    return kept if last is None or kept[-1] is last else [*kept, last]


class MetricsLog:
    """Writes as it is called. TensorBoard's own writer has a thread, which a full disk kills and then waits for."""

    def __init__(self, path: Path, step: int) -> None:
        """Drops whatever was logged after `step`, since training goes on from there."""
        self._path = path
        earlier = (line.rstrip() + b"\n" for line in _whole_lines(path) if _as_row(line).get("step", 0) <= step)
        write_atomically(path, lambda file: file.writelines(earlier))
        self._events = writable_folder(path.parent.resolve() / "summaries") / f"events.out.tfevents.{time.time_ns()}"
        try:
            self._board = RecordWriter(str(self._events))
        except OSError as error:
            raise unwritable(self._events, error) from None
        self._send(Event(file_version="brain.Event:2"))
        self._send(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))  # hides the later steps

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps({"step": step, **metrics}) + "\n")
        except OSError as error:
            raise unwritable(self._path, error) from None
        values = [Summary.Value(tag=name.replace(" ", "_"), simple_value=value) for name, value in metrics.items()]
        self._send(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        with suppress(OSError):  # `_send` has reported it
            self._board.close()

    def _send(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            self._board.write(event.SerializeToString())
            self._board.flush()
        except OSError as error:
            raise unwritable(self._events, error) from None
