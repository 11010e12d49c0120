"""One job of a sweep. Each of a launcher's workers imports this, so it must not import torch."""

from __future__ import annotations

import signal
import subprocess
import sys
from pathlib import Path

from isaac_maskppo.utils.files import STOP_SIGNALS, handling_signals, write_text


def run_job(arguments: list[str], status: Path) -> None:
    """Trains one job in a process of its own: Isaac Gym allows one simulation in each, and launchers reuse theirs."""
    child, asked = subprocess.Popen([sys.executable, "-m", "isaac_maskppo", "train", *arguments]), []

    def stop(number: int, frame: object) -> None:
        asked.append(number)
        child.terminate()  # it saves first

    # Submitit needs its own handlers, to requeue.
    free = [one for one in STOP_SIGNALS if "submitit" not in str(getattr(signal.getsignal(one), "__module__", ""))]
    with handling_signals(stop, free):
        try:
            write_text(status, str(child.wait()))
        finally:  # submitit raises in here when time is up
            child.terminate()
            child.wait()
    if asked:
        raise KeyboardInterrupt
