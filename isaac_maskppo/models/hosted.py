"""Our network inside a trainer that keeps no memory, and that has no place for a loss of ours."""

from __future__ import annotations

from typing import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation, named, spaces_by_name
from isaac_maskppo.models.actor_critic import NetworkOutput
from isaac_maskppo.models.heads import UnboundedHead
from isaac_maskppo.models.inputs import assign_inputs, check_actions
from isaac_maskppo.models.interface import Interface
from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.network import CameraNetwork, NetworkSettings
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.models.sealed import SealedNetwork, build_network
from isaac_maskppo.models.settings import MaskLossSettings

NETWORK = {"size": "fast", "foreground": True, "least_side": 56, "most_side": 160}  # as for `task=Gym`
MASK_LOSS = {"weight": 0.02, "reference": "learned", "every": 5}


class HostedNetwork(nn.Module):
    """`network` has the keys of `train.params.network`, and `mask_loss` those of that name. `where` is for errors."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: Mapping[str, object],
        mask_loss: Mapping[str, object],
        where: str,
    ) -> None:
        super().__init__()
        section = {**NETWORK, **network}
        self.seen = assign_inputs(section, observation_space, where)
        self.settings = NetworkSettings.parse(section, where)
        if self.settings.shape_matching:
            raise UserError("shape_matching is taught only by our own trainer, beside a teacher. Leave it out.")
        is_soft = self.settings.masks and not self.settings.windows
        if mask_loss and not is_soft:
            raise UserError("mask_loss is for soft masks, and this network is sealed or has none. Leave it out.")
        self.mask_loss = MaskLossSettings.parse({**MASK_LOSS, **mask_loss} if is_soft else {}, "mask_loss")
        self._action_space = action_space
        self._parts = spaces_by_name(observation_space)
        self.network = self._built(self._parts)
        self._is_calibrated = False

    @property
    def is_calibrated(self) -> bool:
        """Whether its statistics have been set. A yes is remembered, since asking a GPU stalls it."""
        self._is_calibrated = self._is_calibrated or self.network.calibrated
        return self._is_calibrated

    def forward(self, obs: Observation) -> NetworkOutput:
        output: NetworkOutput = self.network(self._as_stated(obs))
        return output

    def for_rollout(self, obs: Observation) -> NetworkOutput:
        """The output to gather experience with. It is constant until calibration, and changes little just after it.

        So the first rollout is an ordinary one, and its frames can set the statistics. A reset's frames will not do,
        since a tiled camera may start blank.
        """
        output = self.forward(obs)
        if self.is_calibrated:
            return output
        at_rest = self.network.policy.output_layer.bias.detach().expand_as(output.policy.output).clone()
        value = output.value._replace(output=torch.zeros_like(output.value.output))
        return output._replace(policy=output.policy._replace(output=at_rest), value=value)

    def calibrate(self, obs: Observation) -> None:
        self.network.calibrate(self._as_stated(obs))

    def after_update(self, obs: Observation) -> None:
        if isinstance(self.network, SealedNetwork):
            self.network.follow(self._as_stated(obs))

    def with_mask_loss(self, carrier: Tensor, output: NetworkOutput) -> tuple[Tensor, float]:
        """`carrier` as it is, but any loss that is made from it has the mask loss's gradient added. And that loss."""
        settings = self.mask_loss
        loss = mask_attention_loss(self.network, output, settings.threshold, settings.reference, settings.every).loss
        return _Carrying.apply(carrier, settings.weight * loss), float(loss.detach())

    def as_agent(self, observation_space: spaces.Space) -> NetworkPolicy:
        """A copy for that space, whose pictures may have their channels at the other end."""
        given = spaces_by_name(observation_space)
        for key in self.network.inputs:
            if key not in given or sorted(given[key].shape or ()) != sorted(self._parts[key].shape or ()):
                raise UserError(
                    f"The policy learned from {dict(self._parts)}, and is given {dict(given)}. Use the wrappers that "
                    "it had."
                )
        with torch.random.fork_rng(devices=[]):
            network = self._built({key: given[key] for key in self.network.inputs})
        network.load_state_dict(self.network.state_dict())
        network.trained_branches = self.network.trained_branches
        in_bytes = frozenset(key for key in network.grids if self._parts[key].dtype == np.uint8)
        network.interface = Interface({key: given[key].shape or () for key in network.inputs}, in_bytes)
        return NetworkPolicy(network.to(self.network.memory.conv.weight.device))

    def _built(self, parts: Mapping[str, spaces.Space]) -> CameraNetwork:
        actions, shapes = self._action_space, {key: part.shape or () for key, part in parts.items()}
        is_unbounded = isinstance(actions, spaces.Box) and not actions.is_bounded()
        count = spaces.flatdim(actions)
        network = build_network(self.settings, shapes, count, not is_unbounded and check_actions(actions))
        network.remembers = False
        if is_unbounded:
            network.head = UnboundedHead(count, self.settings.initial_sigma)
        elif isinstance(actions, spaces.Box):
            network.action_range = torch.tensor(actions.low).float(), torch.tensor(actions.high).float()
            network.start_at_rest(*network.action_range)
        return network

    def _as_stated(self, obs: Observation) -> dict[str, Tensor]:
        """A trainer's buffer may hold bytes as floats."""
        parts = {key: named(obs)[key] for key in self.network.inputs}
        return {key: part.byte() if self._parts[key].dtype == np.uint8 else part for key, part in parts.items()}


class _Carrying(torch.autograd.Function):
    @staticmethod
    def forward(context: object, carrier: Tensor, penalty: Tensor) -> Tensor:
        return carrier.clone()

    @staticmethod
    def backward(context: object, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gradients[0], gradients[0].new_ones(())
