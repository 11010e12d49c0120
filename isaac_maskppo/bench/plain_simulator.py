"""The baseline for the environment: a loop of `mj_step` and `mujoco.Renderer`, behind the same task."""

from __future__ import annotations

import mujoco
import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.mujoco.model import HAND_CAMERA, build_model, geom_labels
from isaac_maskppo.sim.mujoco.simulator import MujocoArrays
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Frame, Placement, SimSettings, SimState


class PlainSimulator(MujocoArrays):
    """It draws what ours does, colour and segmentation, and is spared what ours does not: shadows and anti-aliasing."""

    device = torch.device("cpu")
    segments = True

    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        self._model = model = build_model(scene, settings, visuals=True)
        model.vis.quality.offsamples = 0
        model.vis.global_.offwidth = model.vis.global_.offheight = scene.lens.size
        self._renderer = mujoco.Renderer(model, scene.lens.size, scene.lens.size)
        super().__init__(scene, model, self.device)
        self._labels = geom_labels(scene, model)
        self._envs = [mujoco.MjData(model) for _ in range(num_envs)]

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        for env, qpos, qvel in zip(env_ids.tolist(), *self.qpos_and_qvel(state)):
            data = self._envs[env]
            data.qpos, data.qvel, data.qacc_warmstart = qpos.numpy(), qvel.numpy(), 0
            mujoco.mj_kinematics(self._model, data)

    def advance(self, dof_targets: Tensor) -> None:
        for data, controls in zip(self._envs, dof_targets.transpose(0, 1).numpy()):
            for control in controls:
                data.ctrl = control
                mujoco.mj_step(self._model, data)
            mujoco.mj_kinematics(self._model, data)

    def render(self) -> Frame:
        colours = torch.from_numpy(self._pictures())
        if not self.segments:
            return Frame(colours, torch.zeros(colours.shape[:3], dtype=torch.uint8))
        self._renderer.enable_segmentation_rendering()
        geoms = self._pictures()[..., 0]
        self._renderer.disable_segmentation_rendering()
        return Frame(colours, torch.from_numpy(self._labels[geoms]))

    def close(self) -> None:
        self._renderer.close()

    def _pictures(self) -> np.ndarray:
        pictures = []
        for data in self._envs:
            mujoco.mj_camlight(self._model, data)
            self._renderer.update_scene(data, HAND_CAMERA)
            pictures.append(self._renderer.render())
        return np.stack(pictures)

    def _fields(self, *names: str) -> list[Tensor]:
        return [torch.from_numpy(np.stack([getattr(data, name) for data in self._envs])) for name in names]
