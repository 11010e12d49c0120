"""`against=`: two policies under each change, on the same episodes."""

from __future__ import annotations

from typing import Callable, Collection, Mapping

from isaac_maskppo.explain.evidence import Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Gain, Trained
from isaac_maskppo.explain.trials import UNDISTURBED, Condition, Trials
from isaac_maskppo.utils.intervals import interval_of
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
    """Plays the policy of `trials` and the `earlier` one, which is opened on the same task, under each condition."""
    episodes = trials.exactly or min(EPISODES, trials.inspection.subject.budget.distinct or EPISODES)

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
