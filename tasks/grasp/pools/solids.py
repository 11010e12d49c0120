"""Boxes, turned shapes and convex hulls, with a texture on them. Metres throughout."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
import trimesh

from isaac_maskppo.sim.scene import LINK
from isaac_maskppo.sim.visuals import Texture, Visual

SIDES = 12
AROUND = np.linspace(0, 2 * math.pi, SIDES + 1) + math.pi / SIDES  # so that a flat side lies at the bottom
SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


class Piece(NamedTuple):
    """A part of an object, which collides as its convex hull."""

    vertices: np.ndarray  # (V, 3)
    normals: np.ndarray  # (V, 3)
    uv: np.ndarray  # (V, 2)
    faces: np.ndarray  # (F, 3)
    corners: np.ndarray  # (C, 3), of its hull

    def moved(self, offset: Sequence[float] | np.ndarray, turn: np.ndarray | None = None) -> Piece:
        """Rotates it by `turn` (3, 3), and then shifts it."""
        turn = np.eye(3) if turn is None else turn
        vertices, corners = (points @ turn.T + offset for points in (self.vertices, self.corners))
        return self._replace(vertices=vertices, normals=self.normals @ turn.T, corners=corners)

    def scaled(self, factors: Sequence[float] | np.ndarray) -> Piece:
        """Scales it along each axis (3,), about the origin."""
        normals = self.normals / factors
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return self._replace(vertices=self.vertices * factors, normals=normals, corners=self.corners * factors)

    def textured(self, image: np.ndarray) -> Visual:
        texture = Texture(self.normals, self.uv, image)
        return Visual(LINK, self.vertices, self.faces, image.mean((0, 1)) / 255, texture)


def block(sizes: Sequence[float]) -> Piece:
    """Builds a box about the origin, with the whole texture on each side."""
    vertices, normals = [], []
    for axis in range(3):
        for sign in (1, -1):
            side = np.column_stack([np.full(4, sign), (2 * SQUARE - 1)[::sign]])
            vertices.append(np.roll(side, axis, 1) * sizes / 2)
            normals.append(np.tile(sign * np.eye(3)[axis], (4, 1)))
    faces = (4 * np.arange(6)[:, None, None] + [(0, 1, 2), (0, 2, 3)]).reshape(-1, 3)
    corners = np.concatenate(vertices[:2])
    return Piece(np.concatenate(vertices), np.concatenate(normals), np.tile(SQUARE, (6, 1)), faces, corners)


def turned(profile: Sequence[tuple[float, float]], smooth: bool = False, outer: int | None = None) -> Piece:
    """Revolves the points (x, radius), from back to front, about x. The first `outer` of them give its hull."""
    points = np.array(profile)
    steps = np.diff(points, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    outward = steps[:, ::-1] * (-1, 1) / lengths[:, None]
    ends = np.arange(2 * len(steps)) // 2 + np.arange(2 * len(steps)) % 2  # each band has two rings of its own
    normals = outward.repeat(2, 0)
    if smooth:
        normals = (np.vstack([outward[:1], outward]) + np.vstack([outward, outward[-1:]]))[ends]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    along = np.append(0, lengths.cumsum() / lengths.sum())[ends]
    uv = np.stack(np.broadcast_arrays(along[:, None], np.linspace(0, 1, SIDES + 1)), -1).reshape(-1, 2)
    first = (2 * (SIDES + 1) * np.arange(len(steps))[:, None] + np.arange(SIDES)).reshape(-1, 1, 1)
    faces = (first + np.array([(0, 1, SIDES + 2), (0, SIDES + 2, SIDES + 1)])).reshape(-1, 3)
    corners = np.unique(_rings(points[:outer]).round(9) + 0.0, axis=0)
    return Piece(_rings(points[ends]), _rings(normals), uv, faces, corners)


def hull_of(points: np.ndarray) -> Piece:
    """The convex hull of points (P, 3), with flat faces and the texture laid on from above."""
    mesh = trimesh.convex.convex_hull(points)
    vertices = np.array(mesh.triangles).reshape(-1, 3)
    uv = (vertices - mesh.bounds[0])[:, :2] / mesh.extents[:2]
    faces = np.arange(len(vertices)).reshape(-1, 3)
    return Piece(vertices, mesh.face_normals.repeat(3, 0), uv, faces, np.array(mesh.vertices))


def rod(radius: float, half: float) -> Piece:
    """Builds a rod along the x axis, with rounded ends."""
    end = half - radius / 2
    rounded = [(-half, radius / 2), (-end, radius), (end, radius), (half, radius / 2)]
    return turned([(-half, 0), *rounded, (half, 0)])


def _rings(points: np.ndarray) -> np.ndarray:
    x, radius = points[:, :1], points[:, 1:]
    return np.stack(np.broadcast_arrays(x, radius * np.cos(AROUND), radius * np.sin(AROUND)), -1).reshape(-1, 3)
