"""The paired test, by which every analysis decides whether two ways of playing score differently.

It answers two questions. That there is a drop is shown by a permutation test. That a drop is no larger than some size
is shown by a betting test, which allows for rare episodes that have not been seen. Both stay valid when play stops as
soon as they are decided.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Callable, Mapping, NamedTuple, Sequence, TypeVar

import numpy as np
from scipy import special

from isaac_maskppo.contracts.checks import Outcome
from isaac_maskppo.utils.intervals import Estimate, interval_of, paired_difference, score_estimate

FALSE_ALARMS = 0.05  # the chance of any at all, among many comparisons
TAIL = 0.025  # on each side of a 95% interval
LEAST_TO_JUDGE = 6  # episodes. With fewer, a change that does nothing loses them all more than one time in forty
ENUMERATED = 14  # the permutation test tries every subset of this many episodes, and draws the others at random
EPISODES_AT_ONCE = 128
STAKES = np.array([0.02, 0.1, 0.3, 0.55, 0.8, 0.97])  # small ones suit many noisy episodes, and large ones few clean
HALVINGS = 14
REPLAYS = 96  # other orders of the same episodes, for an estimate after an early stop
Name = TypeVar("Name")


class Scale(NamedTuple):
    """What is known of a task's scores. The betting test is of scores between `lowest` and `highest`."""

    binary: bool  # whether a score is a success
    floor: float = 0.0  # a share of a score is taken of the part above this
    lowest: float = 0.0
    highest: float = 0.0

    def including(self, *scores: np.ndarray) -> Scale:
        """Widens the range so that it holds these scores too."""
        lowest = min(self.lowest, *(one.min() for one in scores))
        highest = max(1.0 if self.binary else self.highest, *(one.max() for one in scores))
        return self._replace(lowest=float(lowest), highest=float(highest))


class PairedTest(NamedTuple):
    """The scores of the same episodes in two conditions. An episode's *drop* is its `control` less its `changed`."""

    control: np.ndarray  # (episodes,)
    changed: np.ndarray  # (episodes,)
    scale: Scale
    looks: int = 1  # how many chances play had to stop
    weights: np.ndarray | None = None  # (episodes,): each one's weight in a mean, after `play_until_decided`
    share: float = 1.0  # of the control's score, that the changed one is compared with

    @property
    def drops(self) -> np.ndarray:
        return self.share * (self.control - self.scale.floor) - (self.changed - self.scale.floor)

    @property
    def p(self) -> float:
        """The one-sided p-value for a drop, multiplied by the number of looks."""
        return self._p_beyond(0.0)

    def shows_drop(self, size: float = 0.0) -> bool:
        """Whether the permutation test shows a drop of more than `size`."""
        return self._p_beyond(size) <= TAIL

    def rules_out(self, size: float, error: float = TAIL) -> bool:
        """Whether the betting test shows that the mean drop is less than `size`."""
        return _is_shown_negative(self.drops - size, self._range[1] - size, error)

    def shows_mean_drop(self, error: float = TAIL) -> bool:
        """Whether the betting test shows that the mean drop is above zero. It needs more episodes than `shows_drop`."""
        return _is_shown_negative(-self.drops, -self._range[0], error)

    def outcome(self, worthwhile: float) -> Outcome:
        """Judges the claim that there is a drop. It fails if a `worthwhile` one is ruled out, or a rise is shown."""
        if self.shows_drop():
            return "holds"
        is_ruled_out = worthwhile > 0 and len(self.control) >= LEAST_TO_JUDGE and self.rules_out(worthwhile)
        return "fails" if is_ruled_out or self.reversed().shows_drop() else "undecided"

    def reversed(self) -> PairedTest:
        return self._replace(control=self.changed, changed=self.control)

    def mean(self, values: np.ndarray) -> float:
        """The mean of one value for each episode, without the bias that an early stop gives a plain mean."""
        return float(np.average(values, weights=self.weights))

    def score(self, scores: np.ndarray) -> Estimate:
        """The mean of `control` or `changed`, with an ordinary interval."""
        return self._around_mean(scores, score_estimate(scores, self.scale.binary)["ci95"])

    def estimate(self) -> Estimate:
        """The mean drop with an ordinary interval: Newcombe's for successes, and else Student's."""
        if len(self.control) < 2 and not self.scale.binary:
            return self._around_mean(self.drops, None)
        if np.ptp(self.drops) < 1e-12 and not self.scale.binary:  # ties give Student's interval no width
            return self.cautious_estimate()
        low, high = interval_of(paired_difference(self.control, self.changed, self.scale.binary))
        if low <= 0 and self.shows_drop():
            low = self._least_shown_drop()
        return self._around_mean(self.drops, np.clip([low, high], *self._range).tolist())

    def cautious_estimate(self, unknown: float = 0.0) -> Estimate:
        """The mean drop with an interval that is valid after an early stop.

        `unknown` is the share of episodes that showed nothing, and so could have gone either way.
        """
        least, most = self._range
        mean = self.drops.mean()
        low = -boundary(self.reversed().rules_out, -least, -mean) + unknown * least
        high = boundary(self.rules_out, most, mean) + unknown * most
        if self.shows_drop():
            low = max(low, self._least_shown_drop())
        return self._around_mean(self.drops, [max(least, low), min(most, high)])

    @property
    def _range(self) -> tuple[float, float]:
        """The least and the most that an episode's drop could be."""
        scale = self.scale.including(self.control, self.changed)
        lowest = scale.lowest - scale.floor
        highest = scale.highest - scale.floor if scale.highest > scale.lowest else lowest + 1
        return self.share * lowest - highest, self.share * highest - lowest

    def _p_beyond(self, size: float) -> float:
        return min(1.0, self.looks * _permutation_p(self.drops - size))

    def _least_shown_drop(self) -> float:
        """The foot of an interval that agrees with the permutation test, and so is above zero where that shows a drop.

        Equal drops would give it no width, so it leaves room for as many episodes without a drop as could be missed.
        """
        seen_share = (TAIL / self.looks) ** (1 / len(self.control))
        most = seen_share * self.drops.mean()
        return max(boundary(self.shows_drop, 0.0, most), most / 2**HALVINGS)

    def _around_mean(self, values: np.ndarray, interval: Sequence[float] | None) -> Estimate:
        mean = self.mean(values)
        widened = None if interval is None else [float(min(interval[0], mean)), float(max(interval[1], mean))]
        return {"mean": mean, "ci95": widened, "count": len(values)}


def play_until_decided(
    play: Callable[[int], PairedTest], looks: Sequence[int], is_decided: Callable[[PairedTest], bool]
) -> PairedTest:
    """Plays each number of episodes in `looks` until the test is decided. `play` gives the test of that many.

    Play tends to stop after a lucky run, so the plain mean of its episodes is biased. The mean of the first look is
    not, but it is noisy. The result's weights average that mean over other orders of the same episodes in which play
    would have gone on as long (Emerson and Fleming, 1990), which is unbiased too and needs no more play.
    """
    for episodes in looks:
        test = play(episodes)._replace(looks=len(looks))
        if is_decided(test):
            break

    def stops_after(rows: np.ndarray) -> bool:
        return is_decided(test._replace(control=test.control[rows], changed=test.changed[rows]))

    earlier = [count for count in looks if count < episodes]
    if not earlier or np.ptp(test.control) == np.ptp(test.changed) == 0:
        return test
    orders = [order for order in _orders(episodes, earlier[0]) if not any(stops_after(order[:n]) for n in earlier)]
    first_looks = [order[: earlier[0]] for order in orders or [np.arange(episodes)]]
    return test._replace(weights=np.bincount(np.concatenate(first_looks), minlength=episodes))


def real_drops(p_values: Mapping[Name, float]) -> set[Name]:
    """The names of the comparisons that show a drop, by Holm's correction for their number."""
    found = set()
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[name] > allowed_p(len(p_values) - rank):
            break
        found.add(name)
    return found


def allowed_p(comparisons: int) -> float:
    """The p-value that flags one of that many comparisons. No flag is given where a 95% interval would include zero."""
    return min(TAIL, FALSE_ALARMS / comparisons)


def boundary(is_shown: Callable[[float], bool], weakest: float, strongest: float) -> float:
    """Finds, by bisection, the claim nearest to `strongest` that is shown. The `weakest` claim needs no evidence."""
    for _ in range(HALVINGS):
        middle = (weakest + strongest) / 2
        weakest, strongest = (middle, strongest) if is_shown(middle) else (weakest, middle)
    return float(weakest)


def _orders(episodes: int, first_look: int) -> list[np.ndarray]:
    """Random orders of the episodes, each with its rotations, so that all episodes are in the first look as often."""
    random = np.random.default_rng(0)
    shifts = range(0, episodes, math.gcd(episodes, first_look))
    shuffles = [random.permutation(episodes) for _ in range(math.ceil(REPLAYS / len(shifts)))]
    return [np.roll(shuffle, shift) for shuffle in shuffles for shift in shifts]


def _permutation_p(drops: np.ndarray) -> float:
    """The chance of so large a sum if each drop were as likely to be a rise.

    Turning some drops into rises leaves the sum as large only if those add up to zero or less. SciPy's test is a
    hundred times slower, and `play_until_decided` needs hundreds.
    """
    differing = drops[drops != 0]
    if differing.sum() <= 0:
        return 1.0
    sizes = np.abs(differing)
    if np.ptp(sizes) == 0:  # then only their signs count, and that is exact
        return float(special.bdtrc((differing > 0).sum() - 1, len(differing), 0.5))
    scaled = (differing / sizes.max()).astype(np.float32)
    blocks = np.split(scaled, range(EPISODES_AT_ONCE, len(scaled), EPISODES_AT_ONCE))
    sums = sum(block @ _subsets(number)[: len(block)] for number, block in enumerate(blocks))
    return float(np.mean(sums <= 1e-6))  # a tie may not survive rounding


@lru_cache(maxsize=2)
def _subsets(block: int) -> np.ndarray:
    """(episodes, subsets): 1 where an episode of that block is in a subset. The first subset is empty."""
    members = np.random.default_rng(block).integers(2, size=(EPISODES_AT_ONCE, 2**ENUMERATED), dtype=np.uint8)
    members[:, 0] = 0
    if block == 0:
        members[:ENUMERATED] = np.arange(2**ENUMERATED) >> np.arange(ENUMERATED)[:, None] & 1
    return members.astype(np.float32)


def _is_shown_negative(values: np.ndarray, most: float, error: float) -> bool:
    """Whether the mean of such values is below zero, where none can be above `most`.

    It bets a share of its wealth on each value being negative (Waudby-Smith and Ramdas, 2024). If their mean is not,
    the wealth reaches 1 / `error` with a chance of `error` at most, however often one looks. Ties do not fool it, since
    it allows for a rare value of `most` that has not been seen.
    """
    if most <= 0:
        return bool((values < 0).any())
    log_wealth = np.log1p(-STAKES[:, None] * values / most).sum(1)
    return bool(np.logaddexp.reduce(log_wealth) - np.log(len(STAKES)) >= -np.log(error))
