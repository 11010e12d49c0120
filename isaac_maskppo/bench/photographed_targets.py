"""A grasper's success when the target's picture is another renderer's, on a real photograph.

`maskppo bench photographed_targets CHECKPOINT POOL PHOTOGRAPHS`, where the last two are folders. The episodes are the
1,000 of `maskppo eval`. MuJoCo's OpenGL renderer needs a display, or MUJOCO_GL=osmesa.
"""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import mujoco
import numpy as np
import torch
from PIL import Image

from isaac_maskppo.bench.subjects import grasping, network_policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.reports.tables import with_interval
from isaac_maskppo.sim.scene import Prop
from isaac_maskppo.utils.intervals import estimate

ENVS, ROUNDS, SEED = 50, 20, 42
SIZE = 128  # pixels
ELEVATIONS, DISTANCES = (-65, -25), (3.0, 4.5)  # degrees; in the object's half length
CROPS = 0.4, 1.0  # of a photograph's shorter side
FORMATS = (".jpg", ".jpeg", ".png")


class Studio:
    """One prop, under MuJoCo's own light, seen from any side."""

    def __init__(self, prop: Prop) -> None:
        spec = mujoco.MjSpec()
        spec.visual.quality.offsamples = 0  # or the outline is blended with black
        spec.worldbody.add_light(pos=(0.3, -0.3, 1), dir=(-0.3, 0.3, -1), castshadow=False)
        for name, visual in zip(map(str, range(len(prop.visuals))), prop.visuals):
            mesh = spec.add_mesh(name=name, uservert=visual.vertices.ravel(), userface=visual.faces.ravel())
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            material = spec.add_material(name=name, rgba=(1, 1, 1, 1) if visual.texture else (*visual.colour, 1))
            if visual.texture:
                mesh.usertexcoord = (visual.texture.uv * (1, -1) + (0, 1)).ravel()  # its rows count from the top
                height, width, _ = visual.texture.image.shape
                texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=width, height=height)
                texture.data = visual.texture.image.tobytes()
                material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, material=name)
        model, corners = spec.compile(), np.concatenate([visual.vertices for visual in prop.visuals])
        self._centre, self._reach = (corners.min(0) + corners.max(0)) / 2, np.ptp(corners, axis=0).max() / 2
        self._data, self._renderer = mujoco.MjData(model), mujoco.Renderer(model, SIZE, SIZE)
        mujoco.mj_forward(model, self._data)

    def photograph(self, backgrounds: Sequence[Image.Image], random: np.random.Generator) -> np.ndarray:
        """(SIZE, SIZE, 3)."""
        camera, renderer = mujoco.MjvCamera(), self._renderer
        camera.azimuth, camera.elevation = random.uniform(0, 360), random.uniform(*ELEVATIONS)
        camera.lookat, camera.distance = self._centre, self._reach * random.uniform(*DISTANCES)
        renderer.update_scene(self._data, camera)
        colours = renderer.render()
        renderer.enable_depth_rendering()
        shown = renderer.render() < 2 * camera.distance
        renderer.disable_depth_rendering()
        background = backgrounds[int(random.integers(len(backgrounds)))]
        return np.where(shown[..., None], colours, _cropped(background, random))

    def close(self) -> None:
        self._renderer.close()


def _cropped(photograph: Image.Image, random: np.random.Generator) -> np.ndarray:
    side = min(photograph.size) * random.uniform(*CROPS)
    left, top = (random.uniform(0, length - side) for length in photograph.size)
    return np.asarray(photograph.resize((SIZE, SIZE), box=(left, top, left + side, top + side)))


def benchmark(checkpoint: str, pool: str, photographs: str) -> None:
    files = sorted(file for file in Path(photographs).glob("*") if file.suffix.lower() in FORMATS)
    if not files:
        raise UserError(f"{photographs} holds no JPEG or PNG file. Give a folder of photographs.")
    backgrounds = [Image.open(file).convert("RGB") for file in files]
    policy, task = network_policy(checkpoint), grasping(ENVS, "PandaGraspNovel", overrides=[f"task.pool='{pool}'"])
    random, successes = np.random.default_rng(SEED), []
    studios: dict[Prop, Studio] = {}
    task.begin_evaluation(SEED, ROUNDS * ENVS)
    obs = task.reset()["obs"]
    for _ in range(ROUNDS):
        wanted = [props[index] for props, index in zip(task.objects.props_by_env, task.targets.tolist())]
        studios.update({prop: Studio(prop) for prop in set(wanted) - set(studios)})
        pictures = torch.from_numpy(np.stack([studios[prop].photograph(backgrounds, random) for prop in wanted]))
        policy.reset()
        for _ in range(task.max_episode_length):
            result, _, _, info = task.step(policy.act({**obs, "target": pictures}).action)
            obs = result["obs"]
        successes += info["success"].tolist()
    for studio in studios.values():
        studio.close()
    print(f"{checkpoint}: success {with_interval(estimate(successes, binary=True))} over {len(successes):,} episodes")
