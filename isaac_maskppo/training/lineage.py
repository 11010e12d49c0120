"""What the remedy for a shortcut needs to know of a checkpoint's training."""

from __future__ import annotations

import shlex
from contextlib import suppress

from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.explain.subject import Lineage
from isaac_maskppo.training.config.inheritance import code_arguments
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.folder import DEFAULT_PARENT
from isaac_maskppo.utils.tree import leaves

LEAST_STEPS = 12_288  # to unlearn a shortcut takes longer than it took to find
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
    folder = path.parent.parent if path.parent.name == "nn" else DEFAULT_PARENT / path.stem
    own_code: list[str] = []
    with suppress(UserError):  # its task is not registered, and Python's caller has brought an environment
        own_code = [shlex.split(one)[0] for one in code_arguments(checkpoint.config, checkpoint.choices["task"])]
    trained_on = [*checkpoint.config.get("augment", ()), *varied]
    folder = folder if folder.name else folder.absolute()
    return Lineage(trained_on, folder, own_code, _fine_tuning(checkpoint), _duration(checkpoint))


def _duration(checkpoint: Checkpoint) -> str:
    """How long fine-tuning takes, going by the checkpoint's own training."""
    if not checkpoint.step:
        return ""
    more, seconds = max(checkpoint.step, LEAST_STEPS), checkpoint.progress.get("seconds")
    if not seconds:
        return f"{more:,} more steps"
    minutes = max(1, round(seconds * more / checkpoint.step / 60))
    time = counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
    return f"{more:,} more steps, or about {time} at the speed of its earlier training"


def _fine_tuning(checkpoint: Checkpoint) -> list[str] | None:
    """As many steps again, with the same schedules."""
    step, saved = checkpoint.step, leaves(checkpoint.config)
    if checkpoint.trained_by_rl_games:
        return None
    if not step:  # the authors' Atari agents
        return ["recipe=quick"]
    schedules = [key for key in SCHEDULES if saved.get(key) and ("teacher" not in key or "teacher" in checkpoint.state)]
    more = max(step, LEAST_STEPS)
    return [f"max_steps={step + more}", *(f"{key}={step + more * min(step, saved[key]) // step}" for key in schedules)]
