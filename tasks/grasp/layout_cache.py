"""For `train.hurry`: settled layouts are kept, and played again. Held-out episodes never come here."""

from __future__ import annotations

import math
from typing import Mapping

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.rotations import compose

TURNS = 4  # the tray is square, so a settled layout turned by a quarter is as likely as any other
SOLVED_WEIGHT = 0.15  # how often a layout is retried that has never failed, beside 1.15 for one that always has


class LayoutCache:
    """One settling serves four episodes, in its four turns.

    With `retry`, the later three go mostly to the layouts that failed, in whichever environment.
    """

    def __init__(self, num_envs: int, objects: int, device: torch.device) -> None:
        self.retry = False
        self._num_envs, self._device = num_envs, device
        self._poses = torch.zeros(num_envs, objects, 7, device=device)
        self._kept = np.full(num_envs, -1)  # the number of each environment's layout in `_poses`
        self._tally = torch.zeros(num_envs, 2, device=device)  # each kept layout's failures and episodes
        self._playing = torch.arange(num_envs, device=device)  # which of them each environment has

    def unturned(self, numbers: np.ndarray) -> np.ndarray:
        """The layouts of which these are turns. It depends on the number alone, so that a run resumes exactly."""
        return numbers - self._turns(numbers) * self._num_envs

    def holds(self, envs: np.ndarray, numbers: np.ndarray) -> bool:
        return bool((self._kept[envs] == self.unturned(numbers)).all())

    def keep(self, envs: np.ndarray, numbers: np.ndarray, settled: Tensor) -> None:
        rows = send(envs, self._device)
        self._kept[envs], self._poses[rows] = self.unturned(numbers), settled
        self._tally.index_fill_(0, rows, 0)

    def poses_for(self, envs: np.ndarray, numbers: np.ndarray) -> Tensor:
        """The objects' poses (len(envs), O, 7) for these episodes."""
        rows = chosen = send(envs, self._device)
        if self.retried(numbers).all():
            failures, episodes = self._tally.unbind(1)
            weights = failures / episodes.clamp(min=1) + SOLVED_WEIGHT
            shares = (2**24 * weights).long().cumsum(0)  # a GPU's cumsum is deterministic only for integers
            chosen = torch.searchsorted(shares / shares[-1], send((envs + 0.5) / self._num_envs, self._device).float())
        self._playing[rows] = chosen
        half_angles, turn = self._turns(numbers) * math.pi / TURNS, np.zeros((len(envs), 1, 7), np.float32)
        turn[:, 0, 5], turn[:, 0, 6] = np.sin(half_angles), np.cos(half_angles)
        return compose(send(turn, self._device), self._poses[chosen])

    def retried(self, numbers: np.ndarray) -> np.ndarray:
        """Which of these episodes are harder than the benchmark's, and so must stay out of the score."""
        return self.retry & (self._turns(numbers) > 0)

    def note(self, ended: Tensor, success: Tensor) -> None:
        self._tally.index_add_(0, self._playing, torch.stack([ended * (1 - success), ended], 1))

    def state_dict(self) -> dict[str, Tensor]:
        return {"kept": torch.tensor(self._kept), "poses": self._poses.clone(), "tally": self._tally.clone()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if state["poses"].shape == self._poses.shape:  # with other environments or objects, layouts are settled anew
            self._kept = state["kept"].numpy().copy()
            self._poses, self._tally = (state[key].to(self._device, copy=True) for key in ("poses", "tally"))

    def _turns(self, numbers: np.ndarray) -> np.ndarray:
        return numbers // self._num_envs % TURNS
