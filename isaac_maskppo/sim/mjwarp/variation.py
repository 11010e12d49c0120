"""Props and randomisation on MuJoCo Warp: each world has its own row of these fields of the model."""

from __future__ import annotations

from typing import Sequence

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.mujoco.model import HAND_CAMERA, LENS_TO_MUJOCO, body_names
from isaac_maskppo.sim.rotations import compose, quat_mul
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.variation import Variation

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


def set_props(warp_model: mjw.Model, models: Sequence[mujoco.MjModel], scene: Scene) -> None:
    """Gives each world the shapes of its own model. `warp_model` holds their hulls last, world after world."""
    hulls = scene.object_count * scene.most_hulls
    for name in OF_PROPS:
        rows, field = np.stack([getattr(model, name) for model in models]), wp.to_torch(getattr(warp_model, name))
        if name == "geom_dataid":
            rows[:, -hulls:] += hulls * np.arange(len(models))[:, None]
        field.copy_(torch.from_numpy(rows).view_as(field))


def vary(
    warp_model: mjw.Model, models: Sequence[mujoco.MjModel], scene: Scene, env_ids: Tensor, variation: Variation
) -> None:
    """`models` has each environment's, or one for all. Writes in place, since the graphs hold these addresses."""
    own = [models[env] for env in env_ids.tolist()] if scene.props else models
    for name, rows in _field_rows(own, scene, variation).items():
        field = wp.to_torch(getattr(warp_model, name))
        field[send(env_ids, field.device)] = send(rows.float(), field.device)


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
