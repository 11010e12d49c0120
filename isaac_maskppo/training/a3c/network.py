"""The paper's Atari network (section IV-A)."""

from __future__ import annotations

from typing import Sequence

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


class NetworkSettings(Settings):
    policy_mask: bool
    value_mask: bool


class AtariNetwork(MaskedActorCritic):
    """Observations are standardised frames (B, C, H, W)."""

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
