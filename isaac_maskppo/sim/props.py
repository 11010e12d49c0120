"""Objects held in memory, for scenes in which each environment has its own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, Sequence, runtime_checkable

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from isaac_maskppo.sim.shapes import hull, primitive
from isaac_maskppo.sim.urdf import Inertial, Shape, parse_urdf, visuals_of
from isaac_maskppo.sim.urdf_writer import Link, write_urdf
from isaac_maskppo.sim.visuals import Visual

OUTLINE_POINTS = 96
CYLINDER_SIDES = 24
USUAL_TRAITS = np.array([-2.44, -2.99, -3.08, 0.55, 0.13, 0.13, 0.4])  # over the procedural pool
TRAIT_SPREADS = np.array([0.5, 0.23, 0.26, 0.53, 0.05, 0.06, 0.09])
LINK = "object"


@dataclass(frozen=True, eq=False)
class Prop:
    """An object in memory. Its origin is where the fingers should close, and it is dropped with z up."""

    name: str  # for a sentence
    kind: str  # what results are counted under
    visuals: Sequence[Visual]
    hulls: Sequence[np.ndarray]  # the vertices (V, 3) of each convex piece that it collides with
    inertial: Inertial

    @cached_property
    def half_sizes(self) -> np.ndarray:
        """(3,): how far it reaches from its origin, along each axis."""
        return np.max([np.abs(visual.vertices).max(0) for visual in self.visuals], 0)

    @cached_property
    def principal_inertia(self) -> tuple[np.ndarray, np.ndarray]:
        """The moments (3,), and their axes as a quaternion, wxyz."""
        moments, axes = np.linalg.eigh(self.inertial.inertia)
        return moments, np.roll(Rotation.from_matrix(axes * np.linalg.det(axes)).as_quat(), 1)

    @cached_property
    def outline(self) -> np.ndarray:
        """(OUTLINE_POINTS, 3), spread over its surface."""
        triangles = np.concatenate([visual.vertices[visual.faces] for visual in self.visuals])
        areas, random = trimesh.triangles.area(triangles).cumsum(), np.random.default_rng(0)
        chosen = np.searchsorted(areas, (np.arange(OUTLINE_POINTS) + 0.5) / OUTLINE_POINTS * areas[-1])
        return (triangles[chosen] * random.dirichlet((1, 1, 1), OUTLINE_POINTS)[..., None]).sum(1)

    @cached_property
    def shape_traits(self) -> np.ndarray:
        """(7,): its three sizes, how long it is for its width, how square from above and from its end, and how full."""
        low, high = self.outline.min(0), self.outline.max(0)
        length, width, height = np.log(high - low)
        x, y, z = ((2 * self.outline - low - high) / (high - low)).T ** 2
        traits = np.array([length, width, height, length - width, (x * y).mean(), (y * z).mean(), y.mean()])
        return (traits - USUAL_TRAITS) / TRAIT_SPREADS


PropsByEnv = Sequence[Sequence[Prop]]  # for each environment, its objects


@runtime_checkable
class SwapsProps(Protocol):
    """A `Simulator` that can exchange its objects. Another keeps the scene's first ones."""

    def set_props(self, props_by_env: PropsByEnv) -> None:
        """Exchanges the objects of every environment. Where they have changed, `set_state` must follow."""


def read_prop(name: str, urdf: Path) -> Prop:
    """Reads an object from a one-link URDF."""
    (link,), _ = parse_urdf(urdf)
    assert link.inertial is not None
    hulls = [_corners(shape, urdf.parent) for shape in link.collisions]
    return Prop(name.replace("_", " "), name, visuals_of(urdf, [link]), hulls, link.inertial)


def _corners(shape: Shape, folder: Path) -> np.ndarray:
    """Returns the vertices (V, 3) of a collision shape, in its link's frame."""
    if shape.file:
        return trimesh.transform_points(trimesh.load_mesh(folder / shape.file).vertices, shape.origin)
    return np.array(primitive(shape, CYLINDER_SIDES).mesh.vertices)


def write_prop(prop: Prop, folder: Path) -> Path:
    """Writes an object as a URDF, for a simulator that loads only files, and returns that file."""
    mass, centre, inertia = prop.inertial
    solids = [hull(list(vertices)) for vertices in prop.hulls]
    link = Link(LINK, mass, list(centre), list(inertia[np.triu_indices(3)]), {}, solids, prop.visuals)
    write_urdf(folder, LINK, [link], [])
    return folder / LINK / f"{LINK}.urdf"
