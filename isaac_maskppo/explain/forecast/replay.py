"""Shows a policy a recording's frames as they are, and with each change, and keeps what it answers."""

from __future__ import annotations

import math
from typing import Callable, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Chunked, Response
from isaac_maskppo.contracts.errors import NotFinite
from isaac_maskppo.contracts.observation import Memory, Observation, named
from isaac_maskppo.explain.forecast.moments import Stretch, with_those_before
from isaac_maskppo.policies.introspection.trial_frames import batch_of
from isaac_maskppo.sources.recordings.recording import Recording, Row

UNCHANGED = "unchanged"
NUMBERS_AT_ONCE = 3_000_000  # of observations in a batch, so that large pictures go a few at a time
Changes = Mapping[str, Callable[[], Callable[[Row, int], Observation]]]


class Answers(NamedTuple):
    """A row for each frame. They are NaN where the policy's were not finite."""

    action: np.ndarray  # (M, A)
    scores: np.ndarray  # (M, K)
    value: np.ndarray  # (M,): NaN without one


class Replayed(NamedTuple):
    stretch: np.ndarray  # (M,): its number
    episode: np.ndarray  # (M,)
    step: np.ndarray  # (M,)
    recorded: np.ndarray | None  # (M, A): the recording's own actions
    answers: dict[str, Answers]  # by change, and `UNCHANGED`


def has_memory(agent: Agent, example: Observation) -> bool:
    """Of more than a few frames, so that an episode must be replayed from its start."""
    return not isinstance(agent, Chunked) and agent.respond(example, None).state is not None


@torch.no_grad()
def replay(
    agent: Agent,
    recording: Recording,
    stretches: Sequence[Stretch],
    changes: Changes,
    progress: Callable[[int], None] = lambda done: None,
) -> Replayed:
    """`agent` gives every variant of a frame the same random numbers. `progress` gets the frames done."""
    stretch_of = {(one.episode, step): number for number, one in enumerate(stretches) for step in one.steps}
    before = agent.history if isinstance(agent, Chunked) else 1  # one more than it needs, for a delay
    edits = {UNCHANGED: None, **{name: make() for name, make in changes.items()}}
    batches: list[_Batch] = []
    last, time = (-1, -1), 0
    moments, recorded, rows = [], [], []
    for frame in recording.rows(with_those_before(stretches, before)):
        episode, step, obs, action = frame.episode, frame.step, frame.obs, frame.action
        time = time + 1 if (episode, step - 1) == last else 0
        last = episode, step
        if time == 0:
            size = max(1, NUMBERS_AT_ONCE // sum(part.numel() for part in named(obs).values()))
            batches = [_Batch(agent, slice(first, first + size)) for first in range(0, len(edits), size)]
        variants = [edit(frame, time) if edit else obs for edit in edits.values()]
        if last not in stretch_of:
            for batch in batches:
                batch.remember(variants)
            continue
        rows.append([row for batch in batches for row in batch.answer(variants)])
        moments.append((stretch_of[last], episode, step))
        recorded.append(action)
        progress(len(rows))
    answers = {name: _stacked([row[place] for row in rows], rows[0][0]) for place, name in enumerate(edits)}
    actions = np.array(recorded).reshape(len(rows), -1) if recording.has_actions else None
    stretch, episodes, steps = np.array(moments).T
    return Replayed(stretch, episodes, steps, actions, answers)


class _Batch:
    """Some of the variants, with what the agent remembers of each."""

    def __init__(self, agent: Agent, rows: slice) -> None:
        self._agent = agent
        self._rows = rows
        self._state: Memory | None = None

    def remember(self, variants: Sequence[Observation]) -> None:
        if isinstance(self._agent, Chunked):
            self._state = self._agent.remember(batch_of(variants[self._rows]), self._state)

    def answer(self, variants: Sequence[Observation]) -> list[Answers | None]:
        own = list(variants[self._rows])
        is_finite = [True] * len(own)
        try:
            response = self._agent.respond(batch_of(own), self._state)
        except NotFinite:  # it may divide by a blank picture's deviation
            is_finite = [self._is_finite(obs) for obs in own]
            stand_ins = [obs if is_usable else variants[0] for obs, is_usable in zip(own, is_finite)]
            response = self._agent.respond(batch_of(stand_ins), self._state)
        if isinstance(self._agent, Chunked):
            self.remember(variants)
        else:
            self._state = response.state
        return [_row_of(response, row) if is_usable else None for row, is_usable in enumerate(is_finite)]

    def _is_finite(self, obs: Observation) -> bool:
        try:
            self._agent.respond(obs, None)
        except NotFinite:
            return False
        return True


def _row_of(response: Response, row: int) -> Answers:
    def as_array(part: Tensor) -> np.ndarray:
        return (part.float() if part.is_floating_point() else part)[row].flatten().cpu().numpy()

    value = math.nan if response.value is None else float(response.value[row])
    return Answers(as_array(response.action), as_array(response.scores), np.array(value))


def _stacked(rows: Sequence[Answers | None], like: Answers | None) -> Answers:
    assert like is not None, "an unchanged frame has an answer, or none has"
    unknown = Answers(*(np.full(part.shape, math.nan) for part in like))
    return Answers(*map(np.stack, zip(*(row or unknown for row in rows))))
