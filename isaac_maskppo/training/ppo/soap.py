"""SOAP (Vyas et al., 2024): Adam, run in the eigenvectors of each weight matrix's gradient covariances.

A small network's features are strongly correlated, so Adam spends most of a short run on a few directions.
"""

from __future__ import annotations

from typing import Iterable

import torch
from torch import Tensor

MOMENTUM, SQUARES_KEPT, COVARIANCE_KEPT = 0.9, 0.98, 0.97  # shares of each running mean that a step keeps
STEPS_PER_BASIS = 10  # the eigenvectors are refreshed this often, and at each of that many first steps
WARM_UP_STEPS = 16  # the rate rises over these, while the covariances come from few gradients
LONGEST_ROTATED = 512  # a longer side of a matrix keeps its own axes, since a refresh costs the cube of its length
SIDES = ("rows", "columns")


class Soap(torch.optim.Optimizer):
    """A convolution's weight counts as a matrix with a row for each output. For a vector this is Adam."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "steps": 0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        is_fresh = not self.state  # as when a shipped policy, which keeps no state, is trained further
        for group in self.param_groups:
            group["steps"] = 1 if is_fresh else group["steps"] + 1
            for weight in group["params"]:
                if weight.grad is not None:
                    gradient = weight.grad.add(weight, alpha=group["weight_decay"]).reshape(len(weight), -1)
                    direction = _direction(self.state[weight], gradient, group["steps"])
                    weight.sub_(direction.view(weight.shape), alpha=group["lr"])


def _direction(state: dict[str, Tensor], gradient: Tensor, steps: int) -> Tensor:
    """Updates one matrix's `state`, and gives the step for a rate of 1."""
    if not state:
        state.update(mean=torch.zeros_like(gradient), squares=torch.zeros_like(gradient))
        for side, length in zip(SIDES, gradient.shape):
            if min(gradient.shape) > 1 and length <= LONGEST_ROTATED:
                state[f"{side}_basis"] = torch.eye(length, dtype=gradient.dtype, device=gradient.device)
                state[f"{side}_covariance"] = gradient.new_zeros(length, length)
    for side, matrix in zip(SIDES, (gradient, gradient.T)):
        if f"{side}_basis" in state:
            state[f"{side}_covariance"].addmm_(matrix, matrix.T, beta=COVARIANCE_KEPT, alpha=1 - COVARIANCE_KEPT)
            if steps < STEPS_PER_BASIS or steps % STEPS_PER_BASIS == 0:
                _refresh_basis(state, side)
    rows, columns = state.get("rows_basis"), state.get("columns_basis")

    def rotated(matrix: Tensor) -> Tensor:
        matrix = matrix if rows is None else rows.T @ matrix
        return matrix if columns is None else matrix @ columns

    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["squares"].lerp_(rotated(gradient).square(), 1 - SQUARES_KEPT)
    spread = (state["squares"] / (1 - SQUARES_KEPT**steps)).sqrt_().add_(1e-8)
    direction = (rotated(state["mean"]) / (1 - MOMENTUM**steps) / spread).clamp_(-1, 1)
    direction *= min(1.0, steps / WARM_UP_STEPS)
    direction = direction if rows is None else rows @ direction
    return direction if columns is None else direction @ columns.T


def _refresh_basis(state: dict[str, Tensor], side: str) -> None:
    """One step of the power method. Unlike `eigh`, it does not wait for a GPU."""
    old, covariance = state[f"{side}_basis"], state[f"{side}_covariance"]
    scaled = covariance / (covariance.trace() + 1e-30)
    new = torch.linalg.qr(scaled @ old + 1e-7 * old).Q  # the second term keeps the directions that no gradient has had
    shares = (new.T @ old).square()  # of each old direction in each new one
    state["squares"] = shares @ state["squares"] if side == "rows" else state["squares"] @ shares.T
    state[f"{side}_basis"] = new.contiguous()
