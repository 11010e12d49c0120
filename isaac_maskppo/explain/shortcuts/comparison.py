"""Plays one change against none until it is decided, and two policies against each other under each change."""

from __future__ import annotations

import math
from typing import Callable, Collection, Iterable, Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.contracts.task import Result
from isaac_maskppo.explain.evaluation import are_successes
from isaac_maskppo.explain.evidence import (
    FALSE_ALARMS,
    TAIL,
    PairedTest,
    Scale,
    allowed_p,
    boundary,
    play_until_decided,
    real_drops,
)
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Comparison, Gain, Trained
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of
from isaac_maskppo.utils.player import Player
from isaac_maskppo.vision.disturbances import ALIKE

ALL_CLEAR = 0.8  # of the score, which a change must be shown to keep
RARE = 0.03  # where nothing bounds the scores, an all-clear must not have missed a kind of episode that is this common
EPISODES_FOR_RARE = math.ceil(math.log(TAIL) / math.log(1 - RARE))
COMPARED_EPISODES = 64  # a fixed number, since an interval after early stopping would be far wider


def play_control(trials: Trials, looks: Sequence[int], control: Condition) -> PairedTest:
    """Plays with the wrong pictures, until the policy is shown to do worse with them."""

    def play(episodes: int) -> PairedTest:
        return trials.test(UNDISTURBED, control, episodes, Scale(binary=False))

    return play_until_decided(play, looks, lambda test: test.p <= FALSE_ALARMS)


def scale_of(records: Sequence[Result], control_scores: np.ndarray) -> Scale:
    """What undisturbed play and the control show of the task's scores."""
    usual = np.array([record["score"] for record in records])
    floor = 0.0
    if usual.mean() <= 0:  # shares of a negative score would mean nothing
        floor = float(control_scores.mean() if control_scores.mean() < usual.mean() else usual.min())
    return Scale(are_successes(records), floor, floor, floor).including(usual, control_scores)


class Judge(NamedTuple):
    """Compares changed play with undisturbed play."""

    trials: Trials
    looks: Sequence[int]  # after how many episodes a comparison may stop
    scale: Scale
    comparisons: int  # how many there are, since they share the chance of a false alarm

    def compare(self, condition: Condition, fail_under: float | None = None) -> Comparison:
        """Plays until `condition` is flagged or is shown to keep most of the score, and `fail_under` is decided too.

        The result is flagged by Bonferroni's rule. `flag` may add to that once all comparisons are played.
        """

        def is_decided(test: PairedTest) -> bool:
            is_settled = test.p <= allowed_p(self.comparisons) or self._keeps(test, ALL_CLEAR)
            return is_settled and (fail_under is None or self._outcome(test, fail_under) != "undecided")

        test = play_until_decided(lambda episodes: self._test(condition, episodes), self.looks, is_decided)
        worth = test.mean(test.control) - self.scale.floor
        kept = max(0.0, (test.mean(test.changed) - self.scale.floor) / worth) if worth > 0 else None
        return {
            **self._measured(condition, test),
            "flagged": test.p <= allowed_p(self.comparisons),
            "p": test.p,
            "kept": kept,
            "kept_at_least": boundary(lambda share: self._keeps(test, share), 0.0, 1.0),
            "outcome": self._outcome(test, ALL_CLEAR if fail_under is None else fail_under),
        }

    def measure(self, condition: Condition, episodes: int) -> Comparison:
        """Plays a fixed number of episodes, and gives the drop without judging it."""
        return self._measured(condition, self._test(condition, episodes))

    def flag(self, found: Mapping[str, Comparison], fail_under: float | None) -> None:
        """Flags finished comparisons by Holm's rule, in place. Without `fail_under`, a flagged one fails."""
        for name in real_drops({name: one["p"] for name, one in found.items()}):
            found[name]["flagged"] = True
        if fail_under is not None:
            return
        for one in found.values():
            if one["flagged"]:
                one["outcome"] = "fails"
            elif one["outcome"] == "fails":
                one["outcome"] = "undecided"

    def caveat(self, found: Iterable[Comparison]) -> str | None:
        """What an all-clear for these comparisons leaves open. Returns None where scores lie between 0 and 1."""
        lowest, highest = self.trials.score_range
        episodes = min((one["episodes"] for one in found if not one["flagged"]), default=0)
        if not episodes or self._is_bounded:
            return None
        if episodes < self._episodes_needed:
            return (
                "Nothing is known to bound this task's scores, so a rare disaster or a lost jackpot could outweigh the "
                f"rest. An all-clear needs {self._episodes_needed} episodes or more."
            )
        one_in = int(1 / (1 - TAIL ** (1 / episodes)))
        return (
            f"These tests cover scores from {lowest:.3g} to {highest:.3g}, the range that was seen. An outcome "
            f"beyond it could have been missed if it is rarer than one episode in {one_in}."
        )

    @property
    def _episodes_needed(self) -> int:
        """For an all-clear. Where nothing bounds the scores, only many episodes show how far they go.

        So play does not stop early for one. A shorter test that was asked for will do, unless a single step has been
        seen to pay or cost more than 1.
        """
        if self._is_bounded:
            return 0
        if not self.trials.has_large_rewards:
            return min(EPISODES_FOR_RARE, self.looks[-1])
        return min(EPISODES_FOR_RARE, self.trials.inspection.subject.budget.distinct or EPISODES_FOR_RARE)

    @property
    def _is_bounded(self) -> bool:
        return self.scale.binary or (self.scale.lowest >= 0 and self.scale.highest <= 1)

    def _test(self, condition: Condition, episodes: int) -> PairedTest:
        return self.trials.test(UNDISTURBED, condition, episodes, self.scale)

    def _measured(self, condition: Condition, test: PairedTest) -> Comparison:
        episodes = len(test.control)
        void = self.trials.pairs(UNDISTURBED, condition, episodes).void
        is_plain_rate = self.scale.binary and self.trials.exactly and not void.any()
        drop = test.estimate() if is_plain_rate else test.cautious_estimate(void.mean())
        return {
            "episodes": episodes,
            "score": test.mean(test.changed),
            "drop": test.mean(test.drops),
            "ci95": interval_of(drop),
        }

    def _outcome(self, test: PairedTest, share: float) -> Outcome:
        if self._keeps(test, share):
            return "holds"
        return "fails" if test._replace(share=share).shows_mean_drop(TAIL / self.comparisons) else "undecided"

    def _keeps(self, test: PairedTest, share: float) -> bool:
        """Whether the change is shown to keep that share of the score. Episodes with no score are no evidence."""
        return len(test.control) >= self._episodes_needed and test._replace(share=share).rules_out(0.0)


def before_and_after(
    trials: Trials,
    earlier: Inspection,
    conditions: Mapping[str, Condition],
    trained_on: Collection[str] | None,
    scale: Scale,
    say: Callable[[str], None],
) -> BeforeAfter:
    """Plays the policy of `trials` and the `earlier` one, which is opened on the same task, under each condition."""
    episodes = trials.exactly or min(COMPARED_EPISODES, trials.inspection.subject.budget.distinct or COMPARED_EPISODES)

    def gain(condition: Condition) -> Gain:
        before = condition._replace(name=f"{condition.name}, before", policy=lambda: Player(earlier.agent))
        test = trials.test(before, condition, episodes, scale)
        was, now = test.mean(test.control), test.mean(test.changed)
        say(f"{condition.name}: {was:.2f} before, and {now:.2f} after")
        return {"before": was, "after": now, "gain": now - was, "ci95": interval_of(test.reversed().estimate())}

    unchanged = gain(UNDISTURBED)
    factors = {name: gain(condition) for name, condition in conditions.items()}
    for name, one in factors.items():
        one["trained"] = _trained(name, trained_on)
    return {"episodes": episodes, "unchanged": unchanged, "factors": factors}


def _trained(name: str, trained_on: Collection[str] | None) -> Trained:
    """Whether the policy was trained on that change, or on one much like it."""
    if trained_on is None:
        return "unknown"
    if name in trained_on:
        return "yes"
    is_alike = any(other in ALIKE.get(name, ()) or name in ALIKE.get(other, ()) for other in trained_on)
    return "a like one" if is_alike else "no"
