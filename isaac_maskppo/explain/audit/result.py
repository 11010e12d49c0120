"""What an audit finds, which is also what `audit.json` holds."""

from __future__ import annotations

from typing import Dict, List, Mapping, Optional, TypedDict, cast

from isaac_maskppo.contracts.checks import Check, Outcome
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.setup import SetupRecord
from isaac_maskppo.explain.subject import Provenance
from isaac_maskppo.utils.intervals import Estimate


class MethodFigures(TypedDict):
    """One method's figures. Their means, such as `pointing` and `sparseness`, are further keys: see `figure_of`."""

    ci95: Dict[str, Optional[List[float]]]  # by figure
    frames: Dict[str, int]  # by figure
    seconds_per_map: float


class Point(Estimate, total=False):
    """The score, or on a recording the move of the outputs, with a share of the top regions dropped or kept."""

    percent: int
    minus_random: Estimate  # on the same episodes


class Curves(TypedDict, total=False):
    """One method's deletion test."""

    drop: List[Point]
    keep: List[Point]
    elsewhere: List[Point]  # on a recording: as `drop`, for the same map in a random place
    lead_over_random: Estimate  # averaged over all the points
    lead_at_top_fifth: Estimate
    worse_to_keep: List[int]  # the percents at which keeping the top regions is worse than keeping random ones
    outcome: Outcome


class Likeness(Estimate):
    """The rank correlation of a map with the trained agent's, with random weights from the output down to a layer."""

    layer: str


class Seal(TypedDict, total=False):
    fill: str
    share_shown: Estimate
    choice_moved: Dict[str, Estimate]  # the share of frames, with the rest `blanked` or `swapped`
    unmoved: int  # changes after which the windows stayed
    leaks: int  # those of them that moved the action
    # These need play.
    blanked: Estimate  # the score with all but the windows painted over
    lost: Estimate
    rest_matters: bool  # whether that loss is clearly more than a tenth of the score


class Counterfactual(TypedDict):
    edit: str
    step: int
    score_without: Estimate
    score_with: Estimate
    after: List[Dict[str, Estimate]]  # for each step since the edit, the change in each output
    policy_mask_on_change: Dict[str, Estimate]  # its mean on the edited cells, `without` and `with` the edit
    value_mask_on_change: Dict[str, Estimate]


class RankedMethod(Estimate):
    """Its lead over random regions, when the top fifth of the picture is removed."""

    method: str
    outcome: Outcome
    beats_random: bool  # whether that is `holds`


class Verdict(TypedDict):
    outcome: Outcome  # for the policy mask if there is one, and else for the best map
    supported: Optional[bool]  # of the policy mask. None where it is undecided, or deletion was not run on one
    summary: str
    caveat: str
    ranking: List[RankedMethod]  # the most faithful first
    warnings: List[str]
    findings: List[str]
    tests: List[Record]  # the fields of each `Finding`


class AuditResult(TypedDict, total=False):
    checkpoint: str
    simulator: str
    episodes: int  # undisturbed. Each deletion test has its own count
    frames: int
    seed: int
    checks: List[str]  # those that ran
    skipped: Dict[str, str]  # why, by check or method
    measure: str  # success or score
    undisturbed: Optional[Estimate]  # None for a recording
    seconds_per_plain_forward: float
    titles: Dict[str, str]  # by method
    baselines: List[str]
    methods: Dict[str, MethodFigures]  # pointing, sparseness and cost, by method
    verdict: Verdict
    setup: SetupRecord
    checked: List[Check]
    provenance: Provenance
    # Each of these is there only if its check ran.
    fill: str
    deletion: Dict[str, Dict[str, Curves]]  # by `cells` or `pixels`, then by method
    open_loop: Dict[str, Curves]  # by method, for a recording
    unit: str  # what a recording's test counts: episodes, or stretches of a few long ones
    inversion: Estimate
    randomisation: Dict[str, List[Likeness]]  # by method, for each layer
    seal: Seal
    counterfactual: List[Counterfactual]  # for each edit


def method_figures(estimates: Mapping[str, Estimate], seconds_per_map: float) -> MethodFigures:
    """Lays one method's estimates out as in `audit.json`, where the figures of pointing are always present."""
    pointing = (f"{strict}pointing{when}" for strict in ("", "strict_") for when in ("", "_first_frame"))
    figures = {
        **dict.fromkeys(pointing),
        **{name: one["mean"] for name, one in estimates.items()},
        "ci95": {name: one["ci95"] for name, one in estimates.items()},
        "frames": {name: one["count"] for name, one in estimates.items()},
        "seconds_per_map": seconds_per_map,
    }
    return cast(MethodFigures, figures)


def figure_of(result: AuditResult, method: str, name: str) -> Estimate:
    """One figure of one method. Its mean is None if either was not measured."""
    figures = result["methods"].get(method)
    if figures is None or name not in figures["ci95"]:
        return {"mean": None, "ci95": None, "count": 0}
    mean = cast(Optional[float], figures.get(name))
    return {"mean": mean, "ci95": figures["ci95"][name], "count": figures["frames"][name]}


def pixel_deletion(result: AuditResult) -> Dict[str, Curves]:
    """By method: the test that paints over the picture, whether in play or on a recording."""
    return result.get("open_loop") or result.get("deletion", {}).get("pixels", {})
