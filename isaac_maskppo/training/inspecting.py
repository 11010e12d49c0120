"""What a subject needs to know of our own checkpoints and tasks' settings."""

from __future__ import annotations

import shlex
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Mapping

from torch import Tensor

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Record, named
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.compose import Config, compose
from isaac_maskppo.training.config.inheritance import as_argument
from isaac_maskppo.training.config.registry import task_defaults
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.lineage import lineage_of
from isaac_maskppo.training.loading import build_policy
from isaac_maskppo.training.runs.checkpoint import Checkpoint, run_of
from isaac_maskppo.utils.files import digest_of
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.privacy import public_settings, without_private_paths
from isaac_maskppo.utils.tree import Tree, is_under, leaves

# These change how a task is run or trained on, and not what an agent meets in evaluation.
NO_DEPARTURE = ("name", "seed", "env", "reward", "sim.backend", "sim.num_threads", "sim.use_gpu_pipeline", "sim.mjwarp")


def checkpoint_subject(checkpoint: Checkpoint, given: str, device: str, needs_pictures: bool = True) -> Subject:
    """Its policy on `device`, with no `env` yet. `given` is how the user named it.

    Its name is the experiment's, or else the run folder's or the file's.
    """
    path = checkpoint.path.resolve()
    policy = build_policy(checkpoint, resolve_device(device, "rl_device"))
    if needs_pictures and not isinstance(policy, Agent):
        raise UserError(f"{checkpoint.path} is not an agent that sees images. Try `maskppo intent`.")
    run = run_of(path)
    name = without_private_paths(checkpoint.config.get("experiment") or (run.name if run else path.stem))
    pictures = partial(_target_picture, checkpoint)
    return Subject(
        policy, name=name, given=given, sha256=digest_of(path), own_pictures=pictures, lineage=lineage_of(checkpoint)
    )


def departures_of(section: Tree, task: str) -> Record:
    """Where a task's settings differ from its defaults, which for grasping are the benchmark scene."""
    return public_settings(_departures(section, task))


def played_on(subject: Subject, section: Tree) -> Subject:
    """For a task from `make`, with these settings. A remedy must then name that task, and not the checkpoint's."""
    task, lineage = section["name"], subject.lineage
    if lineage:
        settings = [as_argument(f"++{key}", one) for key, one in _departures(section, task).items() if one is not None]
        lineage = lineage._replace(arguments=[*lineage.arguments, f"task={task}", *shlex.split(" ".join(settings))])
    return replace(subject, departures=departures_of(section, task), lineage=lineage)


def _departures(section: Tree, task: str) -> Record:
    now, usual = leaves(section), leaves(task_defaults(task))
    differing = [key for key in {**usual, **now} if now.get(key) != usual.get(key) and not is_under(key, NO_DEPARTURE)]
    return {f"task.{key}": now.get(key) for key in differing if key == "_target_" or not key.startswith("_")}


def _target_picture(checkpoint: Checkpoint) -> Mapping[str, Tensor]:
    """The picture of the target that a grasper was always shown, if it only ever had one."""
    saved = Config(checkpoint.config, checkpoint.choices)
    if not checkpoint.knows_its_task or "target" not in saved.values["task"]:
        return {}
    with closing(build_task(SetupSettings.picked(compose([], saved).values), 1)) as task:
        return {name: named(task.reset()["obs"])[name][0].cpu() for name in getattr(task, "fixed_observations", ())}
