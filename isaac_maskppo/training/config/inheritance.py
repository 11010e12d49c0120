"""What a checkpoint's configuration hands down to a command, and what it may not."""

from __future__ import annotations

import shlex
import sys
from typing import Sequence

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.setup_options import as_typed
from isaac_maskppo.training.config.registry import our_classes, task_defaults
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.utils.tree import Tree, is_under, leaves, put

# The rest (devices, folders, the simulator) belongs to one invocation.
TO_PLAY = ("task", "train", "network")
WANDB_KEYS = [key for key in TrainingSettings.model_fields if key.startswith("wandb_") and key != "wandb_logcode_dir"]
TO_RESUME = (
    *TO_PLAY,
    "seed",
    "num_envs",
    "max_steps",
    "mask_loss",
    "augment",
    "channels",
    "inputs",
    "surface",
    "experiment",
    "episodes",
    "precision",
    "torch_deterministic",
    *WANDB_KEYS,
)
# An agent plays the benchmark scene unless it is told otherwise.
FOR_TRAINING_ONLY = ("task.randomize", "task.env.numEnvs")
LAYERS = (
    "size", "width", "surround_layers", "coarse_layers", "matching", "shape_matching", "pooling", "edges", "foreground",
    "moments", "most_side",
)  # fmt: skip
SHAPE_OF_WEIGHTS = ("network", *(f"train.params.network.{key}" for key in LAYERS))
COLLECTIONS = ("task.objects", "task.kwargs", "train.statewise.groups")  # inherited whole: what was left out stays out
# What a run did before these keys existed. Its checkpoint must not take them from today's recipe of the same name.
BEFORE_THE_KEY = {
    "augment": [],
    "mask_loss.every": 1,
    "task.randomize.spared": 0.0,
    "train.hurry": False,
    "train.retry_failures": False,
    "train.dense_baseline": False,
    "train.true_critic.enabled": False,
    "train.true_critic.alone_until_step": 0,
    "train.teacher.sigma_after": None,
    "train.teacher.hurry": False,
    "train.teacher.pointing_weight": 0.0,
    "train.teacher.decisive": False,
    "train.params.network.width": None,
    "train.params.network.matching": False,
    "train.params.network.shape_matching": False,
    "train.params.network.pooling": False,
    "train.params.network.moments": False,
    "train.params.network.coarse_layers": 0,
    "train.params.network.edges": False,
    "train.params.network.foreground": False,
    "train.params.network.windows": None,
    "train.params.network.most_side": 0,
    "train.params.config.optimiser": "adam",
}
# Defaults that let fingers sink into objects. Checkpoints without a `compile` key hold them, and get today's instead.
UNTUNED = {"task.sim.physx.num_position_iterations": 8, "task.sim.physx.max_depenetration_velocity": 1.0}
TRUSTED_WRAPPERS = "gymnasium.wrappers:"


def inherit(values: Tree, unchosen: Tree, saved: Tree, keys: Sequence[str], typed: Sequence[str]) -> None:
    """Gives `values` the saved ones under `keys`, but for those typed and those that a new choice of group changed.

    `unchosen` is what `values` would be under the checkpoint's own choices.
    """
    now, before = leaves(values, whole=COLLECTIONS), leaves(unchosen, whole=COLLECTIONS)
    implied = {key: value for key, value in BEFORE_THE_KEY.items() if key in now}
    for key, value in {**implied, **leaves(saved, whole=COLLECTIONS)}.items():
        is_typed = is_under(key, typed) or any(is_under(other, [key]) for other in typed)
        is_rechosen = key not in SHAPE_OF_WEIGHTS and now.get(key, ...) != before.get(key, ...)
        is_for_training = keys == TO_PLAY and is_under(key, FOR_TRAINING_ONLY)
        is_untuned = "compile" not in saved and key in UNTUNED and value == UNTUNED[key]
        if not is_under(key, keys) or is_typed or is_rechosen or is_for_training or is_untuned:
            continue
        will_run = keys != TO_PLAY or is_under(key, ["task"])
        is_foreign = value != now.get(key) and names_code(key, value)
        if will_run and is_foreign and not _is_imported(key, value):
            raise UserError(
                f"This checkpoint was trained with code of its own, which is not imported on a file's word. If you "
                f"trust it, add {shortened(as_argument(key, value), 300)}"
            )
        if str(value) in our_classes() or not any(part.startswith("_") for part in key.split(".")):
            put(values, key, value)


def undo_recipe_randomisation(values: Tree, task: str, typed: Sequence[str]) -> None:
    """Restores the task's own randomisation for playing, since a recipe's is for training."""
    for key, value in leaves({"task": task_defaults(task)}).items():
        if is_under(key, ["task.randomize"]) and not is_under(key, typed):
            put(values, key, value)


def names_code(key: str, value: object) -> bool:
    """Whether a setting names code to import, other than the classes in `cfg/` and Gymnasium's wrappers."""
    if key in ("task.id", "augment", "surface"):
        return ":" in str(value)
    if key == "task.wrappers":
        return not isinstance(value, list) or not all(str(one).startswith(TRUSTED_WRAPPERS) for one in value)
    return key.endswith("._target_") and str(value) not in our_classes()


def code_arguments(values: Tree, task: str) -> list[str]:
    """What must be typed again to open a run that has code of its own."""
    ours = {f"task.{key}": value for key, value in task_defaults(task).items()}
    own = {key: one for key, one in leaves(values).items() if names_code(key, one) and one != ours.get(key)}
    own.pop("augment", None)  # only training runs it, and a remedy names it
    return [as_argument(key, one) for key, one in own.items()]


def as_argument(key: str, value: object) -> str:
    """Writes a setting as `key=value`, quoted for a shell."""
    return shlex.quote(f"{key}={as_typed(value)}")


def _is_imported(key: str, value: object) -> bool:
    """Whether an id's module is loaded already, so that naming it runs no new code."""
    return key == "task.id" and str(value).partition(":")[0] in sys.modules
