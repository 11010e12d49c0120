"""The network of `recipe=fast`: the one that other people's tasks get, over a stack of frames and with no memory."""

from __future__ import annotations

from typing import Sequence

import torch
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.observation import BARE, Memory, Observation
from isaac_maskppo.models.actor_critic import Perception
from isaac_maskppo.models.interface import Interface
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.training.a3c.network import NetworkSettings as MaskChoice
from isaac_maskppo.training.runs.checkpoint import Checkpoint


class FastNetworkSettings(MaskChoice):
    """Beside the choice of masks, it has some keys of `train.params.network`."""

    width: int = Field(ge=4, le=256, multiple_of=2)
    surround_layers: int = Field(ge=0, le=12)
    hidden: int = Field(ge=1, le=4096)


class FastNetwork(GraspNetwork):
    remembers = False
    foreground_power = 2.0  # in runs this long, the mask loss has time to make the masks crisp

    def __init__(self, settings: FastNetworkSettings, shape: Sequence[int], actions: int) -> None:
        self._masks = settings.policy_mask, settings.value_mask
        layers = NetworkSettings.picked({**dict(settings), "size": "fast", "foreground": True, "camera_key": BARE})
        super().__init__(layers, {BARE: shape}, actions, discrete=True)

    def perceive(
        self, obs: Observation, state: Memory | None = None, steps: int = 1, starts: Tensor | None = None
    ) -> Perception:
        """Every step begins afresh, even if an exported graph is handed a memory."""
        return super().perceive(obs, state, starts=None if state is None else torch.ones_like(state[0][:, 0, 0, 0]))

    def _add_branches(self, settings: NetworkSettings, depth: int, actions: int, context: int) -> None:
        of_policy, of_value = (settings.model_copy(update={"masks": masked}) for masked in self._masks)
        self.policy = self._branch(of_policy, depth, actions, context)
        self.value = self._branch(of_value, depth, 1, context)


def load_policy(checkpoint: Checkpoint, device: torch.device) -> NetworkPolicy:
    settings = FastNetworkSettings.parse(checkpoint.config["train"]["network"])
    shape = tuple(checkpoint.state["observation_shape"])
    network = FastNetwork(settings, shape, checkpoint.state["actions"])
    network.load_state_dict(checkpoint.state["model"])
    network.interface = Interface({BARE: shape}, frozenset([BARE]), bare=True)
    return NetworkPolicy(network.to(device))
