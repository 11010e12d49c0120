"""The colour of a mesh's surface, as the glTF and MTL specifications define it. Results are sRGB, from 0 to 255."""

from __future__ import annotations

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial, SimpleMaterial

STAND_IN = (100, 100, 100, 255)  # what trimesh fills in for a missing material
LINEAR_COLOURS = "linear_vertex_colours"  # in a piece's metadata


def note_gltf_colours(scene: trimesh.Scene) -> None:
    """glTF's vertex colours are linear. trimesh loses them when it copies a mesh that has a material too."""
    for mesh in (mesh for mesh in scene.geometry.values() if isinstance(mesh, trimesh.Trimesh)):
        visual = mesh.visual
        colours = visual.vertex_attributes.get("color") if isinstance(visual, TextureVisuals) else None
        if isinstance(visual, trimesh.visual.ColorVisuals) and visual.kind == "vertex":
            colours = visual.vertex_colors
        if colours is not None:
            full = np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1
            mesh.metadata[LINEAR_COLOURS] = np.array(colours)[:, :3] / full


def colours_at(piece: trimesh.Trimesh, points: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
    """(points, 3), or (3,) for all. None if the file gives no colour."""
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
