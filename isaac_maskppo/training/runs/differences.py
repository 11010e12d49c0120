"""How a run's training differed from its recipe, and from the runs that it is compared with."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.config.settings import shares_to_steps
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.utils.privacy import public_settings, public_value
from isaac_maskppo.utils.tree import Tree, is_under, leaves

OF_THE_LEARNER = ("train", "network", "num_envs", "max_steps", "mask_loss", "augment")
OF_LEARNING = (*OF_THE_LEARNER, "sigma", "game_steps", "task.reward")
SHAPES_LEARNING = (*OF_THE_LEARNER, "task")
MODULATION = "train.params.network.modulation"
# What PPO fills in for a task with one camera and nothing else, where the recipe leaves it open.
FILLED_IN: Tree = {
    "train.params.network.camera_key": "camera",
    "train.params.network.other_cameras": [],
    "train.params.network.vectors": [],
    "train.params.network.categories": {},
}
MOST_KEYS_NAMED = 2


def recipe_changes(run: Checkpoint, on_gpu: bool) -> Tree:
    """Returns the settings of learning in which a run differs from its recipe. Those of the scene are left out."""
    choices = [f"{group}={choice}" for group, choice in run.choices.items()]
    network = run.config["network"]
    recipe = compose(choices).values
    if network != recipe["network"]:  # a recipe's rate follows from its network
        recipe = {**compose([*choices, f"network={network}"]).values, "network": recipe["network"]}
    shares_to_steps(recipe, run.config["max_steps"])
    usual = {**FILLED_IN, **{key: value for key, value in leaves(recipe).items() if value is not None}}
    used = {key: value for key, value in leaves(run.config).items() if is_under(key, OF_LEARNING)}
    usual.setdefault(MODULATION, used.get(MODULATION))  # where the recipe leaves it to the task
    usual.setdefault("num_envs", usual.get(f"train.num_envs.{'cuda' if on_gpu else 'cpu'}"))
    return public_settings({key: value for key, value in used.items() if value != usual.get(key)})


def variant_names(runs: Sequence[Checkpoint]) -> list[str]:
    """Names each run by its `train`, and then by whatever tells it from other runs with that `train`."""
    settings, names = [_settings(run) for run in runs], []
    for run, own in zip(runs, settings):
        peers = [other for other in settings if other["train"] == own["train"]]
        keys = dict.fromkeys(key for other in peers for key in other)
        differing = [key for key in keys if any(other.get(key) != own.get(key) for other in peers)]
        shown = {key: public_value(key, own.get(key)) for key in differing[:MOST_KEYS_NAMED]}
        alike = [other for other in peers if all(public_value(key, other.get(key)) == shown[key] for key in shown)]
        distinct = [other for index, other in enumerate(alike) if other not in alike[:index]]
        number = [f"#{distinct.index(own) + 1}"] if len(distinct) > 1 else []
        names.append(" ".join([run.choices["train"], *(f"{key}={shown[key]}" for key in shown), *number]))
    return names


def _settings(run: Checkpoint) -> Tree:
    """Returns the settings that shape a run's learning, with the most telling keys first."""
    own = {
        key: value for key, value in leaves(run.config, whole=["task.kwargs"]).items() if is_under(key, SHAPES_LEARNING)
    }
    return {**run.choices, "network": own.get("network", "paper"), "step": run.step, **own}
