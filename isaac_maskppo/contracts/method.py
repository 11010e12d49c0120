"""A saliency method, and what it is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, NamedTuple

import torch
from torch import Tensor

from .agent import Agent, Maps, Response
from .grid import Grid
from .observation import Camera, Memory, Observation, Rows, each, memory_rows, observation_rows


class Probe(NamedTuple):
    """An agent at one moment of play, and the camera to be mapped."""

    agent: Agent
    obs: Observation
    state: Memory | None  # what it remembered before this observation
    camera: Camera
    grid: Grid
    policy_only: bool = False  # nobody will look at the value's map

    @property
    def image(self) -> Tensor:
        """(N, C, H, W) finite floats, in the observation's own range."""
        return self.camera.floats(self.obs)

    def rows(self, rows: Rows) -> Probe:
        return self._replace(obs=observation_rows(self.obs, rows), state=memory_rows(self.state, rows))

    def repeated(self, count: int) -> Probe:
        """Its only row that many times, without a copy."""

        def expand(part: Tensor) -> Tensor:
            return part.expand(count, *part.shape[1:])

        return self._replace(obs=each(expand, self.obs), state=self.state and tuple(map(expand, self.state)))

    @torch.no_grad()
    def respond(self, images: Tensor | None = None) -> Response:
        """To its own pictures, or to others in their place: one for each row, or any number if there is one row."""
        if images is None:
            return self.agent.respond(self.obs, self.state)
        wide = self.repeated(len(images))
        return self.agent.respond(self.camera.write(wide.obs, images), wide.state)


@dataclass(frozen=True)
class Method:
    """A saliency method, for `register_method` or for `methods=`.

    `maps` is given a `Probe` of N frames, and returns (N, h, w) of any size: the policy's map, or `Maps` of both the
    policy and the value. `needs` has abilities of the agent, such as `Differentiable`. A `slow` method gets only a
    sample of frames, and a `baseline` knows nothing of the agent. Pages show `title` in place of `name`.
    """

    name: str
    maps: Callable[[Probe], Maps | Tensor]
    needs: tuple[type, ...] = ()
    slow: bool = False
    baseline: bool = False
    title: str = ""

    @property
    def label(self) -> str:
        return self.title or self.name.replace("_", " ")
