"""Where the objects are dropped, and which layouts are played. A layout depends only on its stream, seed and number."""

from __future__ import annotations

import math
from typing import Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.rotations import compose
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.tasks.grasp.scene import LAYOUT_HALF_WIDTH, START_HEIGHT

DROP_GAP = 0.005  # m between one object and the next above it
# Each kind of choice has its own random numbers, so that turning one on leaves the others as they are.
VARIATION_STREAM, TARGET_STREAM, OBJECT_STREAM, TARGET_PICTURE_STREAM, DELAY_STREAM, NOISE_STREAM = range(1, 7)
SPARING_STREAM, SAME_COLOUR_STREAM = 7, 8
TURNS = 4  # the tray is square, so a settled layout turned by a quarter is as likely as any other
SOLVED_WEIGHT = 0.15  # how often a layout is retried that has never failed, beside 1.15 for one that always has


class LayoutIds(NamedTuple):
    """Some layouts. Training never draws those that are `held_out`, whatever its seed."""

    numbers: Sequence[int]
    seed: int
    held_out: bool

    def keys(self, *purpose: int) -> list[np.random.SeedSequence]:
        return [np.random.SeedSequence(self.seed, spawn_key=(int(self.held_out), n, *purpose)) for n in self.numbers]

    def streams(self, *purpose: int) -> list[np.random.Generator]:
        return [np.random.default_rng(key) for key in self.keys(*purpose)]


class LayoutSchedule:
    """Environment i of N plays layouts first + i, first + i + N, and so on."""

    def __init__(self, num_envs: int, seed: int, held_out: bool, first: int) -> None:
        self.seed = seed
        self.held_out = held_out
        self.current = first + np.arange(num_envs)
        self._next = self.current.copy()

    def advance(self, envs: np.ndarray) -> np.ndarray:
        """Moves these environments on, and returns their new layouts' numbers."""
        self.current[envs] = self._next[envs]
        self._next[envs] += len(self._next)
        return self.current[envs]

    def ids(self, numbers: np.ndarray) -> LayoutIds:
        return LayoutIds(numbers.tolist(), self.seed, self.held_out)


def stack_height(scene: Scene) -> float:
    """Returns the height (m) of the scene's own objects, dropped one above another."""
    stack = sum(2 * prop.half_sizes[2] + DROP_GAP for prop in scene.shared_props)
    if stack > START_HEIGHT:
        raise UserError(
            f"Dropped one above another, the objects stand {stack:.2f} m high, and the hand waits at "
            f"{START_HEIGHT} m. Leave one out, as in '~task.objects.{next(iter(scene.objects))}'."
        )
    return float(stack)


def drop_poses(half_heights: np.ndarray, layouts: LayoutIds) -> Tensor:
    """Draws the poses (N, O, 7) from which objects of these half heights (N, O) are dropped."""
    count = half_heights.shape[1]
    poses = np.zeros((len(half_heights), count, 7), np.float32)
    for pose, halves, random in zip(poses, half_heights, layouts.streams()):
        pose[:, :2] = random.uniform(-LAYOUT_HALF_WIDTH, LAYOUT_HALF_WIDTH, (count, 2))
        yaw = random.uniform(-math.pi, math.pi, count)
        pose[:, 5], pose[:, 6] = np.sin(yaw / 2), np.cos(yaw / 2)
        order = random.permutation(count)
        half = halves[order]
        pose[order, 2] = np.cumsum(2 * half + DROP_GAP) - half
    return torch.from_numpy(poses)


class LayoutCache:
    """For `train.hurry`: a settled layout is kept, and serves four episodes, one in each of its four turns.

    With `retry`, the later three go mostly to the layouts that failed, in whichever environment. Held-out
    episodes never come here.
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
