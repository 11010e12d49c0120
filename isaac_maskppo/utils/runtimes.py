"""Runtimes that cannot stop without ending the process, as Isaac Sim cannot."""

from __future__ import annotations

from contextlib import ExitStack, suppress

RUNTIMES = ExitStack()  # they outlive the environments that started them


def stop_runtimes(status: int) -> None:
    """Stops them with a command's exit status. Left to stop by itself, Isaac Sim would report success."""
    with suppress(SystemExit), RUNTIMES:
        raise SystemExit(status)
