"""Reads a checkpoint that rl-games' own PPO wrote with our network. It has no settings, so the weights give them."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Mapping

from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.training.runs.checkpoint import TRAINED_BY_RL_GAMES, Checkpoint

PREFIX = "a2c_network.agent."
COMPILED = "_orig_mod."  # torch.compile puts it before every name
PIXELS_PER_CELL = 8


def is_from_rl_games(contents: object) -> bool:
    model = contents.get("model") if isinstance(contents, Mapping) and "format" not in contents else None
    return isinstance(model, Mapping) and any(PREFIX in str(key) for key in model)


def from_rl_games(path: Path, contents: Mapping[str, object]) -> Checkpoint:
    saved, frame = contents["model"], contents.get("frame")
    assert isinstance(saved, Mapping)
    model = {str(key).replace(COMPILED, ""): value for key, value in saved.items()}
    weights = {key[len(PREFIX) :]: value for key, value in model.items() if key.startswith(PREFIX)}
    if "seal.reference" in weights:
        raise UserError(
            f"{path} is a sealed network, and rl-games does not record how many windows it reads. Open it with "
            "rl-games' player, or train with `maskppo train train=MaskPPO_Sealed`."
        )
    try:
        network, interface = _network(weights), _interface(weights)
    except (KeyError, AttributeError, IndexError) as error:
        raise UserError(f"{path} lacks part of the mask network for continuous actions ({error}).") from None
    train = "MaskPPO_FiLM" if network["modulation"] else "MaskPPO" if network["masks"] else "PPO"
    return Checkpoint(
        path,
        algorithm="ppo",
        choices={"task": "PandaGraspDumbbell", "train": train, "recipe": "paper"},
        config={"network": network["size"], "train": {"params": {"network": network}}},
        step=frame if isinstance(frame, int) else 0,
        progress={},
        state={"model": model, TRAINED_BY_RL_GAMES: True, **interface},
    )


def _network(weights: Mapping[str, Tensor]) -> dict[str, object]:
    width = weights["policy.features.weight"].shape[1]
    return {
        "size": "paper" if "camera_extractor.2.conv.weight" in weights else "fast",
        "width": width,
        "masks": "policy.attention.weight" in weights,
        "surround_layers": sum(key.startswith("surround.") and key.endswith(".weight") for key in weights),
        "modulation": "target_modulation.weight" in weights,
        "hidden": len(weights["policy.linear.weight"]),
    }


def _interface(weights: Mapping[str, Tensor]) -> dict[str, object]:
    """The weights tell how many cells a picture has, and not its shape. It is taken to be square."""
    cells = weights["policy.linear.weight"].shape[1] // len(weights["policy.features.weight"])
    side, shapes = PIXELS_PER_CELL * math.isqrt(cells), {}
    for key in ("camera", "target"):
        if key == "camera" or f"{key}_extractor.0.conv.weight" in weights:
            shapes[key] = [side, side, weights[f"{key}_extractor.0.conv.weight"].shape[1]]
    return {"observation_shapes": shapes, "actions": len(weights["head.log_sigma"])}
