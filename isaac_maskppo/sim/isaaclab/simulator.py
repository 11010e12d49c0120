"""The Isaac Lab back end: its scene, Newton's physics and its tiled camera. Every tensor stays on their device."""

from __future__ import annotations

import io
import logging
import math
import warnings
from contextlib import contextmanager, redirect_stdout
from typing import Callable, Iterator

import torch
import warp as wp
from isaaclab.scene import InteractiveScene
from isaaclab.sim import SimulationContext
from isaaclab_newton.physics import NewtonManager
from newton import JointType
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.isaaclab.scene import empty_scene_cfg, furnish, simulation_cfg
from isaac_maskppo.sim.mjwarp.overflows import Overflows
from isaac_maskppo.sim.scene import BACKGROUND, Scene
from isaac_maskppo.sim.simulator import Frame, Placement, SimSettings, SimState

SEGMENTATION = "semantic_segmentation"


class IsaacLabSimulator:
    def __init__(
        self,
        scene: Scene,
        settings: SimSettings,
        num_envs: int,
        placement: Placement,
        launch: Callable[[Scene], InteractiveScene] | None = None,
    ) -> None:
        """`launch` is for an Isaac Lab environment, which starts the simulation from its own configuration."""
        _check(scene, placement)
        self.device, self._dt = placement.sim_device, settings.dt
        self._lab = lab = launch(scene) if launch else _launch(scene, settings, num_envs, self.device)
        self._context, self._robot, self._camera = lab.sim, lab["robot"], lab["camera"]
        self._objects = [lab[f"object_{index}"] for index in range(scene.object_count)]
        self._origins = lab.env_origins[:, None].float()
        links, joints = self._robot.body_names, self._robot.joint_names
        if joints != [dof.name for dof in scene.robot.dofs]:
            self.close()
            raise UserError(f"List the joints in {scene.robot.urdf} as Isaac Lab does: {joints}.")
        self._links = torch.tensor([links.index(link) for link in scene.robot_links], device=self.device)
        self._hand_row = links.index(scene.robot.hand) - 1  # of the Jacobian, where the base has none
        self._fixture = torch.tensor([0.0, 0, 0, 0, 0, 0, 1], device=self.device).expand(num_envs, 1, 7)
        self._solver = NewtonManager._solver  # Isaac Lab has no public way to its overflow flags
        self._solver.mjw_model.opt.warn_overflow = False  # `Overflows` raises instead
        self._overflows = Overflows(settings.mjwarp, self.device)
        # Newton reads no angular damping from USD, and its MuJoCo Warp damps all six axes of a free joint alike.
        self._spins, self._spin_kept = _spin_dofs(), math.exp(-scene.angular_damping * settings.dt)
        tags = {int(number): one["class"] for number, one in self._camera.data.info[SEGMENTATION]["idToLabels"].items()}
        labels = [int(tags[number]) if tags[number].isdigit() else BACKGROUND for number in range(len(tags))]
        self._labels = torch.tensor(labels, dtype=torch.uint8, device=self.device)

    def get_state(self) -> SimState:
        angles, speeds = self._robot.data.joint_pos.torch.clone(), self._robot.data.joint_vel.torch.clone()
        velocities = torch.stack([item.data.root_link_vel_w.torch for item in self._objects], 1)
        return SimState(angles, speeds, self._object_poses(), velocities)

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        self._robot.write_joint_position_to_sim_index(position=state.dof_pos.contiguous(), env_ids=env_ids)
        self._robot.write_joint_velocity_to_sim_index(velocity=state.dof_vel.contiguous(), env_ids=env_ids)
        poses = state.object_pose.clone()
        poses[..., :3] += self._origins[env_ids]
        for item, pose, velocity in zip(self._objects, poses.unbind(1), state.object_vel.unbind(1)):
            item.write_root_link_pose_to_sim_index(root_pose=pose.contiguous(), env_ids=env_ids)
            item.write_root_link_velocity_to_sim_index(root_velocity=velocity.contiguous(), env_ids=env_ids)
        self._context.forward()

    def advance(self, dof_targets: Tensor) -> None:
        for targets in dof_targets.contiguous():
            self._robot.set_joint_position_target_index(target=targets)
            self._robot.write_data_to_sim()
            wp.to_torch(NewtonManager.get_state_0().joint_qd)[self._spins] *= self._spin_kept
            self._context.step(render=False)
        self._lab.update(self._dt * len(dof_targets))
        self._overflows.check(self._solver.mjw_data)
        if self._context.is_rendering:  # an Isaac Lab environment's visualizer
            self._context.render()

    def body_poses(self) -> Tensor:
        links = self._robot.data.body_link_pose_w.torch.index_select(1, self._links)
        links[..., :3] -= self._origins
        return torch.cat([links, self._fixture, self._object_poses()], 1)

    def hand_jacobian(self) -> Tensor:
        return self._robot.data.body_link_jacobian_w.torch[:, self._hand_row].clone()

    def render(self) -> Frame:
        self._camera.reset()  # or a picture from before `set_state` would count as fresh
        pictures = self._camera.data.output
        labels = self._labels[pictures[SEGMENTATION].torch[..., 0].long()]
        return Frame(pictures["rgb"].torch.clone(memory_format=torch.contiguous_format), labels)

    def close(self) -> None:
        if SimulationContext.instance() is self._context:
            self._context.stop()
            self._context.clear_instance()

    def _object_poses(self) -> Tensor:
        poses = torch.stack([item.data.root_link_pose_w.torch for item in self._objects], 1)
        poses[..., :3] -= self._origins
        return poses


def _check(scene: Scene, placement: Placement) -> None:
    if scene.props:
        raise UserError("On Isaac Lab every environment has the same objects. For a pool of them, use sim=mujoco.")
    if not placement.headless:
        raise UserError("sim=isaaclab opens no viewer. Use capture_video=True, or `isaaclab play` with a visualizer.")
    if SimulationContext.instance() is not None:
        raise UserError("Isaac Lab allows one simulation at a time in a process. Close the other task first.")


def _launch(scene: Scene, settings: SimSettings, num_envs: int, device: torch.device) -> InteractiveScene:
    cfg = empty_scene_cfg(num_envs)
    furnish(cfg, scene)
    with _quietly():
        context = SimulationContext(simulation_cfg(settings, str(device)))
        lab = InteractiveScene(cfg)
        context.reset()
    return lab


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides Isaac Lab's timings, and its notes on a fixed base and on cylinders' contacts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _spin_dofs() -> Tensor:
    """Where Newton's state has the objects' angular velocities."""
    model = NewtonManager.get_model()
    firsts = wp.to_torch(model.joint_qd_start)[:-1][wp.to_torch(model.joint_type) == int(JointType.FREE)]
    return torch.cat([firsts + axis for axis in (3, 4, 5)]).long()
