"""The CPU camera on the robot's hand, for the back ends that draw nothing themselves."""

from __future__ import annotations

import torch
from torch import Tensor

from isaac_maskppo.sim.camera.renderer import Camera, prop_parts, scene_parts
from isaac_maskppo.sim.props import PropsByEnv
from isaac_maskppo.sim.rotations import compose
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Frame
from isaac_maskppo.sim.variation import Variation


class HandCamera:
    def __init__(self, scene: Scene, threads: int) -> None:
        self._hand, self._mount = scene.hand_body, torch.tensor(scene.camera_pose)
        self._camera = Camera(scene_parts(scene), scene.lens, threads)
        self._scene = scene
        self.set_props(scene.props)

    def set_props(self, props_by_env: PropsByEnv) -> None:
        self._camera.set_parts(prop_parts(self._scene, props_by_env))

    def render(self, body_poses: Tensor, variation: Variation) -> Frame:
        body_poses = body_poses.cpu()
        poses = compose(compose(body_poses[:, self._hand], self._mount), variation.camera_shift.float())
        images = self._camera.render(body_poses, poses, variation.looks)
        return Frame(images.rgb, images.segmentation)
