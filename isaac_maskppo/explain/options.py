"""The settings that several analyses share. cfg/config.yaml says what each one means."""

from __future__ import annotations

import math
import re
from typing import List, Literal, Optional, Union

from pydantic import Field, InstanceOf, NonNegativeInt, field_validator

from isaac_maskppo.contracts.factor import Factor, as_factor
from isaac_maskppo.contracts.method import Method
from isaac_maskppo.contracts.task import Budget, EditRequest
from isaac_maskppo.explain.maps.methods import method_named
from isaac_maskppo.policies.foreign_agent import Part
from isaac_maskppo.utils.validation import MAX_ENVS, MAX_EPISODES, Settings, any_case, one_or_many, unset_if_empty

SLOW_FRAMES = 100


class PlayOptions(Settings):
    episodes: Optional[int] = Field(None, ge=1, le=MAX_EPISODES)
    seed: int = Field(42, ge=0, lt=2**32)
    num_envs: Optional[int] = Field(None, ge=1, le=MAX_ENVS)
    game_steps: Optional[int] = Field(None, ge=10, le=1_000_000)
    overwrite: bool = False

    _unset = field_validator("episodes", "num_envs", mode="before")(unset_if_empty)

    def envs_for(self, episodes: int, budget: Budget) -> int:
        """As many as split `episodes` evenly."""
        even = math.ceil(episodes / math.ceil(episodes / budget.side_by_side))
        return min(episodes, self.num_envs or even)


class FactorOptions(PlayOptions):
    """Which changes to try, and the share of the score that each must keep."""

    factors: Optional[List[Union[str, InstanceOf[Factor]]]] = Field(None, min_length=1)
    fail_under: Optional[float] = Field(None, ge=0, le=1)

    @field_validator("factors", mode="before")
    @classmethod
    def _as_factors(cls, value: object) -> object:
        given = one_or_many(value)
        return [as_factor(one) for one in given] if isinstance(given, list) else given


class EpisodeOptions(Settings):
    episode: Optional[List[NonNegativeInt]] = Field(None, min_length=1)

    @field_validator("episode", mode="before")
    @classmethod
    def _with_spans(cls, value: object) -> object:
        """Takes 12-19 for all of those."""
        given = one_or_many(value)
        if not isinstance(given, list):
            return given
        numbers: list[object] = []
        for one in given:
            span = re.fullmatch(r"(\d{1,6})-(\d{1,6})", str(one))
            if span and int(span[1]) > int(span[2]):
                raise ValueError(f"give the lower number first, as in {span[2]}-{span[1]}")
            numbers += range(int(span[1]), int(span[2]) + 1) if span else [one]
        return numbers


class EditOptions(Settings):
    """A change to the scene or the screen, from `step` on."""

    kind: Optional[Literal["add", "remove", "move", "paste"]] = None
    step: Optional[int] = Field(None, ge=0)
    object: Optional[str] = None
    offset: List[float] = Field([0.08, 0.0], min_length=2, max_length=2)
    box: Optional[List[int]] = Field(None, min_length=4, max_length=4)
    to: Optional[List[int]] = Field(None, min_length=2, max_length=2)
    image: Optional[str] = None

    _lower_kind = field_validator("kind", mode="before")(any_case)

    @property
    def request(self) -> EditRequest | None:
        return EditRequest(**self.model_dump()) if self.kind else None


class PartOptions(Settings):
    chunk_step: Optional[int] = Field(None, ge=0)
    joint: Union[NonNegativeInt, str, None] = None

    @property
    def part(self) -> Part:
        if isinstance(self.joint, str):
            return Part(self.chunk_step, name=self.joint)
        return Part(self.chunk_step, self.joint)


class MapOptions(PlayOptions, PartOptions, EpisodeOptions):
    methods: Optional[List[InstanceOf[Method]]] = Field(None, min_length=1)
    frames: Optional[int] = Field(None, ge=3, le=10_000)
    edit: EditOptions = EditOptions()

    @property
    def slow_frames(self) -> int:
        return self.frames or SLOW_FRAMES

    @field_validator("methods", mode="before")
    @classmethod
    def _looked_up(cls, value: object) -> object:
        names = one_or_many(value)
        return [method_named(name) for name in names] if isinstance(names, list) else names
