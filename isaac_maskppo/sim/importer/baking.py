"""Reads a mesh's colours, as glTF and MTL define them, and bakes them into a texture for its simplified copy."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial import cKDTree
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial, SimpleMaterial

from isaac_maskppo.sim.visuals import Texture, Visual

STAND_IN = (100, 100, 100, 255)  # what trimesh fills in for a missing material
LINEAR_COLOURS = "linear_vertex_colours"  # in a piece's metadata
SAMPLES = 150_000  # of the original's surface
TEXTURE_SIDE = 256  # pixels, at most
FEWEST_FACES = 4  # MuJoCo takes no smaller mesh
CREASE = math.radians(40)  # an edge that is sharper stays sharp


def note_gltf_colours(scene: trimesh.Scene) -> None:
    """Keeps glTF's linear vertex colours in metadata, since trimesh loses them in a copy that has a material."""
    for mesh in (mesh for mesh in scene.geometry.values() if isinstance(mesh, trimesh.Trimesh)):
        visual = mesh.visual
        colours = visual.vertex_attributes.get("color") if isinstance(visual, TextureVisuals) else None
        if isinstance(visual, trimesh.visual.ColorVisuals) and visual.kind == "vertex":
            colours = visual.vertex_colors
        if colours is not None:
            full = np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1
            mesh.metadata[LINEAR_COLOURS] = np.array(colours)[:, :3] / full


def colours_at(piece: trimesh.Trimesh, points: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """Returns the sRGB colours (points, 3), or (3,) for all, from 0 to 255. None if the file gives no colour."""
    visual, weights = piece.visual, trimesh.triangles.points_to_barycentric(piece.triangles[faces], points)

    def interpolated(by_vertex: np.ndarray) -> np.ndarray:
        return (by_vertex[piece.faces[faces]] * weights[..., None]).sum(1)

    def textured(image: Image.Image | None) -> np.ndarray | None:
        uv = getattr(visual, "uv", None)
        if image is None or uv is None or (image.size == (2, 2) and image.getpixel((0, 0)) == STAND_IN):
            return None
        return trimesh.visual.uv_to_color(interpolated(uv), image)[:, :3] / 255

    material, by_vertex = getattr(visual, "material", None), piece.metadata.get(LINEAR_COLOURS)
    if isinstance(material, PBRMaterial) or by_vertex is not None:
        linear = np.ones(3) if by_vertex is None else interpolated(by_vertex)
        if isinstance(material, PBRMaterial):
            if material.baseColorFactor is not None:
                linear = linear * material.baseColorFactor[:3] / 255
            if (texture := textured(material.baseColorTexture)) is not None:
                linear = linear * _to_linear(texture)
        return (255 * _to_srgb(linear.clip(0, 1))).round()
    if isinstance(material, SimpleMaterial):
        texture, stated = textured(material.image), material.kwargs.get("kd")
        diffuse = None if stated is None else np.broadcast_to(np.atleast_1d(stated)[:3], 3).clip(0, 1)
        if texture is None:
            return None if diffuse is None else (255 * diffuse).round()
        is_unset = diffuse is None or not diffuse.any()  # some exporters write black beside a texture
        return (255 * (texture if is_unset else texture * diffuse)).round()
    return visual.face_colors[faces][:, :3] if isinstance(visual, trimesh.visual.ColorVisuals) and visual.kind else None


def _to_linear(srgb: np.ndarray) -> np.ndarray:
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _to_srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def with_baked_texture(
    shape: trimesh.Trimesh, pieces: Sequence[trimesh.Trimesh], plain: Sequence[float], override: bool = False
) -> Visual:
    """Paints `shape` with the colours of `pieces`. `plain` is for a piece with none, or for all with `override`."""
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
