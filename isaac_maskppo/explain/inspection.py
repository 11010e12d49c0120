"""`Inspection`: a policy with its environment or recording, which is all that an analysis is given."""

from __future__ import annotations

import time
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Callable, Iterator, Mapping, Optional, TypedDict

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Gridded, Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.files import digest_of
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, Record, cameras_of, spaces_by_name
from isaac_maskppo.contracts.player import Player
from isaac_maskppo.contracts.privacy import without_private_paths
from isaac_maskppo.contracts.task import Budget, Intervention, Result, Task
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.explain.adapters.environments import Segmentation
from isaac_maskppo.explain.adapters.opening import TaskFactory, name_of, open_task
from isaac_maskppo.explain.adapters.policies import adapt, digest_of_weights, input_shapes, open_policy, policy_file
from isaac_maskppo.explain.adapters.recordings import Recording
from isaac_maskppo.explain.evaluation import Moment, Watcher, budget_of, play
from isaac_maskppo.explain.options import PlayOptions

CELLS = 16  # along a picture's longer side, for an agent with no grid of its own
PILOT_EPISODES = 8
TARGET_SIDE = 128  # pixels, for an ONNX file that takes any size


class Provenance(TypedDict, total=False):
    """What every page and JSON file records of how it was made."""

    version: str
    policy: str
    sha256: Optional[str]
    departures: Optional[Record]
    task: str
    simulator: str
    seed: int
    step_limit: Optional[int]
    against: Record


@dataclass
class Inspection:
    """Each analysis wants its own number of environments, so `env` is built only by `opened`.

    That, or `on`, gives a copy with a `task` and an `agent`, which can play.
    """

    policy: object  # anything that `adapt` takes
    env: object = None  # anything that `open_task` takes
    segmentation: Segmentation | None = None
    departures: Record | None = None  # from the task's default settings. None where we know of no defaults
    name: str = "The policy"  # for a page's heading
    given: str = "The policy"  # as the user named it
    sha256: str | None = None  # of its file, or else of its weights
    own_pictures: Callable[[], Mapping[str, Tensor]] = dict  # inputs that it always had, and that a recording lacks
    seed: int = 0
    task: Task = field(init=False, repr=False, compare=False)
    agent: Agent = field(init=False, repr=False, compare=False)

    @classmethod
    def of(cls, policy: object) -> Inspection:
        """Names and digests a policy: an object, or a text that `open_policy` takes. It has no `env` yet."""
        if isinstance(policy, (str, Path)):
            given = str(policy)
            policy = open_policy(given)
            file = policy_file(given)
        else:
            given = getattr(policy, "__name__", type(policy).__name__)
            file = None
        return cls(
            policy,
            name=file.name if file else given,
            given=given,
            sha256=digest_of(file) if file and file.is_file() else digest_of_weights(policy),
            own_pictures=getattr(policy, "own_pictures", dict),
        )

    def watching(
        self, path: Path, space: spaces.Space | None = None, target: Callable[[int], Tensor] | None = None
    ) -> Inspection:
        """The same policy on the recording at `path`, fitted to `space` or else to what the policy is known to take.

        `target` gives a grasper's target picture, (side, side, 3) uint8, in place of its own.
        """
        shapes = input_shapes(self.policy)
        if space is not None:
            shapes = {name: part.shape or () for name, part in spaces_by_name(space).items()}

        def build(num_envs: int, steps: int | None) -> Task:
            fixed: Mapping[str, Tensor] = {}
            if shapes and "target" in shapes:
                fixed = {"target": target(shapes["target"][0] or TARGET_SIDE)} if target else self.own_pictures()
            return Recording(path, shapes, steps, fixed)

        return replace(self, env=TaskFactory(path.name, Recording.budget, build), segmentation=None, departures=None)

    def on(self, task: Task, seed: int = 0) -> Inspection:
        """A copy that plays the held-out episodes of `seed` on a task that is already built, and stays the caller's."""
        ready = replace(self, seed=seed)
        ready.task = task
        ready.agent = adapt(self.policy, task, self.given)
        return ready

    @contextmanager
    def built_task(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Task]:
        """`env`, sized for `episodes` of at most `options.game_steps`, or else `steps`. It closes what it builds."""
        num_envs = options.envs_for(episodes, self.budget)
        task = open_task(self.env, num_envs, options.game_steps or steps, self.segmentation)
        try:
            yield task
        finally:
            if task is not self.env:
                task.close()

    @contextmanager
    def opened(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Inspection]:
        """A copy on its `built_task`, with episodes short enough to watch. It restores torch's random numbers."""
        steps = steps or self.budget.watched_steps
        with self.built_task(options, episodes, steps) as task, torch.random.fork_rng(devices=[]):
            yield self.on(task, options.seed)

    @property
    def task_name(self) -> str:
        return name_of(self.env)

    @property
    def budget(self) -> Budget:
        return budget_of(self.env)

    def check_distinct(self, episodes: int | None) -> None:
        """Refuses more episodes than the task has different ones."""
        if (distinct := self.budget.distinct) and (episodes or 0) > distinct:
            raise UserError(f"Only {distinct} of this task's episodes differ, and more would repeat. Lower episodes.")

    def provenance(self, task: Task, seed: int) -> Provenance:
        """Of a result that was played on `task` from `seed`."""
        return {
            "version": VERSION,
            "policy": without_private_paths(self.given),
            "sha256": self.sha256,
            "departures": self.departures,
            "task": self.task_name,
            "simulator": task.backend,
            "seed": seed,
            "step_limit": getattr(task, "step_limit", None),
        }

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
        """One for each camera, of a batch of observations and what the agent remembered before them."""
        return [Probe(self.agent, obs, state, camera, grid) for camera, grid in self.grids.items()]

    def play(
        self,
        episodes: int,
        policy: Policy | None = None,
        watch: Watcher | None = None,
        edit: Intervention | None = None,
    ) -> list[Result]:
        """As `evaluation.play`, by default with the agent. Every policy gets the same episodes and random numbers."""
        torch.manual_seed(self.seed)
        return play(self.task, policy or Player(self.agent), episodes, self.seed, watch, edit)

    def scores(self, episodes: int, agent: Agent | None = None, edit: Intervention | None = None) -> np.ndarray:
        """(episodes,): those of its own agent, or of another in its place."""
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


def progress_printer(prefix: str = "") -> Callable[[str], None]:
    """Prints each text after the seconds since now, and `prefix`."""
    started = time.monotonic()
    return lambda text: print(f"[{time.monotonic() - started:4.0f} s] {prefix}{text}", flush=True)
