"""A convolutional LSTM: memory that keeps the image's layout, so that a mask over it still means a place."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Memory


class ConvLSTM(nn.Module):
    """No peepholes. One convolution over [input, hidden] gives the gates: input, forget, output, candidate."""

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
