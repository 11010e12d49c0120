"""Composes `cfg/` with the user's overrides and, if there is one, a checkpoint's own configuration."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence, cast, get_args

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isaac_maskppo.config.inheritance import TO_PLAY, inherit, undo_recipe_randomisation
from isaac_maskppo.config.objects import edit_objects
from isaac_maskppo.config.overrides import Overrides, read_overrides
from isaac_maskppo.config.registry import CONFIG_DIR, known_choice, task_defaults
from isaac_maskppo.config.settings import TrainingSettings
from isaac_maskppo.config.tree import Tree, is_under, leaves, put
from isaac_maskppo.errors import UserError, shortened, suggestion

NETWORKS = get_args(TrainingSettings.model_fields["network"].annotation)
DEFAULT_TASK = "PandaGraspDumbbell"
OPEN_SECTIONS = ("task.kwargs.",)  # their keys are the user's own, and need no +


class Config(NamedTuple):
    values: Tree
    choices: dict[str, str]  # of task, train and recipe
    typed: Sequence[str] = ()  # the keys and groups that the user set, but for those that repeat a checkpoint's


def compose(arguments: Sequence[str], saved: Config | None = None, inherited: Sequence[str] = TO_PLAY) -> Config:
    """With `saved`, the keys under `inherited` keep their saved values, except where `arguments` change them."""
    overrides = read_overrides(arguments)
    earlier = {group: known_choice(group, name) for group, name in saved.choices.items()} if saved else {}
    choices = _complete({**earlier, **overrides.choices})
    groups = [group for group, name in overrides.choices.items() if name != earlier.get(group)]
    typed = [*groups, *overrides.keys, *(["task.objects"] if overrides.objects else [])]
    if saved and saved.values.get("network") in NETWORKS and "network" not in overrides.keys:
        overrides.for_hydra.append(f"network={saved.values['network']}")  # a recipe's rate depends on it
    values = _from_hydra(choices, overrides)
    if saved:
        unchosen = _from_hydra({**choices, **earlier}, overrides, lenient=True)
        inherit(values, unchosen, saved.values, inherited, overrides.keys)
        if inherited == TO_PLAY:
            undo_recipe_randomisation(values, choices["task"], overrides.keys)
    if values.get("max_iterations") and "max_steps" not in overrides.keys:
        values["max_steps"] = None  # as in IsaacGymEnvs, it replaces the recipe's length
    values.update(TrainingSettings.picked(values).model_dump(exclude={"task", "train", "mask_loss"}))
    edit_objects(values["task"], values["objects"], overrides.objects, resumed=saved is not None)
    return Config(values, {group: choices[group] for group in ("task", "train", "recipe")}, list(dict.fromkeys(typed)))


def check_spelling(arguments: Sequence[str]) -> None:
    """Catches a mistyped key before a checkpoint is opened, and so before torch has to load."""
    overrides = read_overrides(arguments)
    keys = [edit.partition("=")[0] for edit in overrides.for_hydra if edit[0] not in "+~"]
    words = {line.strip() for path in CONFIG_DIR.rglob("*.yaml") for line in _keys_in(path.read_text("utf-8"))}
    strange = [key for key in keys if not set(key.split(".")) <= words and not key.startswith(OPEN_SECTIONS)]
    if not overrides.texts.get("checkpoint") and not any(one.startswith("resume=") for one in arguments):
        if strange:
            _from_hydra(_complete(overrides.choices), overrides)
    elif strange := [key for key in strange if not key.startswith("task.")]:  # the checkpoint's task may be a user's
        raise _no_such_key(strange[0], leaves(_hydra_compose([], [])))


def _keys_in(text: str) -> list[str]:
    return [part.split()[-1].lstrip("{") for part in text.split(":") if part.split()]


def _complete(chosen: Mapping[str, str]) -> dict[str, str]:
    task = chosen.get("task", DEFAULT_TASK)
    defaults = task_defaults(task)
    learners = defaults["_learners_"]
    choices = {"task": task, "train": learners[0], "recipe": defaults.get("_recipe_", "paper"), "sim": "auto", **chosen}
    if choices["train"] not in learners:
        raise UserError(
            f"train={choices['train']} does not go with task={task}, which takes train={'|'.join(learners)}."
        )
    return choices


def _from_hydra(choices: Mapping[str, str], overrides: Overrides, lenient: bool = False) -> Tree:
    groups = [f"{group}={name}" for group, name in choices.items()]
    if folder := task_defaults(choices["task"]).get("_recipes_"):
        groups.append(f"recipe/ppo@_global_={folder}/{choices['recipe']}")
    edits = [
        f"++{edit}" if edit[0] not in "+~" and (lenient or edit.startswith(OPEN_SECTIONS)) else edit
        for edit in overrides.for_hydra
    ]
    values = _hydra_compose(groups, edits)
    known = leaves(values)
    for key, text in overrides.texts.items():
        if key not in known and not lenient:
            raise UserError(f"task={choices['task']} has no setting {key}. Leave it out, or choose another task.")
        put(values, key, text)
    return values


def _hydra_compose(groups: list[str], edits: list[str]) -> Tree:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base=None):
            return cast(Tree, OmegaConf.to_container(_edited(groups, edits), resolve=True))
    except MissingConfigException as error:
        chosen = " ".join(group for group in groups if "@" not in group)
        raise UserError(f"{chosen} do not go together: there is no cfg/{error.missing_cfg_file}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, RecursionError, ValueError) as error:
        reason = shortened(" ".join(str(error).split("\nSee https")[0].split()), 300)
        raise UserError(
            f"The configuration cannot be read: {reason}. Check the value; put one with , ( or = in quotes."
        ) from None
    finally:
        GlobalHydra.instance().hydra = outer


def _edited(groups: list[str], edits: list[str]) -> DictConfig:
    """Composing is slow, so the unedited keys are composed only where the result cannot stand in for them."""
    try:
        config = hydra.compose("config", groups + edits)
    except HydraException:
        _check_keys(edits, hydra.compose("config", groups))  # for a better message than Hydra's
        raise
    keys_changed = any(edit[0] in "+~" for edit in edits)
    _check_keys(edits, hydra.compose("config", groups) if keys_changed else config)
    return config


def _check_keys(edits: Sequence[str], config: DictConfig) -> None:
    """A + adds a key only inside a section, whose reader then checks it."""
    known = leaves(cast(Tree, OmegaConf.to_container(config)))
    for edit in edits:
        key = edit.partition("=")[0].lstrip("+~")
        root = key.partition(".")[0]
        in_section = edit[0] in "+~" and root in ("task", "train", "mask_loss", "edit", "intent") and key != root
        if not in_section and not any(is_under(other, [key]) for other in known):
            raise _no_such_key(key, known)


def _no_such_key(key: str, known: Mapping[str, object]) -> UserError:
    return UserError(f"There is no setting {shortened(key)}.{suggestion(key, known)} See docs/configuration.md.")
