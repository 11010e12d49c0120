"""Users' descriptions of objects: a mesh, with its units, mass and so on."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, Mapping

from isaac_maskppo.contracts.errors import UserError, shortened, warn
from isaac_maskppo.utils.files import MESH_FORMATS, user_path
from isaac_maskppo.utils.yaml_file import read_named

PREFIX = "task.objects."
PROCEDURAL, OTHER_SHAPES = "procedural", "other_shapes"
BUILT_IN_POOLS = (PROCEDURAL, "procedural_and_dumbbell", OTHER_SHAPES)  # any other `task.pool` is a folder
DESCRIPTIONS = "objects.yaml"
EXAMPLE = "banana: {mesh: banana.obj, units: cm}"
MOST_POOLED = 5_000
Fields = Dict[str, Any]  # YAML as it was read, which the task parses


def pool_objects(folder: Path) -> dict[str, Fields]:
    """Lists a pool's objects by name: those that its descriptions name, and every other mesh in its folder."""
    try:
        files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UserError(f"Cannot read task.pool={folder}: {error.strerror}. Give a folder, or procedural.") from None
    meshes = [path for path in files if path.suffix.lower() in MESH_FORMATS]
    by_stem = {path.stem: path.name for path in meshes}
    objects: dict[str, Fields] = {}
    for path in (path for path in files if path.name.lower() in (DESCRIPTIONS, "objects.yml")):
        for name, fields in read_named(path, "objects", EXAMPLE).items():
            named = {"mesh": by_stem.get(name), **fields} if isinstance(fields, Mapping) else fields
            describe_object(objects, name, named, folder)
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


def describe_object(objects: dict[str, Fields], name: str, fields: object, folder: Path) -> None:
    """Adds an object to `objects`, or changes these fields of it. Its mesh is sought from `folder`."""
    if not isinstance(fields, Mapping):
        name = shortened(name)
        raise UserError(
            f"The object {name} is {shortened(repr(fields))}. Give {{mesh: FILE}}, or {PREFIX}{name}.mesh=FILE."
        )
    item = objects[name] = {**objects.get(name, {}), **fields}
    if fields.get("mesh"):
        item["mesh"] = str((folder / user_path(str(fields["mesh"]))).absolute())
