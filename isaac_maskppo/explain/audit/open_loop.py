"""Deletion for a recording, which has no score: how far the agent's outputs move when a map's top regions go."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.explain.audit.deletion import (
    PERCENTS,
    TOP_FIFTH,
    WORTHWHILE_LEAD,
    Cut,
    Fill,
    painted_over,
    policy_maps,
)
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.audit.verdict import LEAST_TO_JUDGE
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.utils.intervals import Estimate, estimate, is_above
from isaac_maskppo.utils.tree import Tree


def open_loop_deletion(samples: Sequence[Sample], methods: Sequence[Method], fill: Fill, seed: int) -> Tree:
    torch.manual_seed(seed)
    groups, result = [sample.group for sample in samples], {}
    moves = {method.name: _moves(samples, method, fill) for method in dict.fromkeys([METHODS["random"], *methods])}
    for name, own in moves.items():
        leads = own - moves["random"]
        lead = estimate(leads.mean(1), groups)
        result[name] = {
            "drop": [
                {"percent": percent, **estimate(column, groups, within=(0, np.inf))}
                for percent, column in zip(PERCENTS, own.T)
            ],
            "lead_over_random": lead,
            "outcome": _outcome(lead, WORTHWHILE_LEAD * moves["random"].mean()),
            "lead_at_top_fifth": estimate(leads[:, PERCENTS.index(TOP_FIFTH.percent)], groups),
        }
    return result


def _outcome(lead: Estimate, worthwhile: float) -> Outcome:
    if lead["count"] < LEAST_TO_JUDGE or lead["ci95"] is None:
        return "undecided"
    return "holds" if is_above(lead) else "fails" if lead["ci95"][1] < worthwhile else "undecided"


def _moves(samples: Sequence[Sample], method: Method, fill: Fill) -> np.ndarray:
    """(frames, sizes)."""
    rows = []
    for sample in samples:
        first, maps = sample.probes[0], policy_maps(method, sample.probes)
        plain = first.respond().scores
        painted = (painted_over(sample.probes, maps, Cut("drop", percent), fill) for percent in PERCENTS)
        rows.append([float((first._replace(obs=obs).respond().scores - plain).norm()) for obs in painted])
    return np.array(rows)
