"""Deep RL agents that show what they look at. docs/api.md lists the public names.

Nothing here imports torch, because Isaac Gym refuses to load after it.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

if not (Path(__file__).parent / "cfg").is_dir():  # a checkout keeps tasks/, cfg/ and assets/ beside the package
    __path__.append(str(Path(__file__).resolve().parent.parent))

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.sim.backends import preload_isaacgym
from isaac_maskppo.tasks import GRASP_TASKS

if TYPE_CHECKING:
    from isaac_maskppo.augment import Augment
    from isaac_maskppo.contracts.factor import Factor
    from isaac_maskppo.contracts.method import Method
    from isaac_maskppo.explain.maps.methods import register_method
    from isaac_maskppo.inspector import Inspector
    from isaac_maskppo.monitor import Monitor
    from isaac_maskppo.sources.environments.checker import check_task
    from isaac_maskppo.training.config.building import make
    from isaac_maskppo.training.config.registry import register_task
    from isaac_maskppo.training.loading import load_policy
    from isaac_maskppo.training.ppo.registration import register

__version__ = VERSION
__all__ = [
    "Augment",
    "Factor",
    "Inspector",
    "Method",
    "Monitor",
    "UserError",
    "check_task",
    "load_policy",
    "make",
    "register",
    "register_method",
    "register_task",
]
_HOMES = {
    "Augment": "augment",
    "Factor": "contracts.factor",
    "Inspector": "inspector",
    "Method": "contracts.method",
    "Monitor": "monitor",
    "check_task": "sources.environments.checker",
    "load_policy": "training.loading",
    "make": "training.config.building",
    "register": "training.ppo.registration",
    "register_method": "explain.maps.methods",
    "register_task": "training.config.registry",
}

preload_isaacgym()
for _task in GRASP_TASKS:
    gymnasium.register(f"{_task}-v0", "isaac_maskppo.gymnasium_env:GraspEnv", kwargs={"task": _task})
for _task in GRASP_TASKS:
    if _task != "PandaGraspNovel":  # on Isaac Lab, every environment has the same objects
        gymnasium.register(
            f"Isaac-{_task}",
            "isaac_maskppo.isaaclab_env:GraspEnv",
            disable_env_checker=True,
            kwargs={
                "task": _task,
                "env_cfg_entry_point": "isaac_maskppo.isaaclab_env:GraspEnvCfg",
                "rl_games_cfg_entry_point": "isaac_maskppo.isaaclab_env:rl_games_cfg",
                "rsl_rl_cfg_entry_point": "isaac_maskppo.isaaclab_env:RslRlCfg",
                "default_agent": "rsl_rl",
            },
        )


def __getattr__(name: str) -> object:
    """Each name is imported when it is first used."""
    if name == "plugins":
        return importlib.import_module(f"{__name__}.plugins")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
