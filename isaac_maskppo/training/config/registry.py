"""The choices of task, learner, recipe and simulator: the files in `cfg/` as Hydra reads them, and users' own tasks."""

from __future__ import annotations

import copy
import re
from functools import lru_cache
from pathlib import Path
from typing import Mapping, Sequence, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isaac_maskppo import cfg
from isaac_maskppo.contracts.errors import UserError, shortened, suggestion
from isaac_maskppo.utils.importing import import_module, import_name
from isaac_maskppo.utils.tree import Tree, is_under, leaves, put
from isaac_maskppo.utils.yaml_file import Loader

CONFIG_DIR = Path(cfg.__file__).parent
SECTIONS = ("task.", "train.", "mask_loss.", "edit.", "intent.")  # a + may add a key here, and its reader checks it
PLAIN_TASK = "base/plain"

_sections: dict[str, Tree] = {}  # of registered tasks, by name
_classes: dict[str, type] = {}  # by `_target_`, for a class that cannot be imported by its name


def key_of(argument: str) -> str:
    """Returns the key of `key=value`, without Hydra's + or ~."""
    return argument.partition("=")[0].lstrip("+~")


def read_files(groups: Sequence[str], edits: Sequence[str]) -> Tree:
    try:
        return copy.deepcopy(_resolved(tuple(groups), tuple(edits)))
    except MissingConfigException as error:
        chosen = " ".join(group for group in groups if "@" not in group)
        raise UserError(f"{chosen} do not go together: there is no cfg/{error.missing_cfg_file}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, RecursionError, ValueError) as error:
        if edits:
            check_keys(edits, read_files(groups, []))  # for a better message than Hydra's
        reason = shortened(" ".join(str(error).split("\nSee https")[0].split()), 300)
        raise UserError(
            f"The configuration cannot be read: {reason}. Check the value; put one with , ( or = in quotes."
        ) from None


@lru_cache(maxsize=256)  # a command asks several times
def _resolved(groups: tuple[str, ...], edits: tuple[str, ...]) -> Tree:
    return cast(Tree, OmegaConf.to_container(_edited(groups, edits), resolve=True))


def _edited(groups: tuple[str, ...], edits: tuple[str, ...]) -> DictConfig:
    """What Hydra composes. Edits that only change values are made here, so that the groups' files are read once."""
    parsed = OverridesParser.create().parse_overrides(list(edits))
    if not all(re.match(r"[\w.]+=", edit) for edit in edits) or any(one.is_sweep_override() for one in parsed):
        return composed(groups, edits)
    config = copy.deepcopy(composed(groups, ()))
    try:
        for one in parsed:
            OmegaConf.update(config, one.key_or_group, one.value())
    except OmegaConfBaseException:
        return composed(groups, edits)  # which fails in Hydra's words
    return config


@lru_cache(maxsize=256)  # it takes a sixth of a second
def composed(groups: tuple[str, ...], edits: tuple[str, ...]) -> DictConfig:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base=None):
            return hydra.compose("config", [*groups, *edits])
    finally:
        GlobalHydra.instance().hydra = outer


def check_top_level(groups: Sequence[str], edits: Sequence[str]) -> None:
    """Refuses an unknown top-level key. Hydra would take one with a +, and its own `hydra.*`."""
    outside = [edit for edit in edits if not key_of(edit).startswith(SECTIONS)]
    if doubtful := [edit for edit in outside if key_of(edit) not in _top_level()]:
        check_keys(doubtful, read_files(groups, []))


@lru_cache(maxsize=1)
def _top_level() -> frozenset[str]:
    return frozenset(leaves(yaml.safe_load((CONFIG_DIR / "config.yaml").read_bytes())))


def check_keys(edits: Sequence[str], unedited: Tree) -> None:
    known = leaves(unedited)
    for edit in edits:
        key = key_of(edit)
        is_added = edit[0] in "+~" and key.startswith(SECTIONS)
        if not is_added and not any(is_under(other, [key]) for other in known):
            raise UserError(f"There is no setting {shortened(key)}.{suggestion(key, known)} See docs/configuration.md.")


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
    section = task_defaults(like) if like else copy.deepcopy(_read_task(PLAIN_TASK))
    for key, value in leaves(settings or {}).items():
        put(section, key, value)
    section.update(name=name, _target_=f"{task_class.__module__}.{task_class.__qualname__}")
    _sections[name], _classes[section["_target_"]] = section, task_class
    ConfigStore.instance().store(name, section, group="task", provider="isaac_maskppo")
    for cached in (composed, _resolved):  # the name may have had other settings
        cached.cache_clear()


def class_named(target: str) -> type:
    found = _classes.get(target) or import_name(target)
    if not isinstance(found, type):
        raise UserError(f"{target} is not a class. Give _target_=MODULE.CLASS.")
    return found


@lru_cache(maxsize=1)
def our_classes() -> frozenset[str]:
    """Lists every `_target_` in `cfg/`."""
    files = "\n".join(path.read_text("utf-8") for path in CONFIG_DIR.rglob("*.yaml"))
    return frozenset(re.findall(r"^ *_target_: (isaac_maskppo\.[\w.]+)", files, re.MULTILINE))


def known_choice(group: str, name: str) -> str:
    """Returns a group's option as it is spelled in `cfg/`. `task=MODULE:NAME` first imports that module."""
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
    """Returns a task's settings: those in its file, over those of the tasks that it names in `defaults`."""
    name = known_choice("task", name)
    return copy.deepcopy(_sections[name] if name in _sections else _read_task(name))


@lru_cache(maxsize=None)
def _read_task(name: str) -> Tree:
    path = CONFIG_DIR / "task" / f"{name}.yaml"
    try:
        own = yaml.load(path.read_bytes(), Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
    section: Tree = {}
    for layer in (*(_read_task(base.partition("@")[0]) for base in own.pop("defaults", ()) if base != "_self_"), own):
        for key, value in leaves(copy.deepcopy(layer)).items():
            put(section, key, value)
    return section


def _files(group: str) -> list[str]:
    return [path.stem for path in sorted((CONFIG_DIR / group).glob("*.yaml"))]
