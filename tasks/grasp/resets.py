"""Before the first step: an episode's objects, target and looks are drawn, and the objects settle."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.tasks.grasp.descent import steps_above
from isaac_maskppo.tasks.grasp.layouts import LayoutIds, drop_poses
from isaac_maskppo.tasks.grasp.scene import SETTLE_SECONDS

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

MOST_SETTLINGS_KEPT = 1024


def lay_out(task: PandaGrasp, envs: np.ndarray, env_ids: Tensor) -> None:
    """`envs` and `env_ids` are the same environments, on the host and on the device."""
    cache = task.layout_cache
    numbers = task.schedule.advance(envs)
    episodes = task.schedule.ids(numbers)
    # Turns of one layout have its objects. Each has its own target and looks.
    layouts = task.schedule.ids(cache.unturned(numbers)) if cache else episodes
    task.objects.draw(envs, layouts)
    targets = torch.from_numpy(task.target_choice.draw(envs, episodes, task.randomiser.settings))
    task.randomiser.draw(envs, env_ids, targets, episodes)
    with task.moving_only(envs):
        task.arm.reset(env_ids)
        if cache and not cache.holds(envs, numbers):
            cache.keep(envs, numbers, _settle(task, envs, env_ids, layouts))
        poses = cache.poses_for(envs, numbers) if cache else _settle(task, envs, env_ids, layouts)
        task.place_objects(env_ids, poses)  # stops a can that still rolls
    if cache and task.scene.props:
        task.glide_steps = steps_above(task.objects.highest_point(task.sim.get_state().object_pose))
    if task.schedule.held_out:
        hidden = task.views.hidden_share(task.sim.body_poses()[env_ids], targets, envs)
        task.hidden_share[env_ids] = hidden.to(task.device)


def _settle(task: PandaGrasp, envs: np.ndarray, env_ids: Tensor, layouts: LayoutIds) -> Tensor:
    """The objects' poses at rest. Baselines and audits replay the same held-out layouts, so those are kept."""
    is_repeatable = layouts.held_out and not task.scene.props and not task.randomiser.settings.in_simulator
    key = layouts.seed, *layouts.numbers
    if is_repeatable and key in task.settled:
        return task.settled[key]
    dropped = drop_poses(task.objects.half_sizes(envs)[..., 2], layouts)
    task.place_objects(env_ids, send(dropped, task.device))
    task.arm.hold(SETTLE_SECONDS)
    poses = task.sim.get_state().object_pose[env_ids]
    if is_repeatable and len(task.settled) < MOST_SETTLINGS_KEPT:
        task.settled[key] = poses
    return poses
