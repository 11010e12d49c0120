"""Reads the checkpoints released with the paper (github.com/machine-perception-robotics-group/Mask-Attention_A3C)."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Mapping

from torch import Tensor

from isaac_maskppo.training.runs.checkpoint import Checkpoint

OUR_NAMES = {
    "conv1": "convs.0",
    "conv2": "convs.1",
    "conv3": "convs.2",
    "convlstm1.conv": "memory.conv",
    "att_conv_a1": "policy.attention",
    "a_conv": "policy.features",
    "actor_linear": "policy.linear",
    "att_conv_c1": "value.attention",
    "c_conv": "value.features",
    "critic_linear": "value.linear",
}
VARIANTS = {
    (False, False): "A3C",
    (True, False): "PolicyMaskA3C",
    (False, True): "ValueMaskA3C",
    (True, True): "MaskA3C",
}
BRANCH_CHANNELS, CELLS = 32, 100


def is_released(contents: Any) -> bool:
    if not isinstance(contents, Mapping) or not all(isinstance(value, Tensor) for value in contents.values()):
        return False
    heads = (contents.get(f"{name}_linear.weight") for name in ("actor", "critic"))
    known = all(str(key).rpartition(".")[0] in OUR_NAMES for key in contents)
    return known and all(head is not None and head.shape[1:] == (BRANCH_CHANNELS * CELLS,) for head in heads)


def from_released(path: Path, contents: Mapping[str, Tensor]) -> Checkpoint:
    model = {}
    for key, value in contents.items():
        layer, _, kind = key.rpartition(".")
        if key.endswith("linear.weight"):  # they flatten channel by channel, we cell by cell
            value = value.unflatten(1, (BRANCH_CHANNELS, CELLS)).transpose(1, 2).flatten(1)
        model[f"{OUR_NAMES[layer]}.{kind}"] = value
    masks = "policy.attention.weight" in model, "value.attention.weight" in model
    game = re.match(r"(\w+?)NoFrameskip", path.name, re.IGNORECASE)
    return Checkpoint(
        path,
        algorithm="a3c",
        choices={"task": "Atari", "train": VARIANTS[masks], "recipe": "paper"},
        config={
            "task": {"game": game[1] if game else None},
            "train": {"network": {"policy_mask": masks[0], "value_mask": masks[1]}},
        },
        step=0,
        progress={},
        state={"model": model, "observation_shape": [1, 80, 80], "actions": len(model["policy.linear.weight"])},
    )
