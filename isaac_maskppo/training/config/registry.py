"""The choices of task, learner, recipe and simulator: the files in `cfg/`, and the tasks that users register."""

from __future__ import annotations

import copy
import re
from typing import Mapping

import yaml
from hydra.core.config_store import ConfigStore

from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.training.config.hydra_files import CONFIG_DIR, composed
from isaac_maskppo.utils.importing import import_module, import_name
from isaac_maskppo.utils.tree import Tree, leaves, put
from isaac_maskppo.utils.yaml_file import Loader

PLAIN_TASK = "base/plain"

_sections: dict[str, Tree] = {}  # of registered tasks, by name
_classes: dict[str, type] = {}  # by `_target_`, for a class that cannot be imported by its name


def register_task(
    name: str, task_class: type, like: str | None = None, settings: Mapping[str, object] | None = None
) -> None:
    """Makes `task=NAME` and `make(NAME)` build a class of your own.

    Args:
        name: Letters, digits, _ and -. It may not be one of ours.
        task_class: Called with the keywords `cfg`, `rl_device`, `sim_device`, `graphics_device_id` and `headless`.
        like: A task whose settings and learners it starts from.
        settings: Changes to those, nested as in a task's YAML file. They reach the class in `cfg`.
    """
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UserError(f"{name!r} will not do as a task's name. Use letters, digits, _ and -.")
    if name.casefold() in map(str.casefold, _files("task")):
        raise UserError(f"task={name} is one of ours. Choose another name.")
    section = task_defaults(like) if like else _read_task(PLAIN_TASK)
    for key, value in leaves(settings or {}).items():
        put(section, key, value)
    section.update(name=name, _target_=f"{task_class.__module__}.{task_class.__qualname__}")
    _sections[name], _classes[section["_target_"]] = section, task_class
    ConfigStore.instance().store(name, section, group="task", provider="isaac_maskppo")
    composed.cache_clear()  # the name may have had other settings


def class_named(target: str) -> type:
    found = _classes.get(target) or import_name(target)
    if not isinstance(found, type):
        raise UserError(f"{target} is not a class. Give _target_=MODULE.CLASS.")
    return found


def known_choice(group: str, name: str) -> str:
    """`task=MODULE:NAME` first imports the module that registers it."""
    if group == "task" and ":" in name:
        module, _, name = name.rpartition(":")
        import_module(module)
    options = {option.casefold(): option for option in (*_files(group), *(_sections if group == "task" else ()))}
    if name.casefold() not in options:
        hint = suggestion(name, options.values())
        own = f" If you registered it yourself, give task=MODULE:{name}." if group == "task" and not hint else ""
        raise UserError(f"There is no {group}={name}.{hint} Choose from: {', '.join(options.values())}.{own}")
    return options[name.casefold()]


def task_defaults(name: str) -> Tree:
    """A task's file, over those of the tasks that it names in `defaults`."""
    name = known_choice("task", name)
    return copy.deepcopy(_sections[name]) if name in _sections else _read_task(name)


def _read_task(name: str) -> Tree:
    path = CONFIG_DIR / "task" / f"{name}.yaml"
    try:
        own = yaml.load(path.read_bytes(), Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
    section: Tree = {}
    for layer in (*(_read_task(base.partition("@")[0]) for base in own.pop("defaults", ()) if base != "_self_"), own):
        for key, value in leaves(layer).items():
            put(section, key, value)
    return section


def _files(group: str) -> list[str]:
    return [path.stem for path in sorted((CONFIG_DIR / group).glob("*.yaml"))]
