"""Our own networks as agents, with every ability."""

from __future__ import annotations

import copy
from typing import Iterator, Mapping

import torch

from isaac_maskppo.contracts.agent import Layer, Maps, MaskEdit, PolicyOutput, Response, SealedOutput
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Memory, Observation, named, replaced
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.random_numbers import scramble

from .actor_critic import MaskedActorCritic, NetworkOutput

NOT_FROM_PICTURE_TO_ACTION = ("value.", "target_", "vector_", "policy.context")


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
        first = PolicyOutput(output.action[0].cpu(), *(None if part is None else part[0].cpu() for part in output[1:]))
        return first if output.shown is None else SealedOutput.of(first, output.shown[0].cpu())

    @property
    def grids(self) -> Mapping[str, Grid]:
        return self.network.grids

    @property
    def masked_branches(self) -> tuple[str, ...]:
        return self.network.masked_branches

    @property
    def windows(self) -> int | None:
        return self.network.windows

    def with_policy_mask(self, edit: MaskEdit) -> NetworkPolicy:
        return NetworkPolicy(self.network, edit)

    def without_masks(self) -> NetworkPolicy:
        plain = copy.deepcopy(self.network)
        plain.drop_masks()
        return NetworkPolicy(plain)

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        return self.differentiate(obs, state)

    def as_floats(self, obs: Observation) -> Observation:
        pictures = {key: part for key, part in named(obs).items() if key in self.grids}
        return replaced(obs, {key: part / 255 for key, part in pictures.items() if part.dtype == torch.uint8})

    def differentiate(self, floats: Observation, state: Memory | None) -> Response:
        return self._response(self.network(floats, _shared(state), edit_policy_mask=self.edit_policy_mask))

    @torch.enable_grad()
    def at_layer(self, obs: Observation, state: Memory | None, camera: str) -> list[Layer | None]:
        """The last feature map that both branches share."""
        network = self.network
        with torch.no_grad():
            seen = network.perceive(obs, _shared(state))
        maps = seen.maps.requires_grad_()
        features = network.by_camera(maps.detach())[camera]
        outputs = self._response(network.decide(seen, self.edit_policy_mask)).explained()
        slopes = (torch.autograd.grad(output.sum(), maps, retain_graph=True)[0] for output in outputs)
        return [Layer(features, network.by_camera(slope)[camera], lambda cells: cells) for slope in slopes]

    def scrambled(self, seed: int) -> Iterator[tuple[str, NetworkPolicy]]:
        network = copy.deepcopy(self.network)
        layers = [one for one in network.named_modules() if not one[0].startswith(NOT_FROM_PICTURE_TO_ACTION)]
        for name in scramble(layers, seed):
            yield name, NetworkPolicy(network)

    def _response(self, output: NetworkOutput) -> Response:
        network = self.network
        policy, value = output.policy, output.value
        has_value = "value" in network.trained_branches
        masks = policy.mask, value.mask if has_value else None
        of_policy, of_value = ({} if mask is None else network.by_camera(mask) for mask in masks)
        return Response(
            action=network.action_of(policy.output.detach()),
            scores=network.head.parameters_of(policy.output),
            direction=network.head.direction(policy.output.detach()),
            value=value.output[:, 0] if has_value else None,
            state=output.state if network.remembers else None,
            masks={camera: Maps(of_policy.get(camera), of_value.get(camera)) for camera in {**of_policy, **of_value}},
            shown=network.shown(output),
        )


def _shared(state: Memory | None) -> Memory | None:
    """A memory that is one row, repeated, need be convolved only once."""
    return tuple(part[:1] for part in state) if state and state[0].stride(0) == 0 else state
