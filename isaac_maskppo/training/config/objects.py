"""Adds to a scene's objects, changes or removes them: from `objects=FILE.yaml`, then from the command line."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from isaac_maskppo.contracts.errors import UserError, shortened, suggestion, warn
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS, EXAMPLE, PREFIX, describe_object
from isaac_maskppo.training.config.registry import task_defaults
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.yaml_file import parse_yaml, read_named


def edit_objects(task: Tree, file: str | None, edits: Sequence[str], resumed: bool) -> None:
    """Paths become absolute, so that a checkpoint finds its meshes from any folder."""
    _make_absolute(task)
    if not isinstance(task.get("objects"), dict):
        if task.get("pool") and (file or edits):
            raise UserError(f"task={task.get('name')} draws its objects from task.pool=FOLDER. Put yours there.")
        if file or edits:
            raise UserError(f"task={task.get('name')} has no list of objects to change. Leave them out.")
        return
    changes: list[tuple[str, object, Path]] = []
    if file:
        path = user_path(file)
        named = read_named(path, "objects", EXAMPLE)
        changes += [(name, fields, path.parent) for name, fields in named.items()]
    for edit in edits:
        key, _, text = edit.partition("=")
        name, _, field = key.lstrip("+~")[len(PREFIX) :].partition(".")
        value = None if key.startswith("~") else text if field == "mesh" else parse_yaml(text, shortened(edit))
        changes.append((name, {field: value} if field else value, Path()))
    for name, fields, folder in changes:
        if fields is None:
            _remove(task["objects"], name, resumed)
        else:
            describe_object(task["objects"], name, fields, folder)


def _make_absolute(task: Tree) -> None:
    if str(task.get("pool")).casefold() in BUILT_IN_POOLS:
        task["pool"] = task["pool"].casefold()
    for section, key in ((task, "pool"), (task, "target_picture"), (task.get("robot"), "urdf")):
        if isinstance(section, dict) and section.get(key) and section[key] not in BUILT_IN_POOLS:
            section[key] = str(user_path(str(section[key])).absolute())


def _remove(objects: Tree, name: str, resumed: bool) -> None:
    """A run that is resumed with the same command has removed it already."""
    if objects.pop(name, None) is None:
        complaint = f"There is no object {shortened(name)} to remove.{suggestion(name, objects)}"
        if not resumed:
            raise UserError(complaint)
        if name not in task_defaults("PandaGraspDumbbell")["objects"]:
            warn(complaint)
