"""Keeps a conversion until one of the files that it read changes, or it is damaged."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

import platformdirs
from filelock import FileLock

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.utils.files import digest_of, user_path, writable_folder, write_bytes, write_json
from isaac_maskppo.utils.importing import EXTRAS, require
from isaac_maskppo.utils.tree import Tree

VERSION = 4  # raise it when a conversion's result changes
MOST_BYTES = 250_000_000  # of each file: an OBJ of about two million triangles


class Conversion:
    """What a conversion reads, and what it has to say."""

    def __init__(self) -> None:
        self.sources: dict[str, str | None] = {}  # the files' digests; None where one was sought and not found
        self.warnings: list[str] = []

    def has(self, path: Path) -> bool:
        self.sources[str(path)] = digest = _digest(path)
        return digest is not None


def cache_folder() -> Path:
    chosen = os.environ.get("MASKPPO_CACHE")
    return (user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("isaac_maskppo")) / "assets"


def cached(
    options: list[Any], convert: Callable[[Conversion, Path], Any], sources: list[Path] | None = None
) -> tuple[Path, Any]:
    """The folder that `convert` filled, and what it returned. `options` and that result must go into JSON.

    The files that it read are added to `sources`.
    """
    root = writable_folder(cache_folder())
    index = _index(options)
    with FileLock(index.with_suffix(".lock")):  # ranks and sweep jobs start together
        entry = _entry_in(index)
        if not (entry and is_whole(root / entry["folder"]) and _unchanged(entry["sources"])):
            require(*EXTRAS["meshes"])
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                conversion = Conversion()
                result = convert(conversion, Path(scratch, "result"))
                # A changed source gets a new folder, since a running simulation may still read the old one.
                entry = {"folder": _name([index.stem, conversion.sources]), "result": result, **vars(conversion)}
                put_in_cache(Path(scratch, "result"), root / entry["folder"])
            _remove(index)
            write_json(index, {"entry": entry, "checksum": _name(entry)})
    for text in entry["warnings"]:
        warn(text)
    if sources is not None:
        sources += [Path(name) for name, digest in entry["sources"].items() if digest]
    return root / entry["folder"], entry["result"]


def is_whole(folder: Path) -> bool:
    """Whether that folder of the cache holds just what was put there."""
    try:
        return folder.with_suffix(".checksum").read_bytes() == _checksum(folder)
    except OSError:
        return False


def put_in_cache(source: Path, folder: Path) -> None:
    """Moves `source` to that folder of the cache, in place of whatever is left there, and records its checksum."""
    checksum = folder.with_suffix(".checksum")
    _remove(checksum)
    _remove(folder)
    source.rename(folder)
    write_bytes(checksum, _checksum(folder))


def was_converted(options: list[object]) -> bool:
    """Whether a conversion with these options was ever cached. Its files may have changed since."""
    return _index(options).exists()


def _index(options: list[object]) -> Path:
    return cache_folder() / f"{_name([VERSION, options])}.json"


def _entry_in(index: Path) -> Tree | None:
    """Reads a conversion's entry. Returns None if it is missing or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(index.read_bytes())
        if stored["checksum"] == _name(stored["entry"]):
            return stored["entry"]
    return None


def _checksum(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return _name([[path.relative_to(folder).as_posix(), digest_of(path)] for path in files]).encode()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _unchanged(sources: dict[str, str | None]) -> bool:
    return all(_digest(Path(name)) == digest for name, digest in sources.items())


def _digest(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        if (size := path.stat().st_size) > MOST_BYTES:
            raise UserError(
                f"{path} has {size / 1e6:,.0f} MB, and the limit is {MOST_BYTES // 10**6}. Decimate it first."
            )
        return digest_of(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its name and permissions.") from None


def _name(contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:20]
