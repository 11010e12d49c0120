"""Swaps one input for another episode's, and measures whether the agent takes any notice of it."""

from __future__ import annotations

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.observation import Memory, Observation, memory_rows, named, observation_rows, replaced
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.sampling import Reservoir

DONORS, DONOR_STEPS, SAMPLES = 16, 32, 64


class InputSwapper:
    """Watches undisturbed play. It keeps the starts of the first episodes, and a sample of all frames."""

    def __init__(self, seed: int) -> None:
        self._episodes: dict[int, list[Observation]] = {}
        self._samples: Reservoir[tuple[Observation, Memory | None]] = Reservoir(SAMPLES, seed)

    def __call__(self, moment: Moment) -> None:
        for env, (episode, time) in enumerate(zip(moment.episode.tolist(), moment.time.tolist())):
            if 0 <= episode < DONORS and time < DONOR_STEPS:
                self._episodes.setdefault(episode, []).append(observation_rows(moment.obs, [env]))
            if episode >= 0 and self._samples.wants_next():
                self._samples.keep((observation_rows(moment.obs, [env]), memory_rows(moment.state, [env])))

    def swapping(self, name: str, num_envs: int) -> Intervention:
        """Each episode gets that input from the next donor along, step for step while that lasts."""
        episode = torch.arange(num_envs) - num_envs
        moved_on = torch.ones(num_envs, dtype=torch.bool)  # a waiting environment stays at time 0

        def intervene(obs: Observation, time: Tensor) -> Observation:
            episode[(time == 0) & moved_on] += num_envs
            moved_on[:] = (time > 0) | (max(map(len, self._episodes.values())) == 1)
            rows = []
            for number, step in zip(episode.tolist(), time.tolist()):
                donor = self._episodes[(number + 1) % len(self._episodes)]
                rows.append(named(donor[min(step, len(donor) - 1)])[name])
            return replaced(obs, {name: torch.cat(rows)})

        return intervene

    def is_constant(self, name: str) -> bool:
        first, *others = (named(obs)[name] for obs, _ in self._samples.items)
        return all(torch.equal(first, other) for other in others)

    def influence(self, agent: Agent, name: str) -> float:
        """How far the outputs move when that input is another frame's, as a share of how far they usually differ."""
        samples = self._samples.items
        plain, swapped = [], []
        for (obs, state), (other, _) in zip(samples, [*samples[1:], samples[0]]):
            plain.append(agent.respond(obs, state).scores)
            swapped.append(agent.respond(replaced(obs, {name: named(other)[name]}), state).scores)
        usual = torch.cat(plain)
        spread = float((usual - usual.roll(1, 0)).norm(dim=1).mean())
        return float((torch.cat(swapped) - usual).norm(dim=1).mean()) / spread if spread else 0.0
