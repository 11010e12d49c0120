"""What an evaluation on Atari reports."""

from __future__ import annotations

import statistics
from typing import Any, Mapping, Sequence

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Result
from isaac_maskppo.utils.intervals import mean_interval


def record(score: float, noops: int) -> Result:
    return {"score": score, "outcome": f"score {score:g}", "start": noops}


def summarise(records: Sequence[Result]) -> Record:
    """Greedy games from the same start are copies, so the interval counts starts, not games."""
    scores, starts = [one["score"] for one in records], [one["start"] for one in records]
    return {
        "mean_score": statistics.fmean(scores),
        "max_score": max(scores),
        "ci95": mean_interval(scores, starts),
        "distinct_starts": len(set(starts)),
        "scores": scores,
    }


def describe(summary: Mapping[str, Any]) -> str:
    interval = " (95% interval {:,.1f} to {:,.1f})".format(*summary["ci95"]) if summary["ci95"] else ""
    return f"mean score {summary['mean_score']:,.1f}{interval}, best {summary['max_score']:,g}"
