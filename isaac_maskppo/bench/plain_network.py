"""The baseline for an update: the same network as one would first write it, in float32 with channels first."""

from __future__ import annotations

import copy
from typing import Any, Mapping

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Memory
from isaac_maskppo.models.locating_branch import LocatingBranch, MomentBranch, PoolingBranch, rationed
from isaac_maskppo.models.memory import GatedMemory


class PlainNetwork(nn.Module):
    """Like ours, it encodes the one target picture once, and not for every step."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.parts: Any = copy.deepcopy(network).eval()
        for weight in self.parameters():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)

    def forward(self, obs: Mapping[str, Tensor], state: Memory, steps: int, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's and the value's outputs."""
        parts = self.parts
        features = _extract(parts.camera_extractor, obs["camera"])
        context = parts.target_summary(_extract(parts.target_extractor, obs["target"][:1])).mean((2, 3))
        if parts.target_modulation:
            scale, shift = parts.target_modulation(context)[..., None, None].chunk(2, 1)
            features = (features * (1 + scale) + shift).relu()
        features = parts.coarse(parts.surround(features)).unflatten(0, (-1, steps))
        remember = _gated_memory if isinstance(parts.memory, GatedMemory) else _conv_lstm
        keep = 1 - starts.view(-1, steps, 1, 1, 1).float()
        maps = torch.stack(remember(parts.memory.conv, features, keep, state), 1).flatten(0, 1)
        return _branch(parts.policy, maps, context), _branch(parts.value, maps, context)


def _conv_lstm(conv: nn.Conv2d, features: Tensor, keep: Tensor, state: Memory) -> list[Tensor]:
    (hidden, cell), outputs = (part.contiguous() for part in state), []
    for step, kept in zip(features.unbind(1), keep.unbind(1)):
        write, forget, read, candidate = conv(torch.cat([step, hidden * kept], 1)).chunk(4, 1)
        cell = forget.sigmoid() * cell * kept + write.sigmoid() * candidate.tanh()
        hidden = read.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return outputs


def _gated_memory(conv: nn.Conv2d, features: Tensor, keep: Tensor, state: Memory) -> list[Tensor]:
    memory, outputs = torch.cat(state, 1), []
    for step, kept in zip(features.unbind(1), keep.unbind(1)):
        gate, candidate = conv(step).chunk(2, 1)
        memory = torch.lerp(memory * kept, candidate, gate.sigmoid())
        outputs.append(memory)
    return outputs


def _extract(blocks: Any, images: Tensor) -> Tensor:
    images = images.permute(0, 3, 1, 2).contiguous() / 255
    for block in blocks:
        images = block.norm(block.conv(images)).relu()
    return images


def _branch(branch: Any, maps: Tensor, context: Tensor) -> Tensor:
    if isinstance(branch, MomentBranch):  # it has no plainer form
        return branch(maps, context).output
    if isinstance(branch, LocatingBranch) and branch.attention and branch.context:
        mask = rationed(branch.attention(maps.flatten(2).transpose(0, 1))).sigmoid().view_as(maps[:, :1])
        masked = branch.features(maps).relu() * mask
        first = branch.linear(masked.flatten(1))
        if isinstance(branch, PoolingBranch) and branch.pooled:
            first = first + branch.pooled(masked.sum((2, 3)) / (mask.sum((2, 3)) + 1))
        return branch.tail(first + branch.beside_features(mask, branch.context(context)))
    masked = branch.features(maps).relu() * branch.attention(maps).sigmoid()
    return branch.tail(branch.linear(masked.permute(0, 2, 3, 1).flatten(1)) + branch.context(context))
