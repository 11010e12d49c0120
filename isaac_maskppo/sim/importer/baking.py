"""Bakes the colours of a mesh into a texture for its simplified copy."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import trimesh
from scipy.spatial import cKDTree

from isaac_maskppo.sim.importer.colours import colours_at
from isaac_maskppo.sim.visuals import Texture, Visual

SAMPLES = 150_000  # of the original's surface
TEXTURE_SIDE = 256  # pixels, at most
FEWEST_FACES = 4  # MuJoCo takes no smaller mesh
CREASE = math.radians(40)  # an edge that is sharper stays sharp


def with_baked_texture(
    shape: trimesh.Trimesh, pieces: Sequence[trimesh.Trimesh], plain: Sequence[float], override: bool = False
) -> Visual:
    """`plain` is the colour for a piece with none, or to `override` theirs."""
    area = sum(piece.area for piece in pieces)
    found = [_sample(piece, 1 + round(SAMPLES * piece.area / area), plain, override) for piece in pieces]
    points, colours = (np.concatenate(part) for part in zip(*found))
    while len(shape.faces) < FEWEST_FACES:
        shape = shape.subdivide()
    corners, normals = np.array(shape.triangles), _corner_normals(shape)
    if np.ptp(colours, axis=0).any():
        uv, places = _atlas(corners)
        image = colours[cKDTree(points).query(places)[1]]
    else:
        uv, image = np.full((len(corners), 3, 2), 0.5), colours[:1, None]
    if not shape.is_watertight:  # the camera skips faces that look away, which here may be in sight
        corners, uv = (np.concatenate([part, part[:, ::-1]]) for part in (corners, uv))
        normals = np.concatenate([normals, -normals[:, ::-1]])
    texture = Texture(normals.reshape(-1, 3), uv.reshape(-1, 2), image.round().astype(np.uint8))
    return Visual(
        "", corners.reshape(-1, 3), np.arange(3 * len(corners)).reshape(-1, 3), colours.mean(0) / 255, texture
    )


def _corner_normals(shape: trimesh.Trimesh) -> np.ndarray:
    """(F, 3, 3): the mean over the faces that meet at a corner without a crease."""
    around = shape.vertex_faces[shape.faces]  # (F, 3, most), padded with -1
    theirs = shape.face_normals[around]
    alike = (around >= 0) & ((theirs * shape.face_normals[:, None, None]).sum(-1) > math.cos(CREASE))
    sums = (theirs * (alike * shape.area_faces[around])[..., None]).sum(2)
    return sums / np.linalg.norm(sums, axis=-1, keepdims=True).clip(1e-30)


def _atlas(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each triangle a square of the texture. Returns uv (F, 3, 2), and each texel's place (H, W, 3)."""
    squares = math.ceil(math.sqrt(len(corners)))  # along a side
    side = max(2, TEXTURE_SIDE // squares)
    row, column = np.divmod(np.arange(len(corners)), squares)
    first_texels = side * np.stack([column, row], 1) + 0.5
    uv = (first_texels[:, None] + (side - 1) * np.array([(0, 0), (1, 0), (0, 1)])) / (side * squares)
    uv[..., 1] = 1 - uv[..., 1]

    down, across = np.mgrid[:side, :side] / (side - 1)
    weights = np.stack([(1 - down - across).clip(0), across, down], -1)  # past the long edge, that edge's colours
    weights = 0.97 * weights / weights.sum(-1, keepdims=True) + 0.01  # a little inside, clear of the next face's
    places = np.einsum("ijc,fcx->fijx", weights, np.resize(corners, (squares**2, 3, 3)))
    return uv, places.reshape(squares, squares, side, side, 3).swapaxes(1, 2).reshape(squares * side, -1, 3)


def _sample(
    piece: trimesh.Trimesh, count: int, plain: Sequence[float], override: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Points on the surface, and their colours from 0 to 255."""
    points, faces = trimesh.sample.sample_surface(piece, count, seed=0)[:2]
    colours = None if override else colours_at(piece, points, faces)
    colours = 255 * np.array(plain) if colours is None else np.asarray(colours, float)[..., :3]
    return points, np.broadcast_to(colours, points.shape)
