"""The paper's Atari network (section IV-A), and how it is read from our checkpoints and from its authors'.

Theirs are at github.com/machine-perception-robotics-group/Mask-Attention_A3C.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Mapping, Sequence

import numba
import numpy as np
import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import BARE, Observation, named
from isaac_maskppo.models.actor_critic import MaskedActorCritic, being_exported
from isaac_maskppo.models.heads import CategoricalHead
from isaac_maskppo.models.interface import Interface
from isaac_maskppo.models.masked_branch import MaskedBranch
from isaac_maskppo.models.memory import ConvLSTM
from isaac_maskppo.models.policy import NetworkPolicy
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
# Positive floats order as their bits do, and negative ones have negative bits. So integers serve for both formats.
AS_INTEGERS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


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


def is_released(contents: object) -> bool:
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


def pool_and_relu(features: Tensor) -> Tensor:
    """Does 2x2 max-pooling and ReLU in one pass. On a CPU, torch's own costs a sixth of an update."""
    even = features.shape[2] % 2 == features.shape[3] % 2 == 0
    if features.is_cpu and features.dtype in AS_INTEGERS and even and not being_exported():
        return _PoolAndRelu.apply(features)
    return torch.nn.functional.max_pool2d(features, 2).relu()


class _PoolAndRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        result = features.new_empty(count, height // 2, width // 2, channels).permute(0, 3, 1, 2)
        context.shape, context.winners = features.shape, np.empty((count * height // 2, width // 2, channels), np.uint8)
        _pool(_rows(features), _rows(result), context.winners)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        result = torch.empty(context.shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
        _spread(_rows(gradient), context.winners, _rows(result))
        return result


def _rows(images: Tensor) -> np.ndarray:
    """(B * H, W, C) integers: a view, if channels are last."""
    return images.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 1).view(AS_INTEGERS[images.dtype]).numpy()


@numba.njit(cache=True)
def _pool(source: np.ndarray, result: np.ndarray, winners: np.ndarray) -> None:
    """Pools into `result`. A cell's winner is the first corner that holds its maximum, or 4 where the ReLU gives 0."""
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            a, b = source[2 * row, 2 * column], source[2 * row, 2 * column + 1]
            c, d = source[2 * row + 1, 2 * column], source[2 * row + 1, 2 * column + 1]
            out, winner = result[row, column], winners[row, column]
            for channel in range(len(out)):
                out[channel] = max(max(a[channel], b[channel]), max(c[channel], d[channel]), 0)
            for channel in range(len(out)):
                best = out[channel]
                after_a, after_b, after_c = a[channel] != best, b[channel] != best, c[channel] != best
                corner = after_a * (1 + after_b * (1 + after_c))
                winner[channel] = corner if best > 0 else 4


@numba.njit(cache=True)
def _spread(gradient: np.ndarray, winners: np.ndarray, result: np.ndarray) -> None:
    for row in range(gradient.shape[0]):
        for column in range(gradient.shape[1]):
            for channel in range(gradient.shape[2]):
                winner = winners[row, column, channel]
                down, right = np.uint64(2 * row + (winner >> 1 & 1)), np.uint64(2 * column + (winner & 1))
                result[down, right, channel] = gradient[row, column, channel] * (winner < 4)
