"""The folder that Isaac Lab's trainers write, and how to give an environment the settings that it records."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Iterable, Mapping, Sequence, Tuple, cast

import yaml

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.utils.tree import is_under
from isaac_maskppo.utils.yaml_file import Loader

if TYPE_CHECKING:
    from isaaclab.envs import DirectRLEnvCfg

Key = Tuple[object, ...]  # not dotted text, since a joint's name may be a pattern such as `.*`
Values = Mapping[Key, object]

ENVIRONMENT = "params/env.yaml"
SELECTORS = ("physics", "renderer", "presets")  # the overrides that choose a preset wherever it is offered
# These belong to one invocation, or an environment works them out as it starts.
NOT_REPLAYED = {
    "seed", "device", "num_envs", "log_dir", "logging_level", "save_logs_to_file", "export_io_descriptors",
    "viewer", "visualizer_cfgs", "default_visualizer_cfg", "video_recorders", "ui_window_class_type", "xr",
    "observation_space", "state_space", "action_space", "prim_path", "spawn_path",
}  # fmt: skip
OF_A_FILE = ("_path", "_dir", "_file", "urdf")  # how the names of such settings end. Folders differ between machines


class Unread:
    """Stands for a Python object in a run's YAML, such as a slice."""


class RunLoader(Loader):
    """Isaac Lab tags its tuples and other objects. Only the tuples are built."""

    def construct_tuple(self, node: yaml.SequenceNode) -> tuple[object, ...]:
        return tuple(self.construct_sequence(node))


RunLoader.add_constructor("tag:yaml.org,2002:python/tuple", RunLoader.construct_tuple)
RunLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda loader, tag, node: Unread())


def run_file(path: Path, name: str) -> Path | None:
    """The file `name` of the run that holds the policy `path`. Exports and rl-games' files lie one folder deeper."""
    return next((folder / name for folder in list(path.absolute().parents)[:2] if (folder / name).is_file()), None)


def read_run_file(file: Path) -> dict[str, object]:
    try:
        return dict(yaml.load(file.read_bytes(), RunLoader))
    except (yaml.YAMLError, OSError, TypeError, ValueError) as error:
        raise UserError(f"Cannot read {file}: {shortened(' '.join(str(error).split()), 200)}") from None


def task_of_run(path: Path) -> str | None:
    """The id that Isaac Lab's trainer noted for the policy `path`. No module is imported on that file's word."""
    file = run_file(path, "run.json")
    try:
        manifest = json.loads(file.read_bytes()) if file else {}
        return str(manifest["task"]).rpartition(":")[2] if manifest["library"] in ("rsl_rl", "rl_games") else None
    except (ValueError, KeyError, TypeError):  # some other program's file of that name
        return None


def trained_settings(path: object, task: str) -> Path | None:
    """The `params/env.yaml` of the policy at `path`, unless its run is known to be of another task."""
    if not isinstance(path, Path) or task_of_run(path) not in (None, task.rpartition(":")[2]):
        return None
    return run_file(path, ENVIRONMENT)


def differences(cfg: object, file: Path) -> list[str]:
    """The settings in `file` that the environment's `cfg` does not have."""
    return [_dotted(key) for key in _differing(_values_of(cfg), _flat(read_run_file(file)))]


def as_trained(name: str, overrides: Sequence[str], file: Path) -> DirectRLEnvCfg:
    """The configuration of the task `name` as `file` records it, except where `overrides` change it.

    The file has the values that came of a run's presets, and not their names. Since a value may name code, only the
    task's own presets can bring in another renderer or physics engine.
    """
    from isaaclab_tasks.utils.hydra import collect_presets
    from isaaclab_tasks.utils.parse_cfg import load_cfg_from_registry

    saved = _flat(read_run_file(file))
    offered = collect_presets(load_cfg_from_registry(name, "env_cfg_entry_point"), "env")
    chosen = _nearest_presets(name, offered, saved)
    nearest = _values_of(_resolved(name, _as_overrides(chosen)))

    typed = dict(one.partition("=")[::2] for one in overrides)
    selected = {word.strip() for key in SELECTORS for word in typed.get(key, "").split(",")}
    rechosen = {path for path, options in offered.items() if path in typed or selected & set(options)}
    kept = {path: option for path, option in chosen.items() if path not in rechosen}
    cfg = _resolved(name, [*_as_overrides(kept), *overrides])
    present = {key[:length] for key in _values_of(cfg) for length in range(len(key) + 1)}  # a section may become None

    for key in _differing(nearest, saved):
        if key not in present or is_under(_dotted(key), typed) or str(key[-1]).endswith(OF_A_FILE):
            continue
        if not _names_code(saved[key]):
            _put(cfg, key, saved[key])
        elif not is_under(_dotted(key), rechosen):
            raise UserError(
                f"{file} has {_dotted(key)}={shortened(str(saved[key]))}, which no preset of {name} gives. It is not "
                "taken on a file's word. Add it, or another value, to task.overrides."
            )
    return cfg


def _nearest_presets(name: str, offered: Mapping[str, Collection[str]], saved: Values) -> dict[str, str]:
    """For each place that has presets, the one that leaves the fewest differences, if that is not its default."""

    def distance(chosen: Mapping[str, str]) -> float:
        try:
            values = _values_of(_resolved(name, _as_overrides(chosen)))
        except (ValueError, AttributeError, KeyError):  # it lies inside a preset that was not chosen
            return float("inf")
        return len(_differing(values, saved)) + len(values.keys() - saved.keys())

    chosen: dict[str, str] = {}
    least = distance(chosen)
    for path, options in offered.items():
        for option in options if least else ():
            if (found := distance({**chosen, path: option})) < least:
                chosen[path], least = option, found
    return chosen


def _resolved(name: str, overrides: Sequence[str]) -> DirectRLEnvCfg:
    from isaaclab.app import validate_launch
    from isaaclab_tasks.utils import parse_env_cfg

    cfg = parse_env_cfg(name, overrides=list(overrides))
    with suppress(ValueError):  # the launch reports back ends that do not go together
        validate_launch(cfg)  # as in training, it settles which PhysX and which RTX are meant
    return cfg


def _as_overrides(chosen: Mapping[str, str]) -> list[str]:
    return [f"{path}={option}" for path, option in chosen.items()]


def _values_of(cfg: object) -> Values:
    from isaaclab.utils import to_dict

    return _flat(to_dict(cfg))


def _flat(tree: object, key: Key = ()) -> Values:
    if _is_plain(tree):
        return {key: tree}
    children: Iterable[tuple[object, object]] = ()
    if isinstance(tree, Mapping):
        children = tree.items()
    elif isinstance(tree, (list, tuple)):
        children = enumerate(tree)
    found: dict[Key, object] = {}
    for name, child in children:
        if name not in NOT_REPLAYED:
            found.update(_flat(child, (*key, name)))
    return found or {key: Unread()}


def _is_plain(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, (str, int, float))


def _differing(values: Values, saved: Values) -> list[Key]:
    def comparable(key: Key, value: object) -> str:
        is_file = isinstance(value, str) and str(key[-1]).endswith(OF_A_FILE)
        return Path(str(value)).name if is_file else json.dumps(value, default=repr)

    return [
        key
        for key, value in saved.items()
        if _is_plain(value) and comparable(key, value) != comparable(key, values.get(key, Unread()))
    ]


def _names_code(value: object) -> bool:
    """Isaac Lab imports `module:name`, and evaluates `lambda x: …`."""
    return ":" in str(value)


def _put(cfg: object, key: Key, value: object) -> None:
    *parents, last = key
    for part in parents:
        is_indexed = isinstance(cfg, (dict, list, tuple))
        cfg = cast(Mapping[object, object], cfg)[part] if is_indexed else getattr(cfg, str(part))
    if isinstance(cfg, dict):
        cfg[last] = value
    else:
        setattr(cfg, str(last), value)


def _dotted(key: Key) -> str:
    return ".".join(map(str, ("env", *key)))
