"""The `maskppo` command."""

from __future__ import annotations

import atexit
import functools
import gc
import importlib
import os
import signal
import sys
import threading
from contextlib import contextmanager
from typing import Iterator, Sequence

from isaac_maskppo.errors import Stopped, UserError, shortened, suggestion
from isaac_maskppo.version import VERSION

COMMANDS = {
    "train": "task=PandaGraspDumbbell train=PPO|MaskPPO|MaskPPO_MaskattL [recipe=paper|quick|long|best|robust]\n"
    "           task=PandaGraspWrap|PandaGraspTennisCase|PandaGraspAny [train=MaskPPO_FiLM] [sim=physx]\n"
    "           task=PandaGraspNovel recipe=best [task.pool=procedural|FOLDER]\n"
    "           [+task.objects.NAME.mesh=FILE task.target=NAME] [task.randomize.all=1] [checkpoint=FILE]\n"
    "           task=Atari task.game=Breakout train=A3C|PolicyMaskA3C|ValueMaskA3C|MaskA3C|MaskA3C_MaskattL\n"
    "           task=Gym task.id=[MODULE:]ID\n"
    "           task=Outage train=DDPG_StateWise\n"
    "           --multirun seed=1,2,3 [hydra/launcher=joblib|submitit_slurm]",
    "eval": "checkpoint=FILE|pretrained[-ppo|-robust|-any|-novel] or policy=random|still|teacher\n"
    "           or policy=sb3:FILE|torch:FILE|FILE.onnx|MODULE:FUNCTION task=Gym task.id=ID, as for the next three\n"
    "           [episodes=N] [out=FILE.json]",
    "explain": "checkpoint=FILE out=DIR [episodes=N] [methods=[mask,gradcam]] [video=mp4|gif|none]\n"
    "           [episode=[3,17]] [outcome=failed] [against=CHECKPOINT] [recording=VIDEO|FOLDER|FILE.npz]",
    "audit": "checkpoint=FILE out=DIR [episodes=N] [methods=[mask]] [checks=[localisation,deletion]]",
    "shortcuts": "checkpoint=FILE out=DIR [fail_under=SHARE]: what will break this policy?",
    "compare": "RUN ... [out=DIR] [episodes=N]: success, differences and audit figures, over seeds",
    "intent": "checkpoint=FILE out=DIR [alternative=left|[20,15,10]] [groups=FILE.yaml]",
    "quiz": "checkpoint=FILE out=DIR, and later answers=FOLDER out=DIR",
    "export": "checkpoint=FILE out=FILE.onnx [task.target_picture=FILE], or out=FILE.pth to pack it with its meshes",
    "bench": "[out=FILE.json] [network=fast]: times each stage beside a plain baseline. `bench list` has the others",
    "isaacgymenvs": "[its own overrides]: runs IsaacGymEnvs' launcher with our tasks and network",
    "doctor": "checks the installation and each simulator",
}
USAGE = "\n".join(
    [
        "usage: maskppo COMMAND [key=value ...]\n",
        *(f"  {name:8} {arguments}" for name, arguments in COMMANDS.items()),
        "\nThe arguments are Hydra overrides; docs/configuration.md lists the keys.",
    ]
)


MODULES = {"bench": "isaac_maskppo.bench.command"}  # the others are in this package, by their names
WITH_OWN_ARGUMENTS = ("bench", "compare", "doctor", "isaacgymenvs", "sweep")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or {"-h", "--help"} & set(arguments) or "help" in (arguments[0], *arguments[1:2]):
        print(USAGE)
        return 0 if arguments else 2
    if "--version" in arguments or arguments[0] == "version":
        print(f"isaac_maskppo {VERSION}")
        return 0
    _tune_the_process()
    try:
        with _stopping_on_sigterm():
            return _run(arguments[0], arguments[1:])
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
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
    atexit.register(gc.freeze)  # and the last ones, as Python exits, take over a second
    atexit.register(gc.collect)  # this one runs first, or an emulator left in a cycle would report itself as leaked


def _run(command: str, overrides: Sequence[str]) -> int:
    from isaac_maskppo.config.compose import check_spelling

    if command not in COMMANDS:
        raise UserError(
            f"There is no command {shortened(command)}.{suggestion(command, COMMANDS)} See `maskppo --help`."
        )
    if command == "train" and {"-m", "--multirun"} & set(overrides):
        command = "sweep"
    if command not in WITH_OWN_ARGUMENTS:
        check_spelling(overrides)
    return importlib.import_module(MODULES.get(command, f"isaac_maskppo.cli.{command}")).main(overrides) or 0


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """As an exception, so that temporary files are removed. Training has a handler of its own, which saves first."""

    def stop(number: int, frame: object) -> None:
        raise Stopped(number, "Stopped.")

    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
