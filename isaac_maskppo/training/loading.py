"""Opens a checkpoint of any learner, or of the programs whose files we read, as a policy."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from isaac_maskppo.assets import ASSET_ROOT, GENERALIST_ON, SHIPPED
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.sources.environments.isaac_lab_runs import ENVIRONMENT, read_run_file, run_file, task_of_run
from isaac_maskppo.training.a3c import fast_network
from isaac_maskppo.training.a3c import network as a3c
from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.ddpg import agent as ddpg
from isaac_maskppo.training.ppo import policy as ppo
from isaac_maskppo.training.ppo.rl_games_checkpoint import from_rl_games, is_from_rl_games
from isaac_maskppo.training.runs.checkpoint import Checkpoint, as_checkpoint, read_tensors, run_of
from isaac_maskppo.training.runs.packing import unpacked
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.tree import Tree, is_under, leaves, put

# Of what a run's files say, only these are taken. Another task or key could name code to import.
GRASP_TASK, TASK_SETTING = re.compile(r"PandaGrasp\w+"), re.compile(r"[+~]*(task\.[a-z]|objects=)")
NOT_TAKEN = ("_target_", "seed", "physics_engine", "env.numEnvs", "sim")  # all but the first belong to one launch


def open_checkpoint(name: str | Path) -> Checkpoint:
    """`name` is a file, a run folder, or a policy that ships with the package. The file may be the paper's authors',
    or one that rl-games' own PPO wrote.
    """
    if task_name := GENERALIST_ON.get(str(name).casefold()):
        general, own = open_checkpoint("pretrained-general"), compose([f"task={task_name}"]).values["task"]
        task = {**general.config["task"], **{key: own[key] for key in ("name", "objects", "pool")}}
        return replace(general, choices={**general.choices, "task": task_name}, config={**general.config, "task": task})
    path = user_path(name)
    if str(name).casefold() in SHIPPED:
        path = ASSET_ROOT / f"policies/{str(name).casefold()}.pth"
    elif path.is_dir():
        path = path / "nn/last.pth"
    elif not path.exists() and not path.suffix and (hint := suggestion(str(name), (*SHIPPED, *GENERALIST_ON))):
        raise UserError(f"There is no checkpoint {name}.{hint}")
    contents = read_tensors(path)
    if is_from_rl_games(contents):
        return _with_its_runs_task(from_rl_games(path, contents))
    return a3c.from_released(path, contents) if a3c.is_released(contents) else unpacked(as_checkpoint(path, contents))


def _with_its_runs_task(checkpoint: Checkpoint) -> Checkpoint:
    """Adds the task that IsaacGymEnvs or Isaac Lab recorded beside a checkpoint of rl-games', if it is one of ours."""
    task, path = None, checkpoint.path.resolve()
    if run_of(path):  # a copy elsewhere may lie beside another run's files
        with suppress(UserError):  # the user is then asked for the task
            task = _task_of_isaac_lab(path) or _task_of_isaacgymenvs(path)
    if task is None:
        return checkpoint
    choices, config = {**checkpoint.choices, "task": task["name"]}, {**checkpoint.config, "task": task}
    return replace(checkpoint, choices=choices, config=config)


def _task_of_isaac_lab(path: Path) -> Tree | None:
    name, file = (task_of_run(path) or "").partition("Isaac-")[2], run_file(path, ENVIRONMENT)
    if not GRASP_TASK.fullmatch(name) or file is None:
        return None
    overrides = read_run_file(file).get("overrides")
    typed = filter(TASK_SETTING.match, map(str, overrides if isinstance(overrides, list) else []))
    return compose([f"task={name}", *typed]).values["task"]


def _task_of_isaacgymenvs(path: Path) -> Tree | None:
    file = run_file(path, "config.yaml")
    saved = read_run_file(file).get("task") if file else None
    if not isinstance(saved, dict) or not GRASP_TASK.fullmatch(str(saved.get("name"))):
        return None
    task: Tree = compose([f"task={saved['name']}"]).values["task"]
    for key, value in leaves(saved, whole=["objects"]).items():
        if not is_under(key, NOT_TAKEN):
            put(task, key, value)
    return task


def build_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy | ddpg.DdpgAgent:
    with checkpoint.expecting_fit(), torch.random.fork_rng(devices=[]):
        if checkpoint.algorithm == "ppo":
            return ppo.load_policy(checkpoint, device)
        if checkpoint.algorithm == "a3c":
            return a3c.load_policy(checkpoint, device)
        if checkpoint.algorithm == "fast_a3c":
            return fast_network.load_policy(checkpoint, device)
        if checkpoint.algorithm == "ddpg":
            return ddpg.load_policy(checkpoint, device)
    raise UserError(f"{checkpoint.path} holds an agent of an unknown kind. Upgrade isaac_maskppo.")


def load_policy(checkpoint: str | Path, device: str = "auto") -> NetworkPolicy | ddpg.DdpgAgent:
    """Opens a trained agent, to play or inspect it. No code in the file is run.

    Args:
        checkpoint: A file of ours or of rl-games', a run folder, or a shipped policy's name such as `pretrained`.
        device: `auto`, `cpu` or `cuda:0`. A DDPG agent stays on the CPU.

    Returns:
        A policy. `act(obs)` gives `.action` with a row for each of N environments, `.value` (N,), and `.policy_mask`
        and `.value_mask` (N, h, w) or None. `reset(done)` clears its memory where `done` (N,) is set.
    """
    return build_policy(open_checkpoint(checkpoint), resolve_device(device, "device"))
