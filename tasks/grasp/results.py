"""How a grasp is judged, and what an evaluation of grasping reports."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Result
from isaac_maskppo.sim.rotations import heading, within_a_quarter_turn
from isaac_maskppo.tasks.grasp.scene import SUCCESS_HEIGHT
from isaac_maskppo.utils.intervals import wilson_interval

PICKED_UP_RISE = 0.03  # m: a target that rose this much had left its bed

COVERED = 0.1  # a target counts as covered when this much of it is hidden in the first frame
MOST_NAMED = 12  # targets in a line. The JSON has them all


class Outcome(IntEnum):
    GRASPED = 0
    WRONG_OBJECT = 1
    DROPPED = 2
    MISSED = 3


def grasp_error(fingertips: Tensor, target_pose: Tensor) -> tuple[Tensor, Tensor]:
    """Offset (N, 2) from the fingertips to the handle, seen from above, and the turn (N,) that lines them up.

    The handle looks the same from both ends, so the turn is within a quarter circle.
    """
    turn = within_a_quarter_turn(heading(target_pose[:, 3:]) - fingertips[:, 3])
    return target_pose[:, :2] - fingertips[:, :2], turn


def judge(heights: Tensor, targets: Tensor, target_rise: Tensor) -> Tensor:
    """The `Outcome` (N,), from the objects' final heights (N, O) and the most that the target rose in the lift."""
    lifted = heights > SUCCESS_HEIGHT
    outcome = torch.where(target_rise > PICKED_UP_RISE, int(Outcome.DROPPED), int(Outcome.MISSED))
    outcome = torch.where(lifted.any(1), int(Outcome.WRONG_OBJECT), outcome)
    return torch.where(lifted.gather(1, targets[:, None])[:, 0], int(Outcome.GRASPED), outcome)


def record(outcome: Outcome, hidden_share: float, target: str) -> Result:
    return {
        "score": float(outcome == Outcome.GRASPED),
        "success": outcome == Outcome.GRASPED,
        "outcome": outcome.name.lower(),
        "covered": hidden_share >= COVERED,
        "target": target,
    }


def summarise(records: Sequence[Result]) -> Record:
    outcomes = {kind.name.lower(): sum(one["outcome"] == kind.name.lower() for one in records) for kind in Outcome}
    covered, clear = ([one["score"] for one in records if one["covered"] == hidden] for hidden in (True, False))
    by_target: dict[str, list[float]] = {}
    for one in sorted(records, key=lambda one: one["target"]):
        by_target.setdefault(one["target"], []).append(one["score"])
    return {
        "success_rate": outcomes["grasped"] / len(records),
        "ci95": wilson_interval(outcomes["grasped"], len(records)),
        "outcomes": outcomes,
        "covered_share": len(covered) / len(records),
        "success_when_covered": sum(covered) / len(covered) if covered else None,
        "success_when_clear": sum(clear) / len(clear) if clear else None,
        "targets": {
            name: {
                "episodes": len(scores),
                "success_rate": sum(scores) / len(scores),
                "ci95": wilson_interval(round(sum(scores)), len(scores)),
            }
            for name, scores in by_target.items()
        },
    }


def describe(summary: Mapping[str, Any]) -> str:
    low, high = summary["ci95"]
    outcomes = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in summary["outcomes"].items())
    if 1 < len(summary["targets"]) <= MOST_NAMED:
        outcomes += "; " + ", ".join(f"{name} {one['success_rate']:.1%}" for name, one in summary["targets"].items())
    varied = f"; randomised: {', '.join(summary['randomize'])}" if summary.get("randomize") else ""
    return f"success {summary['success_rate']:.1%} (95% interval {low:.1%} to {high:.1%}): {outcomes}{varied}"
