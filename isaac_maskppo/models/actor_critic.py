"""The shape that the grasping and Atari networks share: encoder, ConvLSTM, then two masked branches."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import MaskEdit
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import BARE, Memory, Observation

from .heads import CategoricalHead, GaussianHead
from .interface import Interface
from .masked_branch import BranchOutput, MaskedBranch
from .memory import ConvLSTM, GatedMemory
from .seal import SealedBranch


class Perception(NamedTuple):
    maps: Tensor  # (B, C, h, w): the last feature map that both branches share
    context: Tensor | None  # (B, width), from the inputs that have no mask
    state: Memory | None  # what is remembered so far
    steps: int  # of each sequence
    starts: Tensor | None  # (N, steps)


class NetworkOutput(NamedTuple):
    policy: BranchOutput
    value: BranchOutput
    state: Memory
    chosen: Tensor | None = None  # (B, h, w), bool: the cells that a sealed network read


class MaskedActorCritic(nn.Module):
    """A subclass builds the four parts and says how an observation is encoded."""

    memory: ConvLSTM | GatedMemory
    policy: MaskedBranch | SealedBranch
    value: MaskedBranch | SealedBranch
    head: GaussianHead | CategoricalHead
    grid: Grid  # of its first camera
    interface: Interface | None = None  # known once it is loaded from a checkpoint
    action_range: tuple[Tensor, Tensor] | None = None  # low and high, if not -1 and 1
    first_action = 0  # the number of the first discrete choice
    remembers = True  # False where its trainer begins every step afresh
    trained_branches: tuple[str, ...] = ("policy", "value")  # fewer where its trainer has another model for the rest
    bf16 = False  # for the encoder and memory
    bf16_branches = False  # and for the branches' first layers, where those are wide enough to gain

    @property
    def grids(self) -> Mapping[str, Grid]:
        return {BARE: self.grid}

    @property
    def mask_shape(self) -> tuple[int, int]:
        """Several cameras' feature maps lie side by side, under one mask."""
        heights, widths = zip(*(grid.shape for grid in self.grids.values()))
        return max(heights), sum(widths)

    @property
    def state_shape(self) -> tuple[int, int, int]:
        """Of each of the memory's two parts, for one environment."""
        return (self.memory.hidden_channels, *self.mask_shape)

    def by_camera(self, maps: Tensor) -> dict[str, Tensor]:
        """Each camera's part of (..., *mask_shape)."""
        parts = maps.split([grid.shape[1] for grid in self.grids.values()], -1)
        return {name: part[..., : grid.shape[0], :] for (name, grid), part in zip(self.grids.items(), parts)}

    @property
    def masked_branches(self) -> tuple[str, ...]:
        """Which of `policy` and `value` have a mask."""
        return tuple(name for name in self.trained_branches if getattr(self, name).attention is not None)

    @property
    def windows(self) -> int | None:
        """How many a sealed network reads."""
        return None

    def shown(self, output: NetworkOutput) -> dict[str, Tensor]:
        """For each camera of a sealed network, bool (B, H, W): all the pixels that `output` comes from."""
        return {}

    def drop_masks(self) -> None:
        """Leaves the same layers without their masks, to time a pass by."""
        for branch in (self.policy, self.value):
            if isinstance(branch, MaskedBranch):
                branch.attention = None

    def action_of(self, output: Tensor) -> Tensor:
        """The most likely one, as its environment takes it."""
        return self.in_task_units(self.head.mode(output))

    def in_task_units(self, action: Tensor) -> Tensor:
        """Rescales an action from -1 to 1 into the task's range, or numbers a choice as the task does."""
        if self.action_range is None:
            return action + self.first_action if self.first_action else action
        low, high = (end.to(action.device) for end in self.action_range)
        return low + (action.view(-1, *low.shape) + 1) / 2 * (high - low)

    def encode(self, obs: Observation) -> tuple[Tensor, Tensor | None]:
        """The feature map (B, C, h, w) and, if there is one, the branches' context (B, context)."""
        raise NotImplementedError

    @torch.no_grad()
    def initialise(self) -> None:
        """Kaiming weights, with the convolutions' laid out channels-last.

        A 1x1 kernel keeps the usual strides, which its gradient has too. Fused Adam in torch 2.4 refuses any others.
        """
        for module in self.modules():
            if isinstance(module, (nn.Conv2d, nn.Linear)):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear" if module is self.memory.conv else "relu")
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            if isinstance(module, nn.Conv2d) and module.kernel_size != (1, 1):
                module.weight.data = torch.empty_like(module.weight, memory_format=torch.channels_last).copy_(
                    module.weight
                )
        self.policy.output_layer.weight *= 0.01  # start with no preference among actions
        self.value.output_layer.weight *= 0.1

    def forward(
        self,
        obs: Observation,
        state: Memory | None = None,
        steps: int = 1,
        starts: Tensor | None = None,
        edit_policy_mask: MaskEdit | None = None,
    ) -> NetworkOutput:
        """The batch is N sequences of `steps`, one after another. `starts` (B,) marks the first step of an episode."""
        return self.decide(self.perceive(obs, state, steps, starts), edit_policy_mask)

    def perceive(
        self, obs: Observation, state: Memory | None = None, steps: int = 1, starts: Tensor | None = None
    ) -> Perception:
        """The layers that keep the picture's layout."""
        starts = None if starts is None else starts.view(-1, steps)
        with self._precision():
            features, context = self.encode(obs)
            hidden, state = self.memory(features.unflatten(0, (-1, steps)), state, starts)
        maps = hidden.flatten(0, 1) if self.bf16_branches else hidden.flatten(0, 1).float()
        return Perception(maps, None if context is None else context.float(), state, steps, starts)

    def decide(self, seen: Perception, edit_policy_mask: MaskEdit | None = None) -> NetworkOutput:
        """The layers after `perceive`."""
        assert seen.state is not None
        with torch.autocast(seen.maps.device.type, enabled=False):
            policy = self.policy(seen.maps, seen.context, edit_policy_mask)
            return NetworkOutput(policy, self.value(seen.maps, seen.context), seen.state)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.memory.conv.weight.device.type, torch.bfloat16, enabled=self.bf16)


def being_exported() -> bool:
    """Shortcuts that depend on the data, or that leave torch, cannot be traced."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()
