"""Measures each run for `compare`, and sums up variants and their differences."""

from __future__ import annotations

import itertools
from typing import Collection, Dict, List, Optional, Sequence, TypedDict

import numpy as np

from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.audit.deletion import TOP_FIFTH, Fill, Occluded
from isaac_maskppo.explain.audit.survey import survey
from isaac_maskppo.explain.evaluation import are_successes
from isaac_maskppo.explain.evidence import PairedTest, Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.trials import Trials
from isaac_maskppo.utils.intervals import (
    ANYTHING,
    SHARE,
    SIGNED_SHARE,
    Estimate,
    Range,
    estimate,
    mean_of,
    score_estimate,
)

SURVEYED = ("pointing", "pointing_first_frame", "strict_pointing_first_frame", "mass", "sparseness")
TIED = 1e-12  # Student's interval of values that are this close has no width, which would claim certainty


class MapFigures(TypedDict):
    method: str
    figures: Dict[str, Estimate]  # those of `SURVEYED`, and the scores `drop_top20` and `drop_random20`


class Measured(TypedDict):
    score: Estimate
    scores: List[float]  # of each episode
    audit: Optional[MapFigures]  # None for an agent that sees no pictures


class Run(Measured):
    run: str
    name: str
    variant: str
    seed: Optional[int]  # that it was trained with
    step: int


class Variant(TypedDict, total=False):
    """Runs that differ only in their seed."""

    seeds: List[Optional[int]]
    score: Estimate
    audit: Optional[MapFigures]
    label: str


class Difference(TypedDict):
    variant: str
    minus: str
    by_episode: Estimate  # speaks of these very agents
    by_seed: Optional[Estimate]  # speaks of training again. It needs the same seeds in both


class CompareResult(TypedDict, total=False):
    """What `compare.json` holds."""

    task: str
    simulator: str
    episodes: int
    seed: int
    audited_episodes: int
    measure: str  # success or score
    runs: List[Run]
    variants: Dict[str, Variant]
    differences: List[Difference]
    conclusion: str
    provenance: Record


def audit_figures(inspection: Inspection, episodes: int, checks: Collection[str], fill: Fill) -> MapFigures:
    """Measures the policy mask, or Grad-CAM where there is none. Deletion is of pixels, which every agent has."""
    method = METHODS["mask" if has_policy_mask(inspection.agent) else "gradcam"]
    seen = survey(Trials(inspection, episodes), [method], episodes, 0, "localisation" in checks)
    found = seen.methods[method.name]
    figures = {key: found[key] for key in SURVEYED if key in found and found[key]["count"]}
    for key, ranking in (("drop_top20", method), ("drop_random20", METHODS["random"])) if "deletion" in checks else ():
        scores = inspection.scores(episodes, Occluded(inspection, ranking, TOP_FIFTH, fill))
        figures[key] = score_estimate(scores, are_successes(seen.records))
    return {"method": method.name, "figures": figures}


def summarise_variants(runs: Sequence[Run], binary: bool) -> CompareResult:
    """Pools the runs of each variant, and sets each variant against those before it."""
    variants: dict[str, list[Run]] = {}
    for run in runs:
        variants.setdefault(run["variant"], []).append(run)
    pairs = itertools.combinations(variants.values(), 2)
    return {
        "variants": {name: _variant(members, SHARE if binary else ANYTHING) for name, members in variants.items()},
        "differences": [_difference(second, first, binary) for first, second in pairs],
    }


def _pooled(figures: Sequence[Estimate], within: Range) -> Estimate:
    """The interval of several runs is over runs, and that of one, or of tied ones, over its episodes."""
    means = [mean_of(figure) for figure in figures]
    return figures[0] if np.ptp(means) < TIED else estimate(means, within=within)


def _variant(runs: Sequence[Run], of_scores: Range) -> Variant:
    audit: MapFigures | None = None
    if audits := [own for run in runs if (own := run["audit"])]:
        figures = {
            key: _pooled([one["figures"][key] for one in audits], SHARE if key in SURVEYED else of_scores)
            for key in audits[0]["figures"]
            if all(key in one["figures"] for one in audits)
        }
        audit = {"method": audits[0]["method"], "figures": figures}
    score = _pooled([run["score"] for run in runs], of_scores)
    return {"seeds": [run["seed"] for run in runs], "score": score, "audit": audit}


def _difference(runs: Sequence[Run], others: Sequence[Run], binary: bool) -> Difference:
    ours, theirs = (sorted(group, key=lambda run: run["seed"] or 0) for group in (runs, others))
    scores, other_scores = (np.array([run["scores"] for run in group]) for group in (ours, theirs))
    means = scores.mean(0), other_scores.mean(0)  # of each episode, over the runs
    are_rates = binary and bool(np.isin(means, (0, 1)).all())
    by_episode = PairedTest(*means, Scale(are_rates, highest=float(binary))).estimate()
    by_seed = None
    seeds = [run["seed"] for run in ours]
    if seeds == [run["seed"] for run in theirs] and len(set(seeds)) == len(seeds) > 1:
        gaps = scores.mean(1) - other_scores.mean(1)
        by_seed = by_episode if np.ptp(gaps) < TIED else estimate(gaps, within=SIGNED_SHARE if binary else ANYTHING)
    return {"variant": ours[0]["variant"], "minus": theirs[0]["variant"], "by_episode": by_episode, "by_seed": by_seed}
