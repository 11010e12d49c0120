"""Swaps inputs for another episode's, and measures whether the agent takes any notice of them."""

from __future__ import annotations

from typing import Collection, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.observation import (
    Memory,
    Observation,
    memory_rows,
    named,
    observation_rows,
    replaced,
    spaces_by_name,
)
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.utils.random_numbers import Reservoir
from isaac_maskppo.vision.reading import Footage, are_same

DONORS, DONOR_STEPS = 16, 32  # episodes, and steps of each
SAMPLES, STEPS = 64, 32
MEGABYTES = 64  # for the donors, and again for the samples and steps. Large pictures make them fewer
LEAST_KEPT = 8


class Sample(NamedTuple):
    obs: Observation  # one row
    state: Memory | None  # what the agent remembered before it


class InputWatcher:
    """Watches undisturbed play. It keeps the starts of the first episodes, and samples of all frames and steps."""

    def __init__(self, space: spaces.Space, seed: int) -> None:
        size = sum(np.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in spaces_by_name(space).values())
        frames = max(LEAST_KEPT, int(MEGABYTES * 2**20 // size))
        self._donor_count = min(DONORS, frames // 2)
        self._donor_steps = min(DONOR_STEPS, frames // self._donor_count)
        self._episodes: dict[int, list[Observation]] = {}
        self._samples: Reservoir[Sample] = Reservoir(min(SAMPLES, max(LEAST_KEPT, frames // 2)), seed)
        self._steps: Reservoir[tuple[Observation, Observation]] = Reservoir(min(STEPS, frames // 4), seed)
        self._unusual: dict[str, tuple[float, Sample]] = {}  # by input: the frame where it is least like its first
        self._moving: set[str] = set()  # inputs that have changed within an episode
        self._before: Observation | None = None
        self._offsets = np.random.default_rng(seed)

    def __call__(self, moment: Moment) -> None:
        for env, (episode, time) in enumerate(zip(moment.episode.tolist(), moment.time.tolist())):
            if episode < 0:
                continue
            sample = Sample(observation_rows(moment.obs, [env]), memory_rows(moment.state, [env]))
            if episode < self._donor_count and time < self._donor_steps:
                self._episodes.setdefault(episode, []).append(sample.obs)
            if self._samples.wants_next():
                self._samples.keep(sample)
            if time and self._before is not None:
                self._note_step(observation_rows(self._before, [env]), sample.obs)
            self._note_if_unusual(sample)
        self._before = moment.obs

    @property
    def footage(self) -> Footage:
        samples = [*self._samples.items, *(sample for _, sample in self._unusual.values())]
        return Footage([sample.obs for sample in samples], self._steps.items, self._moving)

    def is_constant(self, name: str) -> bool:
        """Whether that input was the same in every frame that was watched."""
        return name not in self._unusual

    def differs_between_episodes(self, name: str) -> bool:
        """Whether another episode's input, step for step, is any change at all."""
        first, *others = self._episodes.values()
        pairs = (pair for other in others for pair in zip(first, other))
        return not all(are_same(named(one)[name], named(other)[name]) for one, other in pairs)

    def swapping(self, names: Collection[str], num_envs: int) -> Intervention:
        """Each episode gets those inputs from another of the donors, step for step while that lasts."""
        episode = torch.arange(num_envs) - num_envs
        offset = int(self._offsets.integers(1, max(2, len(self._episodes))))
        moved_on = torch.ones(num_envs, dtype=torch.bool)  # a waiting environment stays at time 0

        def intervene(obs: Observation, time: Tensor) -> Observation:
            episode[(time == 0) & moved_on] += num_envs
            moved_on[:] = (time > 0) | (max(map(len, self._episodes.values())) == 1)
            rows = []
            for number, step in zip(episode.tolist(), time.tolist()):
                donor = self._episodes[(number + offset) % len(self._episodes)]
                rows.append(named(donor[min(step, len(donor) - 1)]))
            return replaced(obs, {name: torch.cat([row[name] for row in rows]) for name in names})

        return intervene

    def influence(self, agent: Agent, name: str) -> float:
        """How far an output moves when that input is another frame's, as a share of how far it differs between frames.

        It is that of the output that moves most, so that one joint's units do not hide another's. The frame where the
        input is most unusual is always tried. An input that never changes is blanked instead, or filled with ones.
        """
        samples = self._samples.items + ([self._unusual[name][1]] if name in self._unusual else [])
        plain, swapped = [], []
        for (obs, state), (other, _) in zip(samples, [*samples[1:], samples[0]]):
            part = named(other)[name]
            if self.is_constant(name):
                part = torch.zeros_like(part) if part.cpu().numpy().any() else torch.ones_like(part)
            plain.append(agent.respond(obs, state).scores)
            swapped.append(agent.respond(replaced(obs, {name: part}), state).scores)
        usual = torch.cat(plain)
        spread, moved = ((one - usual).square().mean(0).sqrt() for one in (usual.roll(1, 0), torch.cat(swapped)))
        return float(torch.where(spread > 0, moved / spread, moved.sign()).max())

    def _note_step(self, before: Observation, after: Observation) -> None:
        moved = [name for name, part in named(before).items() if not are_same(part, named(after)[name])]
        self._moving.update(moved)
        if moved and self._steps.wants_next():
            self._steps.keep((before, after))

    def _note_if_unusual(self, sample: Sample) -> None:
        first = named(self._episodes[min(self._episodes)][0]) if self._episodes else {}
        for name, part in named(sample.obs).items():
            if name in first and not are_same(part, first[name]):
                every = 1 + part.numel() // 4096  # a sample of a picture's numbers will do
                one, other = (whole.flatten()[::every].float() for whole in (part, first[name]))
                distance = float((one - other).nan_to_num().abs().sum())
                if distance > self._unusual.get(name, (-1.0,))[0]:
                    self._unusual[name] = distance, sample
