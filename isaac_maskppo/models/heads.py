"""Turn the policy branch's output into a distribution over actions."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn


class GaussianHead(nn.Module):
    """The spread is learned, and the same in every state. Actions run from -1 to 1."""

    squashes = True  # the mean is the tanh of the output. If not, it is the output, and so can reach a bound

    def __init__(self, actions: int, initial_sigma: float) -> None:
        super().__init__()
        self.log_sigma = nn.Parameter(torch.full((actions,), math.log(initial_sigma)))

    def mode(self, output: Tensor) -> Tensor:
        return output.tanh() if self.squashes else output.clamp(-1, 1)

    def parameters_of(self, output: Tensor) -> Tensor:
        """The mean."""
        return output.tanh() if self.squashes else output

    def direction(self, output: Tensor) -> Tensor:
        """The way in which `parameters_of` would commit further to the chosen action."""
        return nn.functional.normalize(self.parameters_of(output), dim=-1)

    def divergence(self, output: Tensor, other: Tensor) -> Tensor:
        """KL(output || other), over the last axis."""
        gap = self.parameters_of(output) - self.parameters_of(other)
        return 0.5 * (gap / self.log_sigma.exp()).square().sum(-1)


class UnboundedHead(GaussianHead):
    """For actions that have no bounds: the mean is the output itself."""

    def mode(self, output: Tensor) -> Tensor:
        return output

    def parameters_of(self, output: Tensor) -> Tensor:
        return output


class CategoricalHead(nn.Module):
    """The output is logits."""

    def mode(self, output: Tensor) -> Tensor:
        return output.argmax(-1)

    def parameters_of(self, output: Tensor) -> Tensor:
        return output

    def direction(self, output: Tensor) -> Tensor:
        """The chosen logit against the mean of all, since raising them all changes nothing."""
        return nn.functional.one_hot(output.argmax(-1), output.shape[-1]) - 1 / output.shape[-1]

    def divergence(self, output: Tensor, other: Tensor) -> Tensor:
        """KL(output || other), over the last axis."""
        log_p, log_q = output.log_softmax(-1), other.log_softmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1)
