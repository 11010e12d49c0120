"""Narrows what is explained of a continuous action to one step of its chunk, or to one joint."""

from __future__ import annotations

from typing import NamedTuple

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError


class Part(NamedTuple):
    step: int | None = None  # None: all
    joint: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.step is None and self.joint is None

    @property
    def in_words(self) -> str:
        named = [f"{word} {one}" for word, one in (("joint", self.joint), ("step", self.step)) if one is not None]
        return f"{' at '.join(named)} of the actions" if named else "all the actions"

    def of(self, response: Response) -> Response:
        """With only those scores. Its action is as it was."""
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
