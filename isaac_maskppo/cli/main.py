"""The `maskppo` command."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Sequence

from isaac_maskppo.config.overrides import suggestion
from isaac_maskppo.errors import Stopped, UserError

COMMANDS = {
    "train": "task=PandaGraspDumbbell train=PPO|MaskPPO|MaskPPO_MaskattL [recipe=paper|quick|long|best] [sim=physx]\n"
    "           task=PandaGraspWrap|PandaGraspTennisCase|PandaGraspAny [train=MaskPPO_FiLM]\n"
    "           [+task.objects.NAME.mesh=FILE task.target=NAME] [task.randomize.all=1] [checkpoint=FILE]\n"
    "           task=Atari task.game=Breakout train=A3C|PolicyMaskA3C|ValueMaskA3C|MaskA3C|MaskA3C_MaskattL\n"
    "           task=Outage train=DDPG_StateWise\n"
    "           --multirun seed=1,2,3 [hydra/launcher=joblib|submitit_slurm]",
    "eval": "checkpoint=FILE|pretrained|pretrained-ppo|pretrained-any or policy=random|still|teacher\n"
    "           [episodes=N] [out=FILE.json]",
    "explain": "checkpoint=FILE out=DIR [episodes=N] [methods=[mask,gradcam]] [video=mp4|gif]",
    "audit": "checkpoint=FILE out=DIR [episodes=N] [methods=[mask]] [checks=[localisation,deletion]]",
    "compare": "RUN ... [out=DIR] [episodes=N]: success, differences and audit figures, over seeds",
    "intent": "checkpoint=FILE out=DIR [alternative=left|[20,15,10]] [groups=FILE.yaml]",
    "quiz": "checkpoint=FILE out=DIR, and later answers=FOLDER out=DIR",
    "export": "checkpoint=FILE out=FILE.onnx",
    "bench": "[out=FILE.json] [network=fast]: times each stage beside a plain baseline",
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


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or {"-h", "--help"} & set(arguments):
        print(USAGE)
        return 0 if arguments else 2
    command, *overrides = arguments
    # Read when torch loads. By default its idle threads spin for milliseconds, on cores that the simulator wants.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command}.{suggestion(command, COMMANDS)} See `maskppo --help`.")
        if command == "train" and {"-m", "--multirun"} & set(overrides):
            command = "sweep"
        return importlib.import_module(f"isaac_maskppo.cli.{command}").main(overrides) or 0
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        if str(stop):
            print(stop, file=sys.stderr)
        return stop.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
