"""Describes grasping for `explain`, from the simulator's segmentation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Remark
from isaac_maskppo.sim.scene import FIRST_OBJECT
from isaac_maskppo.tasks.grasp.scene import MAX_MOVE, MAX_TURN

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

DIRECTIONS = (("forward", "back"), ("left", "right"), ("anticlockwise", "clockwise"))  # for + and - of each action
CLEAR_SIZE, CLEAR_LEAD = 0.3, 1.3  # an action is clearly one thing if that is this large, and this far ahead
CLEARLY_BRIGHTER, FEWEST_PIXELS = 1.1, 12  # for an object to be named


class GraspCommentary:
    kind = "robot"
    introduction = (
        "A robot's hand comes down on a tray to grasp one of the objects, steered by the camera on it. It can move "
        "forward (up in the picture), back, left or right, and turn. When asked what it will do, say which it "
        "does most."
    )
    choices = tuple(f"{'turn' if 'wise' in way else 'move'} {way}" for pair in DIRECTIONS for way in pair)

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task
        self.objects = [name.replace("_", " ") for name in task.scene.objects]  # none with a pool

    def target_name(self, env: int) -> str:
        return self._names(env)[self._task.targets[env]]

    def _names(self, env: int) -> list[str]:
        return [prop.name for prop in self._task.objects.props_by_env[env]]

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark:
        action = output.action[env].clamp(-1, 1).tolist()
        sentence = f"{_movement(action)}."
        if not self._task.settings.has_one_target:
            sentence = f"With the {self.target_name(env)} as target, {sentence}"
        sentence = sentence[0].upper() + sentence[1:]
        if output.policy_mask is not None:
            labels = self._task.segmentation[env].cpu()
            mask = grid.spread(output.policy_mask[env].cpu(), labels.shape)
            sentence = f"{self._attention(mask, labels, self._names(env))} {sentence}"
        second, first = sorted(range(3), key=lambda axis: abs(action[axis]))[1:]
        clear = abs(action[first]) > max(CLEAR_SIZE, CLEAR_LEAD * abs(action[second]))
        choice = self.choices[2 * first + (action[first] < 0)] if clear else None
        return Remark(sentence, (-action[1], -action[0]), action[2], choice)

    def _attention(self, mask: Tensor, segmentation: Tensor, names: list[str]) -> str:
        """`mask` has a value for each pixel. It is ranked by its mean: a large object collects more of a faint one."""
        labels, kinds = segmentation.flatten().long(), FIRST_OBJECT + len(names)
        areas = torch.bincount(labels, minlength=kinds)
        means = torch.bincount(labels, mask.flatten(), kinds) / areas.clamp(min=1)
        background = float(mask.flatten()[labels < FIRST_OBJECT].sum() / areas[:FIRST_OBJECT].sum().clamp(min=1))
        visible = [index for index in range(len(names)) if areas[FIRST_OBJECT + index] >= FEWEST_PIXELS]
        ranked = sorted(((float(means[FIRST_OBJECT + index]), names[index]) for index in visible), reverse=True)
        if not ranked or ranked[0][0] <= CLEARLY_BRIGHTER * background:
            return "It is unclear what the policy mask is on: no object stands out from the background."
        (brightest, name), *others = ranked
        if others and brightest < CLEARLY_BRIGHTER * others[0][0]:
            return f"It is unclear what the policy mask is on: the {name} and the {others[0][1]} are about as bright."
        rest, rival = max([(background, "background"), *others])
        means_of_both = f"{brightest:.2f} on average, against {rest:.2f} on the {rival}"
        return f"The policy mask is brightest on the {name}: {means_of_both}."


def _movement(action: list[float]) -> str:
    sizes = [round(abs(share) * full) for share, full in zip(action, (*[1000 * MAX_MOVE] * 2, math.degrees(MAX_TURN)))]
    forward, left, turn = (
        f"{size}{unit} {ways[share < 0]}" if size else ""
        for size, unit, ways, share in zip(sizes, (" mm", " mm", "°"), DIRECTIONS, action)
    )
    moves = " and ".join(filter(None, (forward, left))) or "straight down"
    return f"the hand moves {moves}" + (f", turning {turn}" if turn else "")
