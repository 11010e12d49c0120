"""Between MuJoCo's arrays and the `Simulator` protocol's tensors, on any device."""

from __future__ import annotations

from abc import ABC, abstractmethod

import mujoco
import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.mujoco.model import body_names
from isaac_maskppo.sim.rotations import quat_conjugate, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import SimState


class MujocoArrays(ABC):
    """The part of a `Simulator` that is the same wherever MuJoCo's arrays are kept."""

    def __init__(self, scene: Scene, model: mujoco.MjModel, device: torch.device) -> None:
        bodies = [model.body(name).id for name in body_names(scene)]
        self._dofs, self._hand = len(scene.robot.dofs), bodies[scene.hand_body]
        self._bodies = torch.tensor(bodies, device=device)
        self._moves_hand = torch.from_numpy(_joints_above(model, self._hand)[: self._dofs]).to(device)

    @abstractmethod
    def _fields(self, *names: str) -> list[Tensor]:
        """Batches of the `MjData` fields with these names."""

    def get_state(self) -> SimState:
        qpos, qvel = (part.to(torch.float32, copy=True) for part in self._fields("qpos", "qvel"))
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

    def body_poses(self) -> Tensor:
        xpos, xquat = self._fields("xpos", "xquat")
        return torch.cat([xpos, xquat.roll(-1, -1)], -1).float().index_select(1, self._bodies)

    def hand_jacobian(self) -> Tensor:
        xpos, xanchor, xaxis = self._fields("xpos", "xanchor", "xaxis")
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
