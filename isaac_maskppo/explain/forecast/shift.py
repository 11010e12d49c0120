"""The forecast's measure: how far a change moves the action, relative to how far the control moves it.

The control is another episode's pictures in place of the camera's. Each joint is measured on its own scale, by what the
control does to that joint. So its units drop out, and so does any part of a target that only repeats the state.
"""

from __future__ import annotations

import math
from typing import Callable, Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.explain.forecast.result import Shift
from isaac_maskppo.utils.intervals import Estimate, mean_interval

UNCHANGED, CONTROL = "unchanged", "control"
HARDLY = 0.1  # of a joint's motion that the state does not explain. A smaller move does not register
OF_RANGE = 0.001  # of a joint's whole spread. Nor does a move that is smaller than this
ROUNDING = 2e-6  # of a joint's largest value, by which two batches of float32 may differ
LEAST_MOVED = 4  # stretches in which a variant must move a joint, to register
MOST_CHOICES = 32  # whole numbers with more values than this are positions, such as a servo's ticks
LARGEST = 1000.0  # a ratio, where the control does nothing to a joint that a change moves
FOLLOWS = 0.97  # the correlation of a joint with a number of the state that it repeats


def swapped(name: str) -> str:
    return f"swap {name}"


def blanked(name: str) -> str:
    return f"blank {name}"


class Answers(NamedTuple):
    """What a policy answered to one variant of M frames. An answer that was not finite is NaN."""

    actions: np.ndarray  # (M, A)
    chunks: np.ndarray  # (M, steps * A): all that a policy with chunks would play of its plan. (M, 0) for any other
    plans: np.ndarray  # the same in the action's units
    states: np.ndarray  # (M, W): the inputs that are vectors, side by side, as it was given them


class Replayed(NamedTuple):
    """M frames of a recording, with a policy's answers to each variant of them."""

    stretch: np.ndarray  # (M,): its number
    episode: np.ndarray  # (M,)
    step: np.ndarray  # (M,)
    recorded: np.ndarray | None  # (M, A): the recording's own actions
    answers: Mapping[str, Answers]  # by variant
    are_whole: bool  # whether the actions were whole numbers


class Yardstick:
    """Measures the variants of a replay. A choice counts as a joint for each of its values, 1 where that is chosen."""

    def __init__(self, replayed: Replayed, usual_moves: Sequence[float] | None = None) -> None:
        """`usual_moves` are those of each joint, if the user has given them. Otherwise they are estimated."""
        self._replayed, self._unchanged = replayed, replayed.answers[UNCHANGED]
        self._stretches = [replayed.stretch == number for number in np.unique(replayed.stretch)]
        actions, recorded = self._unchanged.actions, replayed.recorded
        self._played = _as_played(actions, replayed)
        is_whole = replayed.are_whole or (recorded is not None and _are_logits(actions, recorded))
        self.are_choices = is_whole and len(np.unique(self._played)) <= MOST_CHOICES
        joints = {name: self._as_joints(answers) for name, answers in replayed.answers.items()}
        plain = joints[UNCHANGED]
        rounding = ROUNDING * np.abs(plain).max(0)
        moves = {name: np.abs(values - plain) for name, values in joints.items()}
        self._moves = {name: np.where(move <= rounding, 0, move) for name, move in moves.items()}
        self._least = np.maximum(HARDLY * self._own_motion(plain), OF_RANGE * plain.std(0))  # (joints,)
        if usual_moves:
            # A plan is scaled joint by joint, so a move is carried over by the spread of the plan's first step.
            width = len(usual_moves)
            spreads = plain[:, :width].std(0), actions[:, :width].std(0)
            factors = np.divide(*spreads, out=np.ones(width), where=spreads[1] > 0)
            self._least = np.resize(HARDLY * factors * usual_moves, plain.shape[1])

    def is_finite(self, variant: str) -> bool:
        return bool(np.isfinite(self._moves[variant]).all())

    def registers(self, variant: str) -> bool:
        """Whether that variant clearly moves some joint, in several stretches."""
        moves = self._moves[variant]
        is_common = self._by_stretch(moves > 0, np.max).sum(0) >= min(LEAST_MOVED, len(self._stretches))
        return not self.is_finite(variant) or bool((is_common & (_rms(moves) > self._least)).any())

    def largest_move(self, variant: str) -> int | None:
        """The row of the frame at which that variant moves the action most. None if it moves it nowhere."""
        sizes = _ratio(np.nan_to_num(self._moves[variant], nan=math.inf), self._scale(self._moves[CONTROL])).max(1)
        return int(sizes.argmax()) if sizes.any() else None

    def shift(self, variant: str, also: Sequence[str] = ()) -> Shift:
        """Measures a variant over all frames and joints, and at its worst.

        `also` names other variants that count as the control for the `shift`, wherever they move a joint further.
        """
        if not self.is_finite(variant):
            return {"shift": None, "ci95": None, "peak": None, "peak_ci95": None}
        moves = self._moves[variant]
        control = np.max([np.nan_to_num(self._moves[name]) for name in (CONTROL, *also)], 0)
        scale = np.ones(1) if self.are_choices else self._scale(control)
        unit = np.where(scale > 0, scale, math.inf)  # a joint that nothing else moves counts only in the peak
        moved, by_control = (self._by_stretch(one / unit, np.sum).sum(1) for one in (moves, control))
        shift, interval = self._with_interval(lambda kept: _ratio(moved[kept].sum(), by_control[kept].sum()))

        worst, worst_of_control = (self._by_stretch(self._moves[name], np.max) for name in (variant, CONTROL))

        def peak_in(kept: np.ndarray) -> np.ndarray:
            return _ratio(worst[kept].mean(0), np.maximum(worst_of_control[kept].mean(0), self._least)).max()

        peak, peak_interval = self._with_interval(peak_in)
        return {"shift": shift, "ci95": interval, "peak": peak, "peak_ci95": peak_interval}

    def plans(self, variant: str) -> np.ndarray:
        """(M, steps, A): all that it would play of its answers to that variant. Without chunks, that is one step."""
        answers = self._replayed.answers[variant]
        first = _as_played(answers.actions, self._replayed)
        return (answers.plans if answers.plans.size else first).reshape(len(first), -1, first.shape[1])

    def ratio(self, sizes: np.ndarray, units: np.ndarray, most: float = LARGEST) -> Estimate:
        """The sum of `sizes` (M,) over that of `units`, with its interval."""
        above, below = (self._by_stretch(one, np.sum) for one in (sizes, units))
        mean, interval = self._with_interval(lambda kept: _ratio(above[kept].sum(), below[kept].sum()))
        return {"mean": min(mean, most), "ci95": interval and [min(end, most) for end in interval], "count": len(above)}

    def repeats_the_state(self) -> bool:
        """Whether most of the joints that move each rise and fall with one number of the state."""
        joints, state = _standardised(self._played), _standardised(self._unchanged.states)
        correlations = np.abs(joints.T @ state) / len(state)
        return bool(correlations.size and (correlations.max(1) > FOLLOWS).mean() >= 0.5)

    def gap_to_the_recording(self) -> float | None:
        """How far its actions are from those recorded, as a share of how far they are from another stretch's.

        Returns None if the recording has no actions, and infinity if they have another shape.
        """
        if self._replayed.recorded is None:
            return None
        if self._played.shape != self._replayed.recorded.shape:
            return math.inf
        known = np.isfinite(self._replayed.recorded).all(1)
        if not known.any():
            return None
        own, recorded = self._played[known], self._replayed.recorded[known].astype(float)
        own = own if self.are_choices else clipped_like(own, recorded)
        unit = np.maximum(recorded.std(0), own.std(0)) + ROUNDING * np.abs(recorded).max(0)

        def gap(others: np.ndarray) -> float:
            return float(np.mean(own != others if self.are_choices else _ratio(np.abs(own - others), unit)))

        # Stretches are about equally long, so a turn by one of them keeps each frame at its stage.
        turns = np.linspace(0, len(own), max(2, len(self._stretches)), endpoint=False)[1:].round().astype(int)
        by_chance = np.mean([gap(np.roll(recorded, turn, 0)) for turn in turns])
        return float(_ratio(np.array(gap(recorded)), np.array(by_chance)))

    def _as_joints(self, answers: Answers) -> np.ndarray:
        actions = answers.chunks if answers.chunks.size else _as_played(answers.actions, self._replayed)
        if not self.are_choices:
            return actions
        chosen = actions[:, :, None] == np.unique(self._played)
        return np.where(np.isfinite(actions[:, :, None]), chosen, math.nan).reshape(len(actions), -1)

    def _own_motion(self, joints: np.ndarray) -> np.ndarray:
        """(joints,): how far each varies beyond what the state explains, in its answers or else in the recording."""
        state, recorded = self._unchanged.states, self._replayed.recorded
        motion = _rms(unexplained(joints, state))
        is_rescaled = self.are_choices or self._unchanged.chunks.size
        if recorded is None or is_rescaled or recorded.shape != joints.shape:
            return motion
        return np.maximum(motion, _rms(unexplained(recorded, state)))

    def _scale(self, control: np.ndarray) -> np.ndarray:
        return np.maximum(_rms(control), self._least)

    def _by_stretch(self, values: np.ndarray, combine: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
        return np.array([combine(values[rows], 0) for rows in self._stretches])

    def _with_interval(self, statistic: Callable[[np.ndarray], np.ndarray]) -> tuple[float, list[float] | None]:
        """A statistic of all stretches, and its jackknife interval. `statistic` is told which stretches to keep."""
        count = len(self._stretches)
        whole = float(statistic(np.ones(count, bool)))
        if count == 1:
            return whole, None
        without_each = np.array([statistic(kept) for kept in ~np.eye(count, dtype=bool)])
        around_zero = mean_interval((count - 1) * (without_each.mean() - without_each)) or []
        return whole, [max(0.0, whole + end) for end in around_zero]


def unexplained(actions: np.ndarray, state: np.ndarray) -> np.ndarray:
    """What is left of `actions` (M, A) after a linear regression on `state` (M, W). It is zero where they are NaN."""
    centred = np.ma.masked_invalid(actions.astype(float)).anom(0).filled(0)
    axes, sizes, _ = np.linalg.svd(_standardised(state), full_matrices=False)
    axes = axes[:, sizes > 1e-5 * sizes.max(initial=0)][:, : len(state) // 2]  # more would fit anything
    return centred - axes @ (axes.T @ centred)


def _standardised(values: np.ndarray) -> np.ndarray:
    """The columns that vary, each with a mean of 0 and a deviation of 1."""
    finite = np.nan_to_num(values, posinf=0, neginf=0)
    varying = finite[:, np.ptp(finite, axis=0) > 0]
    return (varying - varying.mean(0)) / varying.std(0)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).mean(0))


def _ratio(size: np.ndarray, unit: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(size > 0, np.minimum(size / unit, LARGEST), 0)


def _are_logits(actions: np.ndarray, recorded: np.ndarray) -> bool:
    return recorded.dtype.kind in "iub" and recorded.shape[1] == 1 < actions.shape[1]


def _as_played(actions: np.ndarray, replayed: Replayed) -> np.ndarray:
    """The recorded actions show whether these are logits, or a chunk whose first step is played."""
    recorded = replayed.recorded
    if recorded is None:
        return actions
    if not replayed.are_whole and _are_logits(actions, recorded):
        return np.where(np.isfinite(actions[:, :1]), actions.argmax(1)[:, None], math.nan)
    return actions if actions.shape[1] % recorded.shape[1] else actions[:, : recorded.shape[1]]


def clipped_like(actions: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Clips at the environment's bounds, which show as an extreme that several of the recorded actions sit on."""
    low, high = recorded.min(0), recorded.max(0)
    at_low, at_high = (((recorded == end).sum(0) > 1) & (low < high) for end in (low, high))
    return actions.clip(np.where(at_low, low, -math.inf), np.where(at_high, high, math.inf))
