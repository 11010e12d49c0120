"""Chooses and locks a run's folder, and lets a restarted job find its own. A new run never overwrites an old one."""

from __future__ import annotations

import hashlib
import itertools
import os
import shlex
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import Iterable, Iterator, Sequence

import psutil
from filelock import FileLock, Timeout

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.training.runs.checkpoint import Checkpoint, read_checkpoint, run_of
from isaac_maskppo.utils.files import replacing, unwritable, user_path, writable_folder, write_bytes, write_text
from isaac_maskppo.utils.ledger import locked_ledger

DEFAULT_PARENT = Path("runs")
LOCK = ".lock"
UNREPORTED = ".unreported"
CONFIG, BEST = "config.yaml", "nn/best.pth"
WRITTEN = (CONFIG, BEST, "metrics.jsonl", "eval.json", "report.*", "videos/episode_[0-3].gif")
TRAIN = "train"  # in the ledger
SECONDS_TO_WAIT = 10  # for a process that is saving as it stops
MARK = ".launch"


class RunLocks:
    """The run folders that this process holds, until it closes them."""

    def __init__(self) -> None:
        self._held: dict[Path, FileLock] = {}

    def take(self, folder: Path) -> None:
        if folder.resolve() in self._held:
            return
        lock = FileLock(writable_folder(folder) / LOCK)
        try:
            lock.acquire(SECONDS_TO_WAIT)
        except Timeout:
            raise UserError(f"Another process is training in {folder}. Stop it, or use another run_dir.") from None
        self._held[folder.resolve()] = lock

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].release()


class RunFolder:
    """A run resumed from its `nn/last.pth` goes on where it is, unless it is given another folder or name."""

    def __init__(
        self, locks: RunLocks, run_dir: str | None, name: str, resumed: Checkpoint | None, renamed: bool = False
    ) -> None:
        home = home_of(resumed) if resumed else None
        if run_dir:
            self.path = user_path(run_dir)
        else:
            self.path = home if home and not renamed else unused_folder(default_folder(name))
        self.continued = self.path.resolve() == home
        self._check_free()
        locks.take(self.path)
        self._check_free()
        self.last, self.best = writable_folder(self.path / "nn") / "last.pth", self.path / BEST
        self.metrics = self.path / "metrics.jsonl"
        self._origin = run_of(resumed.path.resolve()) if resumed and not self.continued else None
        # Not every file system's locks reach another machine.
        if resumed and self.continued and read_checkpoint(self.last).step != resumed.step:
            raise UserError(f"Another process has just saved {self.last}. Repeat this command once it has stopped.")

    def write(self, name: str, contents: bytes) -> None:
        """Writes one of the run's files. Training must not stop, so another's file in its way is set aside."""
        with locked_ledger(self.path) as ledger:
            if ledger.writer_of(name) != TRAIN:
                self.set_aside([name])
            with ledger.recording(TRAIN, {name: hashlib.sha256(contents).hexdigest()}):
                write_bytes(self.path / name, contents)

    def set_aside(self, names: Iterable[str]) -> None:
        """Moves the files `names` into a new `earlier` folder inside the run's, with a warning."""
        if present := [name for name in names if (self.path / name).is_file()]:
            kept = unused_folder(self.path / "earlier")
            for name in present:
                (self.path / name).rename(kept / Path(name).name)
            warn(f"{', '.join(present)} may hold your edits, which training does not use. Moved to {kept}.")

    def inherit(self, step: int) -> None:
        """Copies the parent run's curve into a new branch, and its best checkpoint unless that came after `step`."""
        if self._origin and (self._origin / self.metrics.name).is_file():
            with replacing(self.metrics) as partial:
                shutil.copyfile(self._origin / self.metrics.name, partial)
        best = readable(self._origin / BEST) if self._origin else None
        if best and best.step <= step:
            self.write(BEST, best.path.read_bytes())

    @contextmanager
    def until_reported(self) -> Iterator[None]:
        """Marks the folder, so that a run that is stopped while it writes its report can be told from a whole one."""
        (self.path / UNREPORTED).touch()
        yield
        (self.path / UNREPORTED).unlink()

    def _check_free(self) -> None:
        if self.continued or not self.path.is_dir():
            return
        if (self.path / "nn/last.pth").exists():
            argument = shlex.quote(f"checkpoint={self.path / 'nn/last.pth'}")
            raise UserError(f"{self.path} already holds a run. Resume it with {argument}, or choose another run_dir.")
        for pattern in WRITTEN:
            for path in self.path.glob(pattern):
                raise UserError(f"{path} exists, and would be overwritten. Choose another run_dir.")


def home_of(checkpoint: Checkpoint) -> Path | None:
    """Returns the run folder whose `nn/last.pth` this checkpoint is, or None for any other file."""
    file = checkpoint.path.resolve()
    return run_of(file) if file.name == "last.pth" else None


def is_reported(folder: Path) -> bool:
    return (folder / "report.html").exists() and not (folder / UNREPORTED).exists()


def default_folder(name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
        raise UserError(f"experiment={name} is a name, for a folder inside {DEFAULT_PARENT}/. For a path, use run_dir.")
    return DEFAULT_PARENT / name


def readable(best: Path) -> Checkpoint | None:
    """Reads the best checkpoint, or returns None: a damaged one must not prevent resuming from the last."""
    try:
        return read_checkpoint(best) if best.exists() else None
    except UserError:
        warn(f"{best} cannot be read, so the best score starts afresh.")
        return None


def unused_folder(wanted: Path) -> Path:
    writable_folder(wanted.parent)
    for number in itertools.count(1):
        path = wanted if number == 1 else wanted.with_name(f"{wanted.name}_{number}")
        try:
            path.mkdir()  # claims the name, against a run that starts at the same moment
            return path
        except FileExistsError:
            continue
        except OSError as error:
            raise unwritable(path, error) from None
    raise AssertionError


def mark_launch(folder: Path, arguments: Sequence[str]) -> None:
    """Notes this launch in the folder, since torchrun and Slurm restart a job by repeating its command."""
    if launches := _launches(arguments):
        write_text(folder / MARK, "\n".join(launches.values()))


def own_run(run_dir: Path | None, arguments: Sequence[str]) -> Path | None:
    """Finds the folder that this very command began, under this torchrun or before Slurm requeued this job."""
    launches = _launches(arguments)
    if not os.environ.get("SLURM_RESTART_COUNT"):
        launches.pop("slurm", None)  # one job may run the same command twice
    folders = [run_dir] if run_dir else sorted(DEFAULT_PARENT.glob("*"))
    for folder in folders if launches else ():
        if (folder / MARK).is_file() and set((folder / MARK).read_text().split()) & set(launches.values()):
            return folder
    return None


def _launches(arguments: Sequence[str]) -> dict[str, str]:
    found: dict[str, object] = {}
    if "TORCHELASTIC_RUN_ID" in os.environ:  # that is often just "none", so the process stands for the launch
        found["torchrun"] = socket.gethostname(), os.getppid(), psutil.Process(os.getppid()).create_time()
    if "SLURM_JOB_ID" in os.environ:
        found["slurm"] = os.environ["SLURM_JOB_ID"]
    return {name: hashlib.sha256(ascii((launch, [*arguments])).encode()).hexdigest() for name, launch in found.items()}
