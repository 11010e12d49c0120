"""Pictures beside the hand camera's. They come from the CPU camera, so they are the same on every simulator."""

from __future__ import annotations

import torch
from torch import Tensor

from isaac_maskppo.machine import usable_cores
from isaac_maskppo.sim.camera import Camera, scene_parts
from isaac_maskppo.sim.rotations import compose, look_at
from isaac_maskppo.sim.scene import FIRST_OBJECT, Lens, Scene
from isaac_maskppo.sim.variation import Looks

OUTSIDE_LENS = Lens(size=512, fov=42.0)
FARTHEST_DEPTH = 1.0  # m
PORTRAIT_EYE, PORTRAIT_REACH = (0.05, -0.12, 0.14), 0.09  # m: from there, an object this far from end to centre fits


class Views:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._outside = Camera(scene_parts(scene), OUTSIDE_LENS, usable_cores())
        self._beside = Camera(scene_parts(scene), Lens(scene.lens.size, fov=55.0), usable_cores())
        self._everything = Camera(scene_parts(scene), scene.lens, usable_cores())
        self._parts = [scene_parts(scene, [FIRST_OBJECT + index]) for index in range(len(scene.objects))]
        self._alone = [Camera(parts, scene.lens, usable_cores()) for parts in self._parts]

    def portraits(self) -> Tensor:
        """(O, S, S, 3): each object by itself. The camera steps back from a long one."""
        poses = torch.zeros(1, self._scene.first_object_body + len(self._scene.objects), 7)
        poses[..., 6] = 1
        pictures = []
        for parts, camera in zip(self._parts, self._alone):
            eye = look_at(PORTRAIT_EYE, (0.0, 0.0, 0.0))
            eye[:3] *= max(1.0, max(abs(part.visual.vertices).max() for part in parts) / PORTRAIT_REACH)
            pictures.append(camera.render(poses, eye[None]).rgb)
        return torch.cat(pictures)

    def outside(self, body_poses: Tensor, looks: Looks | None = None) -> Tensor:
        """(N, 512, 512, 3): the robot and tray as an onlooker sees them."""
        camera = look_at((0.7, -0.8, 0.85), (-0.08, 0.0, 0.24))
        return self._outside.render(body_poses, camera.expand(len(body_poses), 7), looks).rgb

    def from_the_side(self, body_poses: Tensor, looks: Looks | None) -> Tensor:
        """(N, S, S, 3): the tray, from a fixed camera beside it."""
        camera = look_at((0.55, -0.45, 0.5), (0.0, 0.0, 0.08))
        return self._beside.render(body_poses, camera.expand(len(body_poses), 7), looks).rgb

    def depth(self, body_poses: Tensor, camera_shift: Tensor | None) -> Tensor:
        """(N, S, S, 1): metres along the hand camera's axis."""
        camera = compose(body_poses[:, self._scene.hand_body], body_poses.new_tensor(self._scene.camera_pose))
        camera = camera if camera_shift is None else compose(camera, camera_shift.to(camera))
        return self._everything.render(body_poses, camera).depth.clamp(max=FARTHEST_DEPTH)[..., None]

    def hidden_share(self, body_poses: Tensor, targets: Tensor) -> Tensor:
        """(N,): how much of the target's outline in the hand camera is behind something else."""
        camera = compose(body_poses[:, self._scene.hand_body], body_poses.new_tensor(self._scene.camera_pose))
        shares = torch.zeros(len(targets))
        for target in targets.unique().tolist():
            rows = (targets == target).cpu()
            seen, whole = (
                (view.render(body_poses[rows], camera[rows]).segmentation == FIRST_OBJECT + target).sum((1, 2))
                for view in (self._everything, self._alone[target])
            )
            shares[rows] = 1 - seen / whole.clamp(min=1)
        return shares
