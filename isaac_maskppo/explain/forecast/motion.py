"""Is a policy just replaying its joints? Its error beside two blind baselines, and what its motion depends on.

Actions are compared over all the steps of a plan that would be played, with each joint on the scale of its spread.
"""

from __future__ import annotations

from typing import Mapping

import numpy as np

from isaac_maskppo.explain.forecast.result import Motion
from isaac_maskppo.explain.forecast.sampling import Survey
from isaac_maskppo.explain.forecast.shift import UNCHANGED, Replayed, Yardstick
from isaac_maskppo.utils.intervals import Estimate, estimate

NEAR = 0.75  # of its deviation: how near a target stays to the number of the state that is its joint's position
BASELINES = {"still": "holding still", "continuing": "continuing the last motion"}
OWN_PLAY = 0.005  # of the baselines' error: below this, the recorded actions are the policy's own
AS_STILL, WORSE_THAN_STILL = 0.9, 1.1  # of the error of holding still. With more, a policy does no better, or worse


def measure_motion(
    replayed: Replayed, yardstick: Yardstick, survey: Survey, swaps: Mapping[str, str], are_targets: bool
) -> Motion | None:
    """Returns None for choices.

    Args:
        swaps: By input, the variant in which it is another frame's.
        are_targets: Whether the actions are known to be targets. They also are if they stay near the state.
    """
    if yardstick.are_choices:
        return None
    plans = {name: yardstick.plans(name) for name in (UNCHANGED, *swaps.values())}
    plan, unchanged = plans[UNCHANGED], replayed.answers[UNCHANGED]  # the plan is (M, steps, A)
    recorded = survey.actions if survey.actions is not None and survey.actions.shape[1] == plan.shape[2] else None
    actions, states = (plan[:, 0], unchanged.states) if recorded is None else (recorded, survey.state)
    spread = np.nan_to_num(np.nanstd(actions.astype(float), 0))
    unit = np.maximum(spread, np.median(spread) / 2) + 1e-9  # a joint that hardly moves would count its jitter
    columns = _positions_in(states, actions, unit)
    are_targets = are_targets or bool(np.mean(columns >= 0) >= 0.5)

    def positions(state: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """(M, 1, A): where the joints are. A move starts from zero."""
        known = np.c_[state, np.zeros(len(state))][:, columns]
        return are_targets * np.where(columns >= 0, known, otherwise)[:, None]

    def mean_of(values: np.ndarray) -> np.ndarray:
        return np.ma.masked_invalid(values).mean((1, 2)).filled(0)

    # Sobol's total effect: swapping an input that decides all of the motion gives another that is unrelated to it.
    middle = np.nanmean(actions, 0)
    moves = {name: (one - positions(replayed.answers[name].states, middle)) / unit for name, one in plans.items()}
    own = moves[UNCHANGED]
    depends = {
        name: yardstick.ratio(mean_of((moves[swap] - own) ** 2), mean_of(moves[swap] ** 2 + own**2), most=1)
        for name, swap in swaps.items()
    }
    motion: Motion = {"steps": plan.shape[1], "are_targets": are_targets, "depends_on": depends, "errors": {}, "of": {}}
    if recorded is None:
        return motion

    ahead = np.arange(plan.shape[1])
    rows = survey.rows_near(replayed.episode, replayed.step, np.r_[-2, -1, 0, ahead])
    earlier, before, now = rows[:, :3].T
    here = positions(survey.state[now], recorded[before])
    step = here - positions(survey.state[before], recorded[earlier]) if are_targets else recorded[before][:, None]
    guesses = {"policy": plan, "still": here, "continuing": here + step * (1 + are_targets * ahead[:, None])}
    errors = {name: mean_of(np.abs(guess - recorded[rows[:, 3:]]) / unit) for name, guess in guesses.items()}
    groups = replayed.stretch.tolist()
    motion["errors"] = {name: estimate(one, groups, within=(0, np.inf)) for name, one in errors.items()}
    motion["of"] = {name: yardstick.ratio(errors["policy"], errors[name]) for name in BASELINES}
    return motion


def _positions_in(states: np.ndarray, actions: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """(A,): for each joint, the column of the state that its action stays near, or -1."""
    rows = slice(None, None, max(1, len(states) // 1000))
    columns = []
    for joint, size in zip(actions[rows].T, unit):
        gaps = np.sqrt(np.ma.masked_invalid((states[rows] - joint[:, None]) ** 2).mean(0).filled(np.inf))
        columns.append(int(gaps.argmin()) if gaps.min(initial=np.inf) < NEAR * size else -1)
    return np.array(columns)


def is_no_better_than_still(motion: Motion) -> bool:
    return bool(motion["of"]) and (motion["of"]["still"]["mean"] or 0) >= AS_STILL


def unlearned_in_words(motion: Motion | None) -> list[str]:
    """Says so if the policy does no better than holding still, or worse by the whole interval of its error."""
    if motion is None or not is_no_better_than_still(motion):
        return []
    interval = motion["of"]["still"]["ci95"]
    how = "worse" if interval and interval[0] > WORSE_THAN_STILL else "no better"
    return [f"It predicts the recorded actions {how} than holding still."]


def motion_in_words(motion: Motion) -> list[str]:
    """Gives its error beside the baselines', and the share of its motion that depends on each input."""

    def times(ratio: Estimate) -> str:
        return f"{ratio['mean']:.2f} times" if (ratio["mean"] or 0) < 100 else "over 100 times"

    errors = " and ".join(f"{times(one)} that of {BASELINES[name]}" for name, one in motion["of"].items())
    ranked = sorted(motion["depends_on"].items(), key=lambda pair: -(pair[1]["mean"] or 0))
    shares = ", ".join(f"{one['mean']:.0%} on “{name}”" for name, one in ranked)
    is_own_play = all((one["mean"] or 0) < OWN_PLAY for one in motion["of"].values())  # or no action was recorded
    sentences = [] if is_own_play else [f"Its error on the recording is {errors}."]
    return sentences + ([f"The motion that it commands depends {shares}."] if shares else [])
