"""A checkpoint that carries its user's meshes and target picture, so that it opens on any machine."""

from __future__ import annotations

import copy
import dataclasses
import io
import zipfile
from pathlib import Path
from typing import Callable, Sequence

import torch
import yaml

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS, DESCRIPTIONS, pool_objects
from isaac_maskppo.sim.importer.stripping import stripped_mesh
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.unpacking import MOST_BYTES
from isaac_maskppo.utils.pictures import pixels_as_png, read_upright
from isaac_maskppo.utils.tree import Tree

SourcesOf = Callable[[str, Tree], Sequence[Path]]  # an object's name and fields: its mesh, materials and textures


def packed(checkpoint: Checkpoint, task: Tree, sources_of: SourcesOf) -> tuple[Checkpoint, int]:
    """Returns the checkpoint with `task` and the files that this names, less their metadata, and their number."""
    task = copy.deepcopy(task)
    pooled = pool_objects(Path(task["pool"])) if task.get("pool") not in (None, *BUILT_IN_POOLS) else {}
    meshes = {name: item for name, item in (pooled or task.get("objects") or {}).items() if item.get("mesh")}
    _check_size(sum(path.stat().st_size for name, item in meshes.items() for path in set(sources_of(name, item))))
    files = {}
    for index, item in enumerate(meshes.values()):
        mesh = Path(item["mesh"])
        files.update({f"{index}/{name}": contents for name, contents in stripped_mesh(mesh).items()})
        item["mesh"] = f"{index}/{mesh.name}"
    if picture := task.get("target_picture"):
        task["target_picture"] = f"target/{Path(picture).stem}.png"
        files[task["target_picture"]] = pixels_as_png(read_upright(picture))
    count = len(files)
    if pooled:
        task["pool"] = "."
        files[DESCRIPTIONS] = yaml.safe_dump(pooled).encode()
    _check_size(sum(map(len, files.values())))  # a JPEG has grown
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)  # with no date
    state = {**checkpoint.state, "packed": torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)}
    return dataclasses.replace(checkpoint, config={**checkpoint.config, "task": task}, state=state).anonymous(), count


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"The meshes come to {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:g}. Copy them.")
