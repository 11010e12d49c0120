"""Between MuJoCo's arrays and the `Simulator` protocol's tensors, on any device."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.mujoco.model import body_names
from isaac_maskppo.sim.rotations import quat_conjugate, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import SimState


class MujocoArrays:
    """The arguments are batches of the `MjData` fields with the same names."""

    def __init__(self, scene: Scene, model: mujoco.MjModel, device: torch.device) -> None:
        bodies = [model.body(name).id for name in body_names(scene)]
        self._dofs, self._hand = len(scene.robot.dofs), bodies[scene.hand_body]
        self._bodies = torch.tensor(bodies, device=device)
        self._moves_hand = torch.from_numpy(_joints_above(model, self._hand)[: self._dofs]).to(device)

    def state(self, qpos: Tensor, qvel: Tensor) -> SimState:
        qpos, qvel = (part.to(torch.float32, copy=True) for part in (qpos, qvel))
        pose = qpos[:, self._dofs :].unflatten(1, (-1, 7))
        pose[..., 3:] = pose[..., 3:].roll(-1, -1)  # wxyz to xyzw
        velocity = qvel[:, self._dofs :].unflatten(1, (-1, 6))
        velocity[..., 3:] = quat_rotate(pose[..., 3:], velocity[..., 3:])  # MuJoCo's spin is in the body's frame
        return SimState(qpos[:, : self._dofs], qvel[:, : self._dofs], pose, velocity)

    def qpos_and_qvel(self, state: SimState) -> tuple[Tensor, Tensor]:
        position, quat = state.object_pose.split([3, 4], -1)
        spin = quat_rotate(quat_conjugate(quat), state.object_vel[..., 3:])
        pose, velocity = torch.cat([position, quat.roll(1, -1)], -1), torch.cat([state.object_vel[..., :3], spin], -1)
        return torch.cat([state.dof_pos, pose.flatten(1)], 1), torch.cat([state.dof_vel, velocity.flatten(1)], 1)

    def body_poses(self, xpos: Tensor, xquat: Tensor) -> Tensor:
        return torch.cat([xpos, xquat.roll(-1, -1)], -1).float().index_select(1, self._bodies)

    def hand_jacobian(self, xpos: Tensor, xanchor: Tensor, xaxis: Tensor) -> Tensor:
        axes = xaxis[:, : self._dofs].float() * self._moves_hand[:, None]  # hinges only
        levers = (xpos[:, self._hand, None] - xanchor[:, : self._dofs]).float()
        return torch.cat([torch.linalg.cross(axes, levers), axes], -1).transpose(1, 2)


def _joints_above(model: mujoco.MjModel, body: int) -> np.ndarray:
    """(njnt,) bool: the joints between the world and `body`."""
    chain = []
    while body:
        chain.append(body)
        body = model.body_parentid[body]
    return np.isin(model.jnt_bodyid, chain)
