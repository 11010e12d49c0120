"""A run's curves: in `metrics.jsonl`, for TensorBoard, and mirrored to Weights & Biases."""

from __future__ import annotations

import json
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, Mapping

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from isaac_maskppo.contracts.errors import warn
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.utils.files import unwritable, writable_folder, write_atomically
from isaac_maskppo.utils.tree import Tree, leaves

MOST_POINTS = 2000  # of a curve that is drawn
SECONDS_TO_CONNECT = 30


def each_row(path: Path) -> Iterator[dict[str, float]]:
    return (row for row in map(_as_row, _whole_lines(path)) if row)


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Yields a file's lines, except a row that a crash cut short."""
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if not line.startswith(b'{"step"') or _as_row(line))


def _as_row(line: bytes) -> dict[str, float]:
    """Parses a row of metrics. Any other line, such as a note that the user added, gives an empty row."""
    with suppress(ValueError, LookupError, TypeError):
        row = json.loads(line)
        if isinstance(row["step"], (int, float)):
            return row
    return {}


def read_metrics(path: Path) -> list[dict[str, float]]:
    return list(each_row(path))


def read_thinned(path: Path, until_step: float = float("inf")) -> list[dict[str, float]]:
    """Reads evenly spaced rows and the last, in memory that does not grow with the run."""
    kept: list[dict[str, float]] = []
    spacing, last = 1, None
    for number, last in enumerate(row for row in each_row(path) if row["step"] <= until_step):
        if number % spacing == 0:
            kept.append(last)
        if len(kept) > MOST_POINTS:
            kept, spacing = kept[::2], 2 * spacing
    return kept if last is None or kept[-1] is last else [*kept, last]


class MetricsLog:
    """Logs to the file and to TensorBoard at once. TensorBoard's own writer has a thread that hangs on a full disk."""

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


class WandbLog:
    """Mirrors a run to Weights & Biases. Whatever goes wrong there, training goes on."""

    def __init__(self, cfg: TrainingSettings, folder: Path, continued: bool) -> None:
        """Notes the run's id in `cfg`, from where checkpoints hand it to a resumed run."""
        self._run, self._warned, self._step = None, False, 0
        if not (continued and cfg.wandb_id):
            cfg.wandb_id = uuid.uuid4().hex[:12]
        with self._forgiving():
            import wandb

            self._wandb = wandb
            self._run = run = wandb.init(
                id=cfg.wandb_id,
                resume="allow",
                name=cfg.wandb_name or folder.name,
                project=cfg.wandb_project,
                entity=cfg.wandb_entity or None,
                group=cfg.wandb_group or None,
                tags=cfg.wandb_tags,
                dir=str(folder),
                settings=wandb.Settings(init_timeout=SECONDS_TO_CONNECT, console="off"),
            )
            run.config.update(cfg.model_dump(), allow_val_change=True)
            run.define_metric("*", step_metric="step")  # wandb's own counter cannot go back to a checkpoint's step
            if cfg.wandb_logcode_dir:
                run.log_code(cfg.wandb_logcode_dir)

    def metrics(self, step: int, metrics: Mapping[str, object]) -> None:
        self._step = step
        with self._forgiving():
            if self._run:
                self._run.log({"step": step, **metrics})

    def video(self, path: Path, key: str = "masks/training") -> None:
        with self._forgiving():
            if self._run:
                self.metrics(self._step, {key: self._wandb.Video(str(path), format="gif")})

    def evaluation(self, summary: Tree) -> None:
        self.metrics(summary["step"], {f"eval/{key}": value for key, value in leaves(summary).items()})

    def close(self) -> None:
        with self._forgiving():
            if self._run:
                self._run.finish()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                warn(f"wandb failed ({error}). Training goes on, and logs to its folder.")
            self._warned = True
