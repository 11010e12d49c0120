"""The Isaac Gym back end, on Preview 4's tensor API. Tested against a double: it has not run on the real one."""

from __future__ import annotations

from isaacgym import gymapi  # isort: skip  (before torch)

from typing import ClassVar

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.sim.isaacgym.scene import ROBOT_ACTOR, SEE_DOCTOR, create_environments, create_sim
from isaac_maskppo.sim.rotations import quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Frame, Placement, SimSettings, SimState
from isaac_maskppo.sim.urdf import read_urdf

try:
    from isaacgym import gymtorch  # compiles itself the first time
except (ImportError, RuntimeError, OSError) as error:
    raise UserError(
        f"Isaac Gym's gymtorch did not compile: {str(error).strip().splitlines()[0][:200]}. It needs ninja and a C++ "
        "compiler; with both installed, delete ~/.cache/torch_extensions and try again."
    ) from None


class IsaacGymSimulator:
    begun: ClassVar[bool] = False

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        if IsaacGymSimulator.begun:
            raise UserError(
                "Isaac Gym allows one simulation in a process, even after it is closed. Reuse the first task, start "
                "another process, or use sim=mujoco."
            )
        self.device = placement.sim_device if settings.use_gpu_pipeline else torch.device("cpu")
        self._gym = gym = gymapi.acquire_gym()
        self._sim = sim = create_sim(gym, scene, settings, placement)
        IsaacGymSimulator.begun, self._viewer = True, None
        try:
            self._envs = envs = create_environments(gym, sim, scene, num_envs)
            self._colour, self._labels = map(self._wrap_images, (gymapi.IMAGE_COLOR, gymapi.IMAGE_SEGMENTATION))
            if not gym.prepare_sim(sim):
                environments = counted(num_envs, "environment")
                raise UserError(f"Isaac Gym could not prepare {environments}. Lower num_envs. {SEE_DOCTOR}")
            if not placement.headless:
                self._open_viewer()
        except UserError:
            self.close()
            raise
        # Rows are position, quaternion (xyzw, like ours), linear and angular velocity, in each environment's frame.
        self._roots = gymtorch.wrap_tensor(gym.acquire_actor_root_state_tensor(sim))
        self._bodies = gymtorch.wrap_tensor(gym.acquire_rigid_body_state_tensor(sim))
        self._dofs = gymtorch.wrap_tensor(gym.acquire_dof_state_tensor(sim)).view(num_envs, -1, 2)
        self._jacobians = gymtorch.wrap_tensor(gym.acquire_jacobian_tensor(sim, ROBOT_ACTOR))
        self._robots = torch.tensor([env.robot for env in envs], device=self.device)
        self._objects = torch.tensor([env.objects for env in envs], device=self.device)
        self._body_rows = torch.tensor([env.bodies for env in envs], device=self.device)
        self._hand_row = envs[0].bodies[scene.hand_body] - 1  # the robot is the first actor, and its base has no row
        self._hand_bodies = self._body_rows[:, scene.hand_body]
        centre = read_urdf(scene.robot.urdf).centres.get(scene.robot.hand, (0.0, 0.0, 0.0))
        self._hand_centre = torch.tensor(centre, device=self.device)
        self._targets = torch.zeros(self._dofs.shape[:2], device=self.device)
        self._refresh()

    def get_state(self) -> SimState:
        objects = self._roots[self._objects]
        return SimState(self._dofs[..., 0].clone(), self._dofs[..., 1].clone(), objects[..., :7], objects[..., 7:])

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        self._dofs[env_ids] = torch.stack([state.dof_pos, state.dof_vel], -1)
        self._roots[self._objects[env_ids]] = torch.cat([state.object_pose, state.object_vel], -1)
        self._targets[env_ids] = state.dof_pos
        # Setters take the whole tensor, and int32 actor indices that must stay alive until the step.
        robots, objects = (actors[env_ids].flatten().to(torch.int32) for actors in (self._robots, self._objects))
        unwrap = gymtorch.unwrap_tensor
        self._gym.set_dof_state_tensor_indexed(self._sim, unwrap(self._dofs), unwrap(robots), len(robots))
        self._gym.set_actor_root_state_tensor_indexed(self._sim, unwrap(self._roots), unwrap(objects), len(objects))
        self._step()  # links, and with them the camera, move only in a step
        self._refresh()

    def advance(self, dof_targets: Tensor) -> None:
        for targets in dof_targets:
            self._targets.copy_(targets)
            self._step()
        self._refresh()

    def body_poses(self) -> Tensor:
        return self._bodies[self._body_rows, :7]

    def hand_jacobian(self) -> Tensor:
        """PhysX's gives the velocity of the centre of mass, from which the origin's differs by the spin."""
        linear, angular = self._jacobians[:, self._hand_row].split(3, 1)
        to_centre = quat_rotate(self._bodies[self._hand_bodies, 3:7], self._hand_centre)[:, :, None]
        return torch.cat([linear - torch.linalg.cross(angular, to_centre.expand_as(angular), dim=1), angular], 1)

    def render(self) -> Frame:
        self._gym.step_graphics(self._sim)
        self._gym.render_all_camera_sensors(self._sim)
        self._gym.start_access_image_tensors(self._sim)
        try:
            rgba, labels = torch.stack(self._colour), torch.stack(self._labels)
            if rgba.is_cuda:
                torch.cuda.synchronize(rgba.device)  # the copies must end before the renderer has its buffers back
        finally:
            self._gym.end_access_image_tensors(self._sim)
        return Frame(rgba[..., :3].contiguous().to(self.device), labels.to(self.device, torch.uint8))

    def close(self) -> None:
        self._close_viewer()
        if self._sim is not None:
            self._gym.destroy_sim(self._sim)
            self._sim = None

    def _step(self) -> None:
        self._gym.set_dof_position_target_tensor(self._sim, gymtorch.unwrap_tensor(self._targets))
        self._gym.simulate(self._sim)
        self._gym.fetch_results(self._sim, True)
        if self._viewer is not None:
            self._draw()

    def _refresh(self) -> None:
        self._gym.refresh_actor_root_state_tensor(self._sim)
        self._gym.refresh_rigid_body_state_tensor(self._sim)
        self._gym.refresh_dof_state_tensor(self._sim)
        self._gym.refresh_jacobian_tensors(self._sim)

    def _wrap_images(self, kind: object) -> list[Tensor]:
        buffers = [self._gym.get_camera_image_gpu_tensor(self._sim, env.handle, env.camera, kind) for env in self._envs]
        # A buffer that CUDA could not map has a descriptor all the same. It is wrapping that gives None.
        images = [None if buffer is None else gymtorch.wrap_tensor(buffer) for buffer in buffers]
        if any(image is None for image in images):
            raise UserError(
                "Isaac Gym could not share its camera images with CUDA. It draws on another GPU than it simulates on, "
                f"or that GPU is full: set graphics_device_id, or lower num_envs. {SEE_DOCTOR}"
            )
        return [image for image in images if image is not None]

    def _open_viewer(self) -> None:
        self._viewer = self._gym.create_viewer(self._sim, gymapi.CameraProperties())
        if self._viewer is None:
            raise UserError(
                "headless=False needs a display, and Isaac Gym's viewer would not open. Use headless=True, with "
                "capture_video=True to watch afterwards."
            )
        eye, point = gymapi.Vec3(0.9, -1.0, 1.0), gymapi.Vec3(-0.1, 0.0, 0.2)
        self._gym.viewer_camera_look_at(self._viewer, self._envs[0].handle, eye, point)

    def _draw(self) -> None:
        if self._gym.query_viewer_has_closed(self._viewer):
            self._close_viewer()  # the run goes on, at full speed
            return
        self._gym.step_graphics(self._sim)
        self._gym.draw_viewer(self._viewer, self._sim, False)
        self._gym.sync_frame_time(self._sim)

    def _close_viewer(self) -> None:
        if self._viewer is not None:
            self._gym.destroy_viewer(self._viewer)
            self._viewer = None
