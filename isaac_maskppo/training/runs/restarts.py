"""torchrun and Slurm restart a job by repeating its command. A mark in the run folder lets it find its own run."""

from __future__ import annotations

import hashlib
import os
import socket
from pathlib import Path
from typing import Iterable, Sequence

import psutil

from isaac_maskppo.utils.files import write_text

MARK = ".launch"


def mark(folder: Path, arguments: Sequence[str]) -> None:
    if launches := _launches(arguments):
        write_text(folder / MARK, "\n".join(launches.values()))


def own_run(folders: Iterable[Path], arguments: Sequence[str]) -> Path | None:
    """The folder that this very command began, under this very torchrun or before Slurm requeued this job."""
    launches = _launches(arguments)
    if not os.environ.get("SLURM_RESTART_COUNT"):
        launches.pop("slurm", None)  # one job may run the same command twice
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
