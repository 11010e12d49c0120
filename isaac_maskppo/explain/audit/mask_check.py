"""The short deletion test that ends every training run with a mask."""

from __future__ import annotations

from typing import Optional, TypedDict

import numpy as np

from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.explain.audit.deletion import TOP_FIFTH, Cut, Occluded
from isaac_maskppo.explain.evaluation import is_scored_by_success
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE, PairedTest, Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.trials import Trials
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.utils.intervals import Estimate, score_estimate

EVERYTHING = Cut("drop", 100)
WORTHWHILE = 1 / 3  # of what the picture is worth to the agent. A mask whose lead is shown to be less is rejected


class MaskCheck(TypedDict, total=False):
    supported: Optional[bool]  # None: undecided
    text: str
    episodes: int
    without_top_fifth: Estimate
    without_random_fifth: Estimate
    without_picture: Estimate
    lead_over_random: Estimate


def check_mask(inspection: Inspection, episodes: int) -> MaskCheck:
    """Plays the same episodes without the policy mask's top fifth of the picture, a random fifth, and all of it."""
    if not has_policy_mask(inspection.agent):
        return {"supported": None, "text": "The mask is not tested: only the policy's can change how the agent plays."}
    if episodes < LEAST_TO_JUDGE:
        text = f"The policy mask is not tested: that needs {LEAST_TO_JUDGE} episodes or more. Run maskppo audit."
        return {"supported": None, "text": text}
    if isinstance(inspection.task, EnvironmentTask) and not Trials(inspection, episodes).are_paired:
        text = "The policy mask is not tested: a seed does not repeat its episode here. Run maskppo audit."
        return {"supported": None, "text": text}

    def scores(method: str, cut: Cut) -> np.ndarray:
        return inspection.scores(episodes, Occluded(inspection, METHODS[method], cut, "mean"))

    top = scores("mask", TOP_FIFTH)
    chance = scores("random", TOP_FIFTH)
    blind = scores("random", EVERYTHING)
    return judge_mask(top, chance, blind, is_scored_by_success(inspection.task))


def judge_mask(top: np.ndarray, chance: np.ndarray, blind: np.ndarray, binary: bool) -> MaskCheck:
    """From each episode's score without the mask's top fifth, without a random fifth, and without the picture."""
    scale = Scale(binary).including(top, chance, blind)
    lead = PairedTest(chance, top, scale)
    sees = PairedTest(chance, blind, scale).shows_drop()
    worthwhile = chance - WORTHWHILE * (chance - blind)  # the score that a worthwhile mask would leave at most
    supported: bool | None = None
    if lead.shows_drop():
        supported = True
        verdict = "A short deletion test supports the policy mask"
    elif sees and PairedTest(worthwhile, top, scale).rules_out(0.0):
        supported = False
        verdict = "A short deletion test rejects the policy mask, so do not read it as an explanation"
    elif sees:
        verdict = "A short deletion test cannot judge the policy mask, so run maskppo audit"
    else:
        verdict = "A short deletion test cannot judge the policy mask, since the picture is not shown to help the agent"
    measure, form = ("success", ".0%") if binary else ("the score", ".3g")
    figures = (
        f"{measure} is {top.mean():{form}} without the mask's top fifth of the picture, {chance.mean():{form}} "
        f"without a random fifth, and {blind.mean():{form}} without any of it"
    )
    return {
        "supported": supported,
        "text": f"{verdict}. Over {len(top)} episodes, {figures}.",
        "episodes": len(top),
        "without_top_fifth": score_estimate(top, binary),
        "without_random_fifth": score_estimate(chance, binary),
        "without_picture": score_estimate(blind, binary),
        "lead_over_random": lead.estimate(),
    }
