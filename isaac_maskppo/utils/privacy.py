"""Paths as they may stand in a file that is handed on. Their folders would name the user, and often the machine."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import Sequence, TypeVar, cast

T = TypeVar("T")
PREFIX = re.compile(r"(?:\w\w+:)?")  # as in sb3:FILE. A single letter is a drive


def without_private_paths(value: T) -> T:
    """Shortens every text that is a path from outside the working folder, also in lists and dictionaries."""
    if isinstance(value, dict):
        return cast(T, {key: without_private_paths(one) for key, one in value.items()})
    if isinstance(value, list):
        return cast(T, [without_private_paths(one) for one in value])
    return cast(T, _shortened(value, 0)) if isinstance(value, str) else value


def public_names(paths: Sequence[str]) -> dict[str, str]:
    """By path. Those that would be alike keep the folder that they are in, and failing that get a number."""
    names = {path: _shortened(path, 0) for path in paths}
    counts = Counter(names.values())
    names = {path: _shortened(path, 1) if counts[name] > 1 else name for path, name in names.items()}
    counts = Counter(names.values())
    return {
        path: f"{name} #{place}" if counts[name] > 1 else name for place, (path, name) in enumerate(names.items(), 1)
    }


def _shortened(text: str, folders: int) -> str:
    prefix = PREFIX.findall(text)[0]
    path = Path(text[len(prefix) :])
    home = Path(os.path.expanduser("~"))
    if not (path.is_absolute() or text.startswith("~", len(prefix)) or {"..", home.name} & set(path.parts[:-1])):
        return text
    parts = [part for part in Path(os.path.expanduser(path)).parts if part not in (path.anchor, "..", os.sep)]
    count = 3 if parts[-2:-1] == ["nn"] else 1  # a checkpoint is known by its run
    kept = parts[-(count + folders) :]
    return prefix + "/".join("~" if part == home.name else part for part in kept)
