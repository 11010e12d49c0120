"""`maskppo isaacgymenvs`: runs IsaacGymEnvs' own `train.py` with our tasks and network, and edits none of its files."""

from __future__ import annotations

import importlib
import runpy
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Mapping, Sequence
from unittest import mock

import numpy as np
import yaml

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.backends import choose_backend
from isaac_maskppo.tasks import GRASP_TASKS
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.registry import CONFIG_DIR, task_defaults
from isaac_maskppo.training.ppo.registration import register
from isaac_maskppo.utils.tree import put

FROM_THE_LAUNCHER = {
    "seed": "${..seed}",
    "physics_engine": "${..physics_engine}",
    "env.numEnvs": "${resolve_default:256,${...num_envs}}",
    "sim.use_gpu_pipeline": '${eq:${...pipeline},"gpu"}',
    "sim.physx.num_threads": "${....num_threads}",
    "sim.physx.solver_type": "${....solver_type}",
    "sim.physx.num_subscenes": "${....num_subscenes}",
}
ADDED_FOR_EACH_RANK = ("rank", "rl_device")  # to the task's configuration, with multi_gpu


class LaunchedGrasp(PandaGrasp):
    """With what the launcher asks of a task beyond the VecTask contract."""

    metadata: ClassVar[dict[str, object]] = {
        "render_modes": ["rgb_array"],
        "render_fps": round(1 / PandaGrasp.step_seconds),
    }

    def __init__(
        self,
        cfg: Mapping[str, object],
        rl_device: str,
        sim_device: str,
        graphics_device_id: int,
        headless: bool,
        virtual_screen_capture: bool,
        force_render: bool,
    ) -> None:
        own = {key: value for key, value in cfg.items() if key not in ADDED_FOR_EACH_RANK}
        # The launcher gives every rank graphics device 0, and a camera must be on its simulation's GPU.
        super().__init__(own, rl_device, sim_device, -1 if "rank" in cfg else graphics_device_id, headless)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """The first environment from outside, for `capture_video`. It needs no viewer."""
        return np.ascontiguousarray(self.sight(0).outside)


def main(arguments: Sequence[str]) -> None:
    package = find_spec("isaacgymenvs")
    if package is None or package.origin is None:
        raise UserError("IsaacGymEnvs is not installed. In its clone, run pip install -e . on Isaac Gym's Python 3.8.")
    choose_backend("isaacgym")  # which the launcher imports, whatever the task runs on
    importlib.import_module("isaacgymenvs.tasks").isaacgym_task_map.update(dict.fromkeys(GRASP_TASKS, LaunchedGrasp))
    register()
    launcher = str(Path(package.origin).with_name("train.py"))
    task = [] if any(argument.startswith("task=") for argument in arguments) else ["task=PandaGraspDumbbell"]
    with tempfile.TemporaryDirectory() as folder:
        write_configs(Path(folder))
        with mock.patch.object(sys, "argv", [launcher, "--config-dir", folder, *task, *arguments]):
            runpy.run_path(launcher, run_name="__main__")


def write_configs(folder: Path) -> None:
    for group in ("task", "train"):
        (folder / group).mkdir()
    for name in GRASP_TASKS:
        task = {key: value for key, value in task_defaults(name).items() if key[0] != "_"}
        for key, interpolation in FROM_THE_LAUNCHER.items():
            put(task, key, interpolation)
        (folder / f"task/{name}.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
        shutil.copyfile(CONFIG_DIR / "isaacgymenvs/train.yaml", folder / f"train/{name}PPO.yaml")
