"""`Inspection`: a policy with its environment or recording, which is all that an analysis is given."""

from __future__ import annotations

import copy
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Callable, Collection, Iterator, Mapping, NamedTuple, Optional, Sequence, TypedDict

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Gridded, Policy, Sampling
from isaac_maskppo.contracts.channels import Channels
from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, Record, cameras_of
from isaac_maskppo.contracts.task import Budget, Intervention, Numbered, Recorded, Result, Task
from isaac_maskppo.contracts.version import VERSION
from isaac_maskppo.explain.evaluation import Moment, Watcher, budget_of, play
from isaac_maskppo.explain.maps.cache import MapCache
from isaac_maskppo.explain.maps.methods import METHODS
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.policies.foreign_agent import ForeignAgent, Part
from isaac_maskppo.policies.formats import (
    adapt,
    digest_of_weights,
    inputs_in,
    inputs_of,
    open_policy,
    policy_file,
    policy_name,
)
from isaac_maskppo.policies.lerobot.checkpoint import LeRobotPolicy, as_lerobot
from isaac_maskppo.sources.environments.opening import TaskFactory, name_of, open_task
from isaac_maskppo.sources.environments.task import Segmentation
from isaac_maskppo.sources.environments.wrappers import kept_as_they_are, unstacked_cameras, what_is_kept
from isaac_maskppo.sources.recordings.fitting import Fit
from isaac_maskppo.sources.recordings.folders import PICTURES
from isaac_maskppo.sources.recordings.recording import Recording, budget_of_store
from isaac_maskppo.sources.recordings.stores import open_store
from isaac_maskppo.utils.files import digest_of
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.privacy import without_private_paths
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.wording import counted
from isaac_maskppo.vision.channels import Footage, Reading, read_camera

CELLS = 16  # along a picture's longer side, for an agent with no grid of its own
PILOT_EPISODES = 4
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


class Lineage(NamedTuple):
    """Of a checkpoint of ours. Arguments are not yet quoted for a shell."""

    trained_on: Sequence[str]  # the changes, by their names in `shortcuts`
    folder: Path  # its run's, or else where one of its name would be
    arguments: Sequence[str]  # that a command needs beside its name, such as for its own code
    fine_tuning: Optional[Sequence[str]]  # those that train it on. None if our trainer cannot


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
    channels: Channels | Mapping[str, Channels] | None = None  # the user's word for them, for all cameras or by name
    fit: Fit | None = None  # for a recording
    recording: Path | None = None  # that it is `watching`
    lineage: Lineage | None = None
    typed: Sequence[str] | None = None  # the command's arguments. None in Python
    seed: int = 0
    task: Task = field(init=False, repr=False, compare=False)
    agent: Agent = field(init=False, repr=False, compare=False)
    readings: list[Reading] = field(init=False, repr=False, compare=False)
    _policy_checks: list[Check] = field(init=False, repr=False, compare=False)

    @classmethod
    def of(cls, policy: object, device: str = "auto") -> Inspection:
        """Names and digests a policy: an object, or a text that `open_policy` takes. It has no `env` yet."""
        if isinstance(policy, (str, Path)):
            given = str(policy)
            policy = open_policy(given, device)
            file = policy_file(given)
            name = policy_name(given)
        else:
            own = policy[0] if isinstance(policy, tuple) and policy else policy
            name = given = getattr(own, "__name__", type(own).__name__)
            file = None
        policy = as_lerobot(policy) or policy
        return cls(
            policy,
            name=name,
            given=given,
            sha256=digest_of(file) if file and file.is_file() else digest_of_weights(policy),
            own_pictures=getattr(policy, "own_pictures", dict),
        )

    def watching(
        self, path: Path, like: Inspection | None = None, target: Callable[[int], Tensor] | None = None
    ) -> Inspection:
        """The same policy on the recording at `path`.

        It is fitted to the task of the opened `like`, or else to what the policy is known to take. `target` gives a
        grasper's target picture, (side, side, 3) uint8, in place of its own.
        """
        store = open_store(path)
        if like and (isinstance(like.task, Recorded) or isinstance(self.policy, LeRobotPolicy)):
            like = None
        inputs = inputs_in(like.task.observation_space, like.cameras) if like else inputs_of(self.policy)
        if inputs and self.channels:
            inputs = {name: one.read_as(name, self._told(name)) for name, one in inputs.items()}
        cameras = [one.camera for one in (inputs or {}).values() if one.camera]
        # An array's frames may show a better guess to be right. Footage is made to fit the guess.
        kinds = {one.name: one.kind for one in cameras if one.known_channels or store.is_footage}

        def build(num_envs: int, steps: int | None) -> Task:
            fixed: Mapping[str, Tensor] = {}
            if inputs and "target" in inputs:
                fixed = {"target": target(inputs["target"].shape[0] or TARGET_SIDE)} if target else self.own_pictures()
            recording = Recording(store, inputs, steps, fixed, self.fit)
            recording.native_space = getattr(like and like.task, "native_space", recording.native_space)
            return recording

        factory = TaskFactory(path.name, budget_of_store(store), build)
        channels = kinds or self.channels
        return replace(self, env=factory, recording=path, segmentation=None, departures=None, channels=channels)

    def on(self, task: Task, seed: int = 0) -> Inspection:
        """A copy that plays the held-out episodes of `seed` on a task that is already built, and stays the caller's."""
        ready = replace(self, seed=seed)
        ready.task = task
        ready.agent, ready._policy_checks, example = adapt(self.policy, task, self.given)
        ready.read_cameras(Footage([example]))
        return ready

    @contextmanager
    def built_task(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Task]:
        """`env`, sized for `episodes` of at most `options.game_steps`, or else `steps`. It closes what it builds."""
        num_envs = options.envs_for(episodes, self.budget)
        with ExitStack() as stack:
            stack.enter_context(kept_as_they_are(self.env))
            step_limit, may_copy = options.game_steps or steps, options.num_envs is not None
            task = open_task(self.env, num_envs, step_limit, self.segmentation, may_copy, self.policy)
            if task is not self.env:
                stack.callback(task.close)
            for built in getattr(task, "environments", ()):
                stack.enter_context(kept_as_they_are(built))
            yield task

    @contextmanager
    def opened(self, options: PlayOptions, episodes: int, steps: int | None = None) -> Iterator[Inspection]:
        """A copy on its `built_task`, with episodes short enough to watch. It restores the caller's random numbers."""
        with seeded(options.seed), self.built_task(options, episodes, steps or self.budget.watched_steps) as task:
            yield self.on(task, options.seed)

    def read_cameras(self, seen: Footage) -> None:
        """Finds what each camera's channels are. First frames give a guess, and steps of play more."""
        cameras = cameras_of(self.task.observation_space)
        if isinstance(self.channels, Mapping) and (unknown := self.channels.keys() - {one.name for one in cameras}):
            raise UserError(f"channels names {sorted(unknown)}. The cameras are {[one.name for one in cameras]}.")
        means = getattr(self.task, "camera_means", {})
        cameras = [replace(camera, means=means.get(camera.name)) for camera in cameras]
        unstacked = unstacked_cameras(getattr(self.task, "environments", ()))
        self.readings = [read_camera(one, seen, self._told(one.name), unstacked.get(one.name)) for one in cameras]
        vars(self).pop("grids", None)

    @property
    def cameras(self) -> list[Camera]:
        return [reading.camera for reading in self.readings]

    def checked(self, methods: Sequence[Method] = (), left_out: Collection[str] = ()) -> list[Check]:
        """What was tested of the policy and its task. Gradients count only if a method needs them, or is `left_out`."""
        checks = [*self._policy_checks, what_is_kept(getattr(self.task, "environments", ()))]
        checks += [reading.check for reading in self.readings]
        needs = {need for method in (*methods, *(METHODS[name] for name in left_out)) for need in method.needs}
        if isinstance(self.agent, ForeignAgent):
            checks += self.agent.map_checks(needs)
        return [*checks, *(self.task.checks if isinstance(self.task, Recording) else ())]

    def explaining(self, part: Part) -> Inspection:
        """A copy of an opened one, whose maps are of only that part of the action."""
        if part.is_whole:
            return self
        if not isinstance(self.agent, ForeignAgent):
            raise UserError("chunk_step and joint are for policy=, and a mask is of the whole action. Leave them out.")
        narrowed = copy.copy(self)
        narrowed.agent = agent = copy.copy(self.agent)
        agent.part = part
        for of_the_whole in ("steady_agent", "map_cache"):
            vars(narrowed).pop(of_the_whole, None)
        return narrowed

    def _told(self, camera: str) -> Channels | None:
        return self.channels.get(camera) if isinstance(self.channels, Mapping) else self.channels

    @property
    def inputs(self) -> list[object]:
        """Whatever may name a file that it reads, for a `Writer`."""
        frames = [one for one in self.recording.glob("*") if one.suffix.lower() in PICTURES] if self.recording else []
        return [self.given, self.recording, frames, getattr(self.env, "cfg", None)]

    @property
    def task_name(self) -> str:
        return name_of(self.env)

    @property
    def budget(self) -> Budget:
        return budget_of(self.env)

    def check_distinct(self, episodes: int | None) -> None:
        """Refuses more episodes than the task has different ones."""
        if (distinct := self.budget.distinct) and (episodes or 0) > distinct:
            if self.budget.is_recorded:
                raise UserError(f"The recording has {counted(distinct, 'episode')}. Lower episodes.")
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
        cameras = {camera.name: camera for camera in self.cameras}
        if not cameras:
            raise UserError(f"The observation, {self.task.observation_space}, holds no picture to explain.")
        if not isinstance(self.agent, Gridded):
            return {camera: Grid.over(camera.size, CELLS) for camera in cameras.values()}
        if not set(self.agent.grids) <= set(cameras):
            raise UserError(f"The agent looks at {list(self.agent.grids)}, and the observation has {list(cameras)}.")
        return {cameras[name]: grid for name, grid in self.agent.grids.items()}

    @cached_property
    def steady_agent(self) -> Agent:
        """For variants of one frame: if it samples, each gets the same random numbers."""
        return self.agent.with_seed(self.seed) if isinstance(self.agent, Sampling) else self.agent

    @cached_property
    def map_cache(self) -> MapCache:
        """Of `steady_agent`."""
        return MapCache()

    def probes(self, obs: Observation, state: Memory | None, policy_only: bool = False) -> list[Probe]:
        """One for each camera, of a batch of observations and what the agent remembered before them."""
        return [Probe(self.steady_agent, obs, state, camera, grid, policy_only) for camera, grid in self.grids.items()]

    def play(
        self,
        episodes: int,
        policy: Policy | None = None,
        watch: Watcher | None = None,
        edit: Intervention | None = None,
        first: int = 0,
    ) -> list[Result]:
        """As `evaluation.play`, by default with the agent. Every policy gets the same episodes and random numbers.

        Each `first` gives other episodes, for a comparison that goes on after that many.
        """
        later = int(np.random.SeedSequence([self.seed, first]).generate_state(1)[0]) if first else self.seed
        with seeded(later), ExitStack() as stack:
            seed = later
            if isinstance(self.task, Numbered):
                stack.callback(setattr, self.task, "first_episode", 0)
                self.task.first_episode = first
                seed = self.seed
            return play(self.task, policy or Player(self.agent), episodes, seed, watch, edit)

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
                obs = camera.write(obs, torch.zeros_like(camera.floats(obs)))
            return obs

        lengths = [self._mean_length(None)]
        with suppress(NotFinite):
            lengths.append(self._mean_length(blinded))
        return max(lengths)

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
