"""2x2 max-pooling and ReLU in one pass. On a CPU, torch's own costs a sixth of an update, mostly for its indices."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.models.actor_critic import being_exported

# Positive floats order as their bits do, and negative ones have negative bits. So integers serve for both formats.
AS_INTEGERS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


def pool_and_relu(features: Tensor) -> Tensor:
    even = features.shape[2] % 2 == features.shape[3] % 2 == 0
    if features.is_cpu and features.dtype in AS_INTEGERS and even and not being_exported():
        return _PoolAndRelu.apply(features)
    return torch.nn.functional.max_pool2d(features, 2).relu()


class _PoolAndRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        result = features.new_empty(count, height // 2, width // 2, channels).permute(0, 3, 1, 2)
        context.shape, context.winners = features.shape, np.empty((count * height // 2, width // 2, channels), np.uint8)
        _pool(_rows(features), _rows(result), context.winners)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        result = torch.empty(context.shape, dtype=gradient.dtype, memory_format=torch.channels_last).zero_()
        _spread(_rows(gradient), context.winners, _rows(result))
        return result


def _rows(images: Tensor) -> np.ndarray:
    """(B * H, W, C) integers: a view, if channels are last."""
    return images.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 1).view(AS_INTEGERS[images.dtype]).numpy()


@numba.njit(cache=True)
def _pool(source: np.ndarray, result: np.ndarray, winners: np.ndarray) -> None:
    """Pools into `result`. A cell's winner is the first corner that holds its maximum, or 4 where the ReLU gives 0."""
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            a, b = source[2 * row, 2 * column], source[2 * row, 2 * column + 1]
            c, d = source[2 * row + 1, 2 * column], source[2 * row + 1, 2 * column + 1]
            out, winner = result[row, column], winners[row, column]
            for channel in range(len(out)):
                out[channel] = max(max(a[channel], b[channel]), max(c[channel], d[channel]), 0)
            for channel in range(len(out)):
                best = out[channel]
                after_a, after_b, after_c = a[channel] != best, b[channel] != best, c[channel] != best
                corner = after_a * (1 + after_b * (1 + after_c))
                winner[channel] = corner if best > 0 else 4


@numba.njit(cache=True)
def _spread(gradient: np.ndarray, winners: np.ndarray, result: np.ndarray) -> None:
    for row in range(gradient.shape[0]):
        for column in range(gradient.shape[1]):
            for channel in range(gradient.shape[2]):
                winner = winners[row, column, channel]
                down, right = np.uint64(2 * row + (winner >> 1 & 1)), np.uint64(2 * column + (winner & 1))
                result[down, right, channel] = gradient[row, column, channel] * (winner < 4)
