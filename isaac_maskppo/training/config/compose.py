"""Composes settings in one pass: groups are chosen, Hydra reads their files, and a checkpoint hands down its own.

A typed key that will do nothing gets a warning. It is no error, since IsaacGymEnvs' users type such keys.
"""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Collection, Mapping, NamedTuple, Sequence, get_args

from isaac_maskppo.contracts.errors import UserError, shortened, suggestion, warn
from isaac_maskppo.sim.backends import choose_backend
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS, EXAMPLE, PREFIX, describe_object
from isaac_maskppo.training.config.inheritance import TO_PLAY, inherit, undo_recipe_randomisation
from isaac_maskppo.training.config.overrides import Overrides, read_overrides
from isaac_maskppo.training.config.registry import check_top_level, class_named, known_choice, read_files, task_defaults
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.tree import Tree, is_under, leaves, put
from isaac_maskppo.utils.yaml_file import parse_yaml, read_named

NETWORKS = get_args(TrainingSettings.model_fields["network"].annotation)
DEFAULT_TASK = "PandaGraspDumbbell"


class Config(NamedTuple):
    values: Tree
    choices: dict[str, str]  # of task, train and recipe
    typed: Sequence[str] = ()  # the keys and groups that the user set, but for those that repeat a checkpoint's


def compose(arguments: Sequence[str], saved: Config | None = None, inherited: Sequence[str] = TO_PLAY) -> Config:
    """Builds a command's settings. Those under `inherited` keep their `saved` values, unless `arguments` set them."""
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
    """Reads the groups' files. The task decides those not `chosen`. If `lenient`, a key that they lack is added."""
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


def edit_objects(task: Tree, file: str | None, edits: Sequence[str], resumed: bool) -> None:
    """Adds, changes or removes a scene's objects: first from `objects=FILE.yaml`, then from the command line.

    Paths become absolute, so that a checkpoint finds its meshes from any folder.
    """
    _make_absolute(task)
    if not isinstance(task.get("objects"), dict):
        if task.get("pool") and (file or edits):
            raise UserError(f"task={task.get('name')} draws its objects from task.pool=FOLDER. Put yours there.")
        if file or edits:
            raise UserError(f"task={task.get('name')} has no list of objects to change. Leave them out.")
        return
    changes: list[tuple[str, object, Path]] = []
    if file:
        path = user_path(file)
        named = read_named(path, "objects", EXAMPLE)
        changes += [(name, fields, path.parent) for name, fields in named.items()]
    for edit in edits:
        key, _, text = edit.partition("=")
        name, _, field = key.lstrip("+~")[len(PREFIX) :].partition(".")
        value = None if key.startswith("~") else text if field == "mesh" else parse_yaml(text, shortened(edit))
        changes.append((name, {field: value} if field else value, Path()))
    for name, fields, folder in changes:
        if fields is None:
            _remove(task["objects"], name, resumed)
        else:
            describe_object(task["objects"], name, fields, folder)


def _make_absolute(task: Tree) -> None:
    if str(task.get("pool")).casefold() in BUILT_IN_POOLS:
        task["pool"] = task["pool"].casefold()
    for section, key in ((task, "pool"), (task, "target_picture"), (task.get("robot"), "urdf")):
        if isinstance(section, dict) and section.get(key) and section[key] not in BUILT_IN_POOLS:
            section[key] = str(user_path(str(section[key])).absolute())


def _remove(objects: Tree, name: str, resumed: bool) -> None:
    """Removes an object. A missing one is no error on resuming, since the same command has removed it already."""
    if objects.pop(name, None) is None:
        complaint = f"There is no object {shortened(name)} to remove.{suggestion(name, objects)}"
        if not resumed:
            raise UserError(complaint)
        if name not in task_defaults("PandaGraspDumbbell")["objects"]:
            warn(complaint)


class Need(NamedTuple):
    """Keys that act only where a condition holds."""

    keys: tuple[str, ...]
    holds: Callable[[Tree], object]
    advice: str


def _backend(values: Tree) -> str:
    chosen = values["sim"]["backend"]
    return choose_backend(values["task"]["sim"]["backend"] if chosen == "auto" else chosen)


def _edits(values: Tree, *kinds: str) -> bool:
    return str(values["edit"]["kind"]).lower() in kinds


def _drawn_on_gpu(values: Tree) -> bool:
    return "sim" in values["task"] and _backend(values) == "isaacgym"


WANDB = tuple(f"wandb_{key}" for key in ("project", "entity", "group", "name", "tags", "logcode_dir", "id"))
NEEDS = (
    Need(("fit",), lambda v: v["recording"], "It is for a recording"),
    Need(("trained_on",), lambda v: v["against"], "Add against=, the policy before that training"),
    Need(("edit.step",), lambda v: v["edit"]["kind"], "Add edit.kind"),
    Need(("edit.object",), lambda v: _edits(v, "add", "remove", "move"), "Add edit.kind=add, remove or move"),
    Need(("edit.offset",), lambda v: _edits(v, "move"), "It is for edit.kind=move"),
    Need(("edit.box", "edit.to", "edit.image"), lambda v: _edits(v, "paste"), "It is for edit.kind=paste"),
    Need(("capture_video_freq", "capture_video_len"), lambda v: v["capture_video"], "Add capture_video=True"),
    Need(WANDB, lambda v: v["wandb_activate"], "Add wandb_activate=True"),
    Need(
        ("game_steps",),
        lambda v: v["recording"] or "step_limit" in v["task"],
        "Its episodes have a fixed length",
    ),
    Need(("sim", "sim_device"), lambda v: "sim" in v["task"], "This task brings its own simulator"),
    Need(("pipeline", "graphics_device_id", "task.sim.use_gpu_pipeline"), _drawn_on_gpu, "It is Isaac Gym's"),
    Need(("task.sim.physx", "task.sim.substeps"), lambda v: _backend(v) in ("physx", "isaacgym"), "Add sim=physx"),
    Need(("task.sim.mjwarp",), lambda v: _backend(v) in ("mjwarp", "isaaclab"), "Add sim=mjwarp"),
    Need(("task.seed",), lambda v: False, "Use seed"),
    Need(("force_render",), lambda v: False, "Cameras always render"),
    Need(
        tuple(f"mask_loss.{key}" for key in ("threshold", "reference", "start_step", "every")),
        lambda v: v["mask_loss"]["weight"],
        "The mask loss is off: for a soft mask, set mask_loss.weight",
    ),
    Need(
        tuple(
            f"train.true_critic.{key}"
            for key in ("learning_rate", "tau", "replay_steps", "replays", "alone_until_step")
        ),
        lambda v: v["train"]["true_critic"]["enabled"],
        "Add train.true_critic.enabled=true",
    ),
    Need(("mask_loss", "precision"), lambda v: "statewise" not in v["train"], "DDPG has no masks, and learns in fp32"),
)


def warn_of_unused(config: Config, command: str, used: Collection[str]) -> None:
    """Warns of each typed key that will do nothing. `used` has the command's top-level keys."""
    for key in config.typed:
        if key.partition(".")[0] not in used or (is_under(key, ["task.reward"]) and "train" not in used):
            warn(f"{command} does not use {key}, so it has no effect.")
        elif advice := _advice_on(key, config.values):
            warn(f"{key} has no effect here. {advice}.")


def _advice_on(key: str, values: Tree) -> str | None:
    """Says why a key has no effect, or returns None. A task's class may add reasons through `unused_settings`."""
    for need in NEEDS:
        if is_under(key, need.keys) and not need.holds(values):
            return need.advice
    if not key.startswith("task."):
        return None
    unused_settings = getattr(class_named(values["task"]["_target_"]), "unused_settings", None)
    return unused_settings(values["task"]).get(key) if unused_settings else None
