"""The MuJoCo Warp back end: its physics and its batch renderer, on one GPU. Torch shares their memory."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Callable, Iterator, Sequence

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.camera.rasteriser import SKY
from isaac_maskppo.sim.camera.renderer import SceneCamera
from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.mjwarp.overflows import Overflows
from isaac_maskppo.sim.mujoco.model import (
    HAND_CAMERA,
    LENS_TO_MUJOCO,
    VISUAL_GROUP,
    PropModels,
    body_names,
    build_model,
    geom_labels,
)
from isaac_maskppo.sim.mujoco.simulator import MujocoArrays, MujocoViewer
from isaac_maskppo.sim.rotations import compose, quat_mul
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Frame, Placement, SimSettings, SimState, Variation

# A free body's derived constants go with its mass or against it, so nothing needs MuJoCo's `set_const`.
POWER_OF_MASS = {
    "body_mass": 1,
    "body_subtreemass": 1,
    "body_inertia": 1,
    "body_invweight0": -1,
    "dof_damping": 1,
    "dof_invweight0": -1,
}
FIELDS = (
    *POWER_OF_MASS,
    "geom_friction",
    "geom_rgba",
    "cam_pos",
    "cam_quat",
    "light_dir",
    "light_ambient",
    "light_diffuse",
)
OF_PROPS = ("geom_dataid", "geom_size", "geom_aabb", "geom_rbound", "geom_pos", "geom_quat", "body_ipos", "body_iquat")


class MjwarpSimulator(MujocoArrays):
    def __init__(self, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement) -> None:
        self.device, self._size, self._limits = placement.sim_device, scene.lens.size, settings.mjwarp
        props = PropModels(scene, settings, faces=()) if scene.props else None
        model = props.with_every_hull() if props else build_model(scene, settings, visuals=True)
        self._models = props.models if props else [model]  # each environment's, or one for all
        self._cpu_camera = SceneCamera(scene, scene.lens, settings.threads_for(num_envs))
        self._scene, self._variation = scene, Variation.none(scene, num_envs)
        # The CPU camera draws these: Warp's renderer would shade them otherwise, and has one set of meshes.
        self._has_textures, self._has_prints = scene.has_textures, False
        self._overflows = Overflows(self._limits, self.device)
        self._viewer = None if placement.headless else MujocoViewer(model)
        super().__init__(scene, model, self.device)
        self._labels = torch.from_numpy(geom_labels(scene, model)).to(self.device)

        wp.config.log_level = wp.LOG_WARNING
        wp.init()
        if self.device.type == "cuda" and not (wp.is_cuda_available() and wp.is_conditional_graph_supported()):
            raise UserError(
                "Warp cannot use this GPU. From version 1.18, its wheels on PyPI need driver 580 and a Turing GPU or "
                "later. Update the driver, install Warp's +cu12 wheel (for CUDA 12.4 or later), or use sim=mujoco."
            )
        self._warp_device = wp.get_device(str(self.device))
        with self._in_warp():
            own_fields = (*FIELDS, *(OF_PROPS if props else ()))
            self._model = mjw.put_model(model, dict.fromkeys(own_fields, num_envs))
            if props:
                set_props(self._model, self._models, scene)
                self.set_variation(torch.arange(num_envs), self.get_variation())
            if torch.are_deterministic_algorithms_enabled():  # torch_deterministic
                self._model.opt.deterministic = mjw.DeterminismType.ALL
            self._model.opt.warn_overflow = 0  # `Overflows` raises instead
            self._data = mjw.make_data(
                model, num_envs, nconmax=self._limits.contacts_per_env, njmax=self._limits.constraints_per_env
            )
            self._place = self._graph(lambda: mjw.kinematics(self._model, self._data))
            self._step = self._graph(lambda: mjw.step(self._model, self._data))
            if not self._has_textures:
                self._context = self._render_context(model, num_envs)
                self._draw = self._graph(self._draw_now)
            mjw.reset_data(self._model, self._data)  # capturing a graph takes a real step first
            self._data.overflow.zero_()
            self._place()

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        qpos, qvel, warm_start = self._fields("qpos", "qvel", "qacc_warmstart")
        qpos[env_ids], qvel[env_ids] = self.qpos_and_qvel(state)
        warm_start.index_fill_(0, env_ids, 0)  # so that an episode does not depend on the one before
        with self._in_warp():
            self._place()

    def get_variation(self) -> Variation:
        return self._variation.copy()

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        """Writes into each world's row of the model in place, since the graphs hold these addresses."""
        self._variation.put(env_ids, variation)
        self._has_prints = bool(self._variation.prints[:, 2].any())
        models = [self._models[env] for env in env_ids.tolist()] if self._scene.props else self._models
        for name, rows in _field_rows(models, self._scene, variation).items():
            field = wp.to_torch(getattr(self._model, name))
            field[send(env_ids, field.device)] = send(rows.float(), field.device)

    def advance(self, dof_targets: Tensor) -> None:
        targets, path = dof_targets.contiguous(), []
        with self._in_warp():
            for step in targets:
                wp.copy(self._data.ctrl, wp.from_torch(step))
                self._step()
                if self._viewer:
                    path.append(self._data.qpos.numpy()[0].copy())
            self._place()
        self._overflows.check(self._data)
        if self._viewer:
            self._viewer.play(np.array(path))

    def render(self) -> Frame:
        if self._has_textures or self._has_prints:
            frame = self._cpu_camera.from_hand(self.body_poses(), self._variation).frame
            return Frame(*(send(part, self.device) for part in frame))
        with self._in_warp():
            self._draw()
        bgra = wp.to_torch(self._context.rgb_data).view(torch.uint8).view(-1, self._size, self._size, 4)
        geoms = wp.to_torch(self._context.seg_data)[..., 0].view(-1, self._size, self._size)
        return Frame(bgra[..., :3].flip(-1).contiguous(), self._labels[geoms])

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()

    def _fields(self, *names: str) -> list[Tensor]:
        return [wp.to_torch(getattr(self._data, name)) for name in names]

    def _render_context(self, model: mujoco.MjModel, num_envs: int) -> mjw.RenderContext:
        return mjw.create_render_context(
            model,
            num_envs,
            cam_res=(self._size, self._size),
            cam_active=[HAND_CAMERA],
            render_rgb=True,
            render_depth=False,
            render_seg=True,
            enabled_geom_groups=[VISUAL_GROUP],
            background_color=(*(channel / 255 for channel in SKY), 1.0),
            use_textures=False,
            enable_vertex_normals=False,  # flat shading, like the CPU camera's
            enable_specular=False,
        )

    def _draw_now(self) -> None:
        mjw.com_pos(self._model, self._data)
        mjw.camlight(self._model, self._data)
        mjw.refit_bvh(self._model, self._data, self._context)
        mjw.render(self._model, self._data, self._context)

    def _graph(self, work: Callable[[], None]) -> Callable[[], None]:
        """Captures `work` as a graph, since launching its hundreds of kernels costs more than running them."""
        work()  # compiles
        with wp.ScopedCapture() as capture:
            work()
        return lambda: wp.capture_launch(capture.graph)

    @contextmanager
    def _in_warp(self) -> Iterator[None]:
        """Warp has a CUDA stream of its own: it waits for torch's, and then torch's for it."""
        with wp.ScopedDevice(self._warp_device):
            if self.device.type != "cuda":
                yield
                return
            torchs, warps = torch.cuda.current_stream(self.device), wp.stream_to_torch(self._warp_device)
            warps.wait_stream(torchs)
            yield
            torchs.wait_stream(warps)


def set_props(warp_model: mjw.Model, models: Sequence[mujoco.MjModel], scene: Scene) -> None:
    """Gives each world the shapes of its own model. `warp_model` holds their hulls last, world after world."""
    hulls = scene.object_count * scene.most_hulls
    for name in OF_PROPS:
        rows, field = np.stack([getattr(model, name) for model in models]), wp.to_torch(getattr(warp_model, name))
        if name == "geom_dataid":
            rows[:, -hulls:] += hulls * np.arange(len(models))[:, None]
        field.copy_(torch.from_numpy(rows).view_as(field))


def _field_rows(models: Sequence[mujoco.MjModel], scene: Scene, variation: Variation) -> dict[str, Tensor]:
    model = models[0]
    count, bodies = len(variation.friction), [model.body(name).id for name in body_names(scene)]
    factors, tints = variation.masses.new_ones(count, model.nbody), variation.tints.new_zeros(count, model.nbody, 4)
    factors[:, bodies[scene.first_object_body :]], tints[:, bodies] = variation.masses, variation.tints
    rows = {}
    for name, power in POWER_OF_MASS.items():
        usual = torch.from_numpy(np.stack([getattr(one, name) for one in models]))
        own = factors[:, model.dof_bodyid] if name.startswith("dof") else factors
        rows[name] = usual * (own if usual.dim() == 2 else own[..., None]) ** power
    rows["geom_friction"] = torch.from_numpy(model.geom_friction) * variation.friction[:, None, None]

    colours, tints = torch.from_numpy(model.geom_rgba).double().repeat(count, 1, 1), tints[:, model.geom_bodyid]
    colours[..., :3] = torch.lerp(colours[..., :3], tints[..., :3], tints[..., 3:])
    assert model.ncam == model.nlight == 1 and model.camera(0).name == HAND_CAMERA
    mount = compose(torch.tensor(scene.camera_pose, dtype=torch.float64), variation.camera_shift)[:, None]
    towards, ambient, diffuse = variation.lights[:, None].split([3, 1, 1], -1)
    return {
        **rows,
        "geom_rgba": colours,
        "cam_pos": mount[..., :3],
        "cam_quat": quat_mul(mount[..., 3:], torch.from_numpy(LENS_TO_MUJOCO).roll(-1)).roll(1, -1),  # wxyz
        "light_dir": -towards,
        "light_ambient": ambient.expand(-1, -1, 3),
        "light_diffuse": diffuse.expand(-1, -1, 3),
    }
