"""What the remedy for a shortcut needs to know of a checkpoint's training."""

from __future__ import annotations

import shlex
from contextlib import suppress
from functools import partial
from typing import Sequence

from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.explain.subject import Lineage
from isaac_maskppo.training.config.inheritance import code_arguments
from isaac_maskppo.training.runs.checkpoint import Checkpoint, run_of
from isaac_maskppo.training.runs.folder import DEFAULT_PARENT
from isaac_maskppo.utils.tree import leaves

LEAST_STEPS = 12_288  # to unlearn a shortcut takes longer than it took to find
LEAST_STEPS_FOR_HUE = 258_048  # for a grasper led by the dense reward, which finds its target's hue within 10,000
# The help that a recipe gives at first. A policy that must look anew needs it again.
SCHEDULES = (
    "train.teacher.imitation_until_step",
    "task.reward.fade_start_step",
    "task.reward.fade_end_step",
    "train.params.config.discount_ramp.start_step",
    "train.params.config.discount_ramp.end_step",
)


def lineage_of(checkpoint: Checkpoint) -> Lineage:
    task, path = checkpoint.config.get("task", {}), checkpoint.path
    strengths = dict(task["randomize"]) if isinstance(task.get("randomize"), dict) else {}
    followed, _ = strengths.pop("all", 0), strengths.pop("spared", 0)
    varied = [name for name, strength in strengths.items() if (followed if strength is None else strength)]
    folder = run_of(path) or DEFAULT_PARENT / path.stem
    own_code: list[str] = []
    with suppress(UserError):  # its task is not registered, and Python's caller has brought an environment
        own_code = [shlex.split(one)[0] for one in code_arguments(checkpoint.config, checkpoint.choices["task"])]
    trained_on = [*checkpoint.config.get("augment", ()), *varied]
    folder = folder if folder.name else folder.absolute()
    fine_tuning = None if checkpoint.trained_by_rl_games else partial(_fine_tuning, checkpoint)
    return Lineage(trained_on, folder, own_code, fine_tuning)


def _fine_tuning(checkpoint: Checkpoint, changes: Sequence[str]) -> tuple[list[str], str]:
    """At least as many steps again, with the same schedules, and how long they take."""
    step, saved = checkpoint.step, leaves(checkpoint.config)
    if not step:  # the authors' Atari agents
        return ["recipe=quick"], ""
    more = max(step, LEAST_STEPS_FOR_HUE if "hue" in changes and saved.get("train.dense_baseline") else LEAST_STEPS)
    schedules = [key for key in SCHEDULES if saved.get(key) and ("teacher" not in key or "teacher" in checkpoint.state)]
    stretched = [f"{key}={step + more * min(step, saved[key]) // step}" for key in schedules]
    return [f"max_steps={step + more}", *stretched], _duration(checkpoint, more)


def _duration(checkpoint: Checkpoint, more: int) -> str:
    """How long `more` steps take, going by the checkpoint's own training."""
    if not (seconds := checkpoint.progress.get("seconds")):
        return f"{more:,} more steps"
    minutes = max(1, round(seconds * more / checkpoint.step / 60))
    time = counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
    return f"{more:,} more steps, or about {time} at the speed of its earlier training"
