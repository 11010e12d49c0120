"""Counterfactual edits (section IV-G): plays each episode with and without a change, and follows the difference."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from isaac_maskppo.core.policy import NetworkPolicy, PolicyOutput, select_rows
from isaac_maskppo.explain.audit.subject import Subject, estimate
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.runs.commentary import Edit
from isaac_maskppo.runs.evaluation import Moment, play

MOST_EPISODES, STEPS_FOLLOWED = 50, 8
CHANGED = 0.05  # mean change of a cell's pixels, as a share of the picture's range

Trace = dict  # (episode, steps since the edit) -> (picture, output)


def counterfactual(subject: Subject, edit: Edit, binary: bool) -> dict[str, Any]:
    (control, control_scores), (edited, scores) = (
        _trace(subject, edit.step, way) for way in (edit.control, edit.apply)
    )
    both = [key for key in control if key in edited]  # a game may end before the edit
    result: dict[str, Any] = {
        "edit": edit.name,
        "step": edit.step,
        "score_without": estimate(control_scores, binary=binary),
        "score_with": estimate(scores, binary=binary),
        "after": [],
    }
    for lag in range(STEPS_FOLLOWED):
        changes = [_changes(control[key][1], edited[key][1]) for key in both if key[1] == lag]
        if changes:
            result["after"].append({name: estimate([one[name] for one in changes]) for name in changes[0]})
    for field in ("policy_mask", "value_mask"):
        pairs = []
        for (before, old), (after, new) in ((control[key], edited[key]) for key in both if key[1] == 0):
            size = subject.network.grid.pool((after - before).abs().mean(0))
            cells = size > CHANGED * (before.max() - before.min())
            if getattr(old, field) is not None and cells.any():
                pairs.append([float(getattr(output, field)[cells].mean()) for output in (old, new)])
        result[f"{field}_on_change"] = {
            "without": estimate([old for old, _ in pairs]),
            "with": estimate([new for _, new in pairs]),
        }
    return result


def _trace(subject: Subject, step: int, edit: Callable[[Any, Tensor], Any]) -> tuple[Trace, list[float]]:
    trace = {}

    def watch(moment: Moment) -> None:
        for env, (episode, lag) in enumerate(zip(moment.episode.tolist(), (moment.time - step).tolist())):
            if episode >= 0 and 0 <= lag < STEPS_FOLLOWED:
                picture = Probe(subject.network, moment.obs, None).rows([env]).image[0] if lag == 0 else None
                trace[episode, lag] = picture, PolicyOutput(*(select_rows(part, env) for part in moment.output))

    episodes = min(subject.episodes, MOST_EPISODES)
    records = play(subject.task, NetworkPolicy(subject.network), episodes, subject.seed, watch, edit)
    return trace, [record["score"] for record in records]


def _changes(old: Any, new: Any) -> dict[str, float]:
    """For a discrete action, whether it differs; for a continuous one, by how far."""
    moved = (new.action - old.action).norm() if torch.is_floating_point(old.action) else new.action != old.action
    changes = {"action": float(moved), "value": float(new.value - old.value)}
    for field in ("policy_mask", "value_mask"):
        if getattr(old, field) is not None:
            changes[field] = float((getattr(new, field) - getattr(old, field)).abs().mean())
    return changes
