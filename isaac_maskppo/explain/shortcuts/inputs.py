"""Swaps one input for another episode's, and measures whether the agent takes any notice of it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.observation import Memory, Observation, memory_rows, named, observation_rows, replaced
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.utils.random_numbers import Reservoir
from isaac_maskppo.vision.channels import Footage

DONORS = 16
DONOR_STEPS = 32
SAMPLES = 64
STEPS = 32


class InputWatcher:
    """Watches undisturbed play. It keeps the starts of the first episodes, and samples of all frames and steps."""

    def __init__(self, seed: int) -> None:
        self._episodes: dict[int, list[Observation]] = {}
        self._samples: Reservoir[tuple[Observation, Memory | None]] = Reservoir(SAMPLES, seed)
        self._steps: Reservoir[tuple[Observation, Observation]] = Reservoir(STEPS, seed)  # in which something moved
        self._before: Observation | None = None
        self._donors = np.random.default_rng(seed)

    def __call__(self, moment: Moment) -> None:
        for env, (episode, time) in enumerate(zip(moment.episode.tolist(), moment.time.tolist())):
            if episode < 0:
                continue
            obs = observation_rows(moment.obs, [env])
            if episode < DONORS and time < DONOR_STEPS:
                self._episodes.setdefault(episode, []).append(obs)
            if self._samples.wants_next():
                self._samples.keep((obs, memory_rows(moment.state, [env])))
            if time and self._before is not None:
                before = observation_rows(self._before, [env])
                if _pictures_differ(before, obs) and self._steps.wants_next():
                    self._steps.keep((before, obs))
        self._before = moment.obs

    @property
    def footage(self) -> Footage:
        return Footage([obs for obs, _ in self._samples.items], self._steps.items)

    def swapping(self, name: str, num_envs: int) -> Intervention:
        """Each episode gets that input from another of the donors, step for step while that lasts."""
        episode = torch.arange(num_envs) - num_envs
        offset = int(self._donors.integers(1, max(2, len(self._episodes))))
        moved_on = torch.ones(num_envs, dtype=torch.bool)  # a waiting environment stays at time 0

        def intervene(obs: Observation, time: Tensor) -> Observation:
            episode[(time == 0) & moved_on] += num_envs
            moved_on[:] = (time > 0) | (max(map(len, self._episodes.values())) == 1)
            rows = []
            for number, step in zip(episode.tolist(), time.tolist()):
                donor = self._episodes[(number + offset) % len(self._episodes)]
                rows.append(named(donor[min(step, len(donor) - 1)])[name])
            return replaced(obs, {name: torch.cat(rows)})

        return intervene

    def is_constant(self, name: str) -> bool:
        first, *others = (named(obs)[name] for obs, _ in self._samples.items)
        return all(torch.equal(first, other) for other in others)

    def influence(self, agent: Agent, name: str) -> float:
        """How far the outputs move when that input is another frame's, as a share of how far they usually differ.

        One that never changes is blanked instead.
        """
        samples = self._samples.items
        is_constant = self.is_constant(name)
        plain, swapped = [], []
        for (obs, state), (other, _) in zip(samples, [*samples[1:], samples[0]]):
            plain.append(agent.respond(obs, state).scores)
            part = torch.zeros_like(named(obs)[name]) if is_constant else named(other)[name]
            swapped.append(agent.respond(replaced(obs, {name: part}), state).scores)
        usual = torch.cat(plain)
        spread = float((usual - usual.roll(1, 0)).norm(dim=1).mean())
        moved = float((torch.cat(swapped) - usual).norm(dim=1).mean())
        return moved / spread if spread else float(moved > 0)


def _pictures_differ(one: Observation, other: Observation) -> bool:
    return any(part.dim() > 2 and not torch.equal(part, named(other)[name]) for name, part in named(one).items())
