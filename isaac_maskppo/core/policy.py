"""Our own networks as agents, with every ability."""

from __future__ import annotations

import copy
from typing import Iterator, Mapping

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Layer, Maps, MaskEdit, PolicyOutput, Response
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Memory, Observation, named, replaced

from .actor_critic import MaskedActorCritic
from .masked_branch import BranchOutput
from .player import Player
from .scrambling import scramble

NOT_FROM_PICTURE_TO_ACTION = ("value.", "target_", "vector_", "policy.context")


def invert(mask: Tensor) -> Tensor:
    return 1 - mask  # equation 8


class NetworkPolicy(Player):
    """Plays the most likely action of a `MaskedActorCritic`, and keeps its recurrent state."""

    def __init__(self, network: MaskedActorCritic, edit_policy_mask: MaskEdit | None = None) -> None:
        super().__init__(self)
        self.network, self.edit_policy_mask = network.eval(), edit_policy_mask

    def act(self, obs: Observation) -> PolicyOutput:
        """Takes a batch, or one observation of a Gymnasium environment, whose answer then has no batch either."""
        if self.network.interface is None:
            return super().act(obs)
        batch, single = self.network.interface.checked(obs)
        output = super().act(batch)
        if not single:
            return output
        others = output[1:]
        return PolicyOutput(output.action[0].cpu(), *(None if part is None else part[0].cpu() for part in others))

    @property
    def grids(self) -> Mapping[str, Grid]:
        return self.network.grids

    @property
    def masked_branches(self) -> tuple[str, ...]:
        branches = {"policy": self.network.policy, "value": self.network.value}
        return tuple(name for name, branch in branches.items() if branch.attention is not None)

    def with_policy_mask(self, edit: MaskEdit) -> NetworkPolicy:
        return NetworkPolicy(self.network, edit)

    def without_masks(self) -> NetworkPolicy:
        plain = copy.deepcopy(self.network)
        plain.policy.attention = plain.value.attention = None
        return NetworkPolicy(plain)

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        return self.differentiate(obs, state)

    def as_floats(self, obs: Observation) -> Observation:
        pictures = {key: part for key, part in named(obs).items() if key in self.grids}
        return replaced(obs, {key: part / 255 for key, part in pictures.items() if part.dtype == torch.uint8})

    def differentiate(self, floats: Observation, state: Memory | None) -> Response:
        output = self.network(floats, _shared(state), edit_policy_mask=self.edit_policy_mask)
        return self._response(output.policy, output.value, output.state)

    def at_layer(self, obs: Observation, state: Memory | None, camera: str) -> tuple[Response, Layer]:
        """The memory's output: the last layer that both branches share."""
        network = self.network
        with torch.no_grad():
            hidden, context, after = network.perceive(obs, _shared(state))
        hidden.requires_grad_()
        policy, value = network.policy(hidden, context, self.edit_policy_mask), network.value(hidden, context)
        layer = Layer(hidden, self.grids[camera], lambda maps: network.by_camera(maps)[camera])
        return self._response(policy, value, after), layer

    def scrambled(self, seed: int) -> Iterator[tuple[str, NetworkPolicy]]:
        network = copy.deepcopy(self.network)
        layers = [one for one in network.named_modules() if not one[0].startswith(NOT_FROM_PICTURE_TO_ACTION)]
        for name in scramble(layers, seed):
            yield name, NetworkPolicy(network)

    def _response(self, policy: BranchOutput, value: BranchOutput, state: Memory) -> Response:
        network = self.network
        of_policy, of_value = ({} if one.mask is None else network.by_camera(one.mask) for one in (policy, value))
        return Response(
            action=network.action_of(policy.output.detach()),
            scores=network.head.parameters_of(policy.output),
            direction=network.head.direction(policy.output.detach()),
            value=value.output[:, 0],
            state=state,
            masks={camera: Maps(of_policy.get(camera), of_value.get(camera)) for camera in {**of_policy, **of_value}},
        )


def _shared(state: Memory | None) -> Memory | None:
    """A memory that is one row, repeated, need be convolved only once."""
    return tuple(part[:1] for part in state) if state and state[0].stride(0) == 0 else state
