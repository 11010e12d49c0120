"""The shape that the grasping and Atari networks share: encoder, ConvLSTM, then two masked branches."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .conv_lstm import ConvLSTM
from .gated_memory import GatedMemory
from .grid import Grid
from .heads import CategoricalHead, GaussianHead
from .masked_branch import BranchOutput, MaskedBranch
from .policy import MaskEdit, State


class NetworkOutput(NamedTuple):
    policy: BranchOutput
    value: BranchOutput
    state: State


class MaskedActorCritic(nn.Module):
    """A subclass builds the four parts and says how an observation is encoded."""

    memory: ConvLSTM | GatedMemory
    policy: MaskedBranch
    value: MaskedBranch
    head: GaussianHead | CategoricalHead
    grid: Grid
    bf16 = False  # for the encoder and memory
    bf16_branches = False  # and for the branches' first layers, where those are wide enough to gain

    @property
    def mask_shape(self) -> tuple[int, int]:
        return self.grid.shape

    def encode(self, obs: Any) -> tuple[Tensor, Tensor | None]:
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
        obs: Any,
        state: State | None = None,
        steps: int = 1,
        starts: Tensor | None = None,
        edit_policy_mask: MaskEdit | None = None,
    ) -> NetworkOutput:
        """The batch is N sequences of `steps`, one after another. `starts` (B,) marks the first step of an episode."""
        hidden, context, state = self.perceive(obs, state, steps, starts)
        with torch.autocast(hidden.device.type, enabled=False):
            return NetworkOutput(self.policy(hidden, context, edit_policy_mask), self.value(hidden, context), state)

    def perceive(
        self, obs: Any, state: State | None = None, steps: int = 1, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, State]:
        """What the branches are given, and the next state."""
        with torch.autocast(self.memory.conv.weight.device.type, torch.bfloat16, enabled=self.bf16):
            features, context = self.encode(obs)
            starts = None if starts is None else starts.view(-1, steps)
            hidden, state = self.memory(features.unflatten(0, (-1, steps)), state, starts)
        maps = hidden.flatten(0, 1) if self.bf16_branches else hidden.flatten(0, 1).float()
        return maps, None if context is None else context.float(), state


def being_exported() -> bool:
    """Shortcuts that depend on the data, or that leave torch, cannot be traced."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()
