"""What happened in each step of an episode, for sorting transitions into groups. Critics never see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.tasks.grasp.results import Outcome, grasp_error

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

FIELDS = ("progress", "distance", "misalignment", "hidden_share", "bump", "step", "outcome")
GROUPS: dict[str, dict[str, Any]] = {
    "next step": {
        "closer": {"progress": [0, None]},
        "farther": {"progress": [None, 0]},
        "target hidden": {"hidden_share": [0.25, None]},
        "bumped another object": {"bump": [0.003, None]},
    },
    "final outcome": {kind.name.lower().replace("_", " "): {"outcome": int(kind)} for kind in Outcome},
}
ALTERNATIVES = {
    "move left": [0, 1, 0],
    "move right": [0, -1, 0],
    "move forward": [1, 0, 0],
    "move back": [-1, 0, 0],
    "turn anticlockwise": [0, 0, 1],
    "turn clockwise": [0, 0, -1],
    "stand still": [0, 0, 0],
}


def alternatives_with(first: str | list[float] | None) -> dict[str, Any]:
    """The named actions, with the user's own ahead of them: one of the names, or [forward, left, yaw]."""
    if isinstance(first, list) and len(first) == 3 and max(map(abs, first)) <= 1:
        return {f"play {first}": first, **ALTERNATIVES}
    wanted = str(first or "left").casefold().replace("_", " ")
    for name, action in ALTERNATIVES.items():
        if wanted in (name, name.split()[1]):
            return {name: action, **ALTERNATIVES}
    words = ", ".join(name.split()[1] for name in ALTERNATIVES)
    raise UserError(f"alternative={first} must be [forward,left,yaw], each from -1 to 1, or one of: {words}.")


class Events:
    """A `with` block around some steps. Ask for the fields once the episodes have ended."""

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task
        self._moments: list[tuple[Tensor, ...]] = []

    def __enter__(self) -> Events:
        self._task.on_moved, self._first_step = self._measure, int(self._task.progress_buf[0])
        self._measure()
        return self

    def __exit__(self, *exception: object) -> None:
        self._task.on_moved = None

    def fields(self) -> dict[str, Tensor]:
        """(steps, N) each, in metres and radians."""
        distance, turn, hidden, others = (torch.stack(series).cpu() for series in zip(*self._moments))
        steps = self._first_step + torch.arange(len(distance) - 1)[:, None].expand_as(distance[1:])
        bump = others.diff(dim=0).norm(dim=-1).amax(-1)
        outcome = self._task.extras["outcome"].cpu().expand_as(steps)
        return dict(zip(FIELDS, (-distance.diff(dim=0), distance[1:], turn[1:], hidden[1:], bump, steps, outcome)))

    def _measure(self) -> None:
        task, poses = self._task, self._task.sim.body_poses()
        offset, turn = grasp_error(task.arm.fingertips(), task.target_pose())
        others = poses[:, task.scene.first_object_body :, :3].clone()
        others[torch.arange(task.num_envs), task.targets] = 0
        self._moments.append((offset.norm(dim=1), turn.abs(), task.views.hidden_share(poses, task.targets), others))
