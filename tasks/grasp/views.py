"""Pictures beside the hand camera's. They come from the CPU camera, so they are the same on every simulator."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.camera.renderer import Camera, prop_parts, scene_parts
from isaac_maskppo.sim.rotations import compose, look_at
from isaac_maskppo.sim.scene import FIRST_OBJECT, Lens, PropsByEnv, Scene
from isaac_maskppo.sim.simulator import Looks
from isaac_maskppo.utils.machine import usable_cores

OUTSIDE_LENS = Lens(size=512, fov=42.0)
FARTHEST_DEPTH = 1.0  # m


class Views:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._outside = Camera(scene_parts(scene), OUTSIDE_LENS, usable_cores())
        self._beside = Camera(scene_parts(scene), Lens(scene.lens.size, fov=55.0), usable_cores())
        self._everything = Camera(scene_parts(scene), scene.lens, usable_cores())
        labels = range(FIRST_OBJECT, FIRST_OBJECT + scene.object_count)
        self._alone = [Camera(scene_parts(scene, [label]), scene.lens, usable_cores()) for label in labels]
        self.set_props(scene.props)

    def set_props(self, props_by_env: PropsByEnv) -> None:
        for camera in (self._outside, self._beside, self._everything):
            camera.set_parts(prop_parts(self._scene, props_by_env))
        for index, camera in enumerate(self._alone):
            camera.set_parts(prop_parts(self._scene, props_by_env, only=index))

    def outside(self, body_poses: Tensor, looks: Looks | None = None, envs: Sequence[int] | None = None) -> Tensor:
        """(N, 512, 512, 3): the robot and tray as an onlooker sees them, in these environments or in all."""
        camera = look_at((0.7, -0.8, 0.85), (-0.08, 0.0, 0.24))
        return self._outside.render(body_poses, camera.expand(len(body_poses), 7), looks, envs).rgb

    def from_the_side(self, body_poses: Tensor, looks: Looks | None) -> Tensor:
        """(N, S, S, 3): the tray, from a fixed camera beside it."""
        camera = look_at((0.55, -0.45, 0.5), (0.0, 0.0, 0.08))
        return self._beside.render(body_poses, camera.expand(len(body_poses), 7), looks).rgb

    def depth(self, body_poses: Tensor, camera_shift: Tensor | None) -> Tensor:
        """(N, S, S, 1): metres along the hand camera's axis."""
        camera = compose(body_poses[:, self._scene.hand_body], body_poses.new_tensor(self._scene.camera_pose))
        camera = camera if camera_shift is None else compose(camera, camera_shift.to(camera))
        return self._everything.render(body_poses, camera).depth.clamp(max=FARTHEST_DEPTH)[..., None]

    def hidden_share(self, body_poses: Tensor, targets: Tensor, envs: np.ndarray | None = None) -> Tensor:
        """(N,): how much of the target's outline in the hand camera is behind something else."""
        camera = compose(body_poses[:, self._scene.hand_body], body_poses.new_tensor(self._scene.camera_pose))
        shares, envs = torch.zeros(len(targets)), np.arange(len(targets)) if envs is None else envs
        for target in targets.unique().tolist():
            rows = (targets == target).cpu()
            pictures = (
                view.render(body_poses[rows], camera[rows], envs=envs[rows.numpy()].tolist())
                for view in (self._everything, self._alone[target])
            )
            seen, whole = ((one.segmentation == FIRST_OBJECT + target).sum((1, 2)) for one in pictures)
            shares[rows] = 1 - seen / whole.clamp(min=1)
        return shares
