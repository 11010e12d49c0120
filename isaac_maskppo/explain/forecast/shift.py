"""The forecast's measure: how far a change moves the action, over how far the action differs between episodes."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Mapping

import numpy as np

from isaac_maskppo.contracts.agent import Agent, Chunked
from isaac_maskppo.explain.forecast.replay import UNCHANGED, Answers, Replayed
from isaac_maskppo.explain.forecast.result import Shift
from isaac_maskppo.utils.intervals import mean_interval


class Yardstick:
    """`outputs` has (M, D) for each change, a row for each frame."""

    def __init__(self, replayed: Replayed, outputs: Mapping[str, np.ndarray], by_stage: bool) -> None:
        """With `by_stage`, a frame is compared with those as far along the other stretches, and else with any."""
        self.outputs = outputs
        self.are_choices = _are_whole(outputs[UNCHANGED])
        self._replayed = replayed
        self._by_stage = by_stage

    @classmethod
    def of(cls, replayed: Replayed, agent: Agent) -> Yardstick:
        """Of the action as it would be played.

        An arm's positions differ far more along an episode than they may err, so those are compared by stage.
        """

        def planned(answers: Answers) -> np.ndarray:
            assert isinstance(agent, Chunked)
            return answers.scores[:, : agent.plays * answers.action.shape[1]]  # scaled, so that all joints count alike

        def played(answers: Answers) -> np.ndarray:
            return _as_recorded(answers.action, replayed)

        read = planned if isinstance(agent, Chunked) else played
        outputs = {name: read(answers) for name, answers in replayed.answers.items()}
        return cls(replayed, outputs, by_stage=not _are_whole(outputs[UNCHANGED]))

    def moves(self, change: str) -> np.ndarray:
        """(M,): infinite where the output is not finite."""
        return self.distances(self.outputs[UNCHANGED], self.outputs[change])

    @cached_property
    def spread(self) -> np.ndarray:
        """(M,): the mean distance to the other stretches' outputs."""
        plain = self.outputs[UNCHANGED]
        return self._to_peers(plain, plain)

    def shift(self, change: str) -> Shift:
        moves, usual = self.moves(change), float(self.spread.mean())
        if not usual or not np.isfinite(moves).all():
            return {"shift": None, "ci95": None}
        shift = float(moves.mean()) / usual
        # The delta method. A stretch is on both sides of the spread's pairs, so it has twice the pull there.
        pulls = (moves - shift * (2 * self.spread - usual)) / usual
        interval = mean_interval(pulls, self._replayed.stretch.tolist())
        return {"shift": shift, "ci95": interval and [max(0.0, shift + end) for end in interval]}

    def gap_to_the_recording(self) -> float | None:
        """From its actions to those recorded, over the gap to another stretch's. Infinite if their shapes differ."""
        recorded = self._replayed.recorded
        if recorded is None:
            return None
        own = _as_recorded(self._replayed.answers[UNCHANGED].action, self._replayed)
        if own.shape != recorded.shape:
            return math.inf
        gap, by_chance = float(self.distances(own, recorded).mean()), float(self._to_peers(own, recorded).mean())
        return gap / by_chance if gap else 0.0

    def distances(self, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """(M,), row by row. Choices either differ or do not."""
        found = (own != other).mean(1) if self.are_choices else np.linalg.norm(own - other, axis=1)
        return np.where(np.isfinite(other).all(1), found, math.inf)

    def _to_peers(self, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.mean([self.distances(own, others[rows]) for rows in self._peers], 0)

    @cached_property
    def _peers(self) -> list[np.ndarray]:
        """(M,) each: for every frame, one of another stretch. A lone stretch has only its own."""
        stretch, random = self._replayed.stretch, np.random.default_rng(0)
        members = [np.flatnonzero(stretch == number) for number in np.unique(stretch)]
        peers = []
        for offset in range(1, max(2, len(members))):
            rows = np.empty_like(stretch)
            for own, other in zip(members, [*members[offset:], *members[:offset]]):
                stages = (np.arange(len(own)) + 0.5) / len(own)
                is_by_stage = self._by_stage and len(members) > 1
                rows[own] = other[(len(other) * (stages if is_by_stage else random.random(len(own)))).astype(int)]
            peers.append(rows)
        return peers


def _are_whole(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind in "iub"


def _as_recorded(actions: np.ndarray, replayed: Replayed) -> np.ndarray:
    """The recorded actions show whether these are logits or chunks, and where they are clipped."""
    recorded, plain = replayed.recorded, replayed.answers[UNCHANGED].action
    if recorded is None or _are_whole(plain):
        return actions
    if _are_whole(recorded) and recorded.shape[1] == 1 < actions.shape[1]:
        choices = actions.argmax(1)[:, None]
        return choices if np.isfinite(actions).all() else np.where(np.isfinite(actions[:, :1]), choices, math.nan)
    if actions.shape[1] % recorded.shape[1]:
        return actions
    actions = actions[:, : recorded.shape[1]]  # of a chunk, the first step is played
    # Only a bound that several actions sit on is the environment's. Any other is merely the furthest that was seen.
    low, high = (
        np.where((recorded == end).sum(0) > 1, end, otherwise)
        for end, otherwise in ((recorded.min(0), -math.inf), (recorded.max(0), math.inf))
    )
    varies = low < high
    return actions.clip(np.where(varies, low, -math.inf), np.where(varies, high, math.inf))
