"""`against=`: two policies under each change, on the same episodes."""

from __future__ import annotations

from typing import Callable, Collection, Mapping

import numpy as np

from isaac_maskppo.explain.evidence import upper_bound
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.comparison import Scale
from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Gain, Trained
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of, paired_difference
from isaac_maskppo.utils.player import Player
from isaac_maskppo.vision.disturbances import ALIKE

EPISODES = 64  # a fixed number, since an interval after early stopping would be far wider


def before_and_after(
    trials: Trials,
    earlier: Inspection,
    conditions: Mapping[str, Condition],
    trained_on: Collection[str] | None,
    scale: Scale,
    say: Callable[[str], None],
) -> BeforeAfter:
    """`trials` plays the later policy, and `earlier` is on its task."""
    episodes = trials.exactly or min(EPISODES, trials.inspection.budget.distinct or EPISODES)

    def gain(condition: Condition) -> Gain:
        before = condition._replace(name=f"{condition.name}, before", policy=lambda: Player(earlier.agent))
        pairs = trials.pairs(before, condition, episodes)
        gains = pairs.changed - pairs.control
        low, high = interval_of(paired_difference(pairs.changed, pairs.control, scale.binary))
        if np.ptp(gains) == 0 and not scale.binary:  # ties give Student's interval no width
            span = scale.including(pairs).highest - scale.including(pairs).lowest or 1.0
            low, high = -upper_bound(-gains, span), upper_bound(gains, span)
        say(f"{condition.name}: {pairs.control.mean():.2f} before, and {pairs.changed.mean():.2f} after")
        means = {"before": float(pairs.control.mean()), "after": float(pairs.changed.mean())}
        return {**means, "gain": float(gains.mean()), "ci95": [float(low), float(high)]}  # type: ignore[typeddict-item]

    unchanged = gain(UNDISTURBED)
    factors = {name: gain(condition) for name, condition in conditions.items()}
    for name, one in factors.items():
        one["trained"] = _trained(name, trained_on)
    return {"episodes": episodes, "unchanged": unchanged, "factors": factors}


def _trained(name: str, trained_on: Collection[str] | None) -> Trained:
    if trained_on is None:
        return "unknown"
    if name in trained_on:
        return "yes"
    is_alike = any(other in ALIKE.get(name, ()) or name in ALIKE.get(other, ()) for other in trained_on)
    return "a like one" if is_alike else "no"
