"""A checkpoint that carries its user's meshes and target picture, so that it opens on any machine.

Its files are unpacked into the cache, where all its runs share them. Each run also keeps a copy.
"""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import io
import re
import shlex
import shutil
import zipfile
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

import torch
import yaml

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.sim.importer.cache import cache_folder, cached, is_whole, put_in_cache
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS, DESCRIPTIONS, pool_objects
from isaac_maskppo.training.runs.checkpoint import Checkpoint, run_of
from isaac_maskppo.utils.files import locked, partial_of, unwritable, writable_folder
from isaac_maskppo.utils.pictures import pixels_as_png, read_upright
from isaac_maskppo.utils.tree import Tree

MOST_BYTES = 2_000_000_000  # unpacked
KEPT = "packed"  # in a run's folder
IN_A_CACHE = re.compile(r".*/assets/([0-9a-f]{20})(?:/(.*))?")  # this machine's, or another's
SourcesOf = Callable[[str, Tree], Sequence[Path]]  # an object's name and fields: its mesh, materials and textures


def packed(checkpoint: Checkpoint, task: Tree, sources_of: SourcesOf) -> tuple[Checkpoint, int]:
    """Returns the checkpoint with `task` and the files that this names, less their metadata, and their number."""
    from isaac_maskppo.sim.importer.stripping import stripped_mesh  # opening a checkpoint need not load trimesh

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
    whole = dataclasses.replace(checkpoint, config={**checkpoint.config, "task": task}, state=state)
    return whole.anonymous().without_moments(), count


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"The meshes come to {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:g}. Copy them.")


class CachedFile(NamedTuple):
    section: Tree
    key: str
    setting: str  # as it is typed
    folder: str  # in the cache
    inside: str


def unpacked(checkpoint: Checkpoint) -> Checkpoint:
    """Puts a checkpoint's packed files, or those that its run kept, into the cache, and points its settings there."""
    config, state = copy.deepcopy(checkpoint.config), dict(checkpoint.state)
    task = config.get("task", {})
    if "packed" in state:
        contents = state.pop("packed").numpy().tobytes()
        digest = hashlib.sha256(contents).hexdigest()
        folder, _ = cached(["packed", digest], lambda _, to: _extract(checkpoint, contents, to))
        for section, key, _ in _files(task):
            section[key] = str(folder / section[key])
    for file in _cached_files(task):
        kept = checkpoint.path.resolve().parent.parent / KEPT / file.folder
        if kept.is_dir():
            _copy_once(kept, cache_folder() / file.folder, is_whole, put_in_cache)
        if (cache_folder() / file.folder).is_dir():
            file.section[file.key] = str(cache_folder() / file.folder / file.inside)
    return dataclasses.replace(checkpoint, config=config, state=state)


def keep_unpacked(task: Tree, run: Path) -> None:
    for file in _cached_files(task):
        if (cache_folder() / file.folder).is_dir():
            _copy_once(cache_folder() / file.folder, run / KEPT / file.folder, Path.is_dir, Path.rename)


def check_unpacked(task: Tree, checkpoint: Checkpoint) -> None:
    lost = [file for file in _cached_files(task) if not Path(file.section[file.key]).exists()]
    if lost:
        settings = " ".join(f"{file.setting}={Path(file.inside).name or 'FOLDER'}" for file in lost)
        origin = Path(checkpoint.config.get("checkpoint") or "")  # its own checkpoint, if it has been resumed since
        packed = origin if origin.suffix == ".pth" and not run_of(origin) else "PACKED.pth"
        argument = shlex.quote(f"checkpoint={packed}")
        raise UserError(
            f"{checkpoint.path} was trained from a packed checkpoint, whose files are no longer in the cache. Put "
            f"them back with `maskppo eval {argument} episodes=1`, or name your own copies: "
            f"{shortened(settings, 300)}"
        )


def _files(task: Tree) -> Iterator[tuple[Tree, str, str]]:
    """Yields each setting that names a file which can be packed: its section, its key there, and its full name."""
    for key in ("pool", "target_picture"):
        if task.get(key) not in (None, *BUILT_IN_POOLS):
            yield task, key, f"task.{key}"
    objects = task.get("objects")
    for name, item in objects.items() if isinstance(objects, dict) else ():
        if isinstance(item, dict) and item.get("mesh"):
            yield item, "mesh", f"task.objects.{name}.mesh"


def _cached_files(task: Tree) -> Iterator[CachedFile]:
    for section, key, setting in _files(task):
        if match := IN_A_CACHE.fullmatch(str(section[key])):
            yield CachedFile(section, key, setting, match[1], match[2] or "")


def _copy_once(
    source: Path, folder: Path, is_there: Callable[[Path], bool], move: Callable[[Path, Path], object]
) -> None:
    if is_there(folder):
        return
    partial = partial_of(writable_folder(folder.parent) / folder.name)
    with locked(partial.with_suffix(".lock")):  # a sweep's jobs start together
        try:
            if not is_there(folder):
                shutil.copytree(source, partial, copy_function=shutil.copyfile, dirs_exist_ok=True)
                move(partial, folder)
        except OSError as error:
            raise unwritable(folder, error) from None


def _extract(checkpoint: Checkpoint, contents: bytes, folder: Path) -> None:
    folder.mkdir()
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise zipfile.BadZipFile("they are too large")
            archive.extractall(folder)  # which keeps every member inside the folder
    except zipfile.BadZipFile as error:
        raise UserError(f"The meshes in {checkpoint.path} cannot be unpacked: {error}. Export it again.") from None
