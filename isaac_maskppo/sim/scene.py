"""What a task asks a simulator to build. SI units; z is up and the ground is z = 0."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Protocol, Sequence, runtime_checkable

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from isaac_maskppo.sim.urdf import (
    Dof,
    Inertial,
    Link,
    Shape,
    hull,
    parse_urdf,
    primitive,
    read_urdf,
    visuals_of,
    write_urdf,
)
from isaac_maskppo.sim.visuals import Visual

OUTLINE_POINTS = 96
CYLINDER_SIDES = 24
USUAL_TRAITS = np.array([-2.44, -2.99, -3.08, 0.55, 0.13, 0.13, 0.4])  # over the procedural pool
TRAIT_SPREADS = np.array([0.5, 0.23, 0.26, 0.53, 0.05, 0.06, 0.09])
LINK = "object"
MOST_PROPS_KEPT = 512  # of those read from files, at about 0.4 MB each
# Segmentation labels. Object i is FIRST_OBJECT + i.
BACKGROUND, ROBOT, FIXTURE, FIRST_OBJECT = 0, 1, 2, 3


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


@lru_cache(maxsize=MOST_PROPS_KEPT)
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
    solids = [hull(list(vertices)) for vertices in prop.hulls]
    return write_urdf(folder, LINK, [Link(LINK, prop.inertial, {}, solids, prop.visuals)])


@dataclass(frozen=True)
class Lens:
    """A square pinhole camera that looks along its x axis, with y to the left and z up."""

    size: int  # pixels
    fov: float  # degrees
    near: float = 0.01


@dataclass(frozen=True)
class Drive:
    """A joint's position servo."""

    stiffness: float
    damping: float
    max_force: float
    armature: float  # the motor's inertia as the joint feels it


@dataclass(frozen=True)
class Robot:
    """An arm that is fixed to the ground, with gravity compensated and no collisions with itself."""

    urdf: Path
    position: tuple[float, float, float]
    drives: tuple[Drive, ...]  # in the order of `dofs`
    hand: str  # the link that carries the camera, and whose Jacobian is reported
    link_friction: dict[str, float]  # where it differs from the scene's

    @property
    def dofs(self) -> list[Dof]:
        return read_urdf(self.urdf).dofs


@dataclass(frozen=True)
class Scene:
    """A robot, a fixture and some objects, of which each environment has a copy."""

    robot: Robot
    fixture: Path  # a one-link URDF, fixed at the origin
    objects: dict[str, Path]  # one-link URDFs, free to move
    lens: Lens
    camera_pose: tuple[float, ...]  # (7,), in the hand's frame
    friction: float
    angular_damping: float  # 1/s, on objects: stands in for rolling resistance
    props: PropsByEnv = ()  # in place of `objects`: each environment's own, at the start
    most_hulls: int = 0  # of any prop that will ever be in it

    @property
    def shared_props(self) -> list[Prop]:
        """The `objects`, which every environment has."""
        return [read_prop(name, urdf) for name, urdf in self.objects.items()]

    @property
    def object_count(self) -> int:
        return len(self.props[0]) if self.props else len(self.objects)

    @property
    def has_textures(self) -> bool:
        files = (self.robot.urdf, *self.objects.values())
        return bool(self.props) or any(visual.texture for urdf in files for visual in read_urdf(urdf).visuals)

    @property
    def robot_links(self) -> list[str]:
        return read_urdf(self.robot.urdf).links

    @property
    def hand_body(self) -> int:
        return self.robot_links.index(self.robot.hand)

    @property
    def first_object_body(self) -> int:
        """The first object's index. Bodies are the robot's links in URDF order, the fixture, then the objects."""
        return len(self.robot_links) + 1
