"""An agent on its task, ready to be questioned; and the terms that every command shares."""

from __future__ import annotations

import math
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Callable, Iterator, List, Literal, NamedTuple, Optional

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Gridded, Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, Record, cameras_of
from isaac_maskppo.contracts.player import Player
from isaac_maskppo.contracts.task import Budget, EditRequest, Intervention, Result, Task
from isaac_maskppo.contracts.validation import MAX_ENVS, MAX_EPISODES, Settings, any_case, unset_if_empty
from isaac_maskppo.explain.evaluation import Moment, Watcher, play

CELLS = 16  # along a picture's longer side, for an agent with no grid of its own
PILOT_EPISODES = 8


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


@dataclass(frozen=True)
class Subject:
    task: Task
    agent: Agent
    seed: int = 0

    @cached_property
    def grids(self) -> dict[Camera, Grid]:
        """The cameras to be mapped."""
        cameras = {camera.name: camera for camera in cameras_of(self.task.observation_space)}
        if not cameras:
            raise UserError(f"The observation, {self.task.observation_space}, holds no picture to explain.")
        if not isinstance(self.agent, Gridded):
            return {camera: Grid.over(camera.size, CELLS) for camera in cameras.values()}
        if not set(self.agent.grids) <= set(cameras):
            raise UserError(f"The agent looks at {list(self.agent.grids)}, and the observation has {list(cameras)}.")
        return {cameras[name]: grid for name, grid in self.agent.grids.items()}

    def probes(self, obs: Observation, state: Memory | None) -> list[Probe]:
        """One for each camera."""
        return [Probe(self.agent, obs, state, camera, grid) for camera, grid in self.grids.items()]

    def play(
        self,
        episodes: int,
        policy: Policy | None = None,
        watch: Watcher | None = None,
        edit: Intervention | None = None,
    ) -> list[Result]:
        """Every policy gets the same episodes and the same random numbers."""
        torch.manual_seed(self.seed)
        return play(self.task, policy or Player(self.agent), episodes, self.seed, watch, edit)

    def scores(self, episodes: int, agent: Agent | None = None, edit: Intervention | None = None) -> np.ndarray:
        return np.array([record["score"] for record in self.play(episodes, Player(agent or self.agent), None, edit)])

    def episodes_within(self, steps: int, least: int, most: int) -> int:
        """How many come to about that many steps."""
        return min(most, max(least, int(steps / self.episode_steps)))

    @cached_property
    def episode_steps(self) -> float:
        """What to expect of an episode, going by a few. Where one ends at a goal, a hampered agent's are far longer."""

        def blinded(obs: Observation, time: Tensor) -> Observation:
            for camera in self.grids:
                obs = camera.write(obs, torch.zeros_like(camera.read(obs)))
            return obs

        return max(self._mean_length(None), self._mean_length(blinded))

    def _mean_length(self, edit: Intervention | None) -> float:
        playing: list[int] = []

        def count(moment: Moment) -> None:
            playing.append(int((moment.episode >= 0).sum()))

        self.play(PILOT_EPISODES, watch=count, edit=edit)
        return sum(playing) / PILOT_EPISODES


class Stage(NamedTuple):
    """A policy and a task that are not yet built, since each command wants its own number of environments."""

    name: str  # of the agent
    task_name: str
    budget: Budget
    origin: Record  # what every page and JSON file records
    open_task: Callable[[int, Optional[int]], Task]  # given the environments, and the most steps of an episode
    agent_for: Callable[[Task], Agent]
    borrowed: bool = False  # then the task is not ours to close

    @contextmanager
    def opened(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Subject]:
        steps = options.game_steps or steps or self.budget.watched_steps
        task = self.open_task(options.envs_for(episodes, self.budget), steps)
        try:
            with torch.random.fork_rng(devices=[]):
                yield Subject(task, self.agent_for(task), options.seed)
        finally:
            if not self.borrowed:
                task.close()

    def provenance(self, task: Task, seed: int) -> Record:
        played = {"task": self.task_name, "simulator": task.backend, "seed": seed}
        return {**self.origin, **played, "step_limit": getattr(task, "step_limit", None)}
