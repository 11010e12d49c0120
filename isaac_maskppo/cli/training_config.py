"""What a training command asks for: its configuration, checked, and the checkpoint to go on from."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli.common import load_config
from isaac_maskppo.config.compose import TO_RESUME, Config
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.statewise.transitions import read_groups
from isaac_maskppo.runs.checkpoint import Checkpoint
from isaac_maskppo.runs.folder import DEFAULT_PARENT
from isaac_maskppo.runs.restarts import own_run


def load_training_config(arguments: Sequence[str], ranks: int) -> tuple[Config, Checkpoint | None]:
    config, resumed = load_config(arguments, TO_RESUME)
    cfg = config.values
    if cfg["test"]:
        return config, resumed
    if resumed and resumed.state.get("stock"):
        raise UserError(
            f"{resumed.path} was written by rl-games' own PPO. Resume it there, or add test=True to play it."
        )
    if cfg["resume"] and not cfg["run_dir"]:
        raise UserError("resume=true needs the run's folder. Add run_dir=DIR.")
    folders = [Path(cfg["run_dir"]).expanduser()] if cfg["run_dir"] else sorted(DEFAULT_PARENT.glob("*"))
    begun = folders[0] if cfg["resume"] else own_run(folders, arguments)
    if begun and (begun / "nn/last.pth").exists():
        lasting = [argument for argument in arguments if not argument.startswith(("sigma=", "seed=-1"))]
        config, resumed = load_config([*lasting, f"checkpoint={begun}/nn/last.pth", f"run_dir={begun}"], TO_RESUME)
    check_training(config)
    if ranks > 1 and not cfg["multi_gpu"]:
        raise UserError(f"WORLD_SIZE says that {ranks} ranks were started. Add multi_gpu=True, or unset it.")
    if cfg["multi_gpu"] and "WORLD_SIZE" not in os.environ:
        raise UserError("multi_gpu=True needs a launcher: torchrun --standalone --nproc_per_node=N train.py ...")
    return config, resumed


def check_training(config: Config) -> None:
    """Also reads `groups` into the configuration."""
    cfg = config.values
    for key in ("policy", "invert_mask", "out"):
        if cfg[key]:
            raise UserError(f"{key} is for evaluation. Add test=True, or leave it out; training writes to run_dir.")
    if cfg["groups"]:
        if not cfg["train"].get("statewise", {}).get("enabled"):
            raise UserError("groups is for train=DDPG_StateWise. For a grasper, give it to `maskppo intent`.")
        cfg["train"]["statewise"]["groups"] = read_groups(Path(cfg["groups"]).expanduser())
    if "params" not in cfg["train"] and (cfg["multi_gpu"] or cfg["network"] != "paper" or cfg["compile"] is True):
        name = config.choices["train"]
        raise UserError(f"compile, multi_gpu and network are for PPO. Leave them out with train={name}.")
