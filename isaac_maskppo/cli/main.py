"""The `maskppo` command."""

from __future__ import annotations

import atexit
import functools
import gc
import importlib
import os
import signal
import sys
from typing import Sequence

from isaac_maskppo.cli.help import COMMANDS, command_help, overview
from isaac_maskppo.contracts.errors import Stopped, UserError, shortened, suggestion
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.utils.files import handling_signals
from isaac_maskppo.utils.importing import EXTRA_OF, how_to_install, stop_runtimes

ANALYSES = ("inspect", "audit", "shortcuts", "forecast", "monitor")  # each other command is a module's `main`
WITH_OWN_ARGUMENTS = ("bench", "compare", "doctor", "isaacgymenvs", "sweep")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or {"-h", "--help"} & set(arguments) or "help" in (arguments[0], *arguments[1:2]):
        command = next((word for word in arguments[:2] if word in COMMANDS), None)
        sys.stdout.write(f"{command_help(command) if command else overview()}\n")  # in one piece, for `| head`
        return 0 if arguments else 2
    if "--version" in arguments or arguments[0] == "version":
        print(f"isaac_maskppo {VERSION}")
        return 0
    _tune_the_process()
    status = _status_of(arguments)
    stop_runtimes(status)
    return status


def _status_of(arguments: Sequence[str]) -> int:
    unhandled = [signal.SIGTERM] if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL else []
    try:
        with handling_signals(_stop, unhandled):
            return _run(arguments[0], arguments[1:])
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_OF:
            raise
        print(f"error: {how_to_install(error.name)}", file=sys.stderr)
        return 1
    except OSError as error:  # a name that is too long, say, fails wherever it is first used
        if not error.strerror:
            raise
        place = f"{shortened(os.fsdecode(error.filename), 200)}: " if isinstance(error.filename, (str, bytes)) else ""
        print(f"error: {place}{error.strerror}.", file=sys.stderr)
        return 1
    except Stopped as stop:
        if str(stop):
            print(stop, file=sys.stderr)
        return stop.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


@functools.lru_cache(maxsize=None)  # once, however often `main` is called
def _tune_the_process() -> None:
    # Read when torch loads. By default its idle threads spin for milliseconds, on cores that the simulator wants.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    gc.set_threshold(50_000)  # at Python's 700, collections take an eighth of the time to import torch and rl-games
    atexit.register(_skip_the_last_collections)


def _skip_the_last_collections() -> None:
    """Saves a second at exit, unless Triton is loaded: nanobind would report its unfreed objects as leaked."""
    gc.collect()  # an emulator may be left in a cycle
    if "triton" not in sys.modules:  # its modules hold such objects to the end
        gc.freeze()


def _run(command: str, overrides: Sequence[str]) -> int:
    from isaac_maskppo.training.config.compose import check_spelling

    if command not in COMMANDS:
        raise UserError(
            f"There is no command {shortened(command)}.{suggestion(command, COMMANDS)} See `maskppo --help`."
        )
    if command == "train" and {"-m", "--multirun"} & set(overrides):
        command = "sweep"
    if command not in WITH_OWN_ARGUMENTS:
        check_spelling(overrides)
    if command in ANALYSES:
        return getattr(importlib.import_module("isaac_maskppo.cli.analyses"), command)(overrides) or 0
    module = "bench.command" if command == "bench" else f"cli.{command}"
    return importlib.import_module(f"isaac_maskppo.{module}").main(overrides) or 0


def _stop(number: int, frame: object) -> None:
    """Turns SIGTERM into an exception, so that temporary files are removed. Training's own handler saves first."""
    raise Stopped(number, "Stopped.")
