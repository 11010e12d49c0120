"""`policy=planner`, and a teacher for any shape: it closes across the target's narrow side, where the hand has room."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Mapping

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.tasks.grasp.arm import mirrored, moves_to
from isaac_maskppo.tasks.grasp.planner.survey import places_along
from isaac_maskppo.tasks.grasp.scene import MAX_TURN, MAX_YAW

if TYPE_CHECKING:
    from isaac_maskppo.tasks.grasp.task import PandaGrasp

COST_PER_RADIAN, COST_PER_STEP_LATE = 0.06, 0.3  # beside the survey's costs, roughly in chance of success
ARRIVAL_STEP = 9
TEMPERATURE, NEIGHBOURHOOD = 0.03, 0.35  # for averaging around the best grasp; the second in radians


class ClearancePlanner:
    """It reads true poses and shapes, and needs no practice."""

    mirrored = staticmethod(mirrored)

    def __init__(self, task: PandaGrasp) -> None:
        self._task = task

    def practise(self, progress: float) -> tuple[int, dict[str, float]]:
        raise UserError("This teacher needs no practice. Set train.teacher.practice_until_step=0.")

    @torch.no_grad()
    def advise(self) -> Tensor:
        """(N, 3): the way to the chosen grasp, in units of a full action and not clipped."""
        task = self._task
        grasps, goal = task.grasps(), task.arm.goal
        turns = grasps.turns_from(goal[:, 3])
        late = (turns.abs() / MAX_TURN - (ARRIVAL_STEP - task.progress_buf[:, None]).clamp(min=0.5)).relu()
        costs = grasps.costs + COST_PER_RADIAN * turns.abs() + COST_PER_STEP_LATE * late
        costs = costs + ((goal[:, 3:] + turns).abs() > MAX_YAW).float()
        best = costs.argmin(1, keepdim=True)
        apart = (turns - turns.gather(1, best)) / NEIGHBOURHOOD
        opposite = grasps.shifts * grasps.shifts.gather(1, best) < 0
        weights = (-costs / TEMPERATURE - apart.square() / 2).masked_fill(opposite, -math.inf).softmax(1)
        place = places_along(task.target_pose(), (weights * grasps.shifts).sum(1, keepdim=True))[:, 0]
        hand = torch.cat([place, goal[:, 3:] + (weights * turns).sum(1, keepdim=True)], 1)
        return moves_to(hand[:, None], goal)[:, 0]

    def state_dict(self, practising: bool) -> dict[str, object]:
        return {}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """It learns nothing."""
