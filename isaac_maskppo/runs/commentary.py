"""What a task knows and its agent does not: where things are, what actions mean, and how the world can be edited.

It is used to describe and to judge explanations, and never reaches a network.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol, Sequence

from torch import Tensor

from isaac_maskppo.config.settings import EditSettings
from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.policy import PolicyOutput


class Remark(NamedTuple):
    sentence: str
    arrow: tuple[float, float]  # right and down in the picture, -1 to 1
    turn: float  # anticlockwise, -1 to 1
    choice: str | None  # one of `choices`, if the action is clearly that


class Edit(NamedTuple):
    name: str
    step: int
    apply: Callable[[Any, Tensor], Any]  # as `play` takes it
    control: Callable[[Any, Tensor], Any]  # the same in all but the change itself


class Commentary(Protocol):
    kind: str  # robot or games
    introduction: str  # for someone who must not be told what the agent wants
    choices: Sequence[str]
    objects: Sequence[str]
    has_target: bool
    default_edits: Sequence[EditSettings]

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark: ...

    def target_name(self, env: int) -> str | None: ...

    def target_pixels(self) -> Tensor | None:
        """(N, H, W), true where the agent's picture shows the target. None if the task has no segmentation."""

    def edit(self, settings: EditSettings) -> Edit: ...
