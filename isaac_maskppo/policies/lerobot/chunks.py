"""Plays a policy's chunks of actions as LeRobot does, with a queue and a history for each row of a batch."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import Memory, Observation, count_of, named, replaced


class Plans(NamedTuple):
    """All zeros begin an episode."""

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
        """Its history, with the newest last. An episode's first frame stands for those before it."""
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
        """One step later, with `obs` in its history."""
        if self.history == 1:
            return plans._replace(steps=plans.steps + 1)
        kept = self.frames(obs, plans)[1:]
        past = tuple(torch.stack([named(frame)[name].detach() for frame in kept], 1) for name in self.inputs)
        return plans._replace(steps=plans.steps + 1, past=past)

    def with_chunks(self, plans: Plans, rows: Tensor, chunks: Tensor) -> Plans:
        """`chunks` (len(rows), T, A) are new."""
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
