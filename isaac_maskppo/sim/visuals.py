"""A surface that the camera can draw, and its file."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Sequence

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import SimpleMaterial


@dataclass(frozen=True, eq=False)
class Texture:
    """An image on a surface, with the normals that shade it smoothly."""

    normals: np.ndarray  # (V, 3)
    uv: np.ndarray  # (V, 2): across the image, and up it. Past 0 to 1 it repeats
    image: np.ndarray  # (H, W, 3), uint8


@dataclass(frozen=True, eq=False)
class Visual:
    link: str
    vertices: np.ndarray  # (V, 3), metres, link frame
    faces: np.ndarray  # (F, 3), anticlockwise from outside
    colour: np.ndarray  # (3,), 0 to 1. With a texture, its mean
    texture: Texture | None = None  # without one, each face is drawn flat

    @cached_property
    def face_normals(self) -> np.ndarray:
        first, second, third = self.vertices[self.faces].transpose(1, 0, 2)
        normals = np.cross(second - first, third - first)
        return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)

    @cached_property
    def bounding_sphere(self) -> tuple[float, ...]:
        """The centre's x, y and z and the radius of a sphere that holds every vertex."""
        centre = (self.vertices.min(0) + self.vertices.max(0)) / 2
        return (*centre, np.linalg.norm(self.vertices - centre, axis=1).max())


def read_visual(path: Path, link: str, colour: Sequence[float]) -> Visual:
    mesh, texture = trimesh.load_mesh(path, process=False), None
    if isinstance(mesh.visual, TextureVisuals):
        image = np.array(mesh.visual.material.image.convert("RGB"))
        texture = Texture(np.array(mesh.vertex_normals), np.array(mesh.visual.uv), image)
    return Visual(link, np.array(mesh.vertices), np.array(mesh.faces), np.array(colour), texture)


def write_textured(path: Path, visual: Visual) -> None:
    """Writes a textured surface as an OBJ file, with an MTL and a PNG of the same name."""
    assert visual.texture is not None
    material = SimpleMaterial(Image.fromarray(visual.texture.image), diffuse=(255, 255, 255, 255), name=path.stem)
    look = TextureVisuals(uv=visual.texture.uv, material=material)
    mesh = trimesh.Trimesh(
        visual.vertices, visual.faces, vertex_normals=visual.texture.normals, visual=look, process=False
    )
    mesh.export(path, include_normals=True, mtl_name=f"{path.stem}.mtl", digits=6, header=None)
