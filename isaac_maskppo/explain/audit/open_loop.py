"""Deletion for a recording, which has no score: how far the agent's outputs move when a map's top regions go."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch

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
from isaac_maskppo.explain.evidence import PairedTest, Scale
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.utils.tree import Tree


def open_loop_deletion(samples: Sequence[Sample], methods: Sequence[Method], fill: Fill, seed: int) -> Tree:
    torch.manual_seed(seed)
    _, groups = np.unique([sample.group for sample in samples], return_inverse=True)
    moves = {}
    for method in dict.fromkeys([METHODS["random"], *methods]):
        by_frame = _moves(samples, method, fill)
        moves[method.name] = np.array([by_frame[groups == group].mean(0) for group in range(groups.max() + 1)])
    by_chance = moves["random"]
    fifth = PERCENTS.index(TOP_FIFTH.percent)
    result = {}
    for name, own in moves.items():
        lead = PairedTest(own.mean(1), by_chance.mean(1), Scale(binary=False))
        result[name] = {
            "drop": [{"percent": percent, **lead.score(column)} for percent, column in zip(PERCENTS, own.T)],
            "lead_over_random": lead.estimate(),
            "outcome": lead.outcome(WORTHWHILE_LEAD * by_chance.mean()),
            "lead_at_top_fifth": PairedTest(own[:, fifth], by_chance[:, fifth], lead.scale).estimate(),
        }
    return result


def _moves(samples: Sequence[Sample], method: Method, fill: Fill) -> np.ndarray:
    """(frames, sizes)."""
    rows = []
    for sample in samples:
        first, maps = sample.probes[0], policy_maps(method, sample.probes)
        plain = first.respond().scores
        painted = (painted_over(sample.probes, maps, Cut("drop", percent), fill) for percent in PERCENTS)
        rows.append([float((first._replace(obs=obs).respond().scores - plain).norm()) for obs in painted])
    return np.array(rows)
