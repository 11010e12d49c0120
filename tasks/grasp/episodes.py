"""An episode's two ends: the objects are drawn and settle before it, and the fingers close and lift after it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.tasks.grasp import scene
from isaac_maskppo.tasks.grasp.arm import steps_above
from isaac_maskppo.tasks.grasp.layouts import LayoutIds, drop_poses
from isaac_maskppo.tasks.grasp.results import Outcome, judge

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

MOST_SETTLINGS_KEPT = 1024
LIFT_STAGES = 4  # the target's height is read after each, to tell a drop from a miss


def lay_out(task: PandaGrasp, envs: np.ndarray, env_ids: Tensor) -> None:
    """Starts new episodes. `envs` and `env_ids` are the same environments, on the host and on the device."""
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
    task.arm.hold(scene.SETTLE_SECONDS)
    poses = task.sim.get_state().object_pose[env_ids]
    if is_repeatable and len(task.settled) < MOST_SETTLINGS_KEPT:
        task.settled[key] = poses
    return poses


def end_episodes(task: PandaGrasp, envs: np.ndarray) -> None:
    """Gives these environments their reward, and fills `extras`."""
    ended = task.reset_buf.bool()
    with task.moving_only(envs):
        outcome = torch.where(ended, _close_and_lift(task), -1)
    success = (outcome == Outcome.GRASPED).float()
    task.rew_buf += success
    task.extras.update(success=success, outcome=outcome, target=task.targets)
    if task.layout_cache:
        task.layout_cache.note(ended.float(), success)
        task.extras["retried"] = send(task.layout_cache.retried(task.schedule.current), task.device)
    if task.schedule.held_out:
        task.extras["hidden_share"] = task.hidden_share.clone()


def _close_and_lift(task: PandaGrasp) -> Tensor:
    """Closes the fingers, lifts the hand, and returns each `Outcome` (N,)."""
    arm, look = task.arm, task.on_ending or (lambda: None)
    arm.move(arm.goal, 0.0, scene.CLOSE_SECONDS)
    bed = peak = task.target_pose()[:, 2]
    for stage in range(1, LIFT_STAGES + 1):
        look()
        goal = arm.goal.clone()
        goal[:, 2] = scene.GRASP_HEIGHT + (scene.LIFT_HEIGHT - scene.GRASP_HEIGHT) * stage / LIFT_STAGES
        arm.move(goal, 0.0, scene.LIFT_SECONDS / LIFT_STAGES)
        peak = torch.maximum(peak, task.target_pose()[:, 2])
    arm.hold(scene.HOLD_SECONDS)
    look()
    return judge(task.object_poses()[..., 2], task.targets, peak - bed)
