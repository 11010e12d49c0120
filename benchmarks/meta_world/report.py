"""The tables that docs/results.md gives of these policies."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np
from scipy.stats import spearmanr

from isaac_maskppo.explain.forecast.calls import KEPT, Case, call_of, shipped_record, thresholds_for
from isaac_maskppo.reports.tables import bracketed, text_table
from isaac_maskppo.vision.disturbances import OF_THE_SCENE

RESAMPLES = 2000
Played = Mapping[str, Sequence[bool]]  # each episode's success, by change


def successes_table(played: Mapping[str, Played], cases: Sequence[Case]) -> str:
    shifts = {(one.policy, one.factor): f" (shift {one.shift:.2f}, {_call(one)})" for one in cases}
    rows = [
        {"policy": policy, **{name: f"{sum(one)}{shifts.get((policy, name), '')}" for name, one in own.items()}}
        for policy, own in played.items()
    ]
    return text_table(rows)


def forecast_table(cases: Sequence[Case]) -> str:
    """The calls are those of the thresholds alone, before any `safe` is withheld."""
    losses = {one: float(np.clip(1 - one.kept, 0, 1)) for one in cases}

    def of_the_others(case: Case) -> float:
        return np.mean([losses[one] for one in cases if one.factor == case.factor and one.policy != case.policy])

    rows = []
    for factor in (*OF_THE_SCENE, "all"):
        own = [one for one in cases if factor in (one.factor, "all")]
        row = {"change": factor, "cases": len(own), "broken": sum(one.kept < KEPT for one in own)}
        for call in ("breaks", "safe"):
            are_right = [(one.kept >= KEPT) == (call == "safe") for one in own if _call(one) == call]
            row[f"{call} was right"] = f"{sum(are_right)} of {len(are_right)}"
        columns = np.array([[losses[one], one.shift, one.pixels, of_the_others(one)] for one in own])
        found, resampled = _correlations(columns, np.array([one.policy for one in own]))
        figures = {"correlation": [1, 0, 0], "by pixels": [0, 1, 0], "lead over pixels": [1, -1, 0]}
        if factor == "all":  # within one change, the other policies' mean only mirrors the loss itself
            figures.update({"by change": [0, 0, 1], "lead over change": [1, 0, -1]})
        row.update({name: _figure(found @ way, resampled @ way) for name, way in figures.items()})
        rows.append(row if factor == "all" else {**row, "by change": "-", "lead over change": "-"})
    return text_table(rows)


def won_back(before: Played, after: Played) -> str:
    """Of the success that the first policy loses on another table, the share that the second has there."""
    episodes = np.array([before["plain"], before["surface"], after["surface"]], float).T
    drawn = np.random.default_rng(0).integers(len(episodes), size=(RESAMPLES, len(episodes)))
    plain, changed, trained = np.vstack([episodes.mean(0), episodes[drawn].mean(1)]).T
    shares = (trained - changed) / (plain - changed)
    return (
        f"Success is {plain[0]:.0%} as it is, {changed[0]:.0%} on another table, and {trained[0]:.0%} there after "
        f"training on `surface`. That wins back {_figure(shares[0], shares[1:])} of the loss."
    )


def _call(case: Case) -> str:
    return call_of(case.shift, case.low, case.high, thresholds_for(shipped_record(), KEPT))


def _correlations(columns: np.ndarray, policies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spearman's, of the first column with each other one. Then the same for resamples of whole policies."""
    random, groups = np.random.default_rng(0), [np.flatnonzero(policies == name) for name in np.unique(policies)]
    draws = [range(len(groups)), *random.integers(len(groups), size=(RESAMPLES, len(groups)))]
    samples = (columns[np.concatenate([groups[number] for number in drawn])] for drawn in draws)
    found = np.array([spearmanr(one)[0][0, 1:] if np.ptp(one, axis=0).all() else [np.nan] * 3 for one in samples])
    return found[0], found[1:]


def _figure(value: float, resampled: np.ndarray) -> str:
    return bracketed(value, list(np.nanpercentile(resampled, [2.5, 97.5])))
