"""`maskppo export`: writes an agent as ONNX, or as a checkpoint with its meshes inside."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Optional, Sequence

import torch

from isaac_maskppo.cli.common import load_config, settings_for
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import BARE, Record
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.tasks.grasp.datasheet import datasheet, is_grasping, sources_of, target_pictures
from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.config.registry import key_of
from isaac_maskppo.training.loading import build_policy, open_checkpoint
from isaac_maskppo.training.ppo.policy import how_trained
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.packing import check_unpacked, packed
from isaac_maskppo.utils.files import digest_of
from isaac_maskppo.utils.tree import Tree, is_under
from isaac_maskppo.utils.validation import Settings

OF_THE_TARGET = ("task.target", "task.target_picture", "task.objects", "task.pool")  # the task's keys that it uses


class ExportSettings(Settings):
    checkpoint: Optional[str]
    out: Optional[str]
    overwrite: bool
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    about_the_task = [argument for argument in arguments if key_of(argument).startswith(("task.", "train."))]
    about_the_target = [argument for argument in about_the_task if is_under(key_of(argument), OF_THE_TARGET)]
    config = compose([argument for argument in arguments if argument not in about_the_task])
    typed = [*config.typed, *(key_of(argument) for argument in about_the_task if argument not in about_the_target)]
    settings = settings_for("export", ExportSettings, config._replace(typed=typed))
    if not settings.checkpoint:
        raise UserError("Say which agent: checkpoint=FILE or checkpoint=pretrained.")
    if not settings.out or not settings.out.lower().endswith((".onnx", ".pth")):
        raise UserError("Say where to write: out=FILE.onnx, or out=FILE.pth for a checkpoint with its meshes.")
    if settings.invert_mask:
        raise UserError("An agent is exported as it was trained. Leave out invert_mask.")
    checkpoint = open_checkpoint(settings.checkpoint)
    task = checkpoint.config.get("task", {})
    if about_the_target:
        trained = {"randomize": task["randomize"]} if "randomize" in task else {}  # which playing would reset
        retargeted = load_config([f"checkpoint={settings.checkpoint}", *about_the_target]).config.values["task"]
        task = {**retargeted, **trained}
    writer = Writer("export", settings.overwrite, checkpoint.path, task)
    with output_file(settings.out, writer) as draft:
        if settings.out.lower().endswith(".pth"):
            contents = _write_packed(checkpoint, task, draft)
        else:
            contents = _write_onnx(checkpoint, _description(checkpoint, task, strict=bool(about_the_target)), draft)
    print(f"Wrote {settings.out}. {contents}")


def _write_packed(checkpoint: Checkpoint, task: Tree, out: Path) -> str:
    if not is_grasping(task):
        raise UserError(f"{checkpoint.path} is not a grasping agent, so it has no meshes to pack. Copy the file.")
    if task["robot"]["urdf"]:
        warn(f"The robot's description is not packed. Take {task['robot']['urdf']} along, and name it again.")
    check_unpacked(task, checkpoint)
    whole, count = packed(checkpoint, task, sources_of)
    dataclasses.replace(whole, path=out).write()
    return f"Files of meshes and pictures in it: {count}."


def _write_onnx(checkpoint: Checkpoint, description: Record, out: Path) -> str:
    from isaac_maskppo.training.onnx_export import export_onnx  # it needs an extra

    policy = build_policy(checkpoint, torch.device("cpu"))
    if not isinstance(policy, NetworkPolicy) or (interface := policy.network.interface) is None:
        raise UserError(f"{checkpoint.path} is not an agent that sees images. Try `maskppo intent`.")
    obs = {
        key: torch.zeros(2, *shape, dtype=torch.uint8 if key in interface.in_bytes else torch.float32)
        for key, shape in interface.shapes.items()
    }
    inputs, outputs = export_onnx(out, policy.network, obs[BARE] if interface.bare else obs, description)
    return f"Inputs: {', '.join(inputs)}. Outputs: {', '.join(outputs)}."


def _description(checkpoint: Checkpoint, task: Tree, strict: bool) -> Record:
    """Describes an agent for its ONNX file. Unless `strict`, meshes that have gone cost only the target's picture."""
    description: Record = {
        "version": VERSION,
        "checkpoint_sha256": digest_of(checkpoint.path),
        "task": task.get("name", checkpoint.choices["task"] if checkpoint.knows_its_task else None),
        "training": how_trained(checkpoint),
    }
    if not is_grasping(task):
        return description
    try:
        pictures = target_pictures(task)
    except UserError as error:
        if strict:
            raise
        pictures = {}
        warn(str(error))
    if not pictures:
        warn("The file has no picture of a target. Give the graph your own, or add task.target_picture=FILE.")
    return {**description, **datasheet(task), "target_pictures": pictures}
