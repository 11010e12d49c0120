"""A checkpoint that carries its user's meshes and target picture, so that it opens on any machine."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import io
import os
import zipfile
from pathlib import Path
from typing import Callable, Mapping, Sequence

import torch
import yaml

from isaac_maskppo.config.tree import Tree
from isaac_maskppo.errors import UserError
from isaac_maskppo.runs.checkpoint import Checkpoint
from isaac_maskppo.sim.importer.descriptions import DESCRIPTIONS, pool_objects

MOST_BYTES = 2_000_000_000  # unpacked
SourcesOf = Callable[[str, Tree], Sequence[Path]]  # an object's name and fields: its mesh, materials and textures


def packed(checkpoint: Checkpoint, task: Tree, sources_of: SourcesOf) -> tuple[Checkpoint, int]:
    """With `task` as its own, and the files that this names. Also returns their number."""
    task, files = copy.deepcopy(task), {}
    pooled = pool_objects(Path(task["pool"])) if task.get("pool") not in (None, "procedural") else {}
    meshes = {name: item for name, item in (pooled or task.get("objects") or {}).items() if item.get("mesh")}
    for index, (name, item) in enumerate(meshes.items()):
        sources = [Path(os.path.abspath(path)) for path in (item["mesh"], *sources_of(name, item))]
        root = os.path.commonpath([path.parent for path in sources])  # they name each other by relative paths
        inside = {f"{index}/{path.relative_to(root).as_posix()}": path for path in sources}
        item["mesh"] = next(iter(inside))
        files.update(inside)
    if picture := task.get("target_picture"):
        task["target_picture"] = f"target/{Path(picture).name}"
        files[task["target_picture"]] = Path(picture)
    if (size := sum(path.stat().st_size for path in files.values())) > MOST_BYTES:
        raise UserError(f"The meshes come to {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:g}. Copy them.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
        if pooled:
            task["pool"] = "."
            archive.writestr(DESCRIPTIONS, yaml.safe_dump(pooled))
    state = {**checkpoint.state, "packed": torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)}
    return dataclasses.replace(checkpoint, config={**checkpoint.config, "task": task}, state=state), len(files)


def unpacked(checkpoint: Checkpoint) -> Checkpoint:
    """Its files go into the cache, and its configuration names them there."""
    if "packed" not in checkpoint.state:
        return checkpoint
    from isaac_maskppo.sim.importer.cache import cached

    contents, task = checkpoint.state["packed"].numpy().tobytes(), copy.deepcopy(checkpoint.config["task"])
    folder, _ = cached(
        ["packed", hashlib.sha256(contents).hexdigest()], lambda _, to: _extract(checkpoint, contents, to)
    )
    objects: Mapping[str, Tree] = task.get("objects") or {}
    for section, key in ((task, "pool"), (task, "target_picture"), *((item, "mesh") for item in objects.values())):
        if section.get(key) not in (None, "procedural"):
            section[key] = str(folder / section[key])
    state = {key: value for key, value in checkpoint.state.items() if key != "packed"}
    return dataclasses.replace(checkpoint, config={**checkpoint.config, "task": task}, state=state)


def _extract(checkpoint: Checkpoint, contents: bytes, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise zipfile.BadZipFile("they are too large")
            archive.extractall(folder)  # which keeps every member inside the folder
    except zipfile.BadZipFile as error:
        raise UserError(f"The meshes in {checkpoint.path} cannot be unpacked: {error}. Export it again.") from None
