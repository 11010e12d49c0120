"""What an audit finds, which is also what `audit.json` holds."""

from __future__ import annotations

from typing import Dict, List, Optional, TypedDict

from isaac_maskppo.contracts.checks import Check, Outcome
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.setup import SetupRecord
from isaac_maskppo.explain.subject import Provenance
from isaac_maskppo.utils.intervals import Estimate
from isaac_maskppo.utils.tree import Tree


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
    methods: Dict[str, Tree]  # pointing, sparseness and cost, by method
    verdict: Verdict
    setup: SetupRecord
    checked: List[Check]
    provenance: Provenance
    # Each of these is there only if its check ran.
    fill: str
    deletion: Dict[str, Tree]  # curves by `cells` or `pixels`, then by method
    open_loop: Dict[str, Tree]  # curves by method, for a recording
    unit: str  # what a recording's test counts: episodes, or stretches of a few long ones
    inversion: Estimate
    randomisation: Dict[str, List[Tree]]  # by method, for each layer
    seal: Tree
    counterfactual: List[Tree]  # for each edit
