"""Shows a policy some frames of a recording as they are, and with each change, and keeps its actions."""

from __future__ import annotations

import math
from typing import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Chunked
from isaac_maskppo.contracts.errors import NotFinite
from isaac_maskppo.contracts.observation import Memory, Observation, named
from isaac_maskppo.explain.forecast.sampling import Stretch, with_those_before
from isaac_maskppo.explain.forecast.shift import UNCHANGED, Answers, Replayed
from isaac_maskppo.policies.introspection.trial_frames import batch_of
from isaac_maskppo.sources.recordings.recording import Recording, Row

NUMBERS_AT_ONCE = 3_000_000  # of observations in a batch, so that large pictures go a few at a time
Variant = Callable[[Row, int], Observation]  # of a frame. It also gets the number of steps since a gap


@torch.no_grad()
def replay(
    agent: Agent,
    recording: Recording,
    stretches: Sequence[Stretch],
    variants: Mapping[str, Variant],
    vectors: Sequence[str],
    progress: Callable[[int], None] = lambda done: None,
) -> Replayed:
    """Gives `agent` every variant of every step in `stretches`, and calls `progress` with the steps done.

    The agent must draw the same random numbers for each variant. `vectors` names the inputs that make up the state.
    """
    stretch_of = {(one.episode, step): number for number, one in enumerate(stretches) for step in one.steps}
    before = agent.history if isinstance(agent, Chunked) else 1  # one more than it needs, for a delay
    every: dict[str, Variant] = {UNCHANGED: lambda row, time: row.obs, **variants}
    in_order = list(every.values())
    batches: list[_Batch] = []
    last, time = (-1, -1), 0
    moments, recorded, answers = [], [], []
    for row in recording.rows(with_those_before(stretches, before)):
        time = time + 1 if (row.episode, row.step - 1) == last else 0
        last = row.episode, row.step
        if time == 0:
            size = max(1, NUMBERS_AT_ONCE // sum(part.numel() for part in named(row.obs).values()))
            batches = [_Batch(agent, in_order[first : first + size], vectors) for first in range(0, len(every), size)]
        if last not in stretch_of:
            for batch in batches:
                batch.pass_by(row, time)
            continue
        answers.append([answer for batch in batches for answer in batch.answer(row, time)])
        moments.append((stretch_of[last], *last))
        recorded.append(row.action)
        progress(len(answers))
    first = answers[0][0]
    assert first is not None, "an unchanged frame has an answer, or none has"
    not_finite = Answers(*(np.full(part.shape, math.nan) for part in first))
    by_variant = {name: _stacked([one or not_finite for one in own]) for name, own in zip(every, zip(*answers))}
    stretch, episode, step = np.array(moments).T
    actions = np.array(recorded).reshape(len(answers), -1) if recording.has_actions else None
    return Replayed(stretch, episode, step, actions, by_variant, are_whole=first.actions.dtype.kind != "f")


def _stacked(frames: Sequence[Answers]) -> Answers:
    return Answers(*(np.array(parts, float) for parts in zip(*frames)))


class _Batch:
    """Some variants, with what the agent remembers of each. Their pictures are made only while they are needed."""

    def __init__(self, agent: Agent, variants: Sequence[Variant], vectors: Sequence[str]) -> None:
        self._agent = agent
        self._variants, self._vectors = variants, vectors
        self._state: Memory | None = None

    def pass_by(self, row: Row, time: int) -> None:
        """Shows a frame that needs no answer, since a delay or the agent's history may hold on to it."""
        frames = [variant(row, time) for variant in self._variants]
        if isinstance(self._agent, Chunked):
            self._state = self._agent.remember(batch_of(frames), self._state)

    def answer(self, row: Row, time: int) -> list[Answers | None]:
        """The agent's answer to each variant of the frame, without the axis M. It is None where it is not finite."""
        frames = [variant(row, time) for variant in self._variants]
        are_finite = [True] * len(frames)
        try:
            response = self._agent.respond(batch_of(frames), self._state)
        except NotFinite:  # it may divide by a blank picture's deviation
            are_finite = [self._is_finite(obs) for obs in frames]
            stand_ins = [obs if is_finite else row.obs for obs, is_finite in zip(frames, are_finite)]
            response = self._agent.respond(batch_of(stand_ins), self._state)
        actions = _as_rows(response.action)
        if isinstance(self._agent, Chunked):
            self._state = self._agent.remember(batch_of(frames), self._state)
            chunks = _as_rows(response.scores)[:, : self._agent.plays * actions.shape[1]]
        else:
            self._state = response.state
            chunks = actions[:, :0]
        plans = actions[:, :0] if response.plan is None else _as_rows(response.plan)[:, : chunks.shape[1]]
        states = [np.hstack([[], *(_as_rows(named(obs)[name])[0] for name in self._vectors)]) for obs in frames]
        answers = map(Answers, actions, chunks, plans, states)
        return [answer if is_finite else None for answer, is_finite in zip(answers, are_finite)]

    def _is_finite(self, obs: Observation) -> bool:
        try:
            self._agent.respond(obs, None)
        except NotFinite:
            return False
        return True


def _as_rows(batch: Tensor) -> np.ndarray:
    return (batch.double() if batch.is_floating_point() else batch).reshape(len(batch), -1).cpu().numpy()
