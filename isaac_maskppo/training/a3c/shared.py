"""The parameters and Adam state that all workers update, without locks, as in the A3C paper."""

from __future__ import annotations

from typing import Mapping

import torch
from torch import Tensor, nn

from isaac_maskppo.training.a3c.settings import A3cSettings

MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class SharedState:
    """Flat tensors in shared memory. With no lock, a killed worker cannot leave the others waiting."""

    def __init__(self, network: nn.Module, step: int, adam: Mapping[str, Tensor] | None = None) -> None:
        self.weights = _flat([weight.detach() for weight in network.parameters()]).share_memory_()
        self.adam = {"step": torch.zeros(()), **{name: torch.zeros_like(self.weights) for name in MOMENTS}}
        for name, tensor in self.adam.items():
            if adam:
                tensor.copy_(adam[name])
            tensor.share_memory_()
        self.step = torch.tensor(step).share_memory_()  # of the environment; only the parent writes it

    def optimiser(self, settings: A3cSettings) -> torch.optim.Adam:
        """Each worker makes its own, over the same tensors."""
        adam = torch.optim.Adam(
            [self.weights], settings.learning_rate, eps=settings.adam_epsilon, amsgrad=settings.amsgrad, fused=True
        )
        adam.state[self.weights] = dict(self.adam)
        return adam

    @torch.no_grad()
    def copy_to(self, network: nn.Module) -> None:
        parameters = list(network.parameters())
        pieces = self.weights.to(parameters[0].device).split([weight.numel() for weight in parameters])
        for weight, piece in zip(parameters, pieces):
            weight.copy_(piece.view(weight.shape))

    def gradient_of(self, loss: Tensor, network: nn.Module) -> Tensor:
        return _flat(list(torch.autograd.grad(loss, list(network.parameters())))).cpu()


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
