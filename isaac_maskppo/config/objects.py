"""Adds to a scene's objects, changes or removes them: from `objects=FILE.yaml`, then from the command line."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from isaac_maskppo.config.registry import task_defaults
from isaac_maskppo.config.tree import Tree
from isaac_maskppo.config.yaml_file import parse_yaml, read_named
from isaac_maskppo.errors import UserError, shortened, suggestion, warn
from isaac_maskppo.files import MESH_FORMATS, user_path

PREFIX = "task.objects."
DESCRIPTIONS = "objects.yaml"
EXAMPLE = "banana: {mesh: banana.obj, units: cm}"
MOST_POOLED = 5_000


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
            _change(task["objects"], name, fields, folder)


def pool_objects(folder: Path) -> dict[str, Tree]:
    """By name: those that the folder's descriptions name, wherever they are, and every other mesh in the folder."""
    try:
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UserError(f"Cannot read task.pool={folder}: {error.strerror}. Give a folder, or procedural.") from None
    meshes = [path for path in files if path.suffix.lower() in MESH_FORMATS]
    by_stem = {path.stem: path.name for path in meshes}
    objects: Tree = {}
    for path in (path for path in files if path.name.lower() in (DESCRIPTIONS, "objects.yml")):
        for name, fields in read_named(path, "objects", EXAMPLE).items():
            named = {"mesh": by_stem.get(name), **fields} if isinstance(fields, Mapping) else fields
            _change(objects, name, named, folder)
    described = {Path(item["mesh"]).resolve() for item in objects.values() if item["mesh"]}
    others = [path for path in meshes if path.resolve() not in described]
    if objects and others:
        names = shortened(", ".join(path.name for path in others), 200)
        warn(f"{folder / DESCRIPTIONS} does not describe {names}. They are in the pool too, read in metres.")
    for path in others:
        objects[path.name if path.stem in objects else path.stem] = {"mesh": str(path)}
    if len(objects) > MOST_POOLED:
        raise UserError(f"task.pool={folder} has {len(objects):,} meshes, and the limit is {MOST_POOLED:,}. Split it.")
    return dict(sorted(objects.items()))


def _make_absolute(task: Tree) -> None:
    if str(task.get("pool")).casefold() == "procedural":
        task["pool"] = "procedural"
    for section, key in ((task, "pool"), (task, "target_picture"), (task.get("robot"), "urdf")):
        if isinstance(section, dict) and section.get(key) and section[key] != "procedural":
            section[key] = str(user_path(str(section[key])).absolute())


def _remove(objects: Tree, name: str, resumed: bool) -> None:
    """A run that is resumed with the same command has removed it already."""
    if objects.pop(name, None) is None:
        complaint = f"There is no object {shortened(name)} to remove.{suggestion(name, objects)}"
        if not resumed:
            raise UserError(complaint)
        if name not in task_defaults("PandaGraspDumbbell")["objects"]:
            warn(complaint)


def _change(objects: Tree, name: str, fields: object, folder: Path) -> None:
    if not isinstance(fields, Mapping):
        name = shortened(name)
        raise UserError(
            f"The object {name} is {shortened(repr(fields))}. Give {{mesh: FILE}}, or {PREFIX}{name}.mesh=FILE."
        )
    item = objects[name] = {**objects.get(name, {}), **fields}
    if fields.get("mesh"):
        item["mesh"] = str((folder / user_path(str(fields["mesh"]))).absolute())
