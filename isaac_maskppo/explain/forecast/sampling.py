"""Chooses the frames that a forecast tries: some from all over the recording, and those where something rare happens.

A few frames often decide an episode, as when a gripper closes or a force sensor fires. An even sample would miss them.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.recording import ACTION
from isaac_maskppo.explain.forecast.shift import unexplained
from isaac_maskppo.sources.recordings.recording import Recording

STRETCHES = 16
LEAST_STRETCHES = 8  # for a call
LEAST_STRETCH = 25  # frames of one that is only a part of an episode
RARE = 3  # standard deviations from the median. A flag that is set in under a tenth of the frames is that far
SURVEYED_FRAMES = 200_000
SURVEYED_NUMBERS = 10_000_000


class Stretch(NamedTuple):
    """An episode, or a part of one where there are few. Each counts as one observation."""

    episode: int
    steps: Sequence[int]


class Survey:
    """The vectors and actions of a recording, read to find their rare values. Of a huge one it reads a sample."""

    def __init__(self, recording: Recording, widths: dict[str, int], least_episodes: int) -> None:
        """`widths` has the size of each input that is a vector."""
        lengths = recording.lengths
        frames = min(SURVEYED_FRAMES, SURVEYED_NUMBERS / max(1, sum(widths.values())))
        self.episodes = evenly(range(len(lengths)), max(least_episodes, int(frames / np.mean(lengths))))
        ends = np.cumsum([lengths[episode] for episode in self.episodes])
        self._rows = {episode: np.arange(end - lengths[episode], end) for episode, end in zip(self.episodes, ends)}
        self.vectors = {name: recording.numbers(name, self.episodes) for name in widths}
        self.state = np.hstack([np.empty((ends[-1], 0)), *self.vectors.values()])
        self._rarity = {name: _rarity(values) for name, values in self.vectors.items()}
        self._rarity[ACTION] = np.zeros((ends[-1], 0))
        self.has_next = ~np.isin(np.arange(1, ends[-1] + 1), ends)  # (frames,): whether its episode goes on
        self.actions = recording.numbers(ACTION, self.episodes) if recording.has_actions else None
        if self.actions is not None:
            every_step = [Stretch(episode, range(lengths[episode])) for episode in self.episodes]
            self.add_actions(every_step, self.actions)

    def add_actions(self, stretches: Sequence[Stretch], actions: np.ndarray) -> None:
        """Notes the rare ones among the actions (frames, A) that were taken at those steps.

        The part that follows from the state is taken out first, so absolute and relative actions are rare alike.
        """
        rows = self._rows_of(stretches)
        rarity = _rarity(unexplained(actions, self.state[rows]))
        self._rarity[ACTION] = np.zeros((len(self.state), rarity.shape[1]), rarity.dtype)
        self._rarity[ACTION][rows] = rarity

    def chosen_episodes(self, count: int) -> list[int]:
        """Episodes from all over. Up to half give way to others that hold a rare value which they lack."""
        peaks = {episode: self._rarity_at(rows).max(0) for episode, rows in self._rows.items()}
        usual = evenly(self.episodes, count)
        is_held = np.any([peaks[episode] for episode in usual[::2]], 0)
        needed = usual[::2]
        while len(needed) < len(usual):
            best = max(self.episodes, key=lambda episode: peaks[episode][~is_held].max(initial=0))
            if not peaks[best][~is_held].any():
                break
            needed.append(best)
            is_held |= peaks[best] > 0
        return sorted([*needed, *(episode for episode in usual if episode not in needed)][: len(usual)])

    def thinned(self, stretches: Sequence[Stretch], frames: int) -> list[Stretch]:
        """About `frames` in all. Up to half of each stretch's hold rare values, those least tried so far first."""
        each = max(1, round(frames / len(stretches)))
        times_tried = np.zeros(self._rarity_at(np.arange(0)).shape[1])
        thin = []
        for stretch in stretches:
            rarity = self._rarity_at(self._rows_of([stretch]))
            peaks, places = rarity.max(0), rarity.argmax(0)
            by_need = [place for *_, place in sorted(zip(times_tried[peaks > 0], -peaks[peaks > 0], places[peaks > 0]))]
            rare = list(dict.fromkeys(by_need))[: math.ceil(each / 2)]
            times_tried += rarity[rare].any(0)
            rare = list(dict.fromkeys([*rare, len(rarity) - 1]))[:each]  # an episode's end often decides it
            others = [step for place, step in enumerate(stretch.steps) if place not in rare]
            steps = [*(stretch.steps[place] for place in rare), *evenly(others, each - len(rare))]
            thin.append(stretch._replace(steps=sorted(steps)))
        return thin

    def covers(self, name: str, stretches: Sequence[Stretch]) -> bool:
        """Whether those steps hold each kind of rare value that the vector `name` has."""
        rarity = self._rarity[name]
        return bool((rarity.any(0) == rarity[self._rows_of(stretches)].any(0)).all())

    def travel(self, episode: int, steps: range) -> float:
        """How far the state, or else the action, ranges in those steps, as a share of that in a usual episode."""
        numbers = np.nan_to_num(self.state if self.state.size or self.actions is None else 1.0 * self.actions)
        usual = np.mean([np.ptp(numbers[self._rows[one]], axis=0).sum() for one in evenly(self.episodes, STRETCHES)])
        return float(np.ptp(numbers[self._rows[episode][steps]], axis=0).sum() / usual) if usual else 0.0

    def rows_near(self, episodes: np.ndarray, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(moments, offsets): the rows that many steps after each moment, but never beyond its episode."""
        return np.array([self._rows[one].take(step + offsets, mode="clip") for one, step in zip(episodes, steps)])

    def _rows_of(self, stretches: Sequence[Stretch]) -> np.ndarray:
        return np.concatenate([self._rows[episode][list(steps)] for episode, steps in stretches])

    def _rarity_at(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([rarity[rows] for rarity in self._rarity.values()])


def _rarity(values: np.ndarray) -> np.ndarray:
    """(frames, 2 * width): how many deviations above and below its median each number is, or zero if that is usual."""
    numbers = np.ma.masked_invalid(values.astype(float))
    distance = ((numbers - np.ma.median(numbers, 0)) / numbers.std(0)).filled(0)
    distance = distance.round(2).astype(np.float32)  # so that rounding errors break no tie
    both_ways = np.hstack([distance, -distance])
    return np.where(both_ways > RARE, both_ways, 0)


def stretches_of(lengths: dict[int, int]) -> list[Stretch]:
    """Makes stretches of episodes, given as the number of steps to use of each. Too few episodes are cut in parts."""
    pieces = 1 if len(lengths) >= LEAST_STRETCHES else math.ceil(STRETCHES / len(lengths))
    return [
        Stretch(episode, steps.tolist())
        for episode, length in lengths.items()
        for steps in np.array_split(np.arange(length), np.clip(length // LEAST_STRETCH, 1, pieces))
    ]


def with_those_before(stretches: Sequence[Stretch], before: int) -> dict[int, set[int]]:
    """The steps of the stretches by episode, each with that many steps before it."""
    steps: dict[int, set[int]] = {}
    for episode, own in stretches:
        for step in own:
            steps.setdefault(episode, set()).update(range(max(0, step - before), step + 1))
    return steps


def evenly(items: Sequence[int], count: int) -> list[int]:
    """The middle item of each of `count` equal parts, or all the items if there are fewer."""
    count = min(count, len(items))
    return [items[int((place + 0.5) * len(items) / count)] for place in range(count)]
