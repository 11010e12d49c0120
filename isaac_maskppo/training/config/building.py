"""Builds the task that a configuration describes."""

from __future__ import annotations

import copy
from typing import Sequence, cast

from isaac_maskppo.contracts.task import Pausing, Task
from isaac_maskppo.training.config.compose import compose, warn_of_unused
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import MAX_STEPS, SetupSettings, shares_to_steps
from isaac_maskppo.utils.tree import Tree


def task_class(settings: SetupSettings) -> type:
    return class_named(settings.task["_target_"])


def task_section(settings: SetupSettings, num_envs: int) -> Tree:
    """The task's own configuration, with the top-level keys that concern it filled in."""
    task = copy.deepcopy(settings.task)
    task["seed"] = settings.seed
    task["env"]["numEnvs"] = num_envs
    shares_to_steps(task, MAX_STEPS)  # any that are left belong to no training run
    if settings.game_steps and "step_limit" in task:
        task["step_limit"] = settings.game_steps
    if "sim" in task:
        if settings.sim.backend != "auto":
            task["sim"]["backend"] = settings.sim.backend
        if settings.pipeline == "cpu":
            task["sim"]["use_gpu_pipeline"] = False
    return task


def build_task(settings: SetupSettings, num_envs: int, to_evaluate: bool = False) -> Task:
    """Calls the task with the arguments that IsaacGymEnvs' launcher would."""
    section = task_section(settings, num_envs)
    if section.get("pool"):  # some simulators keep the objects that they are built with
        section["built_to_evaluate"] = to_evaluate
    task = task_class(settings)(
        cfg=section,
        rl_device=settings.rl_device,
        sim_device=settings.sim_device,
        graphics_device_id=settings.graphics_device_id,
        headless=settings.headless,
    )
    if to_evaluate and isinstance(task, Pausing):
        task.pauses = True
    return cast(Task, task)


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
) -> Task:
    """Builds a task, with its sparse reward.

    Args:
        task: A name as for `task=`, such as `Atari`, or one given to `register_task`.
        num_envs: N, the environments side by side.
        seed: Of the training episodes.
        sim: `mujoco`, `mjwarp`, `physx`, `isaaclab` or `isaacgym`. `auto` is Isaac Gym or Isaac Lab if one is
            installed, and else MuJoCo.
        sim_device: Where the physics runs: `auto`, `cpu` or `cuda:0`.
        rl_device: Where observations, rewards and dones are put.
        graphics_device_id: The GPU that Isaac Gym draws on. With -1 it is the one that simulates.
        headless: False opens a viewer.
        overrides: Settings as on the command line, such as `["task.game=Pong"]`.

    Returns:
        The task. `reset()` gives `{"obs": ...}` with N rows; `step(actions)` gives that, rewards (N,), dones (N,)
        and an info dictionary.
    """
    config = compose([f"task={task}", *([] if sim == "auto" else [f"sim={sim}"]), *overrides])
    warn_of_unused(config, "make", ("task", "sim", "objects", "pipeline", "game_steps", "recipe", "train"))
    given = {"seed": seed, "sim_device": sim_device, "rl_device": rl_device, "headless": headless}
    settings = SetupSettings.picked(config.values).model_copy(
        update={**given, "graphics_device_id": graphics_device_id}
    )
    return build_task(settings, num_envs)
