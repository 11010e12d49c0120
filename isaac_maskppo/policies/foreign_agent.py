"""Somebody else's policy as an agent: one whose memory and random numbers are in our hands."""

from __future__ import annotations

import copy
from contextlib import nullcontext
from typing import Callable, Collection, ContextManager, NamedTuple, Optional, Sequence, TypeVar

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent, Response
from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, memory_rows, observation_rows
from isaac_maskppo.policies.introspection.hidden_state import HiddenState
from isaac_maskppo.utils.random_numbers import Generator, global_generators, seeded

Call = Callable[[Observation, Optional[Memory]], Response]
AgentT = TypeVar("AgentT", bound="ForeignAgent")


class ForeignAgent:
    """Calls a policy with the memory and random numbers that we choose. `make_repeatable` sets its attributes."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.hidden: HiddenState | None = None  # then the last part of its memory is that, as bytes
        self.samples = False
        self.generators: Sequence[Generator] = ()  # its own
        self.draws = 1  # how many a seeded response averages its scores over
        self.mixes_rows = False  # whether one row of a batch can change the answer to another
        self.unrepeatable: str | None = None  # why, if none of that is enough
        self.part = Part()  # of its action, which its scores are
        self._seed: int | None = None

    def with_seed(self: AgentT, seed: int) -> AgentT:
        twin = copy.copy(self)
        twin._seed = seed
        return twin

    def lacks(self, ability: type) -> str | None:
        return self.unrepeatable if ability is Agent else None

    def map_checks(self, needs: Collection[type]) -> list[Check]:
        """Tests the abilities in `needs`, which takes a while."""
        return []

    @property
    def row_by_row(self) -> bool:
        return self.hidden is not None or self.mixes_rows or (self.samples and self._seed is not None)

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        return self.answer(obs, state)

    def answer(self, obs: Observation, state: Memory | None) -> Response:
        """As `respond`, with gradients if they are on."""
        if not self.row_by_row:
            return self._at_once(obs, state)
        rows = (slice(row, row + 1) for row in range(count_of(obs)))
        return _joined([self._of_row(observation_rows(obs, row), memory_rows(state, row)) for row in rows])

    def _of_row(self, obs: Observation, state: Memory | None) -> Response:
        if self.hidden is not None:
            held = state[-1][0].numpy().tobytes() if state and state[-1][0, 0] else None
            with self.hidden.holding(held):
                response = self._at_once(obs, state[:-1] or None if state else None)
                saved = torch.frombuffer(bytearray(self.hidden.saved()), dtype=torch.uint8)
            return response._replace(state=(*(response.state or ()), saved[None]))
        if self.draws == 1 or self._seed is None:
            return self._at_once(obs, state)
        copies = [0] * self.draws
        many = self._at_once(observation_rows(obs, copies), memory_rows(state, copies))
        value = None if many.value is None else many.value[:1]
        shares = many.scores.mean(0, keepdim=True)
        return Response(many.action[:1], shares, many.direction[:1], value, memory_rows(many.state, [0]))

    def _at_once(self, obs: Observation, state: Memory | None) -> Response:
        with self._random_numbers():
            return self.part.of(self.call(obs, state))

    def _random_numbers(self) -> ContextManager[None]:
        if self.samples and self._seed is not None:
            return seeded(self._seed, [*global_generators(), *self.generators])
        if self.samples and self.generators:  # in play they follow torch's, which the episodes' seed has set
            return seeded(int(torch.randint(2**31, ())), self.generators)
        return nullcontext()


def _joined(rows: Sequence[Response]) -> Response:
    def memory_part(parts: Sequence[Tensor]) -> Tensor:
        if parts[0].dim() != 2:
            return torch.cat(list(parts))
        return nn.utils.rnn.pad_sequence([part[0] for part in parts], batch_first=True)  # pickles differ in length

    values = [row.value for row in rows if row.value is not None]
    return Response(
        action=torch.cat([row.action for row in rows]),
        scores=torch.cat([row.scores for row in rows]),
        direction=torch.cat([row.direction for row in rows]),
        value=torch.cat(values) if values else None,
        state=tuple(map(memory_part, zip(*(row.state or () for row in rows)))) or None,
        plan=torch.cat(plans) if (plans := [row.plan for row in rows if row.plan is not None]) else None,
    )


class Part(NamedTuple):
    step: int | None = None  # None: all
    joint: int | None = None
    name: str | None = None  # of the joint, if the user gave that. `among` finds its number

    @property
    def is_whole(self) -> bool:
        return self == Part()

    @property
    def in_words(self) -> str:
        parts = ("joint", self.name or self.joint), ("step", self.step)
        named = [f"{word} {one}" for word, one in parts if one is not None]
        return f"{' at '.join(named)} of the actions" if named else "all the actions"

    def among(self, joints: Sequence[str]) -> Part:
        """The same part, with the number of the joint that it names. Case does not matter."""
        if self.name is None:
            return self
        found = [number for number, name in enumerate(joints) if name.casefold() == self.name.strip().casefold()]
        if len(found) != 1:
            known = f"Give a number from 0, or one of: {', '.join(joints)}." if joints else "Leave it out."
            raise UserError(f"joint={self.name} names no single joint.{suggestion(self.name, joints)} {known}")
        return self._replace(joint=found[0])

    def of(self, response: Response) -> Response:
        """Narrows a response's scores to this part. Its action stays as it was."""
        if self.is_whole:
            return response
        joints = response.action[0].numel()
        if not response.action.is_floating_point() or response.scores.shape[1] % joints:
            raise UserError("chunk_step and joint are for continuous actions. Leave them out.")
        scores = response.scores.unflatten(1, (-1, joints))
        for axis, (key, chosen) in enumerate((("chunk_step", self.step), ("joint", self.joint)), 1):
            if chosen is not None and chosen >= scores.shape[axis]:
                raise UserError(f"{key}={chosen} will not do. This policy's are from 0 to {scores.shape[axis] - 1}.")
            scores = scores if chosen is None else scores.narrow(axis, chosen, 1)
        narrowed = Response.moving(scores)
        return response._replace(scores=narrowed.scores, direction=narrowed.direction)
