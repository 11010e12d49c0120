"""A network whose outputs come from a few chosen windows of each picture, and from none of its other pixels."""

from __future__ import annotations

from typing import Mapping, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import MaskEdit
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory, Observation
from isaac_maskppo.models.actor_critic import NetworkOutput, Perception
from isaac_maskppo.models.encoder import Layer
from isaac_maskppo.models.masked_branch import BranchOutput
from isaac_maskppo.models.memory import GatedMemory
from isaac_maskppo.models.moments import LOCATION, location_of, position_powers
from isaac_maskppo.models.network import CameraNetwork, GraspNetwork, NetworkSettings
from isaac_maskppo.models.seal import Seal, SealedBranch, WindowReader, pooled

WIDENING = 2  # a chosen cell is read with this many times the encoder's channels
MEMORY_CHANNELS = 32
FOLLOWED_EVERY, MOST_FOLLOWED = 11, 96  # frames. The first is prime, so that every step of an episode has its turn


class SealedNetwork(CameraNetwork):
    """Before the seal, each cell sees only its own window. All that mixes cells or remembers comes after it."""

    policy: SealedBranch
    value: SealedBranch
    powers: Tensor

    def __init__(
        self, settings: NetworkSettings, shapes: Mapping[str, Sequence[int]], actions: int, discrete: bool = False
    ) -> None:
        if not settings.masks:
            raise UserError("The network's windows are chosen by its mask. Leave out windows, or masks=false.")
        if settings.pooling:
            raise UserError("The network's pooling is for soft masks: a sealed one always pools. Leave it out.")
        if settings.moments or settings.coarse_layers:
            raise UserError("The network's moments and coarse_layers are for soft masks. Use train=MaskPPO_Sealed.")
        super().__init__(settings, shapes, actions, discrete)
        self.register_buffer("powers", position_powers(self.mask_shape), persistent=False)
        with torch.no_grad():
            self.seal.attention.start_evenly()
            for layer in self.reader.layers:
                layer.get_parameter("back.weight").mul_(0.1)
            for branch in (self.policy, self.value):
                branch.attention.weight.mul_(0.1)

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.memory.hidden_channels, 1, 1

    @property
    def windows(self) -> int:
        return self.seal.windows

    def perceive(
        self, obs: Observation, state: Memory | None = None, steps: int = 1, starts: Tensor | None = None
    ) -> Perception:
        with self._precision():
            maps, context = self.encode(obs)
        starts = None if starts is None else starts.view(-1, steps)
        return Perception(maps, None if context is None else context.float(), state, steps, starts)

    def decide(self, seen: Perception, edit_policy_mask: MaskEdit | None = None) -> NetworkOutput:
        with torch.autocast(seen.maps.device.type, enabled=False):
            choice = self.seal(seen.maps, edit_policy_mask)
            powers, weights = self.powers[choice.cells], choice.weights
            cells = self.reader(choice.features, powers, weights)
            summary = torch.cat([pooled(cells, weights), location_of(pooled(powers[:, :, 1:], weights))], 1)
            sequences = self.summary(summary).view(-1, seen.steps, MEMORY_CHANNELS, 1, 1)
            remembered, state = self.memory(sequences, seen.state, seen.starts)
            beside = remembered.reshape(-1, MEMORY_CHANNELS)
            if seen.context is not None:
                beside = torch.cat([beside, seen.context], 1)
            action, _, policy_hidden = self.policy(cells, powers, weights, beside)
            value, value_weights, value_hidden = self.value(cells, powers, weights, beside)
        return NetworkOutput(
            policy=BranchOutput(action, choice.on_grid(weights, self.mask_shape), cells, None, policy_hidden),
            value=BranchOutput(value, choice.on_grid(value_weights, self.mask_shape), cells, None, value_hidden),
            state=state,
            chosen=choice.on_grid(torch.ones_like(weights), self.mask_shape) > 0,
        )

    def shown(self, output: NetworkOutput) -> dict[str, Tensor]:
        assert output.chosen is not None
        found = {}
        for key, cells in self.by_camera(output.chosen.float()).items():
            down, across = (self._reach(key, axis).to(cells) for axis in range(2))
            found[key] = down.T @ cells @ across > 0
        return found

    @torch.no_grad()
    def calibrate(self, obs: Mapping[str, Tensor]) -> None:
        super().calibrate(obs)
        self.seal.follow(self._sample(obs), rate=1.0)

    @torch.no_grad()
    def follow(self, obs: Mapping[str, Tensor]) -> None:
        """Keeps the seal's reference at the mean cell, as the encoder learns. Call it between updates."""
        self.seal.follow(self._sample(obs))

    def _sample(self, obs: Mapping[str, Tensor]) -> Tensor:
        return self.perceive({key: part[::FOLLOWED_EVERY][:MOST_FOLLOWED] for key, part in obs.items()}).maps

    def _reach(self, key: str, axis: int) -> Tensor:
        """(cells, pixels) along one axis of a camera: true where the cell reads the pixel."""
        first, last = receptive_fields(self.grids[key].shape[axis], self._layers)
        pixels, resizing = torch.arange(self._cameras[key].size[axis]), self._resizings[key]
        start, end = resizing.span_of(pixels)
        if self._edges and key == self.camera_key:
            start, _ = resizing.span_of(pixels - 1)  # an edge is the step to the next pixel
        return (end >= first[:, None]) & (start <= last[:, None])

    def _add_memory(self, settings: NetworkSettings, depth: int) -> None:
        assert settings.windows
        present = torch.zeros(self.mask_shape, dtype=torch.bool)
        for part in self.by_camera(present).values():
            part.fill_(True)
        self.seal = Seal(depth, present, settings.windows)
        self.reader = WindowReader(depth, WIDENING * depth, settings.surround_layers)
        self.summary = torch.nn.Linear(WIDENING * depth + LOCATION, MEMORY_CHANNELS)
        self.memory = GatedMemory(MEMORY_CHANNELS)

    def _add_branches(self, settings: NetworkSettings, depth: int, actions: int, context: int) -> None:
        self.policy = SealedBranch(WIDENING * depth, MEMORY_CHANNELS, actions, settings.hidden, context)
        self.value = SealedBranch(WIDENING * depth, MEMORY_CHANNELS, 1, settings.hidden, context)


def receptive_fields(cells: int, layers: Sequence[Layer]) -> tuple[Tensor, Tensor]:
    """Along one axis, the first and the last pixel that each cell reads. They may lie in the padding."""
    first = last = torch.arange(cells)
    for kernel, stride, padding in reversed(layers):
        first = first * stride - padding
        last = last * stride - padding + kernel - 1
    return first, last


def build_network(
    settings: NetworkSettings, shapes: Mapping[str, Sequence[int]], actions: int, discrete: bool = False
) -> CameraNetwork:
    """The network that `settings` describe, for observations of these `shapes` and that many `actions`."""
    kind = SealedNetwork if settings.windows else GraspNetwork
    return kind(settings, shapes, actions, discrete)
