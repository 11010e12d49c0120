"""Counterfactual edits: an object is added, removed or moved in the middle of an episode."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Edit, EditRequest
from isaac_maskppo.sim.rotations import heading, quat_about
from isaac_maskppo.tasks.grasp.scene import EPISODE_STEPS, LAYOUT_HALF_WIDTH

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

DEFAULT_STEP, LAST_DROP_STEP = 3, 6  # later, the hand is in the way
OUT_OF_SIGHT = 3.0  # m along x and y
DROP_HEIGHT, SETTLE_SECONDS = 0.14, 0.5


def default_edits(task: PandaGrasp) -> list[EditRequest]:
    others = [name for index, name in enumerate(task.scene.objects) if index not in task.candidates]
    return [*map(EditRequest, ("remove", "move", "add")), *(EditRequest("remove", object=name) for name in others[:1])]


def scene_edit(task: PandaGrasp, request: EditRequest) -> Edit:
    """An added object is one of the scene's, kept away until then. It and a moved one are dropped into place."""
    names, kind = list(task.scene.objects), request.kind
    name, step = request.object, DEFAULT_STEP if request.step is None else request.step
    if name and not names:
        raise UserError("A pool's objects change, so only the target can be edited. Leave out edit.object.")
    if names and not name and len(task.candidates) == 1:
        name = names[task.candidates[0]]
    if name and name not in names:
        raise UserError(f"edit.object={name} is not in the scene. Choose from: {', '.join(names)}.")
    last = EPISODE_STEPS - 1 if kind == "remove" else LAST_DROP_STEP
    if step > last:
        raise UserError(f"edit.step={step} is too late to {kind} an object. Use {last} at most.")

    def put(shift: float | Sequence[float], height: float | None) -> None:
        state = task.sim.get_state()
        index = names.index(name) if name else task.targets
        pose = state.object_pose[task.all_envs, index]
        pose[:, :2] += torch.as_tensor(shift, device=task.device)
        if height is not None:
            pose[:, :2] = pose[:, :2].clamp(-LAYOUT_HALF_WIDTH, LAYOUT_HALF_WIDTH)
            pose[:, 2], pose[:, 3:] = height, quat_about(2, heading(pose[:, 3:]))
        state.object_pose[task.all_envs, index] = pose
        task.sim.set_state(task.all_envs, state)

    def intervene(active: bool, obs: Observation, time: Tensor) -> Observation:
        now = int(time[0])  # episodes run in step
        if kind == "add" and now == 0:
            put(OUT_OF_SIGHT, None)
        elif now != step:
            return obs
        if active and now == step:
            shift = request.offset if kind == "move" else OUT_OF_SIGHT if kind == "remove" else -OUT_OF_SIGHT
            put(shift, None if kind == "remove" else DROP_HEIGHT)
        task.arm.hold(SETTLE_SECONDS)
        return task.look_again()["obs"]

    return Edit(
        f"{kind} the {(name or 'target').replace('_', ' ')}", step, partial(intervene, True), partial(intervene, False)
    )
