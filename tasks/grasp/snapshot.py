"""A moment of grasping, saved so that it can be played on from again."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from isaac_maskppo.sim.simulator import SimState
from isaac_maskppo.sim.variation import Variation


class Snapshot(NamedTuple):
    state: SimState
    goal: Tensor
    dof_targets: Tensor
    progress: Tensor
    targets: Tensor
    variation: Variation | None

    def rows(self, envs: Tensor) -> Snapshot:
        episode = self.goal[envs], self.dof_targets[envs], self.progress[envs], self.targets[envs]
        return Snapshot(self.state.select(envs), *episode, self.variation and self.variation.select(envs))
