"""Counterfactual edits (section IV-G): plays each episode with and without a change, and follows the difference."""

from __future__ import annotations

from typing import Dict, NamedTuple, Tuple

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.task import Edit, Intervention
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.utils.intervals import ANYTHING, SHARE, estimate, score_estimate
from isaac_maskppo.utils.tree import Tree

MOST_EPISODES, STEPS_FOLLOWED = 50, 8
CHANGED = 0.05  # mean change of a cell's pixels, as a share of the picture's range


class Seen(NamedTuple):
    picture: Tensor | None  # kept at the step of the edit
    output: PolicyOutput  # of one environment


Trace = Dict[Tuple[int, int], Seen]  # by episode, and steps since the edit


def counterfactual(inspection: Inspection, episodes: int, edit: Edit, binary: bool) -> Tree:
    control, control_scores = _trace(inspection, min(episodes, MOST_EPISODES), edit.step, edit.control)
    edited, scores = _trace(inspection, min(episodes, MOST_EPISODES), edit.step, edit.apply)
    pairs = {key: (control[key], edited[key]) for key in control if key in edited}  # a game may end before the edit
    result: Tree = {
        "edit": edit.name,
        "step": edit.step,
        "score_without": score_estimate(control_scores, binary),
        "score_with": score_estimate(scores, binary),
        "after": [],
    }
    for lag in range(STEPS_FOLLOWED):
        changes = [_changes(old.output, new.output) for (_, since), (old, new) in pairs.items() if since == lag]
        if changes:
            ranges = {name: ANYTHING if name == "value" else (0.0, float("inf")) for name in changes[0]}
            result["after"].append(
                {name: estimate([one[name] for one in changes], within=ranges[name]) for name in ranges}
            )
    grid = next(iter(inspection.grids.values()))
    for field in ("policy_mask", "value_mask"):
        without, with_edit = [], []
        for old, new in pairs.values():
            if old.picture is None or new.picture is None or getattr(old.output, field) is None:
                continue
            change = grid.pool((new.picture - old.picture).abs().mean(0))
            cells = change > CHANGED * (old.picture.max() - old.picture.min())
            if cells.any():
                without.append(float(getattr(old.output, field)[cells].mean()))
                with_edit.append(float(getattr(new.output, field)[cells].mean()))
        result[f"{field}_on_change"] = {
            "without": estimate(without, within=SHARE),
            "with": estimate(with_edit, within=SHARE),
        }
    return result


def _trace(inspection: Inspection, episodes: int, step: int, edit: Intervention) -> tuple[Trace, list[float]]:
    trace: Trace = {}

    def watch(moment: Moment) -> None:
        for env, (episode, lag) in enumerate(zip(moment.episode.tolist(), (moment.time - step).tolist())):
            if episode >= 0 and 0 <= lag < STEPS_FOLLOWED:
                picture = inspection.probes(moment.obs, None)[0].rows([env]).image[0] if lag == 0 else None
                action, others = moment.output.action[env], moment.output[1:]
                trace[episode, lag] = Seen(
                    picture, PolicyOutput(action, *(None if one is None else one[env] for one in others))
                )

    return trace, [record["score"] for record in inspection.play(episodes, watch=watch, edit=edit)]


def _changes(old: PolicyOutput, new: PolicyOutput) -> dict[str, float]:
    """For a discrete action, whether it differs; for a continuous one, by how far."""
    moved = (
        (new.action - old.action).norm() if torch.is_floating_point(old.action) else (new.action != old.action).any()
    )
    changes = {"action": float(moved)}
    if old.value is not None and new.value is not None:
        changes["value"] = float(new.value - old.value)
    for field in ("policy_mask", "value_mask"):
        if getattr(old, field) is not None:
            changes[field] = float((getattr(new, field) - getattr(old, field)).abs().mean())
    return changes
