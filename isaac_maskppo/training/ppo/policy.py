"""Loads a Mask PPO checkpoint for play, without rl-games, and says from its settings how it was trained."""

from __future__ import annotations

import torch

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.models.interface import Interface
from isaac_maskppo.models.network import NetworkSettings
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.models.sealed import build_network
from isaac_maskppo.training.ppo.rl_games_checkpoint import PREFIX
from isaac_maskppo.training.ppo.settings import DiscountRamp
from isaac_maskppo.training.runs.checkpoint import Checkpoint

VALUE_EPSILON = 1e-5  # rl-games adds it to the variance


def load_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy:
    section, model = checkpoint.config["train"]["params"]["network"], checkpoint.state["model"]
    shapes, types = checkpoint.state["observation_shapes"], checkpoint.state.get("observation_types", {})
    settings = NetworkSettings.of_network(section)
    network = build_network(settings, shapes, checkpoint.state["actions"], section.get("discrete", False))
    pictures = [key for key in network.inputs if key not in settings.vectors]
    in_bytes = frozenset(key for key in pictures if types.get(key, "uint8") == "uint8")
    network.interface = Interface({key: tuple(shapes[key]) for key in network.inputs}, in_bytes)
    network.first_action = checkpoint.state.get("first_action", 0)
    if "action_range" in checkpoint.state:
        low, high = map(torch.tensor, checkpoint.state["action_range"])
        network.action_range = low, high
    network.load_state_dict({key[len(PREFIX) :]: value for key, value in model.items() if key.startswith(PREFIX)})
    if "value_mean_std.running_var" in model:  # normalize_value: fold it in, so that values are in reward units
        scale, layer = (model["value_mean_std.running_var"] + VALUE_EPSILON).sqrt().float(), network.value.output_layer
        layer.weight.data *= scale
        layer.bias.data = layer.bias.data * scale + model["value_mean_std.running_mean"].float()
    return NetworkPolicy(network.to(device))


def final_gamma(checkpoint: Checkpoint) -> float:
    """The discount that its value was last trained with."""
    if checkpoint.trained_by_rl_games:
        raise UserError(
            f"{checkpoint.path} was written by rl-games, which does not record its discount. Use one of ours."
        )
    config = checkpoint.config["train"]["params"]["config"]
    ramp = config.get("discount_ramp")
    return DiscountRamp.parse(ramp).gamma_at(checkpoint.step, config["gamma"]) if ramp else config["gamma"]


def had_dense_reward(checkpoint: Checkpoint) -> bool:
    """In its value, at its last update. That is then no chance of success."""
    if checkpoint.config["train"].get("dense_baseline"):  # which keeps it out of the value
        return False
    reward = checkpoint.config["task"]["reward"]
    return reward["dense_weight"] > 0 and not 0 < reward["fade_end_step"] < checkpoint.step


def how_trained(checkpoint: Checkpoint) -> str | None:
    """None for the other algorithms' agents."""
    if checkpoint.algorithm != "ppo":
        return None
    if checkpoint.trained_by_rl_games:
        return f"Trained by rl-games' own PPO for {checkpoint.step:,} steps."
    train, steps = checkpoint.config["train"], checkpoint.step
    teacher = train.get("teacher") or {}
    practised, taught = (min(steps, teacher.get(f"{stage}_until_step", 0)) for stage in ("practice", "imitation"))
    stages = []
    if teacher:
        stages.append(f"{max(0, taught - practised):,} steps of imitating a teacher that reads true poses")
    if steps > taught or not teacher:
        method = "Mask PPO" if train["params"]["network"]["masks"] else "PPO"
        stages.append(f"{steps - taught:,} steps of {method} {_reward(checkpoint)}")
    notes = [] if teacher else ["It had no teacher."]
    if windows := train["params"]["network"].get("windows"):
        notes.append(f"It is sealed, and reads {windows} windows of the picture.")
    if teacher.get("pointing_weight"):
        notes.append("A head beside the masks was taught the target's pixels, in training only.")
    if teacher and train["params"]["network"].get("shape_matching"):
        notes.append("Its readers of shape were taught every object's pixels and true shapes, in training only.")
    if teacher and steps <= taught and (epochs := checkpoint.state["epoch"]):  # only PPO counts epochs
        notes.append(f"Among those steps were {epochs:,} rollouts of PPO, after which imitation began again.")
    elif teacher and steps <= taught:
        notes.append("It has had no reinforcement learning.")
    elif train.get("true_critic", {}).get("enabled"):
        notes.append("A critic that reads true poses judged its actions, in training only.")
    if train.get("dense_baseline") and steps > taught:
        notes.append("Each action's dense reward was judged against the mean action's, from true poses.")
    return " ".join([f"Trained by {', then '.join(stages)}.", *notes])


def _reward(checkpoint: Checkpoint) -> str:
    reward = checkpoint.config["task"].get("reward")
    if not isinstance(reward, dict) or "dense_weight" not in reward:  # not grasping
        return "on the task's own reward"
    if not reward["dense_weight"]:
        return "on the sparse reward"
    if 0 < reward["fade_end_step"] <= checkpoint.step:
        return f"on the sparse reward, with a dense one until step {reward['fade_end_step']:,}"
    return "with a dense reward"
