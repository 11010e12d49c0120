"""The MuJoCo back end: `mujoco.batch.Batch` for physics and our CPU camera for images, both on every core."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch, SimulationError
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.camera.renderer import HandCamera
from isaac_maskppo.sim.mujoco.arrays import MujocoArrays
from isaac_maskppo.sim.mujoco.model import body_names, build_model
from isaac_maskppo.sim.mujoco.props import PropModels
from isaac_maskppo.sim.mujoco.viewer import MujocoViewer
from isaac_maskppo.sim.props import PropsByEnv
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.settings import Placement, SimSettings
from isaac_maskppo.sim.simulator import Frame, SimState, diverged
from isaac_maskppo.sim.variation import Variation
from isaac_maskppo.utils.machine import usable_cores

POSITIONS_ONLY = mujoco.mjtStage.mjSTAGE_POS


class MujocoSimulator(MujocoArrays):
    device = torch.device("cpu")

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        threads = min(settings.num_threads or usable_cores(), num_envs)
        if scene.props and not placement.headless:
            raise UserError("The viewer cannot show a pool's objects. Use capture_video=true or `maskppo explain`.")
        self._viewer = None if placement.headless else MujocoViewer(build_model(scene, settings, visuals=True))
        self._props = PropModels(scene, settings) if scene.props else None
        model = self._props.models[0] if self._props else build_model(scene, settings)
        self._scene, self._model, self._variation = scene, model, Variation.none(scene, num_envs)
        super().__init__(scene, model, self.device)
        self._camera = HandCamera(scene, threads)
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
        return self._camera.render(self.body_poses(), self._variation)

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()

    def _fields(self, *names: str) -> list[Tensor]:
        return [torch.tensor(getattr(self._batch, name)) for name in names]
