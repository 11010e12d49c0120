"""A Meta-World task seen by one camera, with real changes of its scene."""

from __future__ import annotations

from pathlib import Path

import gymnasium
import metaworld
import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from PIL import Image
from scipy.spatial.transform import Rotation

SIDE = 64  # pixels
REPEAT = 5  # of Meta-World's steps in one of ours
FRAMES = 28  # in an episode, at most
REACH = 0.01 * REPEAT  # metres that the hand's target moves in a step, along each axis
EYE, LOOKED_AT = np.array([0.5, 0.45, 0.65]), np.array([0.0, 0.72, 0.1])
CAMERA = "corner2"  # which is moved there. Its view is 60° wide
TEXTURES = ("brick1", "darkwood", "floor1", "granite", "marble", "metal1", "navy_blue", "plaster1", "wood1", "wood4")
SHAPES = (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_ELLIPSOID, mujoco.mjtGeom.mjGEOM_CYLINDER)
MESH_CELL = 0.02  # metres, which is about a pixel and a half
MISPLACED = "misplaced"  # a control: the task's object is drawn where another episode has it
SPACE = gymnasium.spaces.Dict(
    camera=gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
    state=gymnasium.spaces.Box(-np.inf, np.inf, (10,), np.float32),  # the hand's position, and the arm's seven angles
)


class World:
    """Its actions are moves of the hand's target, from -1 to 1. The experts of these tasks never move the fingers."""

    def __init__(self, task: str) -> None:
        class Env(ALL_V3_ENVIRONMENTS[f"{task}-v3"]):
            def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
                model = _model(self.fullpath)
                return model, mujoco.MjData(model)

        self._env, self._expert = Env(), ENV_POLICY_MAP[f"{task}-v3"]()
        self._env._set_task_called, self._env._freeze_rand_vec, self._env.seeded_rand_vec = True, False, True
        self._model, self._data = model, _ = self._env.model, self._env.data
        self._renderer = mujoco.Renderer(model, SIDE, SIDE)
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._table = model.geom_matid == model.material("table_wood").id
        self._objects = model.body_rootid[model.geom_bodyid] > model.body("mocap").id
        self._lights = model.light_dir.copy(), model.light_diffuse.copy()

    @property
    def target(self) -> np.ndarray:
        return self._data.mocap_pos[0].copy()

    def reset(self, seed: int, change: str | None = None) -> dict[str, np.ndarray]:
        """The seed decides where the task's object is, and the form that a change takes."""
        model, random = self._model, np.random.default_rng([seed, 1])
        self._env.seed(seed)
        self._state, _ = self._env.reset()
        self._grip = self._expert.get_action(self._state.copy())[3]
        place, places = self._env._last_rand_vec[:3], self._env._random_reset_space
        self._offset = random.uniform(places.low, places.high)[:3] - place if change == MISPLACED else 0

        cloth = TEXTURES[seed % len(TEXTURES)] if change == "surface" else "table_wood"
        model.geom_matid[self._table] = model.material(cloth).id

        for number in range(len(SHAPES)):
            extra, where = model.geom(f"extra{number}"), place[:2]
            while np.linalg.norm(where - place[:2]) < 0.25:
                where = random.uniform([-0.35, 0.4], [0.3, 0.92])
            extra.size = random.uniform(0.03, 0.07, 3)
            extra.pos = *where, extra.size[1 if extra.type == mujoco.mjtGeom.mjGEOM_CYLINDER else 2]
            extra.rgba = *random.random(3), change == "distractor"

        model.light_dir[:], model.light_diffuse[:] = self._lights
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = change == "lighting"
        if change == "lighting":
            model.light_dir[:] = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).apply(model.light_dir)
            tint = 1 + random.uniform(-0.3, 0.3) * np.array([1, 0, -1])
            model.light_diffuse[:] *= random.uniform(0.3, 1.7, (model.nlight, 1)) * tint

        eye, view = EYE, Rotation.align_vectors([EYE - LOOKED_AT, [0, 0, 1]], [[0, 0, 1], [0, 1, 0]], [np.inf, 1])[0]
        if change == "viewpoint":
            axis, way = (one / np.linalg.norm(one) for one in random.normal(size=(2, 3)))
            view = view * Rotation.from_rotvec(5 * axis, degrees=True)
            eye = EYE + way * random.uniform(0, 0.04) * np.linalg.norm(EYE - LOOKED_AT)
        model.camera(CAMERA).pos, model.camera(CAMERA).quat = eye, view.as_quat(scalar_first=True)
        mujoco.mj_forward(model, self._data)
        return self._observation()

    def step(self, move: np.ndarray, by_expert: bool = False) -> tuple[dict[str, np.ndarray], bool, np.ndarray]:
        """Returns what is seen, whether the task is done, and the expert's move. `by_expert` adds that to `move`."""
        wanted, is_done = np.zeros((REPEAT, 3)), False
        for part in wanted:
            if by_expert:
                part[:] = self._expert.get_action(self._state.copy())[:3].clip(-1, 1)
            self._state, *_, info = self._env.step(np.append(part + move, self._grip))
            is_done |= bool(info["success"])
        return self._observation(), is_done, wanted.mean(0)

    def _observation(self) -> dict[str, np.ndarray]:
        self._data.geom_xpos[self._objects] += self._offset  # the next step works it out anew
        self._renderer.update_scene(self._data, CAMERA, _DRAWN)
        state = np.concatenate([self._state[:3], self._data.qpos[:7]], dtype=np.float32)
        return {"camera": self._renderer.render(), "state": state}


_DRAWN = mujoco.MjvOption()
_DRAWN.sitegroup[:] = 0  # they mark the goal


def _model(file: str) -> mujoco.MjModel:
    """The task's own, with other cloths for the table, and extra objects that touch nothing. It is cheaper to draw."""
    spec = mujoco.MjSpec.from_file(file)
    for name in TEXTURES:
        picture = Image.open(Path(metaworld.__file__).parent / f"assets/textures/{name}.png").convert("RGB")
        texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_CUBE, width=256, height=256, nchannel=3)
        texture.data = picture.resize((256, 256)).tobytes()
        spec.add_material(name=name, shininess=0.3, specular=0.5).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    for number, shape in enumerate(SHAPES):
        spec.worldbody.add_geom(
            name=f"extra{number}", type=shape, size=[0.05] * 3, pos=[0, 0, 1], contype=0, conaffinity=0, group=1
        )
    model = spec.compile()
    quality = model.vis.quality
    quality.shadowsize, quality.numslices, quality.numstacks, quality.numquads = 512, 10, 6, 1
    model.vis.global_.offwidth = model.vis.global_.offheight = SIDE
    for mesh in range(model.nmesh):
        _simplify(model, mesh)
    return model


def _simplify(model: mujoco.MjModel, mesh: int) -> None:
    """Joins the corners of a mesh's faces that share a cell. Contacts go by its convex hull, which stays."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    cell = min(MESH_CELL, np.ptp(vertices, axis=0).max() / 12)
    _, first, cells = np.unique(np.round(vertices / cell), axis=0, return_index=True, return_inverse=True)
    start = model.mesh_faceadr[mesh]
    faces = first[cells][model.mesh_face[start:][: model.mesh_facenum[mesh]]]
    kept = np.flatnonzero((faces != np.roll(faces, 1, 1)).all(1))
    model.mesh_face[start:][: len(kept)] = faces[kept]
    for table in (model.mesh_facenormal, model.mesh_facetexcoord):
        table[start:][: len(kept)] = table[start + kept]
    model.mesh_facenum[mesh] = len(kept)
