"""A MuJoCo model for each environment, with that environment's own objects."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import mujoco
import numpy as np

from isaac_maskppo.sim.mujoco.model import (
    COLLISION_GROUP,
    CONTACT_IMPEDANCE,
    OTHER_CONTACTS,
    build_spec,
    compile_model,
)
from isaac_maskppo.sim.props import Prop
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.settings import SimSettings
from isaac_maskppo.sim.variation import Variation

# Models in one batch must have the same number of geoms and of faces. MuJoCo collides with the hull of a mesh's
# vertices, so every mesh is given these four faces, and a prop with fewer hulls gets specks inside its first.
FACES = (0, 1, 2, 0, 2, 3, 0, 3, 1, 1, 3, 2)
SPECK = 1e-3 * np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])  # m
OFF_CENTRE = 1e-5  # m: a body whose centre of mass is exactly at its origin would get a sparser mass matrix


class Contents(NamedTuple):
    props: tuple[Prop, ...]
    friction: float
    masses: tuple[float, ...]


class PropModels:
    def __init__(self, scene: Scene, settings: SimSettings, faces: Sequence[int] = FACES) -> None:
        """With no `faces`, each mesh has its hull's. `with_every_hull` needs that: else an unused mesh gets no hull."""
        self._faces = faces
        self._scene, self._bare, self.props_by_env = scene, build_spec(scene, settings), scene.props
        self._built: dict[Contents, mujoco.MjModel] = {}
        self.models: list[mujoco.MjModel] = []
        self.catch_up(Variation.none(scene, len(scene.props)))

    def catch_up(self, variation: Variation) -> bool:
        """Brings `models` into line with `props_by_env` and `variation`, and says whether any has changed."""
        rows = zip(self.props_by_env, variation.friction.tolist(), variation.masses.tolist())
        wanted = [Contents(tuple(props), friction, tuple(masses)) for props, friction, masses in rows]
        self._built = {one: self._built.get(one) or self._compile(one) for one in dict.fromkeys(wanted)}
        before, self.models = self.models, [self._built[one] for one in wanted]
        return before != self.models

    def with_every_hull(self) -> mujoco.MjModel:
        """The first environment's model, with all the others' hulls after its own, as meshes that nothing uses."""
        spec = self._spec(next(iter(self._built)))
        for prop in (prop for props in self.props_by_env[1:] for prop in props):
            self._add_meshes(spec, prop)
        return compile_model(spec, self._scene)

    def _compile(self, contents: Contents) -> mujoco.MjModel:
        model = compile_model(self._spec(contents), self._scene)
        model.geom_friction *= contents.friction
        used = np.arange(self._scene.most_hulls) < np.array([[len(prop.hulls)] for prop in contents.props])
        for flags in (model.geom_contype, model.geom_conaffinity):
            flags[-used.size :] *= used.flatten()
        return model

    def _spec(self, contents: Contents) -> mujoco.MjSpec:
        spec = self._bare.copy()
        for index, (prop, factor) in enumerate(zip(contents.props, contents.masses)):
            body, (moments, axes) = spec.body(f"prop_{index}"), prop.principal_inertia
            body.mass, body.inertia, body.iquat = factor * prop.inertial.mass, factor * moments, axes
            body.ipos, body.explicitinertial = prop.inertial.centre + OFF_CENTRE, True
            for mesh in self._add_meshes(spec, prop):
                geom = body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh, group=COLLISION_GROUP)
                geom.contype, geom.conaffinity = OTHER_CONTACTS
                geom.friction[0], geom.solimp[:2] = self._scene.friction, CONTACT_IMPEDANCE
        return spec

    def _add_meshes(self, spec: mujoco.MjSpec, prop: Prop) -> Sequence[str]:
        specks = [prop.hulls[0].mean(0) + SPECK] * (self._scene.most_hulls - len(prop.hulls))
        first = len(spec.meshes)
        names = [f"hull_{first + index}" for index in range(self._scene.most_hulls)]
        for name, vertices in zip(names, (*prop.hulls, *specks)):
            shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            spec.add_mesh(name=name, uservert=_extremes_first(vertices).ravel(), userface=self._faces, inertia=shell)
        return names


def _extremes_first(vertices: np.ndarray) -> np.ndarray:
    """Puts the corners first. MuJoCo searches for contacts from the centre of the faces, which use those."""
    corners = list(dict.fromkeys((vertices @ SPECK.T).argmax(0).tolist()))
    return vertices[[*corners, *np.setdiff1d(np.arange(len(vertices)), corners)]]
