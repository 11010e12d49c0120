"""Trains state-wise critics beside an agent that has a Q function, and asks them about its first move."""

from __future__ import annotations

import copy
from typing import Mapping, Protocol, Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from isaac_maskppo.contracts.task import Planning
from isaac_maskppo.explain.statewise.critics import StateWiseCritics
from isaac_maskppo.explain.statewise.explanation import Explanation
from isaac_maskppo.explain.statewise.transitions import Transitions, check_ranges
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.validation import Settings


class QAgent(Protocol):
    state_size: int
    action_size: int

    @property
    def target_actor(self) -> nn.Module: ...

    def q(self, states: Tensor, actions: Tensor) -> Tensor: ...

    def next_value(self, states: Tensor) -> Tensor: ...


class AlongsideSettings(Settings):
    enabled: bool
    groups: Tree
    own_targets: bool
    hidden: int = Field(ge=1, le=4096)
    batch_size: int = Field(ge=1, le=65536)
    every: int = Field(ge=1)  # updates of the agent for each of the critics


class Alongside:
    def __init__(
        self, section: Mapping[str, object], agent: QAgent, task: Planning, seed: int, saved: Tree | None = None
    ) -> None:
        settings = AlongsideSettings.of_section(section, "train.statewise")
        check_ranges(settings.groups, task.info_fields)
        self._settings, self._agent, self._task = settings, agent, task
        if saved:
            self.critics = StateWiseCritics.from_state_dict(saved, settings.groups)
        else:
            self.critics = StateWiseCritics(settings.groups, agent.state_size, agent.action_size, settings.hidden, seed)
        self._own_target = copy.deepcopy(self.critics.network) if settings.own_targets else None
        if saved and self._own_target and saved["own_target"]:
            self._own_target.load_state_dict(saved["own_target"])

    def observe(self, replay: Tree) -> None:
        self.critics.observe(Transitions(**replay))

    def update(self, step: int, gamma: float, rate: float, target_rate: float) -> None:
        if step % self._settings.every:
            return
        next_value = self._own_next_value if self._own_target else self._agent.next_value
        self.critics.update(next_value, gamma, rate, self._settings.batch_size)
        if self._own_target:
            for target, weight in zip(self._own_target.parameters(), self.critics.network.parameters()):
                target.data.lerp_(weight.data, target_rate * self._settings.every)

    def metrics(self) -> dict[str, float]:
        """About the best first move, for the report to follow through training."""
        found = explain_choice(self.critics, self._agent, self._task, self._task.benchmark_choice)
        figures = {f"intent/q/{one.name}": one.q for one in found.futures}
        figures.update({f"intent/probability/{one.name}": one.probability for one in found.futures})
        figures.update({"intent/agent_q": found.agent_q, "intent/weighted_q": found.weighted_q})
        return {name: value for name, value in figures.items() if value is not None}

    def state_dict(self) -> Tree:
        return {**self.critics.state_dict(), "own_target": self._own_target and self._own_target.state_dict()}

    def _own_next_value(self, states: Tensor) -> Tensor:
        """The ablation. Each critic then expects its own kind of transition to happen for ever."""
        assert self._own_target is not None
        inputs = torch.cat([states, self._agent.target_actor(states)], -1).unflatten(0, (len(self.critics.names), -1))
        return self._own_target(torch.cat([inputs, inputs[:1]]))[:-1, :, 0].flatten()


def explain_choice(critics: StateWiseCritics, agent: QAgent, task: Planning, choice: Sequence[float]) -> Explanation:
    """In the first state, averaged over the actions that amount to `choice`."""
    actions = task.actions_for(choice)
    state = task.first_observation()
    with torch.no_grad():
        return critics.explain(state, actions, float(agent.q(state.expand(len(actions), -1), actions).mean()))
