"""Describes grasping for `explain`, from the simulator's segmentation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from isaac_maskppo.config.settings import EditSettings
from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.runs.commentary import Edit, Remark
from isaac_maskppo.sim.scene import FIRST_OBJECT
from isaac_maskppo.tasks.grasp.edits import scene_edit
from isaac_maskppo.tasks.grasp.scene import MAX_MOVE, MAX_TURN

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

DIRECTIONS = (("forward", "back"), ("left", "right"), ("anticlockwise", "clockwise"))  # for + and - of each action
CLEAR_SIZE, CLEAR_LEAD = 0.3, 1.3  # an action is clearly one thing if that is this large, and this far ahead


class GraspCommentary:
    kind, has_target = "robot", True
    introduction = (
        "A robot's hand comes down on a tray to grasp one of the objects, steered by the camera on it. It can move "
        "forward (up in the picture), back, left or right, and turn. Say which it does most."
    )
    choices = tuple(f"{'turn' if 'wise' in way else 'move'} {way}" for pair in DIRECTIONS for way in pair)

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task
        self.objects = [name.replace("_", " ") for name in task.settings.objects]
        others = [name for index, name in enumerate(task.settings.objects) if index not in task.candidates]
        self.default_edits = [
            *(EditSettings(kind=kind) for kind in ("remove", "move", "add")),
            *(EditSettings(kind="remove", object=name) for name in others[:1]),
        ]

    def target_name(self, env: int) -> str:
        return self.objects[self._task.targets[env]]

    def target_pixels(self) -> Tensor:
        return self._task.target_pixels()

    def edit(self, settings: EditSettings) -> Edit:
        return scene_edit(self._task, settings)

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark:
        action = output.action[env].clamp(-1, 1).tolist()
        sentence = _movement(action)
        if output.policy_mask is not None:
            labels = self._task.segmentation[env].cpu()
            sentence = (
                f"{self._attention(grid.spread(output.policy_mask[env].cpu(), labels.shape), labels)}, and {sentence}"
            )
        if len(self._task.candidates) > 1:
            sentence = f"with the {self.target_name(env)} as target, {sentence}"
        second, first = sorted(range(3), key=lambda axis: abs(action[axis]))[1:]
        clear = abs(action[first]) > max(CLEAR_SIZE, CLEAR_LEAD * abs(action[second]))
        choice = self.choices[2 * first + (action[first] < 0)] if clear else None
        return Remark(f"{sentence[0].upper()}{sentence[1:]}.", (-action[1], -action[0]), action[2], choice)

    def _attention(self, mask: Tensor, segmentation: Tensor) -> str:
        """`mask` has a value for each pixel."""
        weights = mask.flatten()
        labels, kinds = segmentation.flatten().long(), FIRST_OBJECT + len(self.objects)
        shares = (torch.bincount(labels, weights, kinds) / weights.sum().clamp(min=1e-30))[FIRST_OBJECT:]
        most = int(shares.argmax())
        if not shares[most]:
            return "no object holds any of the policy mask"
        area = (labels == FIRST_OBJECT + most).float().mean()
        return f"the {self.objects[most]} holds {shares[most]:.0%} of the policy mask on {area:.0%} of the picture"


def _movement(action: list[float]) -> str:
    sizes = [round(abs(share) * full) for share, full in zip(action, (*[1000 * MAX_MOVE] * 2, math.degrees(MAX_TURN)))]
    forward, left, turn = (
        f"{size}{unit} {ways[share < 0]}" if size else ""
        for size, unit, ways, share in zip(sizes, (" mm", " mm", "°"), DIRECTIONS, action)
    )
    moves = " and ".join(filter(None, (forward, left))) or "straight down"
    return f"the hand moves {moves}" + (f", turning {turn}" if turn else "")
