"""Opens a checkpoint of any learner, or of the programs whose files we read, as a policy."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import torch

from isaac_maskppo.assets import ASSET_ROOT, NOVEL, SHIPPED
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.training.a3c import network as a3c
from isaac_maskppo.training.a3c.released import from_released, is_released
from isaac_maskppo.training.ddpg import agent as ddpg
from isaac_maskppo.training.ppo import policy as ppo
from isaac_maskppo.training.ppo.rl_games_checkpoint import from_rl_games, is_from_rl_games
from isaac_maskppo.training.runs.checkpoint import Checkpoint, as_checkpoint, read_tensors
from isaac_maskppo.training.runs.unpacking import unpacked
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import resolve_device


def open_checkpoint(name: str | Path) -> Checkpoint:
    """`name` is a file, a run folder, or a policy that ships with the package. The file may be the paper's authors',
    or one that rl-games' own PPO wrote.
    """
    if str(name).casefold() == NOVEL:
        general = open_checkpoint("pretrained-general")
        return replace(general, config={**general.config, "task": {**general.config["task"], "pool": "procedural"}})
    path = user_path(name)
    if str(name).casefold() in SHIPPED:
        path = ASSET_ROOT / f"policies/{str(name).casefold()}.pth"
    elif path.is_dir():
        path = path / "nn/last.pth"
    elif not path.exists() and not path.suffix and (hint := suggestion(str(name), (*SHIPPED, NOVEL))):
        raise UserError(f"There is no checkpoint {name}.{hint}")
    contents = read_tensors(path)
    if is_from_rl_games(contents):
        return from_rl_games(path, contents)
    return from_released(path, contents) if is_released(contents) else unpacked(as_checkpoint(path, contents))


def build_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy | ddpg.DdpgAgent:
    with checkpoint.expecting_fit(), torch.random.fork_rng(devices=[]):
        if checkpoint.algorithm == "ppo":
            return ppo.load_policy(checkpoint, device)
        if checkpoint.algorithm == "a3c":
            return a3c.load_policy(checkpoint, device)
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
