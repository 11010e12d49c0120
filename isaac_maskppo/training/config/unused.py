"""Warns of each key that was typed and will do nothing. It is no error: IsaacGymEnvs' users type such keys."""

from __future__ import annotations

from typing import Callable, Collection, NamedTuple

from isaac_maskppo.contracts.errors import warn
from isaac_maskppo.sim.backends import choose_backend
from isaac_maskppo.training.config.compose import Config
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.utils.tree import Tree, is_under


class Need(NamedTuple):
    """Keys that act only where a condition holds."""

    keys: tuple[str, ...]
    holds: Callable[[Tree], object]
    advice: str


def _backend(values: Tree) -> str:
    chosen = values["sim"]["backend"]
    return choose_backend(values["task"]["sim"]["backend"] if chosen == "auto" else chosen)


def _edits(values: Tree, *kinds: str) -> bool:
    return str(values["edit"]["kind"]).lower() in kinds


def _drawn_on_gpu(values: Tree) -> bool:
    return "sim" in values["task"] and _backend(values) == "isaacgym"


WANDB = tuple(f"wandb_{key}" for key in ("project", "entity", "group", "name", "tags", "logcode_dir", "id"))
NEEDS = (
    Need(("fit",), lambda v: v["recording"], "It is for a recording"),
    Need(("trained_on",), lambda v: v["against"], "Add against=, the policy before that training"),
    Need(("edit.step",), lambda v: v["edit"]["kind"], "Add edit.kind"),
    Need(("edit.object",), lambda v: _edits(v, "add", "remove", "move"), "Add edit.kind=add, remove or move"),
    Need(("edit.offset",), lambda v: _edits(v, "move"), "It is for edit.kind=move"),
    Need(("edit.box", "edit.to", "edit.image"), lambda v: _edits(v, "paste"), "It is for edit.kind=paste"),
    Need(("capture_video_freq", "capture_video_len"), lambda v: v["capture_video"], "Add capture_video=True"),
    Need(WANDB, lambda v: v["wandb_activate"], "Add wandb_activate=True"),
    Need(("game_steps",), lambda v: "step_limit" in v["task"], "This task's episodes have a fixed length"),
    Need(("sim", "sim_device"), lambda v: "sim" in v["task"], "This task brings its own simulator"),
    Need(("pipeline", "graphics_device_id", "task.sim.use_gpu_pipeline"), _drawn_on_gpu, "It is Isaac Gym's"),
    Need(("task.sim.physx", "task.sim.substeps"), lambda v: _backend(v) in ("physx", "isaacgym"), "Add sim=physx"),
    Need(("task.sim.mjwarp",), lambda v: _backend(v) in ("mjwarp", "isaaclab"), "Add sim=mjwarp"),
    Need(("task.seed",), lambda v: False, "Use seed"),
    Need(("force_render",), lambda v: False, "Cameras always render"),
    Need(
        tuple(f"mask_loss.{key}" for key in ("threshold", "reference", "start_step", "every")),
        lambda v: v["mask_loss"]["weight"],
        "The mask loss is off: for a soft mask, set mask_loss.weight",
    ),
    Need(
        tuple(
            f"train.true_critic.{key}"
            for key in ("learning_rate", "tau", "replay_steps", "replays", "alone_until_step")
        ),
        lambda v: v["train"]["true_critic"]["enabled"],
        "Add train.true_critic.enabled=true",
    ),
    Need(("mask_loss", "precision"), lambda v: "statewise" not in v["train"], "DDPG has no masks, and learns in fp32"),
)


def warn_of_unused(config: Config, command: str, used: Collection[str]) -> None:
    """Warns of each typed key that will do nothing. `used` has the command's top-level keys."""
    for key in config.typed:
        if key.partition(".")[0] not in used or (is_under(key, ["task.reward"]) and "train" not in used):
            warn(f"{command} does not use {key}, so it has no effect.")
        elif advice := _advice_on(key, config.values):
            warn(f"{key} has no effect here. {advice}.")


def _advice_on(key: str, values: Tree) -> str | None:
    """Says why a key has no effect, or returns None. A task's class may add reasons through `unused_settings`."""
    for need in NEEDS:
        if is_under(key, need.keys) and not need.holds(values):
            return need.advice
    if not key.startswith("task."):
        return None
    unused_settings = getattr(class_named(values["task"]["_target_"]), "unused_settings", None)
    return unused_settings(values["task"]).get(key) if unused_settings else None
