"""A moment of grasping, saved so that it can be played on from again."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from isaac_maskppo.sim.props import Trays
from isaac_maskppo.sim.simulator import SimState
from isaac_maskppo.sim.variation import Variation


class Snapshot(NamedTuple):
    state: SimState
    goal: Tensor
    dof_targets: Tensor
    progress: Tensor
    targets: Tensor
    pictures: Tensor
    delay: Tensor
    trays: Trays
    variation: Variation | None

    def rows(self, envs: Tensor) -> Snapshot:
        return Snapshot(
            state=self.state.select(envs),
            goal=self.goal[envs],
            dof_targets=self.dof_targets[envs],
            progress=self.progress[envs],
            targets=self.targets[envs],
            pictures=self.pictures[envs],
            delay=self.delay[envs],
            trays=[self.trays[env] for env in map(int, envs)],
            variation=self.variation and self.variation.select(envs),
        )
