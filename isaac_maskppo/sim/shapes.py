"""Solids that serve both as a mesh to draw and as a URDF collision primitive. Metres throughout."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence, cast

import numpy as np
import trimesh
from trimesh.transformations import euler_matrix, translation_matrix

from isaac_maskppo.sim.urdf import Shape

Vector = Sequence[float]


@dataclass
class Solid:
    mesh: trimesh.Trimesh  # in the link frame
    kind: str = "mesh"  # the URDF geometry tag; a "mesh" must be convex if it is to collide
    attributes: dict[str, Vector] = field(default_factory=dict)
    origin: np.ndarray = field(default_factory=lambda: np.eye(4))


def joined(solids: Sequence[Solid]) -> trimesh.Trimesh:
    return cast(trimesh.Trimesh, trimesh.util.concatenate([solid.mesh for solid in solids]))


def box(size: Vector, centre: Vector = (0, 0, 0), roll: float = 0.0) -> Solid:
    origin = translation_matrix(centre) @ euler_matrix(roll, 0, 0)
    return Solid(trimesh.creation.box(size, origin), "box", {"size": size}, origin)


def cylinder(radius: float, start: Vector, end: Vector, sides: int = 16) -> Solid:
    axis = np.subtract(end, start)
    length = float(np.linalg.norm(axis))
    origin = translation_matrix(np.add(start, end) / 2) @ trimesh.geometry.align_vectors([0, 0, 1], axis)
    mesh = trimesh.creation.cylinder(radius, length, sections=sides, transform=origin)
    return Solid(mesh, "cylinder", {"radius": [radius], "length": [length]}, origin)


def ball(radius: float, centre: Vector) -> Solid:
    return Solid(trimesh.creation.icosphere(1, radius).apply_translation(centre))


def hull(points: Sequence[Vector]) -> Solid:
    return Solid(trimesh.convex.convex_hull(np.array(points)))


def decal(start: Vector, end: Vector, width: float, height: float, roll: float) -> Solid:
    """A printed stroke from `start` to `end` (x, y) on the plane z = `height`, then rolled about x."""
    along = np.subtract(end, start)
    across = np.array([-along[1], along[0]]) / np.linalg.norm(along) * width / 2
    corners = [start - across, end - across, end + across, start + across]
    mesh = trimesh.Trimesh([[*corner, height] for corner in corners], [[0, 1, 2], [0, 2, 3]])
    return Solid(mesh.apply_transform(euler_matrix(roll, 0, 0)))


def primitive(shape: Shape, sides: int = 16) -> Solid:
    """Builds a URDF's box, cylinder or sphere, in its link's frame."""
    sizes = shape.sizes
    mesh = {
        "box": lambda: trimesh.creation.box(np.array(sizes["size"])),
        "cylinder": lambda: trimesh.creation.cylinder(sizes["radius"][0], sizes["length"][0], sections=sides),
        "sphere": lambda: trimesh.creation.icosphere(1, *sizes["radius"]),
    }[shape.kind]()
    return Solid(mesh.apply_transform(shape.origin), shape.kind, dict(sizes), shape.origin)
