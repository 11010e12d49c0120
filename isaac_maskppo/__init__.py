"""Deep RL agents that show what they look at. docs/api.md lists the public names.

Nothing here imports torch, because Isaac Gym refuses to load after it.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

import gymnasium

if not (Path(__file__).parent / "cfg").is_dir():  # a checkout keeps tasks/, cfg/ and assets/ beside the package
    __path__.append(str(Path(__file__).resolve().parent.parent))

from isaac_maskppo.errors import UserError
from isaac_maskppo.sim.backends import preload_isaacgym

if TYPE_CHECKING:
    from isaac_maskppo.core.policy import NetworkPolicy

__all__ = ["UserError", "load_policy", "make", "register"]

GRASP_TASKS = ("PandaGraspDumbbell", "PandaGraspWrap", "PandaGraspTennisCase", "PandaGraspAny")

preload_isaacgym()
for _task in GRASP_TASKS:
    gymnasium.register(f"{_task}-v0", "isaac_maskppo.tasks.grasp.gymnasium_env:GraspEnv", kwargs={"task": _task})


def make(
    task: str = "PandaGraspDumbbell",
    num_envs: int = 64,
    seed: int = 0,
    sim: str = "auto",
    sim_device: str = "auto",
    rl_device: str = "auto",
    graphics_device_id: int = -1,
    headless: bool = True,
    overrides: Sequence[str] = (),
) -> Any:
    """The task, with its sparse reward. `overrides` are as on the command line, such as `task.sim.dt=0.005`."""
    from isaac_maskppo.config.building import build_task
    from isaac_maskppo.config.compose import compose

    cfg = compose([f"task={task}", f"sim={sim}", *overrides]).values
    cfg.update(seed=seed, sim_device=sim_device, rl_device=rl_device, headless=headless)
    cfg.update(graphics_device_id=graphics_device_id)
    return build_task(cfg, num_envs)


def load_policy(checkpoint: str | Path, device: str = "auto") -> NetworkPolicy:
    """`checkpoint` is a file, a run folder or `pretrained`."""
    from isaac_maskppo.config.building import build_policy, open_checkpoint
    from isaac_maskppo.machine import resolve_device

    return build_policy(open_checkpoint(checkpoint), resolve_device(device, "device"))


def register(runner: Any = None) -> None:
    """Makes our network, model and environment known to rl-games; with a `Runner`, our algorithm and player too."""
    from isaac_maskppo.ppo import registration

    registration.register(runner)
