"""A spatial memory at a small part of a ConvLSTM's cost."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Memory


class GatedMemory(nn.Module):
    """Each cell moves its memory towards a candidate, as far as a gate says (the minGRU of Feng et al., 2024).

    Both depend on the input alone, so one product gives them for every step, and only the blend runs in sequence.
    It takes and gives what a `ConvLSTM` does: the state's two parts are the two halves of its channels.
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
