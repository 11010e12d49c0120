"""Measures each run, and sums up variants and their differences."""

from __future__ import annotations

import itertools
from typing import Collection, Sequence

import numpy as np

from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.explain.audit.deletion import TOP_FIFTH, Fill, Occluded
from isaac_maskppo.explain.audit.survey import survey
from isaac_maskppo.explain.evaluation import are_successes
from isaac_maskppo.explain.evidence import PairedTest, Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.trials import Trials
from isaac_maskppo.utils.intervals import ANYTHING, SHARE, SIGNED_SHARE, Range, Values, estimate, score_estimate
from isaac_maskppo.utils.tree import Tree as Figures

SURVEYED = ("pointing", "pointing_first_frame", "strict_pointing_first_frame", "mass", "sparseness")


def audit_figures(inspection: Inspection, episodes: int, checks: Collection[str], fill: Fill) -> Figures:
    """Of the policy mask, or of Grad-CAM where there is none. Deletion is of pixels, which every agent has."""
    method = METHODS["mask" if has_policy_mask(inspection.agent) else "gradcam"]
    seen = survey(Trials(inspection, episodes), [method], episodes, 0, "localisation" in checks)
    found = seen.methods[method.name]
    figures: Figures = {key: found[key] for key in SURVEYED if key in found and found[key]["count"]}
    for key, ranking in (("drop_top20", method), ("drop_random20", METHODS["random"])) if "deletion" in checks else ():
        scores = inspection.scores(episodes, Occluded(inspection, ranking, TOP_FIFTH, fill))
        figures[key] = score_estimate(scores, are_successes(seen.records))
    return {"method": method.name, "figures": figures}


def summarise_variants(runs: Sequence[Figures], binary: bool) -> Figures:
    variants: dict[str, list[Figures]] = {}
    for run in runs:
        variants.setdefault(run["variant"], []).append(run)
    return {
        "variants": {name: _variant(members, SHARE if binary else ANYTHING) for name, members in variants.items()},
        "differences": [
            {"variant": second, "minus": first, **_difference(variants[second], variants[first], binary)}
            for first, second in itertools.combinations(variants, 2)
        ],
    }


def _are_tied(values: Values) -> bool:
    """Student's interval of such values has no width, which would claim certainty."""
    return bool(np.ptp(values) < 1e-12)


def _variant(runs: Sequence[Figures], of_scores: Range) -> Figures:
    """The interval of several runs is over runs, and that of one, or of tied ones, over its episodes."""

    def pooled(figures: Sequence[Figures], within: Range) -> object:
        means = [figure["mean"] for figure in figures]
        return figures[0] if _are_tied(means) else estimate(means, within=within)

    audit = runs[0]["audit"]
    keys = [key for key in audit["figures"] if all(key in run["audit"]["figures"] for run in runs)] if audit else []
    figures = {
        key: pooled([run["audit"]["figures"][key] for run in runs], SHARE if key in SURVEYED else of_scores)
        for key in keys
    }
    return {
        "seeds": [run["seed"] for run in runs],
        "score": pooled([run["score"] for run in runs], of_scores),
        "audit": audit and {"method": audit["method"], "figures": figures},
    }


def _difference(runs: Sequence[Figures], others: Sequence[Figures], binary: bool) -> Figures:
    """`by_episode` speaks of these very agents, and `by_seed` of training again. It needs the same seeds in both."""
    ours, theirs = (sorted(group, key=lambda run: run["seed"] or 0) for group in (runs, others))
    scores, other_scores = (np.array([run["scores"] for run in group]) for group in (ours, theirs))
    seeds = [run["seed"] for run in ours]
    paired = seeds == [run["seed"] for run in theirs] and len(set(seeds)) == len(seeds) > 1
    means = scores.mean(0), other_scores.mean(0)  # of each episode, over the runs
    are_rates = binary and bool(np.isin(means, (0, 1)).all())
    by_episode = PairedTest(*means, Scale(are_rates, highest=float(binary))).estimate()
    if not paired:
        return {"by_episode": by_episode, "by_seed": None}
    seed_gaps = scores.mean(1) - other_scores.mean(1)
    by_seed = by_episode if _are_tied(seed_gaps) else estimate(seed_gaps, within=SIGNED_SHARE if binary else ANYTHING)
    return {"by_episode": by_episode, "by_seed": by_seed}
