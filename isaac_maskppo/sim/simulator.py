"""The boundary between a task and its physics. A task never imports a simulator; a simulator knows no reward."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError


class SimState(NamedTuple):
    """Everything that moves, for N environments, D joints and O objects."""

    dof_pos: Tensor  # (N, D)
    dof_vel: Tensor  # (N, D)
    object_pose: Tensor  # (N, O, 7)
    object_vel: Tensor  # (N, O, 6): linear then angular, environment frame

    def select(self, env_ids: Tensor) -> SimState:
        return SimState(*(field[env_ids] for field in self))


class Frame(NamedTuple):
    rgb: Tensor  # (N, H, W, 3), uint8
    segmentation: Tensor  # (N, H, W), uint8, the labels in `scene`


class Simulator(Protocol):
    """N copies of one `Scene`.

    Tensors are on `device`, float32 unless stated, and the caller's to keep. Poses are in each
    environment's own frame. Every reading reflects the latest `set_state` or `advance`.
    """

    device: torch.device

    def get_state(self) -> SimState: ...

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        """Places these environments; `state` has one row for each. May cost every environment one physics step."""

    def advance(self, dof_targets: Tensor) -> None:
        """Runs every environment for K physics steps, given the servos' targets (K, N, D) for each."""

    def body_poses(self) -> Tensor:
        """(N, B, 7), in the scene's order of bodies."""

    def hand_jacobian(self) -> Tensor:
        """(N, 6, D): linear then angular velocity of the hand link's origin."""

    def render(self) -> Frame:
        """What the hand camera sees."""

    def close(self) -> None: ...


def diverged(detail: str) -> UserError:
    return UserError(f"The simulation diverged ({detail}). Lower task.sim.dt, or undo your changes to task.sim.")
