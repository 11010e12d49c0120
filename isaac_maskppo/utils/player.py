"""Lets any agent play: keeps its memory from step to step."""

from __future__ import annotations

from typing import Mapping

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Maps, PolicyOutput, Response, SealedOutput
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, memory_rows, observation_rows


class Player:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.state: Memory | None = None
        self.masks: Mapping[str, Maps] = {}  # of the latest step, by camera
        self.shown: Mapping[str, Tensor] = {}  # likewise, if it is sealed
        self.playing: Tensor | None = None  # if set, only these rows are computed, and the others are zero

    @torch.no_grad()
    def act(self, obs: Observation) -> PolicyOutput:
        count, rows = count_of(obs), self.playing
        if self.state and len(self.state[0]) != count:
            raise ValueError(
                f"The policy remembers {len(self.state[0])} environments, not {count}. Call reset() first."
            )
        if rows is None:
            response = self.agent.respond(obs, self.state)
        else:
            response = _widened(
                self.agent.respond(observation_rows(obs, rows), memory_rows(self.state, rows)), rows, count
            )
        self.state = response.state
        self.masks = response.masks
        self.shown = response.shown
        output = PolicyOutput(response.action, response.value, *next(iter(self.masks.values()), ()))
        return SealedOutput.of(output, next(iter(response.shown.values()))) if response.shown else output

    def reset(self, done: Tensor | None = None) -> None:
        if done is None:
            self.state = self.playing = None
        elif self.state:
            going_on = ~torch.as_tensor(done).bool().flatten()
            self.state = tuple(part * going_on.to(part.device).view(-1, *[1] * (part.dim() - 1)) for part in self.state)


def _widened(response: Response, rows: Tensor, count: int) -> Response:
    def widen(part: Tensor) -> Tensor:
        return part.new_zeros(count, *part.shape[1:]).index_copy_(0, rows.to(part.device), part)

    def widen_any(part: Tensor | None) -> Tensor | None:
        return None if part is None else widen(part)

    return response._replace(
        action=widen(response.action),
        value=widen_any(response.value),
        state=response.state and tuple(map(widen, response.state)),
        masks={camera: Maps(*map(widen_any, maps)) for camera, maps in response.masks.items()},
        shown={camera: widen(pixels) for camera, pixels in response.shown.items()},
    )
