"""A moment of grasping, saved so that it can be played on from again."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from isaac_maskppo.sim.scene import PropsByEnv
from isaac_maskppo.sim.simulator import SimState, Variation

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp


class Snapshot(NamedTuple):
    state: SimState
    goal: Tensor
    dof_targets: Tensor
    progress: Tensor
    targets: Tensor
    pictures: Tensor
    delay: Tensor
    props_by_env: PropsByEnv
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
            props_by_env=[self.props_by_env[env] for env in map(int, envs)],
            variation=self.variation and self.variation.select(envs),
        )


def take_snapshot(task: PandaGrasp) -> Snapshot:
    return Snapshot(
        state=task.sim.get_state(),
        goal=task.arm.goal.clone(),
        dof_targets=task.arm.dof_targets.clone(),
        progress=task.progress_buf.clone(),
        targets=task.targets,
        pictures=task.target_choice.pictures,
        delay=task.randomiser.delay.state.clone(),
        props_by_env=task.objects.props_by_env,
        variation=task.randomiser.variation(),
    )


def restore_snapshot(task: PandaGrasp, snapshot: Snapshot) -> None:
    task.arm.goal[:] = snapshot.goal
    task.arm.dof_targets[:] = snapshot.dof_targets
    task.progress_buf[:] = snapshot.progress
    task.randomiser.delay.state[:] = snapshot.delay
    task.objects.restore(snapshot.props_by_env)
    task.target_choice.restore(snapshot.targets, snapshot.pictures)
    task.obs_buf["target"] = snapshot.pictures
    task.randomiser.restore(snapshot.variation)
    task.sim.set_state(task.all_envs, snapshot.state)
