"""Composes settings in one pass: groups are chosen, Hydra reads their files, and a checkpoint hands down its own."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence, get_args

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.training.config.hydra_files import check_top_level, read_files
from isaac_maskppo.training.config.inheritance import TO_PLAY, inherit, undo_recipe_randomisation
from isaac_maskppo.training.config.objects import edit_objects
from isaac_maskppo.training.config.overrides import Overrides, read_overrides
from isaac_maskppo.training.config.registry import known_choice, task_defaults
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.utils.tree import Tree, leaves, put

NETWORKS = get_args(TrainingSettings.model_fields["network"].annotation)
DEFAULT_TASK = "PandaGraspDumbbell"


class Config(NamedTuple):
    values: Tree
    choices: dict[str, str]  # of task, train and recipe
    typed: Sequence[str] = ()  # the keys and groups that the user set, but for those that repeat a checkpoint's


def compose(arguments: Sequence[str], saved: Config | None = None, inherited: Sequence[str] = TO_PLAY) -> Config:
    """With `saved`, the keys under `inherited` keep their saved values, except where `arguments` change them."""
    overrides = read_overrides(arguments)
    earlier = {group: known_choice(group, name) for group, name in saved.choices.items()} if saved else {}
    groups = [group for group, name in overrides.choices.items() if name != earlier.get(group)]
    typed = [*groups, *overrides.keys, *(["task.objects"] if overrides.objects else [])]
    if saved and saved.values.get("network") in NETWORKS and "network" not in overrides.keys:
        overrides.for_hydra.append(f"network={saved.values['network']}")  # a recipe's rate depends on it
    values, choices, _ = _from_files({**earlier, **overrides.choices}, overrides)
    if saved:
        is_rechosen = not earlier.keys().isdisjoint(groups)
        unchosen = _from_files({**overrides.choices, **earlier}, overrides, lenient=True)[0] if is_rechosen else values
        inherit(values, unchosen, saved.values, inherited, overrides.keys)
        if inherited == TO_PLAY:
            undo_recipe_randomisation(values, choices["task"], overrides.keys)
    if values.get("max_iterations") and "max_steps" not in overrides.keys:
        values["max_steps"] = None  # as in IsaacGymEnvs, it replaces the recipe's length
    for path, value in overrides.setup:
        _add_to_setup(values, path, value)
    values.update(TrainingSettings.picked(values).model_dump(exclude={"task", "train", "mask_loss"}))
    edit_objects(values["task"], values["objects"], overrides.objects, resumed=saved is not None)
    return Config(values, choices, list(dict.fromkeys(typed)))


def check_spelling(arguments: Sequence[str]) -> None:
    """Catches a mistyped key before a checkpoint is opened, and so before torch has to load."""
    overrides = read_overrides(arguments)
    if overrides.texts.get("checkpoint") or overrides.texts.get("policy"):  # whose run may choose the task
        check_top_level([], overrides.for_hydra)
    else:
        _from_files(overrides.choices, overrides)


def _add_to_setup(values: Tree, path: Sequence[str], value: object) -> None:
    """Joins `value` to what is already said of an input or of the actions. A lone word is a role or a kind."""
    section, word = values, "kind"
    if path[0] == "inputs":
        section, word = dict(values["inputs"] or {}), "role"
        values["inputs"] = section
    old, new = (one if isinstance(one, dict) else {word: one} for one in (section.get(path[-1]), value))
    section[path[-1]] = {**old, **new}


def _from_files(chosen: Mapping[str, str], overrides: Overrides, lenient: bool = False) -> Config:
    """The task decides the groups that are not `chosen`. If `lenient`, a key that their files lack is added."""
    task = chosen.get("task", DEFAULT_TASK)
    defaults = task_defaults(task)
    learners = defaults["_learners_"]
    train = chosen.get("train", learners[0])
    recipe = chosen.get("recipe", defaults.get("_recipe_", "paper"))
    if train not in learners:
        raise UserError(f"train={train} does not go with task={task}, which takes train={'|'.join(learners)}.")
    groups = [f"task={task}", f"train={train}", f"recipe={recipe}", f"sim={chosen.get('sim', 'auto')}"]
    if folder := defaults.get("_recipes_"):
        groups.append(f"recipe/ppo@_global_={folder}/{recipe}")
    open_prefix = "" if lenient else "task.kwargs."  # those keys are the user's own, and need no +
    edits = [
        f"++{edit}" if edit[0] not in "+~" and edit.startswith(open_prefix) else edit for edit in overrides.for_hydra
    ]
    check_top_level(groups, edits)
    values = read_files(groups, edits)
    known = leaves(values)
    for key, text in overrides.texts.items():
        if key not in known and not lenient:
            raise UserError(f"task={task} has no setting {key}. Leave it out, or choose another task.")
        put(values, key, text)
    return Config(values, {"task": task, "train": train, "recipe": recipe})
