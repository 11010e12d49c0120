"""The PhysX back end: SAPIEN's PhysX 5 on the CPU, and our CPU camera."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.camera.renderer import HandCamera
from isaac_maskppo.sim.physx.world import World, WorldBuilder
from isaac_maskppo.sim.props import PropsByEnv
from isaac_maskppo.sim.rotations import compose, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.settings import Placement, SimSettings
from isaac_maskppo.sim.simulator import Frame, SimState
from isaac_maskppo.sim.variation import Variation
from isaac_maskppo.utils.machine import check_memory, usable_cores

BYTES_PER_WORLD = 3_000_000


class PhysxSimulator:
    device = torch.device("cpu")

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        if not placement.headless:
            raise UserError("sim=physx has no viewer. Use headless=True with capture_video=True, or sim=mujoco.")
        check_memory(num_envs * BYTES_PER_WORLD, self.device, "Lower num_envs.")
        builder = WorldBuilder(scene, settings)
        self._scene, self._worlds = scene, [World(builder, props) for props in scene.props or [()] * num_envs]
        self._variation = Variation.none(scene, num_envs)
        self._camera = HandCamera(scene, min(settings.num_threads or usable_cores(), num_envs))
        first = self._worlds[0]
        frames = [joint.pose_in_child for joint in first.joints]  # each turns about its x axis
        self._joint_frames = _from_sapien(np.array([[*frame.p, *frame.q] for frame in frames], np.float32))
        self._joint_links = [scene.robot_links.index(joint.child_link.name) for joint in first.joints]
        link, above_hand = first.links[scene.hand_body], []
        while link:
            above_hand.append(link.joint.name)
            link = link.parent
        self._moves_hand = torch.tensor([joint.name in above_hand for joint in first.joints])
        self._poses = _from_sapien(np.array([world.poses() for world in self._worlds]))

    def get_state(self) -> SimState:
        motions = zip(*(world.motion() for world in self._worlds))
        positions, speeds, velocities = (torch.from_numpy(np.array(part)) for part in motions)
        return SimState(positions, speeds, self._poses[:, self._scene.first_object_body :].clone(), velocities)

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        poses = torch.cat([state.object_pose[..., :3], state.object_pose[..., 3:].roll(1, -1)], -1)
        rows = zip(*(part.numpy() for part in state._replace(object_pose=poses)))
        for env, row in zip(env_ids.tolist(), rows):
            self._worlds[env].place(*row)
        self._poses[env_ids] = _from_sapien(np.array([self._worlds[env].poses() for env in env_ids.tolist()]))

    def set_props(self, props_by_env: PropsByEnv) -> None:
        for env, (world, props) in enumerate(zip(self._worlds, props_by_env)):
            if world.set_props(props):
                world.vary(float(self._variation.friction[env]), self._variation.masses[env].numpy())
        self._camera.set_props(props_by_env)

    def get_variation(self) -> Variation:
        return self._variation.copy()

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        if self._variation.put(env_ids, variation):
            for env, friction, masses in zip(env_ids.tolist(), variation.friction.tolist(), variation.masses.numpy()):
                self._worlds[env].vary(friction, masses)

    def advance(self, dof_targets: Tensor) -> None:
        for world, targets in zip(self._worlds, dof_targets.transpose(0, 1).tolist()):
            world.advance(targets)
        self._poses = _from_sapien(np.array([world.poses() for world in self._worlds]))

    def body_poses(self) -> Tensor:
        return self._poses.clone()

    def hand_jacobian(self) -> Tensor:
        frames = compose(self._poses[:, self._joint_links], self._joint_frames)
        axes = quat_rotate(frames[..., 3:], torch.tensor([1.0, 0.0, 0.0])) * self._moves_hand[:, None]  # hinges only
        levers = self._poses[:, self._scene.hand_body, None, :3] - frames[..., :3]
        return torch.cat([torch.linalg.cross(axes, levers), axes], -1).transpose(1, 2)

    def render(self) -> Frame:
        return self._camera.render(self._poses, self._variation)

    def close(self) -> None:
        """Its scenes go when it does."""


def _from_sapien(poses: np.ndarray) -> Tensor:
    return torch.from_numpy(poses[..., [0, 1, 2, 4, 5, 6, 3]]).contiguous()  # wxyz to xyzw
