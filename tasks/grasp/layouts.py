"""Where the objects are dropped. A layout depends only on its stream, seed and number."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.errors import UserError
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.tasks.grasp.scene import LAYOUT_HALF_WIDTH, START_HEIGHT

DROP_GAP = 0.005  # m between one object and the next above it
TARGET_STREAM = 2  # keeps the choice of target apart from the layout, which is then the same for every task


class Layouts:
    def __init__(self, scene: Scene) -> None:
        looks = [read_urdf(urdf).visuals for urdf in scene.objects.values()]
        self._half_heights = np.array([max(abs(part.vertices[:, 2]).max() for part in parts) for parts in looks])
        self.stack_height = stack = float((2 * self._half_heights + DROP_GAP).sum())  # m
        if stack > START_HEIGHT:
            raise UserError(
                f"Dropped one above another, the objects stand {stack:.2f} m high, and the hand waits at "
                f"{START_HEIGHT} m. Leave one out, as in '~task.objects.{next(iter(scene.objects))}'."
            )

    def drop_poses(self, numbers: Sequence[int], seed: int, held_out: bool) -> Tensor:
        """(len(numbers), O, 7). Training never draws from the `held_out` stream, whatever its seed."""
        count = len(self._half_heights)
        poses = np.zeros((len(numbers), count, 7), np.float32)
        for pose, number in zip(poses, numbers):
            random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(held_out), number)))
            pose[:, :2] = random.uniform(-LAYOUT_HALF_WIDTH, LAYOUT_HALF_WIDTH, (count, 2))
            yaw = random.uniform(-math.pi, math.pi, count)
            pose[:, 5], pose[:, 6] = np.sin(yaw / 2), np.cos(yaw / 2)
            order = random.permutation(count)
            half = self._half_heights[order]
            pose[order, 2] = np.cumsum(2 * half + DROP_GAP) - half
        return torch.from_numpy(poses)


def draw_targets(candidates: Sequence[int], numbers: Sequence[int], seed: int, held_out: bool) -> np.ndarray:
    """(len(numbers),): the object that each of these layouts asks for."""
    keys = (np.random.SeedSequence(seed, spawn_key=(int(held_out), number, TARGET_STREAM)) for number in numbers)
    return np.array([candidates[int(key.generate_state(1)[0]) % len(candidates)] for key in keys])
