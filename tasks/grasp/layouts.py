"""Where the objects are dropped. A layout depends only on its stream, seed and number."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.tasks.grasp.scene import LAYOUT_HALF_WIDTH, START_HEIGHT

DROP_GAP = 0.005  # m between one object and the next above it
# Each kind of choice has its own random numbers, so that turning one on leaves the others as they are.
VARIATION_STREAM, TARGET_STREAM, OBJECT_STREAM, TARGET_PICTURE_STREAM, DELAY_STREAM, NOISE_STREAM = range(1, 7)
SPARING_STREAM, SAME_COLOUR_STREAM = 7, 8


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
    """Of the scene's own objects, dropped one above another (m)."""
    looks = [read_urdf(urdf).visuals for urdf in scene.objects.values()]
    stack = sum(2 * max(abs(part.vertices[:, 2]).max() for part in parts) + DROP_GAP for parts in looks)
    if stack > START_HEIGHT:
        raise UserError(
            f"Dropped one above another, the objects stand {stack:.2f} m high, and the hand waits at "
            f"{START_HEIGHT} m. Leave one out, as in '~task.objects.{next(iter(scene.objects))}'."
        )
    return float(stack)


def drop_poses(half_heights: np.ndarray, layouts: LayoutIds) -> Tensor:
    """(N, O, 7), for objects of these half heights (N, O)."""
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


def draw_targets(candidates: Sequence[int], layouts: LayoutIds) -> np.ndarray:
    """(N,): the object that each of these layouts asks for."""
    return np.array(
        [candidates[int(key.generate_state(1)[0]) % len(candidates)] for key in layouts.keys(TARGET_STREAM)]
    )
