"""Where a run's training differed from its recipe."""

from __future__ import annotations

from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.config.settings import shares_to_steps
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.utils.privacy import public_settings
from isaac_maskppo.utils.tree import Tree, is_under, leaves

OF_LEARNING = (
    "network",
    "max_steps",
    "num_envs",
    "sigma",
    "game_steps",
    "mask_loss",
    "augment",
    "train",
    "task.reward",
)
MODULATION = "train.params.network.modulation"
# What PPO fills in for a task with one camera and nothing else, where the recipe leaves it open.
FILLED_IN: Tree = {
    "train.params.network.camera_key": "camera",
    "train.params.network.other_cameras": [],
    "train.params.network.vectors": [],
    "train.params.network.categories": {},
}


def recipe_changes(run: Checkpoint) -> Tree:
    """Of how it learned. The rest of the task's settings are compared with the task's own defaults instead."""
    choices = [f"{group}={choice}" for group, choice in run.choices.items()]
    network = run.config["network"]
    recipe = compose(choices).values
    if network != recipe["network"]:  # a recipe's rate follows from its network
        recipe = {**compose([*choices, f"network={network}"]).values, "network": recipe["network"]}
    shares_to_steps(recipe, run.config["max_steps"])
    usual = {**FILLED_IN, **{key: value for key, value in leaves(recipe).items() if value is not None}}
    used = {key: value for key, value in leaves(run.config).items() if is_under(key, OF_LEARNING)}
    usual.setdefault(MODULATION, used.get(MODULATION))  # where the recipe leaves it to the task
    return public_settings({key: value for key, value in used.items() if value != usual.get(key)})
