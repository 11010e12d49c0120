"""Plays one change against none, until the drop is shown or a large one is ruled out."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.explain.evidence import FALSE_ALARMS, TAIL, boundary, chance_of_drop, is_shown_negative, upper_bound
from isaac_maskppo.explain.shortcuts.result import Comparison
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Pairs, Trials
from isaac_maskppo.utils.intervals import interval_of, paired_difference

ALL_CLEAR = 0.8  # of the score, which a change must be shown to keep


class Scale(NamedTuple):
    """What is known of the scores before a comparison. No episode is taken to lie outside all that have been seen."""

    binary: bool
    floor: float  # shares are of the score above this
    lowest: float
    highest: float

    def including(self, pairs: Pairs) -> Scale:
        scores = np.concatenate([pairs.control, pairs.changed])
        return self._replace(lowest=min(self.lowest, scores.min()), highest=max(self.highest, scores.max()))


class Judge(NamedTuple):
    trials: Trials
    looks: Sequence[int]
    scale: Scale
    comparisons: int  # which share the chance of a false alarm

    def compare(self, condition: Condition, fail_under: float | None = None) -> Comparison:
        """Its `flagged` is by Bonferroni's rule, which Holm's can only add to."""
        chance = 1.0
        for episodes in self.looks:
            pairs = self.trials.pairs(UNDISTURBED, condition, episodes)
            drops = pairs.control - pairs.changed
            chance = min(chance, len(self.looks) * chance_of_drop(drops, self.trials.inspection.seed))
            flagged = chance <= FALSE_ALARMS / self.comparisons
            outcome = self._outcome(pairs, ALL_CLEAR if fail_under is None else fail_under)
            is_settled = flagged or self._keeps(pairs, ALL_CLEAR)
            if is_settled and (fail_under is None or outcome != "undecided"):
                break
        worth = pairs.control.mean() - self.scale.floor
        kept = max(0.0, float((pairs.changed.mean() - self.scale.floor) / worth)) if worth > 0 else None
        return {
            **self.measured(pairs),
            "flagged": flagged,
            "p": chance,
            "kept": kept,
            "kept_at_least": boundary(lambda share: self._keeps(pairs, share), 0.0, 1.0),
            "outcome": outcome,
        }

    def measured(self, pairs: Pairs) -> Comparison:
        drops = pairs.control - pairs.changed
        scale = self.scale.including(pairs)
        span = scale.highest - scale.lowest or 1.0
        if scale.binary and self.trials.exactly:
            low, high = interval_of(paired_difference(pairs.control, pairs.changed, binary=True))
        else:
            low, high = -upper_bound(-drops, span), upper_bound(drops, span)
        unknown = span * pairs.void.mean()
        return {
            "episodes": len(drops),
            "score": float(pairs.changed.mean()),
            "drop": float(drops.mean()),
            "ci95": [float(max(-span, low - unknown)), float(min(span, high + unknown))],
        }

    def _outcome(self, pairs: Pairs, share: float) -> Outcome:
        if self._keeps(pairs, share):
            return "holds"
        scale = self.scale.including(pairs)
        most = scale.highest - scale.floor - share * (scale.lowest - scale.floor)
        is_short = is_shown_negative(-self._shortfalls(pairs, share), most, TAIL / self.comparisons)
        return "fails" if is_short else "undecided"

    def _keeps(self, pairs: Pairs, share: float) -> bool:
        scale = self.scale.including(pairs)
        most = share * (scale.highest - scale.floor) - (scale.lowest - scale.floor)
        return is_shown_negative(self._shortfalls(pairs, share), most)

    def _shortfalls(self, pairs: Pairs, share: float) -> np.ndarray:
        """Episodes with no score either way have none, and so are no evidence."""
        return share * (pairs.control - self.scale.floor) - (pairs.changed - self.scale.floor)
