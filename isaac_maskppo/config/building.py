"""Builds what a configuration or a checkpoint describes."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any, Mapping

import torch
from hydra.utils import get_object

from isaac_maskppo.a3c.released import from_released, is_released
from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.core.policy import NetworkPolicy
from isaac_maskppo.errors import UserError
from isaac_maskppo.ppo.stock import from_stock, is_stock
from isaac_maskppo.runs.checkpoint import Checkpoint, as_checkpoint, read_tensors

SHIPPED = ("pretrained", "pretrained-ppo", "pretrained-any")
POLICY_LOADERS = {
    "ppo": "isaac_maskppo.ppo.policy.load_policy",
    "ddpg": "isaac_maskppo.ddpg.agent.load_policy",
    "a3c": "isaac_maskppo.a3c.network.load_policy",
}


def open_checkpoint(name: str | Path) -> Checkpoint:
    """`name` is a file, a run folder, or a policy that ships with the package. The file may be the paper's authors',
    or one that rl-games' own PPO wrote.
    """
    path = Path(name).expanduser()
    if str(name).casefold() in SHIPPED:
        path = ASSET_ROOT / f"policies/{str(name).casefold()}.pth"
    elif path.is_dir():
        path = path / "nn/last.pth"
    contents = read_tensors(path)
    if is_stock(contents):
        return from_stock(path, contents)
    return from_released(path, contents) if is_released(contents) else as_checkpoint(path, contents)


def build_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy:
    if checkpoint.algorithm not in POLICY_LOADERS:
        raise UserError(f"{checkpoint.path} holds an agent of an unknown kind. Upgrade isaac_maskppo.")
    with checkpoint.expecting_fit(), torch.random.fork_rng(devices=[]):
        return get_object(POLICY_LOADERS[checkpoint.algorithm])(checkpoint, device)


def task_section(cfg: Mapping[str, Any], num_envs: int) -> dict[str, Any]:
    """The task's own configuration, with the top-level keys that concern it filled in."""
    task = copy.deepcopy(cfg["task"])
    task["seed"] = cfg["seed"]
    task["env"]["numEnvs"] = num_envs
    if cfg["game_steps"] and "step_limit" in task:
        task["step_limit"] = cfg["game_steps"]
    if "sim" in task:
        if cfg["sim"]["backend"] != "auto":
            task["sim"]["backend"] = cfg["sim"]["backend"]
        if cfg["pipeline"] == "cpu":
            task["sim"]["use_gpu_pipeline"] = False
    return task


def build_task(cfg: Mapping[str, Any], num_envs: int) -> Any:
    """Calls the task with the arguments that IsaacGymEnvs' launcher would."""
    return get_object(cfg["task"]["_target_"])(
        cfg=task_section(cfg, num_envs),
        rl_device=cfg["rl_device"],
        sim_device=cfg["sim_device"],
        graphics_device_id=cfg["graphics_device_id"],
        headless=cfg["headless"],
    )
