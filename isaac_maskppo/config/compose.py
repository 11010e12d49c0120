"""Composes `cfg/` with the user's overrides and, if there is one, a checkpoint's own configuration."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence, get_args

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isaac_maskppo.config.objects import edit_objects
from isaac_maskppo.config.overrides import CONFIG_DIR, Overrides, known_choice, read_overrides, suggestion
from isaac_maskppo.config.settings import RunSettings
from isaac_maskppo.config.tree import is_under, leaves, put
from isaac_maskppo.errors import UserError

# What a checkpoint hands down. The rest (devices, folders, the simulator) belongs to one invocation.
TO_PLAY = ("task", "train", "network")
WANDB_KEYS = [key for key in RunSettings.model_fields if key.startswith("wandb_") and key != "wandb_logcode_dir"]
TO_RESUME = (
    *TO_PLAY,
    "seed",
    "num_envs",
    "max_steps",
    "mask_loss",
    "experiment",
    "episodes",
    "precision",
    "torch_deterministic",
    *WANDB_KEYS,
)
FOR_TRAINING_ONLY = ("task.randomize",)  # an agent plays the benchmark scene unless it is told otherwise
SHAPE_OF_WEIGHTS = ("network", *(f"train.params.network.{key}" for key in ("size", "width", "surround_layers")))
# What a run did before these keys existed. Its checkpoint must not take them from today's recipe of the same name.
BEFORE_THE_KEY = {
    "mask_loss.every": 1,
    "train.hurry": False,
    "train.retry_failures": False,
    "train.true_critic.enabled": False,
    "train.true_critic.alone_until_step": 0,
    "train.teacher.sigma_after": None,
    "train.params.network.width": None,
}
# Defaults that let fingers sink into objects. Checkpoints without a `compile` key hold them, and get today's instead.
UNTUNED = {"task.sim.physx.num_position_iterations": 8, "task.sim.physx.max_depenetration_velocity": 1.0}
COLLECTIONS = ("task.objects", "train.statewise.groups")  # inherited whole, so that what was left out stays out
NETWORKS = get_args(RunSettings.model_fields["network"].annotation)
DEFAULT_CHOICES = {"task": "PandaGraspDumbbell", "recipe": "paper", "sim": "auto"}


class Config(NamedTuple):
    values: dict[str, Any]
    choices: dict[str, str]  # of task, train and recipe

    @property
    def settings(self) -> RunSettings:
        return RunSettings.parse(self.values)


def compose(arguments: Sequence[str], saved: Config | None = None, inherit: Sequence[str] = TO_PLAY) -> Config:
    """With `saved`, the keys under `inherit` keep their saved values, except where `arguments` change them."""
    overrides = read_overrides(arguments)
    earlier = {group: known_choice(group, name) for group, name in saved.choices.items()} if saved else {}
    choices = _complete({**earlier, **overrides.choices})
    if saved and saved.values.get("network") in NETWORKS and "network" not in overrides.keys:
        overrides.for_hydra.append(f"network={saved.values['network']}")  # a recipe's rate depends on it
    values = _from_hydra(choices, overrides)
    if saved:
        unchosen = _from_hydra({**choices, **earlier}, overrides, lenient=True)
        now, before = (leaves(tree, whole=COLLECTIONS) for tree in (values, unchosen))
        implied = {key: value for key, value in BEFORE_THE_KEY.items() if key in now}
        for key, value in {**implied, **leaves(saved.values, whole=COLLECTIONS)}.items():
            named = is_under(key, overrides.keys) or any(is_under(other, [key]) for other in overrides.keys)
            # The weights' shape outlasts a change of recipe.
            changed = named or (key not in SHAPE_OF_WEIGHTS and now.get(key, ...) != before.get(key, ...))
            changed = changed or (inherit == TO_PLAY and is_under(key, FOR_TRAINING_ONLY))
            changed = changed or ("compile" not in saved.values and key in UNTUNED and value == UNTUNED[key])
            # A key such as `_target_` names code to run, which is not a file's to choose.
            if is_under(key, inherit) and not changed and not any(part[:1] == "_" for part in key.split(".")):
                put(values, key, value)
    edit_objects(values["task"], values["objects"], overrides.objects)
    if values.get("max_iterations") and "max_steps" not in overrides.keys:
        values["max_steps"] = None  # as in IsaacGymEnvs, it replaces the recipe's length
    config = Config(values, {group: choices[group] for group in ("task", "train", "recipe")})
    values.update(config.settings.model_dump(exclude={"task", "train", "mask_loss"}))
    return config


def task_defaults(name: str) -> dict[str, Any]:
    """A task's file, over those of the tasks that it names in `defaults`."""
    try:
        own = yaml.safe_load((CONFIG_DIR / "task" / f"{known_choice('task', name)}.yaml").read_bytes())
    except yaml.YAMLError as error:
        raise _unreadable(error) from None
    bases = [task_defaults(base) for base in own.pop("defaults", ()) if base != "_self_"]
    return {key: value for one in (*bases, own) for key, value in one.items()}


def _complete(chosen: Mapping[str, str]) -> dict[str, str]:
    choices = {**DEFAULT_CHOICES, **chosen}
    learners = task_defaults(choices["task"])["_learners_"]
    if choices.setdefault("train", learners[0]) not in learners:
        raise UserError(
            f"train={choices['train']} does not go with task={choices['task']}, which takes train={'|'.join(learners)}."
        )
    return choices


def _from_hydra(choices: Mapping[str, str], overrides: Overrides, lenient: bool = False) -> dict[str, Any]:
    groups = [f"{group}={name}" for group, name in choices.items()]
    edits = [edit if edit[0] in "+~" or not lenient else f"++{edit}" for edit in overrides.for_hydra]
    values = _hydra_compose(groups, edits)
    for key, text in overrides.texts.items():
        put(values, key, text)
    return values


def _hydra_compose(groups: list[str], edits: list[str]) -> Any:
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra program itself
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base=None):
            known = leaves(OmegaConf.to_container(hydra.compose("config", groups)))  # type: ignore[arg-type]
            _check_keys(edits, known)
            return OmegaConf.to_container(hydra.compose("config", groups + edits), resolve=True)
    except MissingConfigException as error:
        raise UserError(f"{' '.join(groups)} do not go together: there is no cfg/{error.missing_cfg_file}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise _unreadable(error) from None
    finally:
        GlobalHydra.instance().hydra = outer


def _check_keys(edits: Sequence[str], known: Mapping[str, Any]) -> None:
    for key in (edit.partition("=")[0] for edit in edits if edit[0] not in "+~"):
        if not any(is_under(other, [key]) for other in known):
            raise UserError(f"There is no setting {key}.{suggestion(key, known)} See docs/configuration.md.")


def _unreadable(error: Exception) -> UserError:
    reason = " ".join(str(error).split("\nSee https")[0].split())
    return UserError(f"The configuration cannot be read: {reason}. Check the value; put one with , ( or = in quotes.")
