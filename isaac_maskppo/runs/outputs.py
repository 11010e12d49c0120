"""Where a command writes. It replaces its own earlier output and empty files, and nothing else unless it is told."""

from __future__ import annotations

import json
import re
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Collection, Iterator

from isaac_maskppo.errors import UserError
from isaac_maskppo.files import digest_of, user_path, writable_folder, write_json

LEDGER = ".maskppo.json"  # the digest of each file that a command wrote in this folder
MOST_JSON_BYTES = 200_000_000
PAGE_MARK = b"body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c;"
JSON_KEYS = {
    "eval": {"episodes", "seed", "ci95", "simulator", "invert_mask"},
    "bench": {"ratios", "stages", "hardware"},
    "gpu-check": {"versions"},
    "audit": {"episodes", "methods", "verdict"},
    "compare": {"runs", "variants", "differences"},
    "intent": {"actions", "contrast"},
}
# What releases wrote into a folder before there was a ledger: files that are known by the one beside them.
BESIDE = {
    r"(deletion|randomisation|counterfactual)\.png": "audit.json",
    r"curves\.png": "compare.json",
    r"intent(_\w+)?\.png": "intent.json",
    r"(episode_\d+)\.(png|mp4|gif)": r"\1.npz",
}
PAGES = {
    "index.html": b'id="perFrame"',
    "audit.html": b"Audit over ",
    "compare.html": b"Every run played the same ",
}


def output_file(name: str, overwrite: bool, is_own: Callable[[Path], bool]) -> Path:
    path = user_path(name)
    if path.exists() and not path.is_file():
        raise UserError(f"out={name} is a folder or a device. Name a file.")
    path = path.resolve()  # so that a link is written through, not replaced
    writable_folder(path.parent)
    if _holds_something(path) and not (overwrite or is_own(path)):
        raise _in_the_way(path)
    return path


@contextmanager
def output_folder(out: str | Path | None, names: Collection[str], overwrite: bool) -> Iterator[Path]:
    """`names` are all the files that may be written there."""
    if not out:
        raise UserError("Say where to write: out=DIR.")
    folder = writable_folder(user_path(out))
    ledger, paths = _ledger(folder), [folder / name for name in names]
    for path in paths:
        if path.is_dir():
            raise UserError(f"{path} is a folder, and a file of that name is to be written. Choose another out.")
        if _holds_something(path) and not overwrite:
            own = ledger[path.name] == digest_of(path) if path.name in ledger else _from_before_ledgers(path)
            if not own:
                raise _in_the_way(path)
    before = {path: _identity(path) for path in paths}
    try:
        yield folder
    finally:
        written = {path.name: digest_of(path) for path in paths if _identity(path) not in (None, before[path])}
        if written:
            with suppress(UserError):  # a full disk has been reported already, by the file that met it
                write_json(folder / LEDGER, {**_ledger(folder), **written})


def is_json_of(command: str) -> Callable[[Path], bool]:
    return lambda path: JSON_KEYS[command] <= set(_read_json(path))


def _from_before_ledgers(path: Path) -> bool:
    if not path.is_file():
        return False
    for pattern, companion in BESIDE.items():
        if match := re.fullmatch(pattern, path.name):
            return _from_before_ledgers(path.with_name(match.expand(companion)))
    if path.name in PAGES:
        with path.open("rb") as file:
            start = file.read(20_000)
        return PAGE_MARK in start and PAGES[path.name] in start
    if path.suffix == ".json":
        return path.stem in JSON_KEYS and is_json_of(path.stem)(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            pickles = [archive.read(name) for name in members if name.endswith("/data.pkl")]
        are_critics = any(b"isaac_maskppo critics" in one for one in pickles)
        return are_critics or {"view.npy", "action.npy", "value.npy"} <= set(members)
    return False


def _read_json(path: Path) -> dict[str, object]:
    """Empty for anything but a JSON object."""
    try:
        contents = json.loads(path.read_bytes()) if path.stat().st_size <= MOST_JSON_BYTES else None
    except (OSError, ValueError, RecursionError):
        return {}
    return contents if isinstance(contents, dict) else {}


def _ledger(folder: Path) -> dict[str, object]:
    return _read_json(folder / LEDGER)


def _holds_something(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _identity(path: Path) -> tuple[int, int] | None:
    """Changes when a file is replaced."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None


def _in_the_way(path: Path) -> UserError:
    return UserError(f"{path} exists, and this command did not write it. Choose another out, or add overwrite=true.")
