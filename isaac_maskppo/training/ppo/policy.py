"""Loads a Mask PPO checkpoint for play, without rl-games."""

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
