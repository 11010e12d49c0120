"""The pictures beside the hand camera's, and the space of observations that they can join.

They come from the CPU camera, so they are the same on every simulator.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.sim.camera.renderer import SceneCamera
from isaac_maskppo.sim.rotations import look_at
from isaac_maskppo.sim.scene import FIRST_OBJECT, Lens, PropsByEnv, Scene
from isaac_maskppo.sim.simulator import Variation
from isaac_maskppo.tasks.grasp.settings import SensorSettings
from isaac_maskppo.utils.machine import usable_cores

OUTSIDE_LENS = Lens(size=512, fov=42.0)
FARTHEST_DEPTH = 1.0  # m
JOINTS = 9  # seven in the arm, and two fingers


def observation_space(settings: SensorSettings) -> spaces.Dict:
    side = settings.size
    picture = spaces.Box(0, 255, (side, side, 3), np.uint8)
    optional: dict[str, spaces.Space] = {
        "depth": spaces.Box(0, FARTHEST_DEPTH, (side, side, 1), np.float32),
        "joints": spaces.Box(-np.inf, np.inf, (2 * JOINTS,), np.float32),
        "outside": picture,
    }
    chosen = {name: space for name, space in optional.items() if getattr(settings, name)}
    return spaces.Dict({"camera": picture, "target": picture, **chosen})


class Views:
    def __init__(self, scene: Scene) -> None:
        threads = usable_cores()
        self._outside = SceneCamera(scene, OUTSIDE_LENS, threads)
        self._beside = SceneCamera(scene, Lens(scene.lens.size, fov=55.0), threads)
        self._everything = SceneCamera(scene, scene.lens, threads)
        self._alone = [SceneCamera(scene, scene.lens, threads, only=index) for index in range(scene.object_count)]

    def set_props(self, props_by_env: PropsByEnv) -> None:
        for camera in (self._outside, self._beside, self._everything, *self._alone):
            camera.set_props(props_by_env)

    def outside(
        self, body_poses: Tensor, variation: Variation | None = None, envs: Sequence[int] | None = None
    ) -> Tensor:
        """(N, 512, 512, 3): the robot and tray as an onlooker sees them, in these environments or in all."""
        poses = look_at((0.7, -0.8, 0.85), (-0.08, 0.0, 0.24)).expand(len(body_poses), 7)
        return self._outside.render(body_poses, poses, variation.looks if variation else None, envs).rgb

    def from_the_side(self, body_poses: Tensor, variation: Variation | None) -> Tensor:
        """(N, S, S, 3): the tray, from a fixed camera beside it."""
        poses = look_at((0.55, -0.45, 0.5), (0.0, 0.0, 0.08)).expand(len(body_poses), 7)
        return self._beside.render(body_poses, poses, variation.looks if variation else None).rgb

    def depth(self, body_poses: Tensor, variation: Variation | None) -> Tensor:
        """(N, S, S, 1): metres along the hand camera's axis."""
        return self._everything.from_hand(body_poses, variation).depth.clamp(max=FARTHEST_DEPTH)[..., None]

    def hidden_share(self, body_poses: Tensor, targets: Tensor, envs: np.ndarray | None = None) -> Tensor:
        """(N,): how much of the target's outline in the hand camera is behind something else."""
        shares, envs = torch.zeros(len(targets)), np.arange(len(targets)) if envs is None else envs
        for target in targets.unique().tolist():
            rows = (targets == target).cpu()
            cameras = self._everything, self._alone[target]
            pictures = (camera.from_hand(body_poses[rows], envs=envs[rows.numpy()].tolist()) for camera in cameras)
            seen, whole = ((one.segmentation == FIRST_OBJECT + target).sum((1, 2)) for one in pictures)
            shares[rows] = 1 - seen / whole.clamp(min=1)
        return shares
