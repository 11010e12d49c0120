"""The MuJoCo back end: `mujoco.batch.Batch` for physics and our CPU camera for images, both on every core."""

from __future__ import annotations

import subprocess
import sys
import time
from abc import ABC, abstractmethod

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.camera.renderer import SceneCamera
from isaac_maskppo.sim.mujoco.model import PropModels, body_names, build_model
from isaac_maskppo.sim.rotations import quat_conjugate, quat_rotate
from isaac_maskppo.sim.scene import PropsByEnv, Scene
from isaac_maskppo.sim.simulator import Frame, Placement, SimSettings, SimState, Variation, diverged

# MuJoCo's viewer aborts the whole process when it gets no window, so a child process tries first.
OPEN_A_WINDOW = """
import glfw
glfw.ERROR_REPORTING = "raise"
glfw.init()
glfw.window_hint(glfw.VISIBLE, False)
glfw.create_window(16, 16, "", None, None)
"""
POSITIONS_ONLY = mujoco.mjtStage.mjSTAGE_POS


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


class MujocoViewer:
    """Shows the first environment in a window, at the speed of real time."""

    def __init__(self, model: mujoco.MjModel) -> None:
        trial = subprocess.run([sys.executable, "-c", OPEN_A_WINDOW], capture_output=True, text=True, check=False)
        if trial.returncode:
            reason = (trial.stderr.strip().splitlines() or ["no reason given"])[-1]
            raise UserError(
                f"headless=False needs a display with OpenGL, and no window would open ({reason}). "
                "Use headless=True, with capture_video=True to watch afterwards."
            )
        from mujoco import viewer

        self._model, self._data = model, mujoco.MjData(model)
        try:
            self._window = viewer.launch_passive(model, self._data, show_left_ui=False, show_right_ui=False)
        except RuntimeError as error:  # macOS wants its own launcher
            raise UserError(f"The viewer cannot open: {error}. Or use headless=True.") from error
        self._window.cam.lookat[:] = (-0.15, 0, 0.2)
        self._window.cam.distance, self._window.cam.azimuth, self._window.cam.elevation = 1.5, 140, -25

    def play(self, path: np.ndarray) -> None:
        """Shows `qpos` (K, nq) after each physics step. Once the window is closed, the run goes on at full speed."""
        start = time.monotonic()
        for step, qpos in enumerate(path, 1):
            if not self._window.is_running():
                return
            self._data.qpos[:] = qpos
            mujoco.mj_kinematics(self._model, self._data)
            self._window.sync()
            time.sleep(max(0.0, start + step * self._model.opt.timestep - time.monotonic()))

    def close(self) -> None:
        self._window.close()
        time.sleep(0.5)  # its thread must let go of OpenGL before the interpreter exits


class MujocoSimulator(MujocoArrays):
    device = torch.device("cpu")

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        threads = settings.threads_for(num_envs)
        if scene.props and not placement.headless:
            raise UserError("The viewer cannot show a pool's objects. Use capture_video=true or `maskppo explain`.")
        self._viewer = None if placement.headless else MujocoViewer(build_model(scene, settings, visuals=True))
        self._props = PropModels(scene, settings) if scene.props else None
        model = self._props.models[0] if self._props else build_model(scene, settings)
        self._scene, self._model, self._variation = scene, model, Variation.none(scene, num_envs)
        super().__init__(scene, model, self.device)
        self._camera = SceneCamera(scene, scene.lens, threads)
        self._batch = Batch(model, num_envs, threads)
        if self._props:
            self._batch.set_models(self._props.models)
        for field in ("xpos", "xquat", "xanchor", "xaxis"):
            self._batch.bind(field)
        self._batch.forward(stage=POSITIONS_ONLY)

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        ids = env_ids.numpy()
        if self._props and self._props.catch_up(self._variation):
            self._batch.set_models(self._props.models)
        self._batch.qpos[ids], self._batch.qvel[ids] = (part.numpy() for part in self.qpos_and_qvel(state))
        self._batch.qacc_warmstart[ids] = 0  # so that an episode does not depend on the one before
        self._batch.forward(np.sort(ids), stage=POSITIONS_ONLY)

    def set_props(self, props_by_env: PropsByEnv) -> None:
        assert self._props is not None
        self._props.props_by_env = props_by_env
        self._camera.set_props(props_by_env)

    def get_variation(self) -> Variation:
        return self._variation.copy()

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        if not self._variation.put(env_ids, variation) or self._props:
            return
        ids, model, batch = env_ids.numpy(), self._model, self._batch
        objects = [model.body(name).id for name in body_names(self._scene)[self._scene.first_object_body :]]
        factors = np.ones((len(ids), model.nbody))
        factors[:, objects] = variation.masses.numpy()
        batch.expand("geom_friction")[ids] = model.geom_friction * variation.friction.numpy()[:, None, None]
        batch.expand("body_mass")[ids] = model.body_mass * factors
        batch.expand("body_inertia")[ids] = model.body_inertia * factors[..., None]
        batch.expand("dof_damping")[ids] = model.dof_damping * factors[:, model.dof_bodyid]
        batch.set_const(np.sort(ids))

    def advance(self, dof_targets: Tensor) -> None:
        control = dof_targets.transpose(0, 1).double().contiguous().numpy()
        try:
            path = self._batch.rollout(len(dof_targets), control, record=("qpos",) if self._viewer else ())
            self._batch.forward(stage=POSITIONS_ONLY)
        except SimulationError as error:
            raise diverged(str(error)) from error
        # MuJoCo meets a bad number by restarting that simulation, and says so only in these counters.
        warned = np.flatnonzero(self._batch.warning.reshape(len(control), -1).any(1))
        if len(warned):
            raise diverged(f"MuJoCo flagged environment {warned[0]}")
        if self._viewer:
            self._viewer.play(path["qpos"][0])

    def render(self) -> Frame:
        return self._camera.from_hand(self.body_poses(), self._variation).frame

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()

    def _fields(self, *names: str) -> list[Tensor]:
        return [torch.tensor(getattr(self._batch, name)) for name in names]
