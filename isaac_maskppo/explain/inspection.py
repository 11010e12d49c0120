"""`Inspection`: a subject that has been opened, which is all that an analysis is given."""

from __future__ import annotations

import copy
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Callable, Collection, Iterator, Sequence

import numpy as np
import torch

from isaac_maskppo.contracts.agent import Agent, Gridded, Policy, Sampling, has_ability
from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.contracts.errors import NotFinite, OutOfTime, UserError, warn
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Camera, Conversion, Memory, Observation, named, observation_rows
from isaac_maskppo.contracts.setup_options import setting_line
from isaac_maskppo.contracts.task import Intervention, Numbered, Result, Task, instruction_of
from isaac_maskppo.explain.doubts import Recorded, takes_bytes, without_idle_doubts
from isaac_maskppo.explain.evaluation import Moment, Watcher, play, show
from isaac_maskppo.explain.maps.methods import METHODS, MapCache
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.setup import Instruction, Outputs, Setup, Steered, Success, read_action
from isaac_maskppo.explain.subject import Played, Provenance, Subject
from isaac_maskppo.policies.foreign_agent import ForeignAgent, Part
from isaac_maskppo.policies.format import PolicySpaces, Recurrence
from isaac_maskppo.policies.formats import adapt, format_of
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector
from isaac_maskppo.sources.environments.task import EnvironmentTask, environments_of, known_of
from isaac_maskppo.sources.environments.wrappers import what_is_kept
from isaac_maskppo.sources.recordings.fitting import inputs_in
from isaac_maskppo.sources.recordings.recording import Recording, UnopenedRecording
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.vision.disturbances import DELAY, DISTURBANCES, blanking
from isaac_maskppo.vision.reading import Footage, Reading, read_inputs, require_no_doubt

CELLS = 16  # along a picture's longer side, for an agent with no grid of its own
PILOT_EPISODES = 4
ACTION_FRAMES = 16  # that the kind of action is read from


class Inspection:
    """A policy as an agent on a task that is built, with the `Setup` that describes them."""

    def __init__(self, subject: Subject, task: Task | Recording, seed: int = 0) -> None:
        """Resets `task` and tries the policy on it, but never steps it. It plays the held-out episodes of `seed`."""
        self.subject, self.task, self.seed, self.deadline = subject, task, seed, subject.deadline
        told, space = subject.told, task.observation_space
        self._actions = None if isinstance(task, Recording) else task.action_space
        if isinstance(task, IsaacLabVector):
            task.play_as_trained(subject.file)
        policy = format_of(subject.policy).prepared(subject.policy, task, self._actions)
        instruction = self._instruction() if format_of(policy).takes_instruction(policy) else None
        if told.instruction is not None and instruction is None:
            warn(f"instruction has no effect, since {subject.name} takes none.")
        known = known_of(task)
        fitted = {name: one.camera for name, one in subject.stated.items() if one.camera and one.camera.known_channels}
        self._known = known._replace(roles={**known.roles, **format_of(policy).roles(policy)}, fitted=fitted)
        example, recorded = self._first_frames()
        frames = [[obs for obs, _ in episode] for episode in recorded]
        self.footage = Footage.of(frames) if frames else Footage([example])  # the most that has been seen
        inputs = read_inputs(space, self.footage, told, self._known)
        is_choice = bool(told.actions and told.actions.kind == "choice")
        reader = OutputReader(self._actions, told.outputs, is_choice, recorded[0][0][1] if recorded else None)
        self.given = given = PolicySpaces(
            observation_space=space,
            native_space=task.native_space if isinstance(task, (EnvironmentTask, Recording)) else space,
            cameras=[one.camera for one in inputs.values() if one.camera],
            example=example,
            reader=reader,
            recurrence=Recurrence(policy, reader.memory_place),
            instruction=instruction.texts[0] if instruction else "",
            file=subject.file,
            conversions=[Conversion(one.camera, one.taken) for one in inputs.values() if one.camera and one.taken],
        )
        self.agent, self._policy_checks = adapt(policy, given)
        if told.outputs and reader.origin != "user":
            raise UserError("This policy's library says what its outputs are. Leave out outputs.")
        self._unknown_ranges = self._ranges_in_doubt(inputs, recorded)
        moves = task.move_names if isinstance(task, Steered) else ()
        joints = task.joints if isinstance(task, Recording) else moves
        actions = self.steady_agent.respond(example, None).action
        action = read_action(told.actions, self._actions, actions, [], joints, are_moves=bool(moves))
        self.setup = Setup(self._with_doubts(inputs), Outputs.of(reader), action, self._success(), instruction)

    @classmethod
    @contextmanager
    def opened(
        cls, subject: Subject, options: PlayOptions, episodes: int, steps: int | None = None
    ) -> Iterator[Inspection]:
        """Builds the subject's task, with episodes short enough to watch. It restores the caller's random numbers."""
        with seeded(options.seed):
            if isinstance(subject.env, UnopenedRecording):
                yield cls(subject, Recording(subject.env, options.game_steps or steps), options.seed)
                return
            with subject.built_task(options, episodes, steps or subject.budget.watched_steps) as task:
                yield cls(subject, task, options.seed)

    @property
    def playable(self) -> Task:
        """The task, for an analysis that has refused recordings."""
        assert not isinstance(self.task, Recording)
        return self.task

    def beside(self, other: Subject) -> Inspection:
        """Opens another policy on the same task and episodes, with what the user has said of this one."""
        return Inspection(self.subject.beside(other), self.task, self.seed)

    @contextmanager
    def playing_in(self, other: Inspection) -> Iterator[None]:
        """Inside, it plays the task of `other`."""
        own, self.task = self.task, other.task
        try:
            yield
        finally:
            self.task = own

    def observe(self, footage: Footage, factors: Collection[str] | None = None) -> None:
        """Completes the setup from more frames than the first. `footage` has frames of one row each.

        With the `factors` that are about to be tried, it raises a `UserError` if a doubt could change their result.
        """
        self.footage = footage
        inputs = self._with_doubts(read_inputs(self.task.observation_space, footage, self.subject.told, self._known))
        of_pixels = {DELAY, *(name for name, one in DISTURBANCES.items() if one.needs == "pixels")}
        if factors is not None and of_pixels.issuperset(factors):
            inputs = {name: one.without_doubt("channels") for name, one in inputs.items()}
        action = self.setup.action
        if has_ability(self.agent, Agent):
            inputs = without_idle_doubts(inputs, self.steady_agent, footage)
            if action.origin == "assumed":
                frames = footage.frames[:: max(1, len(footage.frames) // ACTION_FRAMES)]
                actions = torch.cat([self.steady_agent.respond(obs, None).action for obs in frames])
                action = read_action(self.subject.told.actions, self._actions, actions, frames, action.joints)
        self.setup = replace(self.setup, inputs=inputs, action=action)
        vars(self).pop("grids", None)
        if factors is not None:
            require_no_doubt(inputs.values())

    def _instruction(self) -> Instruction:
        """What a policy that takes one is told. A recording's frames carry it from now on."""
        task, told = self.task, self.subject.told.instruction
        own = task.instructions if isinstance(task, Recording) else [instruction_of(task)]
        if told is None and not any(own):
            line = setting_line("instruction", "Pick up the cube")
            raise UserError(f"This policy takes an instruction, and {self.subject.task_name} has none. Add {line}.")
        if isinstance(task, Recording):
            task.give_instructions(told)
        return Instruction(list(own), "library") if told is None else Instruction([told], "user")

    def _first_frames(self) -> tuple[Observation, Sequence[Recorded]]:
        """Two first observations, since one could hide that a policy takes no batch, and a recording's first steps."""
        task = self.task
        if isinstance(task, Recording):
            recorded = task.beginnings()
            return observation_rows(recorded[0][0][0], [0, 0]), recorded
        task.begin_evaluation(0, task.num_envs)
        return observation_rows(task.reset()["obs"], [0, task.num_envs - 1]), []

    def _ranges_in_doubt(self, inputs: dict[str, Reading], recorded: Sequence[Recorded]) -> list[str]:
        """The pictures of bytes in a recording, unless something shows that the policy takes bytes."""
        stated = self.subject.stated
        cameras = [
            one.camera
            for name, one in inputs.items()
            if recorded and one.camera and one.role != "labels" and one.origins["range"] != "user"
            if named(recorded[0][0][0])[name].dtype == torch.uint8 and not (name in stated and stated[name].dtype)
        ]
        if not cameras or (has_ability(self.agent, Agent) and takes_bytes(self.steady_agent, cameras, recorded)):
            return []
        return [camera.name for camera in cameras]

    def _with_doubts(self, inputs: dict[str, Reading]) -> dict[str, Reading]:
        return {**inputs, **{name: inputs[name].with_doubt("range", [0, 1]) for name in self._unknown_ranges}}

    def _success(self) -> Success | None:
        told = self.subject.told.success
        if not isinstance(self.task, EnvironmentTask):
            if told:
                warn("success has no effect here, since only a Gymnasium environment reports it step by step.")
            return None
        self.task.success_at = told or "last"
        return Success(self.task.success_at, "user" if told else "library")

    @property
    def played(self) -> Played | None:
        """What the policy is given in its environment. None on a recording."""
        if isinstance(self.task, Recording):
            return None
        space = self.task.observation_space
        layers = self.task.layers if isinstance(self.task, EnvironmentTask) else ()
        return Played(inputs_in(space, self.setup.pictures), layers)

    @property
    def provenance(self) -> Provenance:
        return self.subject.provenance(self.task, self.seed)

    def checked(self, methods: Sequence[Method] = (), left_out: Collection[str] = ()) -> list[Check]:
        """What was tested of the policy and its task. Gradients count only if a method needs them, or is `left_out`."""
        checks = [*self._policy_checks, *self.setup.checks(), what_is_kept(environments_of(self.task))]
        needs = {need for method in (*methods, *(METHODS[name] for name in left_out)) for need in method.needs}
        if isinstance(self.agent, ForeignAgent):
            checks += self.agent.map_checks(needs)
        return [*checks, *(self.task.checks if isinstance(self.task, Recording) else ())]

    def explaining(self, part: Part) -> Inspection:
        """A copy whose maps are of only that part of the action."""
        if part.is_whole:
            return self
        if not isinstance(self.agent, ForeignAgent):
            raise UserError("chunk_step and joint are for policy=, and a mask is of the whole action. Leave them out.")
        narrowed = copy.copy(self)
        narrowed.agent = agent = copy.copy(self.agent)
        agent.part = part.among(self.setup.action.joints)
        for of_the_whole in ("steady_agent", "map_cache"):
            vars(narrowed).pop(of_the_whole, None)
        return narrowed

    @cached_property
    def grids(self) -> dict[Camera, Grid]:
        """The pictures to be mapped, each with the cells that its maps are compared on."""
        cameras = {camera.name: camera for camera in self.setup.pictures}
        if not cameras:
            raise UserError(
                f"The observation, {self.task.observation_space}, holds no picture to explain. If one is flattened, "
                "give its shape, as in inputs.NAME={shape:[32,32,3]}."
            )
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
        self.check_the_time()
        later = int(np.random.SeedSequence([self.seed, first]).generate_state(1)[0]) if first else self.seed
        with seeded(later), ExitStack() as stack:
            if isinstance(self.task, Recording):
                return show(self.task, policy or Player(self.agent), range(first, first + episodes), watch, edit)
            seed = later
            if isinstance(self.task, Numbered):
                stack.callback(setattr, self.task, "first_episode", 0)
                self.task.first_episode = first
                seed = self.seed
            return play(self.task, policy or Player(self.agent), episodes, seed, watch, edit)

    def check_the_time(self) -> None:
        """Raises `OutOfTime` after the deadline."""
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def scores(self, episodes: int, agent: Agent | None = None, edit: Intervention | None = None) -> np.ndarray:
        """(episodes,): those of its own agent, or of another in its place."""
        return np.array([record["score"] for record in self.play(episodes, Player(agent or self.agent), None, edit)])

    def episodes_within(self, steps: int, least: int, most: int) -> int:
        """How many come to about that many steps."""
        return min(most, max(least, int(steps / self.episode_steps)))

    @cached_property
    def episode_steps(self) -> float:
        """What to expect of an episode, going by a few. Where one ends at a goal, a hampered agent's are far longer."""
        lengths = [self._mean_length(None)]
        with suppress(NotFinite):
            lengths.append(self._mean_length(blanking(*(camera.name for camera in self.grids))))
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
