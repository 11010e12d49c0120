"""Settings and paths as they may stand in a file that is handed on.

A text can hold a password, a host or a user's name in any form, so none is searched for them. A setting's text is
shown only if its key is known to take a name or a path, and a path loses its folders.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Mapping, Sequence, TypeVar, cast

from isaac_maskppo.utils.tree import Tree

T = TypeVar("T")
PREFIX = re.compile(r"(?:\w\w+:)?")  # as in sb3:FILE. A single letter is a drive
WITHHELD = "WITHHELD"
# Keys, as patterns. The first are handed to the user's own code, so not even their numbers are shown.
FREE_FORM = ("task.kwargs", "task.kwargs.*", "task.overrides", "task.wrappers.*", "wandb_*")
PATHS = (
    "against", "answers", "checkpoint", "critics", "edit.image", "experiment", "groups", "monitor", "objects", "out",
    "policy", "recording", "run_dir", "task.pool", "task.target", "task.target_picture", "task.robot.urdf",
    "task.trained", "task.objects.*.mesh", "task.objects.*.urdf",
)  # fmt: skip
NAMES = (  # of the keys in `task` and `train`. Outside those, every other key has a fixed set of choices
    "*._*_", "task.name", "task.game", "task.id", "task.wrappers", "task.segmentation", "task.physics_engine",
    "task.sim.backend", "task.sim.up_axis", "task.objects.*.units", "train.params.algo.name",
    "train.params.model.name", "train.params.network.*", "train.params.config.lr_schedule",
    "train.params.config.compile", "train.*.optimiser",
)  # fmt: skip
NAME = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+")  # as in MODULE:NAMESPACE/ID
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)? ?%?|true|false|null|", re.IGNORECASE)


def public_value(key: str, value: T) -> T | str:
    """Returns a setting's value as it may be shared. `value` may be a section, or the text that was typed."""
    if value is None or (isinstance(value, (dict, list)) and not value):
        return value
    if _matches(key, FREE_FORM) and key != "task.wrappers._target_":
        return WITHHELD
    if isinstance(value, dict):
        return cast(T, public_settings(value, f"{key}."))
    if isinstance(value, (list, tuple)):
        return cast(T, [public_value(key, one) for one in value])
    if isinstance(value, (bool, int, float)):
        return cast(T, value)
    return _public_text(key, value) if isinstance(value, str) else WITHHELD


def public_settings(settings: Mapping[str, object], prefix: str = "") -> Tree:
    """Returns settings as they may be shared. Of `task.kwargs` only outer keys are kept: inner ones may be data."""
    named = {re.sub(r"^(task\.kwargs\.[^.]*).*", r"\1", str(key)): one for key, one in settings.items()}
    return {key: public_value(prefix + key, one) for key, one in named.items()}


def public_argument(argument: str) -> str:
    """Returns a typed `key=value` as it may be shared."""
    key, equals, text = argument.partition("=")
    return f"{key}={public_value(key.lstrip('+~'), text)}" if equals else argument


def without_private_paths(text: str) -> str:
    """Shortens a path from outside the working folder."""
    return _shortened(text, 0)


def public_names(paths: Sequence[str]) -> dict[str, str]:
    """Maps paths to names that may be shared. Those that would be alike keep their folder, or else get a number."""
    names = {path: _shortened(path, 0) for path in paths}
    counts = Counter(names.values())
    names = {path: _shortened(path, 1) if counts[name] > 1 else name for path, name in names.items()}
    counts = Counter(names.values())
    return {
        path: f"{name} #{place}" if counts[name] > 1 else name for place, (path, name) in enumerate(names.items(), 1)
    }


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _public_text(key: str, text: str) -> str:
    if _matches(key, PATHS):
        return without_private_paths(text.strip("'\""))
    in_section = key.startswith(("task.", "train."))
    takes_names = _matches(key, NAMES) or not in_section
    words = [word.strip(" '\"") for word in re.split(r"[][,]" if in_section else r"[][,{}]", text)]
    is_plain = all(NUMBER.fullmatch(word) or (takes_names and NAME.fullmatch(word)) for word in words)
    return text if is_plain else WITHHELD


def _shortened(text: str, folders: int) -> str:
    if "://" in text:  # an address has no part that is safe to show
        return WITHHELD
    prefix = PREFIX.findall(text)[0]
    path = Path(text[len(prefix) :])
    home = Path(os.path.expanduser("~"))
    if not (path.is_absolute() or text.startswith("~", len(prefix)) or {"..", home.name} & set(path.parts[:-1])):
        return text
    parts = [part for part in Path(os.path.expanduser(path)).parts if part not in (path.anchor, "..", os.sep)]
    count = 3 if parts[-2:-1] == ["nn"] else 1  # a checkpoint is known by its run
    kept = parts[-(count + folders) :]
    return prefix + "/".join("~" if part == home.name else part for part in kept)
