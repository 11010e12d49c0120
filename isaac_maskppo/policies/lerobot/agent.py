"""A LeRobot policy as an agent. It plays as it is deployed, and is explained by the chunk that it would plan."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Callable, Mapping, NamedTuple, Sequence, cast

import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Attending, Response
from isaac_maskppo.contracts.checks import AS_DEPLOYED, REPEATABLE, Check, check
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import (
    Memory,
    Observation,
    count_of,
    memory_rows,
    named,
    observation_rows,
    replaced,
)
from isaac_maskppo.contracts.recording import ACTION
from isaac_maskppo.policies.format import PolicySpaces
from isaac_maskppo.policies.introspection.trial_frames import agree, batch_of, trial_frames
from isaac_maskppo.policies.lerobot.checkpoint import LeRobotPolicy
from isaac_maskppo.policies.lerobot.inputs import LeRobotInputs
from isaac_maskppo.policies.torch_agent import Anatomy, Caller, TorchAgent
from isaac_maskppo.utils.random_numbers import SameNoise, seeded

CELLS = 16  # along a picture's longer side
TRIAL_STEPS = 3  # that are played past the end of the first chunk


class Plans(NamedTuple):
    """What a policy that plans in chunks remembers. All zeros begin an episode."""

    steps: Tensor  # (N,) since then
    actions: Tensor  # (N, T, A): from the next step on, each summed over the chunks that hold it
    weights: Tensor  # (N, T, 1): of those sums
    past: tuple[Tensor, ...]  # for each input, (N, history - 1, ...) with the oldest first

    @property
    def memory(self) -> Memory:
        return self.steps, self.actions, self.weights, *self.past


class Chunking(NamedTuple):
    inputs: Sequence[str]  # the parts of the observation that it reads
    history: int  # the frames that a plan is made from
    plays: int  # the steps of a plan that are played
    ensembling: float | None  # ACT's coefficient, if it plans at every step and averages those plans

    def recalled(self, obs: Observation, state: Memory | None) -> Plans:
        if state is not None:
            return Plans(state[0], state[1], state[2], state[3:])
        count, parts = count_of(obs), [named(obs)[name].detach() for name in self.inputs]
        past = tuple(part.new_zeros(count, self.history - 1, *part.shape[1:]) for part in parts)
        return Plans(torch.zeros(count, dtype=torch.long), torch.zeros(count, 0, 0), torch.zeros(count, 0, 1), past)

    def frames(self, obs: Observation, plans: Plans) -> list[Observation]:
        """The frames that a plan is made from, the newest last. An episode's first stands for those before it."""
        frames = []
        for place in range(self.history - 1):
            earlier = {}
            for name, past in zip(self.inputs, plans.past):
                now = named(obs)[name]
                is_first = (plans.steps == 0).view(-1, *[1] * (now.dim() - 1)).to(now.device)
                earlier[name] = torch.where(is_first, now, past[:, place].to(now))
            frames.append(replaced(obs, earlier))
        return [*frames, obs]

    def seen(self, obs: Observation, plans: Plans) -> Plans:
        """The plans one step later, with `obs` in their history."""
        if self.history == 1:
            return plans._replace(steps=plans.steps + 1)
        kept = self.frames(obs, plans)[1:]
        past = tuple(torch.stack([named(frame)[name].detach() for frame in kept], 1) for name in self.inputs)
        return plans._replace(steps=plans.steps + 1, past=past)

    def with_chunks(self, plans: Plans, rows: Tensor, chunks: Tensor) -> Plans:
        """Adds new `chunks` (len(rows), T, A) to the plans of `rows`."""
        count, length = len(plans.steps), chunks.shape[1]
        if not plans.actions.numel():
            plans = plans._replace(actions=torch.zeros(count, *chunks.shape[1:]), weights=torch.zeros(count, length, 1))
        if self.ensembling is None:
            actions = plans.actions.index_copy(0, rows, chunks)
            return plans._replace(actions=actions, weights=torch.ones_like(plans.weights))
        earlier_chunks = torch.minimum(plans.steps[rows, None], torch.arange(length).flip(0))  # that hold each step
        weights = (-self.ensembling * earlier_chunks).exp()[..., None]
        actions = plans.actions.index_add(0, rows, weights * chunks)
        return plans._replace(actions=actions, weights=plans.weights.index_add(0, rows, weights))

    @staticmethod
    def popped(plans: Plans) -> tuple[Tensor, Plans]:
        """The next action (N, A), and what is left."""

        def later(part: Tensor) -> Tensor:
            return torch.cat([part[:, 1:], torch.zeros_like(part[:, :1])], 1)

        action = plans.actions[:, 0] / plans.weights[:, 0]
        return action, plans._replace(actions=later(plans.actions), weights=later(plans.weights))


class Planner(Caller):
    """Plans a new chunk. Its scores are as the network gives it: scaled, so that joints of any unit count alike."""

    def __init__(self, given: PolicySpaces, policy: LeRobotPolicy) -> None:
        super().__init__(given)
        config, space = policy.config, given.reader.space
        self.policy = policy
        self.inputs = LeRobotInputs(policy, given.observation_space, given.instruction)
        self.chunking = Chunking(
            [part for parts in self.inputs.parts.values() for part in parts],
            config.n_obs_steps,
            getattr(config, "n_action_steps", 1),
            getattr(config, "temporal_ensemble_coeff", None),
        )
        queues = getattr(policy.policy, "_queues", None) or {}  # one that queues frames stacks them, even a single one
        self._has_time_axis = config.n_obs_steps > 1 or any(name != ACTION for name in queues)
        width = config.action_feature.shape[0]
        in_use = policy.width_in_use(ACTION, width) or width
        self.shape = (in_use,) if space is None else space.shape or ()
        if not (space is None or isinstance(space, spaces.Box)) or math.prod(self.shape) not in (width, in_use):
            raise UserError(f"The policy's action is {width} continuous numbers, and this task takes {space}.")

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        frames = self.chunking.frames(obs, self.chunking.recalled(obs, state))
        *earlier, batch = (self.policy.pre(self.inputs.batch(frame)) for frame in frames)
        for name in batch.keys() & self.policy.config.input_features.keys() if self._has_time_axis else ():
            batch[name] = torch.stack([cast(Tensor, one[name]) for one in (*earlier, batch)], 1)
        batch.pop(ACTION, None)
        chunk = cast(Callable[[object], Tensor], module.predict_action_chunk)(batch)
        actions = self.as_actions(chunk.detach())
        return Response.moving(chunk[..., : math.prod(self.shape)])._replace(action=actions)

    def as_actions(self, scaled: Tensor) -> Tensor:
        return self.policy.post(scaled)[..., : math.prod(self.shape)].float().cpu()


class LeRobotAgent(TorchAgent):
    """Plays chunks as LeRobot does. A copy `with_seed` plans at every step, to compare variants of a frame."""

    def __init__(self, policy: LeRobotPolicy, given: PolicySpaces) -> None:
        self._planner = Planner(given, policy)
        super().__init__(policy.policy, self._planner)
        self._chunking = self._planner.chunking
        self.history = self._chunking.history
        self.plays = self._chunking.plays
        self.grids = {camera.name: Grid.over(camera.size, CELLS) for camera in self._planner.inputs.cameras.values()}

    @property
    def row_by_row(self) -> bool:
        return self.mixes_rows and self._seed is not None

    def steps_into_chunk(self, state: Memory | None, count: int) -> Tensor:
        return torch.zeros(count, dtype=torch.long) if state is None else state[0] % self.plays

    def remember(self, obs: Observation, state: Memory | None) -> Memory:
        return self._chunking.seen(obs, self._chunking.recalled(obs, state)).memory

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        if self._seed is not None:
            return self.answer(obs, state)
        plans = self._chunking.recalled(obs, state)
        rows = (plans.steps % self.plays == 0).nonzero().flatten()
        if len(rows):
            chunks = self.call(observation_rows(obs, rows), memory_rows(state, rows)).action
            plans = self._chunking.with_chunks(plans, rows, chunks)
        action, plans = self._chunking.popped(plans)
        return Response.moving(self._shaped(action), state=self._chunking.seen(obs, plans).memory)

    def lacks(self, ability: type) -> str | None:
        if ability is Attending and self._planner.policy.config.type != "act":
            return "only ACT's attention can be read"
        return super().lacks(ability)

    def attention(self, obs: Observation, state: Memory | None, camera: str) -> Tensor:
        """The attention of ACT's decoder to a camera's cells, averaged over the chunk's steps, heads and layers."""
        weights: list[Tensor] = []
        cells: list[torch.Size] = []  # of each camera, in the order of their tokens
        with ExitStack() as hooks:
            for layer in self.module.get_submodule("model.decoder.layers").children():
                crossing = layer.get_submodule("multihead_attn")
                hooks.enter_context(crossing.register_forward_hook(lambda _, given, found: weights.append(found[1])))
            projection = self.module.get_submodule("model.encoder_img_feat_input_proj")
            hooks.enter_context(projection.register_forward_hook(lambda _, given, found: cells.append(found.shape[2:])))
            self.with_seed(0).respond(obs, state)
        by_step = torch.stack(weights).mean(0)  # (N, steps, tokens)
        tokens = by_step.mean(1) if self.part.step is None else by_step[:, self.part.step]
        counts = [shape.numel() for shape in cells]
        place = [one.name for one in self._planner.inputs.cameras.values()].index(camera)
        return tokens[:, -sum(counts) :].split(counts, 1)[place].unflatten(1, cells[place])

    def tried_on(self, example: Observation) -> list[Check]:
        """Sets the agent up. It refuses a type of policy that it does not play as its own `select_action` does."""
        cameras = list(self._planner.inputs.cameras.values())
        frames = trial_frames(example, cameras)
        kind = self._planner.policy.config.type
        try:
            is_as_deployed = self._plays_as_itself(frames)
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
            is_as_deployed, kind = False, f"{kind} ({shortened(repr(error), 200)})"
        if not is_as_deployed:
            raise UserError(
                f"LeRobot policies of type {kind} are not supported: their predict_action_chunk() does not give "
                "what their select_action() plays. ACT, Diffusion Policy and SmolVLA are."
            )
        repeatability = self._made_repeatable(frames[:2])
        self.anatomy = Anatomy(self, frames, cameras, newest_only=self.history > 1)
        how = f"It plans from {self.history} frames" if self.history > 1 else "It plans from one frame"
        when = "at every step" if self.plays == 1 else f"every {self.plays} steps"
        return [
            check(AS_DEPLOYED, "holds", f"{how}, {when}. With its processors, that gave select_action()'s actions."),
            *self._planner.inputs.checks(),
            repeatability,
        ]

    def _at_once(self, obs: Observation, state: Memory | None) -> Response:
        with ExitStack() as stack:
            if self.samples:
                stack.enter_context(seeded(self._seed or 0))
                stack.enter_context(SameNoise(count_of(obs), self._seed or 0))
            response = self.call(obs, state)
        return self.part.of(response._replace(action=self._shaped(response.action[:, 0]), plan=response.action))

    def _shaped(self, action: Tensor) -> Tensor:
        return action.reshape(-1, *self._planner.shape)

    @torch.no_grad()
    def _plays_as_itself(self, frames: Sequence[Observation]) -> bool:
        policy, planner = self._planner.policy, self._planner
        episode = [frames[step % len(frames)] for step in range(self.plays + TRIAL_STEPS)]
        select_action = cast(Callable[[Mapping[str, object]], Tensor], policy.policy.select_action)
        reset = cast(Callable[[], None], policy.policy.reset)
        reset()
        with seeded(0):
            theirs = [planner.as_actions(select_action(policy.pre(planner.inputs.batch(obs)))) for obs in episode]
        reset()  # while its queues hold anything, it plans from those and not from what it is given
        ours, state = [], None
        with seeded(0):
            for obs in episode:
                response = self.respond(obs, state)
                ours.append(response.scores)
                state = response.state
        return agree(torch.cat(theirs), torch.cat(ours))

    @torch.no_grad()
    def _made_repeatable(self, frames: Sequence[Observation]) -> Check:
        with seeded(0):
            self.samples = not torch.equal(*(self.call(frames[0], None).scores for _ in range(2)))
        if not self.samples:
            return check(REPEATABLE, "holds", "It planned the same chunk twice from one frame.")
        steady = self.with_seed(0)
        alone = torch.cat([steady.respond(frame, None).scores for frame in frames])
        self.mixes_rows = not agree(alone, steady.respond(batch_of(frames), None).scores)
        return check(REPEATABLE, "repaired", "It samples, so its own sampler gives every variant of a frame one noise.")
