"""One critic for each group of transitions, and a classifier for the groups' probabilities."""

from __future__ import annotations

import math
from typing import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.explain.statewise.explanation import Contrast, Explanation, Future, contrast
from isaac_maskppo.explain.statewise.transitions import Group, Transitions, check_ranges, find_partition, membership
from isaac_maskppo.utils.tree import Tree

NextValue = Callable[[Tensor], Tensor]
REMEMBERED, NEIGHBOURS, UNUSUAL = 2048, 200, 0.99  # for judging whether an action is far from the data


class Ensemble(nn.Module):
    """`count` independent perceptrons with two hidden layers: (count, B, inputs) to (count, B, outputs)."""

    def __init__(self, count: int, inputs: int, hidden: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        sizes = (inputs, hidden), (hidden, hidden), (hidden, outputs)

        def uniform(rows: int, columns: int, fan_in: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(count, rows, columns).uniform_(-1, 1, generator=generator) / fan_in**0.5)

        self.weights = nn.ParameterList(uniform(wide, wider, wide) for wide, wider in sizes)
        self.biases = nn.ParameterList(uniform(1, wider, wide) for wide, wider in sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            inputs = torch.baddbmm(bias, inputs.relu() if layer else inputs, weight)
        return inputs


class StateWiseCritics:
    """One critic for each of `groups`, of states (B, state_size) and actions (B, action_size), `hidden` units wide.

    A group is a predicate over `Transitions`, or `{field: value or [low, high]}`. They only read from the agent, and
    have their own random numbers, from `seed`, so they cannot change it.
    """

    def __init__(
        self, groups: Mapping[str, Group], state_size: int, action_size: int, hidden: int = 64, seed: int = 0
    ) -> None:
        self.groups, self.names = groups, list(groups)
        self.counts = [0] * len(groups)
        self.partition: list[int] = []
        self._sizes = {"state_size": state_size, "action_size": action_size, "hidden": hidden}
        self._generator = torch.Generator().manual_seed(seed)
        # The last network is the classifier. The others use their first output only.
        self.network = Ensemble(len(groups) + 1, state_size + action_size, hidden, len(groups), self._generator)
        self._optimiser = torch.optim.AdamW(self.network.parameters(), fused=True)
        self._seen: tuple[Tensor, Tensor] | None = None
        self._asked: tuple[Tensor, Tensor] | None = None  # the latest state, and the actions tried near it

    def observe(self, data: Transitions) -> None:
        """Sets the transitions that `update` draws from."""
        check_ranges(self.groups, list(data.info))
        if not len(data.reward):
            raise UserError("State-wise critics need at least one transition.")
        self._members, self._next_states = membership(self.groups, data).cpu(), data.next_state.detach()
        # The critics are small, and stay on the CPU. Next states stay where the agent is.
        self._data = data = data._replace(
            **{k: getattr(data, k).detach().cpu() for k in ("state", "action", "reward", "done")}
        )
        self._inputs = torch.cat([data.state, data.action], 1).float()
        counts = self._members.sum(0)
        self.counts, self.partition = counts.tolist(), find_partition(self._members)
        everything = torch.cat([self._members.T, torch.ones_like(self._members.T[:1])])
        self._pool = everything.nonzero()[:, 1]  # each network's rows, one network after another
        self._pool_sizes = everything.sum(1, keepdim=True)
        self._pool_starts = self._pool_sizes.cumsum(0) - self._pool_sizes
        self._has_data = (counts > 0).float()[:, None]
        kept = torch.linspace(0, len(data.reward) - 1, min(REMEMBERED, len(data.reward))).long()
        self._seen = data.state[kept].float(), data.action[kept].float()
        self._asked = None

    def update(
        self, next_value: NextValue, gamma: float, rate: float = 3e-3, batch: int = 64, weight_decay: float = 0.0
    ) -> None:
        """One step for every critic (equation 2). `next_value` is the agent's own: states (B, S) to values (B,).

        Each critic draws a full batch from its own group, however rare that is.
        """
        draws = (torch.rand(len(self._pool_sizes), batch, generator=self._generator) * self._pool_sizes).long()
        rows = self._pool[self._pool_starts + draws]
        data, own = self._data, rows[:-1]
        with torch.no_grad():
            values = next_value(self._next_states[own.flatten()]).cpu()
            if values.numel() != own.numel():
                raise UserError(f"The agent's value must be one number for each state, not {tuple(values.shape)}.")
            targets = data.reward[own] + gamma * values.view(own.shape) * (data.done[own] == 0)
        outputs = self.network(self._inputs[rows])
        critic_loss = ((outputs[:-1, :, 0] - targets).square() * self._has_data).sum()
        labels = self._members[rows[-1]].float()
        classifier_loss = nn.functional.binary_cross_entropy_with_logits(outputs[-1], labels, reduction="sum")
        self._optimiser.param_groups[0].update(lr=rate, weight_decay=weight_decay)
        self._optimiser.zero_grad()
        ((critic_loss + classifier_loss) / batch).backward()
        self._optimiser.step()

    def fit(
        self,
        data: Transitions,
        next_value: NextValue,
        gamma: float,
        steps: int = 2000,
        rate: float = 3e-3,
        batch: int = 128,
        weight_decay: float = 0.0,
    ) -> StateWiseCritics:
        """Takes `steps` of `update` on `data`, with a `rate` that falls to zero. Returns the critics themselves."""
        self.observe(data)
        with torch.enable_grad():
            for step in range(steps):
                self.update(next_value, gamma, rate * (1 - step / steps), batch, weight_decay)
        return self

    @torch.no_grad()
    def predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Q and probability, each (B, groups). An empty group's Q is NaN, and its probability 0."""
        inputs = torch.cat([states, actions], 1).float()
        outputs = self.network(inputs.expand(len(self.names) + 1, -1, -1))
        empty = torch.tensor(self.counts) == 0
        q, probability = outputs[:-1, :, 0].T.masked_fill(empty, math.nan), outputs[-1].sigmoid() * ~empty
        if self.partition:
            probability[:, self.partition] /= probability[:, self.partition].sum(1, keepdim=True)
        return q, probability

    def explain(self, state: Tensor, action: Tensor, agent_q: float | None = None) -> Explanation:
        """Each group's Q and probability in `state` (S,), beside the agent's own Q if that is given.

        `action` is (A,); or (n, A), for one choice that many actions amount to, and is then averaged over.
        """
        if self._seen is None:
            raise UserError("Fit the critics before asking them.")
        state = state.detach().cpu().flatten()
        actions = torch.as_tensor(action).detach().float().cpu().view(-1, self._sizes["action_size"])
        q, probability = (part.mean(0).tolist() for part in self.predict(state.expand(len(actions), -1), actions))
        futures = [
            Future(name, q[k] if count else None, probability[k] if count else None, count, k in self.partition)
            for k, (name, count) in enumerate(zip(self.names, self.counts))
        ]
        return Explanation(futures, agent_q, self._is_far_from_data(state, actions))

    def contrast(self, state: Tensor, action: Tensor, alternative: Tensor) -> Contrast:
        """Which groups make `alternative` (A,) better or worse than `action` (A,), in `state` (S,)."""
        return contrast(self.explain(state, action), self.explain(state, alternative))

    def state_dict(self) -> Tree:
        """Loads with `weights_only=True`. The groups' definitions are not in it, only their names."""
        learned = {"network": self.network.state_dict(), "optimiser": self._optimiser.state_dict()}
        found = {"names": self.names, "counts": self.counts, "partition": self.partition, "seen": self._seen}
        return {**learned, **found, "sizes": self._sizes, "random_state": self._generator.get_state()}

    @classmethod
    def from_state_dict(cls, saved: Tree, groups: Mapping[str, Group] | None = None) -> StateWiseCritics:
        """Pass the `groups` again to go on training."""
        names: Sequence[str] = saved["names"]
        if groups is not None and list(groups) != list(names):
            raise UserError(f"These critics were trained on the groups {', '.join(names)}. Keep those names.")
        critics = cls(groups or {name: {} for name in names}, **saved["sizes"])
        critics.network.load_state_dict(saved["network"])
        critics._optimiser.load_state_dict(saved["optimiser"])
        critics._generator.set_state(saved["random_state"])
        critics.counts, critics.partition, critics._seen = saved["counts"], saved["partition"], saved["seen"]
        return critics

    def _is_far_from_data(self, state: Tensor, actions: Tensor) -> bool:
        """Among the actions taken in the most similar states: is this one twice as isolated as nearly all are?"""
        if self._asked is None or not self._asked[0].equal(state):  # a page asks about one state dozens of times
            self._asked = state.clone(), self._tried_near(state)
        tried = self._asked[1]
        if len(tried) < 2:
            return True
        spacing = torch.cdist(tried, tried).fill_diagonal_(math.inf).amin(1).quantile(UNUSUAL)
        return bool(torch.cdist(actions, tried).amin(1).median() > 2 * spacing + 1e-3)

    def _tried_near(self, state: Tensor) -> Tensor:
        assert self._seen is not None
        states, actions = self._seen
        distances = ((states - state) / states.std(0, correction=0).clamp(min=1e-6)).square().sum(1)
        return actions[distances.argsort()[:NEIGHBOURS]]
