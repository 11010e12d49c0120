"""The paper's Atari network (section IV-A), and how it is read from our checkpoints and from its authors'.

Theirs are at github.com/machine-perception-robotics-group/Mask-Attention_A3C.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import BARE, Observation, named
from isaac_maskppo.models.actor_critic import MaskedActorCritic
from isaac_maskppo.models.conv_lstm import ConvLSTM
from isaac_maskppo.models.heads import CategoricalHead
from isaac_maskppo.models.interface import Interface
from isaac_maskppo.models.masked_branch import MaskedBranch
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.training.a3c.pooling import pool_and_relu
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.utils.validation import Settings

POOLING = ((2, 2, 0),) * 3  # kernel, stride and padding. The convolutions between move nothing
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


class NetworkSettings(Settings):
    policy_mask: bool
    value_mask: bool


class AtariNetwork(MaskedActorCritic):
    """Three convolutions, a ConvLSTM and two masked branches, over standardised frames (B, C, H, W)."""

    def __init__(self, settings: NetworkSettings, shape: Sequence[int], actions: int) -> None:
        super().__init__()
        channels, height, width = shape
        self.grid = Grid.behind((height, width), POOLING)
        layers = (channels, 32, 5), (32, 32, 3), (32, 64, 3)
        self.convs = nn.ModuleList(nn.Conv2d(wide, wider, size, padding=size // 2) for wide, wider, size in layers)
        self.memory = ConvLSTM(64, 64)
        cells = self.mask_shape[0] * self.mask_shape[1]
        self.policy = MaskedBranch(64, cells, actions, settings.policy_mask)
        self.value = MaskedBranch(64, cells, 1, settings.value_mask)
        self.head = CategoricalHead()
        self.initialise()
        # The authors' scale. Kaiming's makes the first layer four times as loud, which saturates the ConvLSTM for good.
        for conv in self.convs.children():
            nn.init.xavier_uniform_(conv.get_parameter("weight"), nn.init.calculate_gain("relu"))
        nn.init.xavier_uniform_(self.memory.conv.weight)

    def encode(self, obs: Observation) -> tuple[Tensor, None]:
        features = named(obs)[BARE].to(self.memory.conv.weight.device)
        for conv in self.convs:
            features = pool_and_relu(conv(features))
        return features, None


def load_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy:
    settings = NetworkSettings.parse(checkpoint.config["train"]["network"])
    network = AtariNetwork(settings, checkpoint.state["observation_shape"], checkpoint.state["actions"])
    network.load_state_dict(checkpoint.state["model"])
    network.interface = Interface({BARE: tuple(checkpoint.state["observation_shape"])}, frozenset(), bare=True)
    return NetworkPolicy(network.to(device))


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
