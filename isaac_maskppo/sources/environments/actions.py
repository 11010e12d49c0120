"""Actions of any space as rows of one tensor, and the baselines that stand still or act at random."""

from __future__ import annotations

import copy
import math
from typing import Callable, Iterable, Mapping

import numpy as np
import torch
from gymnasium import spaces

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.utils.tree import WHOLE, leaves_of, part_at


def packed(action: object, space: spaces.Space) -> np.ndarray:
    """One action of `space`, as a row."""
    leaves = leaves_of(space)
    if WHOLE in leaves:
        return np.asarray(action)
    return np.concatenate([np.ravel(np.asarray(part_at(action, path), np.float32)) for path in leaves])


def resting(space: spaces.Space) -> np.ndarray:
    """Zeros, or the first of each choice, as a row."""
    leaves = leaves_of(space)
    parts = {path: np.broadcast_to(getattr(leaf, "start", 0), leaf.shape or ()) for path, leaf in leaves.items()}
    return packed(parts.get(WHOLE, parts), space)


def unpacked(rows: np.ndarray, count: int, space: spaces.Space) -> Mapping[str, np.ndarray]:
    """Splits `count` rows into the action's parts by their paths, checked, clipped, and in each part's own type."""
    leaves = leaves_of(space)
    widths = [math.prod(leaf.shape or ()) for leaf in leaves.values()]
    if rows.size != count * sum(widths):
        raise UserError(f"The policy gave actions of shape {rows.shape[1:]}, and the environment takes {space}.")
    if not np.isfinite(rows).all():
        raise NotFinite("An action is not a finite number: the policy has diverged.")
    pieces = np.split(rows.reshape(count, -1), np.cumsum(widths)[:-1], 1)
    return {path: _fitted(piece, leaf) for (path, leaf), piece in zip(leaves.items(), pieces)}


def as_played(action: np.ndarray, space: spaces.Space) -> np.ndarray:
    """A task clips an action to its bounds, and drops the fraction if it takes whole numbers."""
    if not isinstance(space, spaces.Box):
        return action
    clipped = action.clip(space.low.reshape(action.shape), space.high.reshape(action.shape))
    return clipped.astype(action.dtype if space.low.dtype.kind == "f" else space.dtype)


def _fitted(rows: np.ndarray, space: spaces.Space) -> np.ndarray:
    actions = rows.reshape(len(rows), *(space.shape or ()))
    if isinstance(space, spaces.Discrete) and not space.start <= actions.min() <= actions.max() < space.start + space.n:
        raise UserError(f"The policy chose an action outside the environment's {space}.")
    if isinstance(space, spaces.Box):
        actions = actions.clip(space.low, space.high)
    return actions.astype(space.dtype)


class Still:
    def __init__(self, task: Task) -> None:
        self._task = task

    def act(self, obs: Observation) -> PolicyOutput:
        return PolicyOutput(torch.from_numpy(np.array([resting(self._task.action_space)] * self._task.num_envs)))

    def reset(self, done: torch.Tensor | None = None) -> None:
        """It remembers nothing."""


class Random(Still):
    """Its actions depend on the episode and the step, so not on the number of environments."""

    def __init__(self, task: Task, seed: int, moments: Callable[[], Iterable[tuple[int, int]]]) -> None:
        """`moments` gives each environment's episode and step."""
        super().__init__(task)
        self._seed = seed
        self._moments = moments
        self._space = copy.deepcopy(task.action_space)

    def act(self, obs: Observation) -> PolicyOutput:
        actions = []
        for moment in self._moments():
            self._space.seed(int(np.random.SeedSequence([self._seed, *moment]).generate_state(1)[0]))
            actions.append(packed(self._space.sample(), self._space))
        return PolicyOutput(torch.from_numpy(np.array(actions)))
