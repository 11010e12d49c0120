"""Memories that keep the picture's layout, so that a mask over them still means a place."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Memory


class ConvLSTM(nn.Module):
    """An LSTM without peepholes. One convolution over [input, hidden] gives its input, forget, output and candidate."""

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.hidden_channels = hidden_channels
        self.conv = nn.Conv2d(in_channels + hidden_channels, 4 * hidden_channels, 3, padding=1)

    def forward(self, inputs: Tensor, state: Memory | None, starts: Tensor | None = None) -> tuple[Tensor, Memory]:
        """Runs N sequences of T steps.

        `inputs` (N, T, C, h, w) gives hidden states (N, T, hidden, h, w), both with channels last in memory.
        `starts` (N, T) is set where a step begins an episode, and so must remember nothing.
        A state with one row is shared by all N, as when many versions of one frame are tried.
        """
        steps = inputs.permute(0, 1, 3, 4, 2).unbind(1)
        if state is None:
            hidden = cell = inputs.new_zeros(*steps[0].shape[:3], self.hidden_channels)
        else:
            hidden, cell = (part.permute(0, 2, 3, 1).to(inputs.dtype) for part in state)
        keep = None if starts is None else (starts == 0).to(inputs.dtype)[:, :, None, None, None]
        outputs = []
        for time, step in enumerate(steps):
            if keep is not None:
                hidden, cell = hidden * keep[:, time], cell * keep[:, time]
            write, forget, read, candidate = self._gates(step, hidden).permute(0, 2, 3, 1).chunk(4, 3)
            cell = torch.addcmul(forget.sigmoid() * cell, write.sigmoid(), candidate.tanh())
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs, 1).permute(0, 1, 4, 2, 3), (hidden.permute(0, 3, 1, 2), cell.permute(0, 3, 1, 2))

    def _gates(self, step: Tensor, hidden: Tensor) -> Tensor:
        if hidden.shape[0] == step.shape[0]:
            return self.conv(torch.cat([step, hidden], 3).permute(0, 3, 1, 2))
        for_step, for_hidden = self.conv.weight.split([step.shape[3], self.hidden_channels], 1)
        shared = nn.functional.conv2d(hidden.permute(0, 3, 1, 2), for_hidden, self.conv.bias, padding=1)
        return nn.functional.conv2d(step.permute(0, 3, 1, 2), for_step, padding=1).add_(shared)


class GatedMemory(nn.Module):
    """Each cell moves its memory towards a candidate, as far as a gate says (the minGRU of Feng et al., 2024).

    Both depend on the input alone, so one product gives them for every step, and only the blend runs in sequence.
    It takes and gives what a `ConvLSTM` does, at a small part of the cost: the state's parts are its channels' halves.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden_channels = channels // 2
        self.conv = nn.Conv2d(channels, 2 * channels, 1)

    @torch.no_grad()
    def pass_inputs_through(self) -> None:
        """A start in which each channel is its own input, a little smoothed in time."""
        gates, candidates = self.conv.weight.flatten(1).chunk(2)
        gates *= 0.3
        nn.init.eye_(candidates)
        self.conv.get_parameter("bias")[: len(gates)] = 1

    def forward(self, inputs: Tensor, state: Memory | None, starts: Tensor | None = None) -> tuple[Tensor, Memory]:
        count, steps, channels, height, width = inputs.shape
        # Channels go first from here on. With so few of them, a CPU is far quicker along the cells.
        both = mix_channels(self.conv, inputs.permute(2, 0, 1, 3, 4)).view(2, channels, count, steps, height, width)
        gates, candidates = both.unbind()
        writes = gates.sigmoid()
        fresh, kept = writes * candidates, 1 - writes
        if starts is not None:
            kept = kept * (starts == 0).to(kept.dtype)[:, :, None, None]
        memory = None if state is None else torch.cat(state, 1).transpose(0, 1).to(fresh.dtype)
        outputs = []
        for new, share in zip(fresh.unbind(2), kept.unbind(2)):
            memory = new if memory is None else torch.addcmul(new, share, memory)
            outputs.append(memory)
        first, second = outputs[-1].transpose(0, 1).chunk(2, 1)
        return torch.stack(outputs, 2).permute(1, 2, 0, 3, 4), (first, second)


def mix_channels(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """A 1x1 convolution of (C, ...) as one matrix product, in the maps' precision: (outputs, all the rest)."""
    assert conv.bias is not None
    return torch.addmm(conv.bias.to(maps.dtype)[:, None], conv.weight.flatten(1).to(maps.dtype), maps.flatten(1))
