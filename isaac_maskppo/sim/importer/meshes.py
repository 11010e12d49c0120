"""Reads a mesh file, and cuts it down to the few triangles that are drawn and the convex pieces that collide."""

from __future__ import annotations

import codecs
import io
import logging
import re
from pathlib import Path
from typing import Any, Sequence

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.importer.baking import note_gltf_colours
from isaac_maskppo.sim.importer.cache import Conversion
from isaac_maskppo.sim.urdf import Solid, hull

TEXT_FORMATS = (".obj", ".mtl")
# What may stand before a texture's name in an MTL file: options with up to three numbers, or with a word.
MAP_OPTIONS = re.compile(
    r"^(?:-(?:[ost]|mm|bm|boost|texres)(?:\s+[-+]?[\d.]+(?:e[-+]?\d+)?(?=\s)){1,3}\s+"
    r"|-(?:blendu|blendv|cc|clamp|imfchan|type)\s+\w+\s+)*"
)
ONE_NUMBER_COLOUR = re.compile(rb"^(\s*K[ads])([ \t]+[\d.e-]+)[ \t\r]*$", re.IGNORECASE | re.MULTILINE)  # a grey

logging.getLogger("trimesh").addHandler(logging.NullHandler())  # it logs a traceback for what we warn of
MOST_HULLS, HULL_VERTICES = 8, 32
CONVEX_VOLUME, CONVEX_DEPTH = 0.9, 0.002  # of its hull's volume; m inside its hull
VOXELS, MOST_CUTS = 30_000, 5  # more of either takes longer, and moves the pieces by under 2 mm


class MaterialResolver(trimesh.resolvers.FilePathResolver):
    """Finds a mesh's materials and textures, also where Windows wrote their names, and notes the missing ones."""

    def __init__(self, conversion: Conversion, path: Path) -> None:
        super().__init__(str(path))
        self._conversion, self._path = conversion, path

    def get(self, name: str) -> bytes:
        name = MAP_OPTIONS.sub("", name.strip()).strip('"')
        folder, given = self._path.parent, Path(name.replace("\\", "/"))
        alike = [other for other in sorted(folder.iterdir()) if other.name.casefold() == given.name.casefold()]
        for path in (folder / given, *alike):
            if self._conversion.has(path):
                return _contents(path)
        self._conversion.warnings.append(f"{self._path} names {name}, which is missing, so its colours are not used.")
        raise FileNotFoundError(name)


def read_pieces(conversion: Conversion, path: Path) -> list[trimesh.Trimesh]:
    """Reads a mesh file as one mesh for each material, all in the file's own frame."""
    if not conversion.has(path):
        raise UserError(f"There is no file {path}. Give the path of the mesh itself.")
    try:
        kind, resolver = path.suffix.lower()[1:], MaterialResolver(conversion, path)
        scene: Any = trimesh.load(io.BytesIO(_contents(path)), kind, resolver, force="scene")
        if kind in ("glb", "gltf"):
            note_gltf_colours(scene)
        pieces = [piece for piece in scene.dump() if isinstance(piece, trimesh.Trimesh) and piece.area > 0]
    except UserError:
        raise
    except Exception as error:  # each of trimesh's readers fails in its own way
        raise UserError(f"{path} cannot be read ({' '.join(str(error).split())[:100]}). Export it again.") from None
    if not pieces:
        raise UserError(f"{path} holds no triangles. Export it again as a surface, not as points.")
    return pieces


def simplified(pieces: Sequence[trimesh.Trimesh], faces: int) -> trimesh.Trimesh:
    """Joins the pieces into one uncoloured mesh of about `faces` triangles, with texture seams closed."""
    bare: Any = trimesh.util.concatenate([trimesh.Trimesh(piece.vertices, piece.faces) for piece in pieces])
    bare.merge_vertices()
    shape = bare.simplify_quadric_decimation(face_count=faces) if len(bare.faces) > faces else bare
    shape.update_faces(shape.nondegenerate_faces(shape.scale * 1e-6))
    shape.remove_unreferenced_vertices()
    if shape.is_watertight:
        shape.fix_normals(multibody=True)
    return shape


def _contents(path: Path) -> bytes:
    contents = path.read_bytes()
    if path.suffix.lower() == ".mtl":
        contents = ONE_NUMBER_COLOUR.sub(rb"\1\2\2\2", contents)  # trimesh would drop the whole material
    # trimesh would take a byte-order mark for a part of the first line, and silently lose that line.
    return contents[3:] if path.suffix.lower() in TEXT_FORMATS and contents[:3] == codecs.BOM_UTF8 else contents


def convex_pieces(shape: trimesh.Trimesh) -> list[Solid]:
    """Splits a mesh that lies about the origin into the convex pieces that it collides with."""
    if _is_nearly_convex(shape):
        outline = ConvexHull(shape.vertices, qhull_options=f"Qt TA{HULL_VERTICES - 4}")  # the farthest corners first
        pieces = [shape.vertices[outline.vertices]]
    else:
        effort = {"resolution": VOXELS, "maxRecursionDepth": MOST_CUTS, "asyncACD": False}
        limits = {"maxConvexHulls": MOST_HULLS, "maxNumVerticesPerCH": HULL_VERTICES}
        pieces = [part["vertices"] for part in trimesh.decomposition.convex_decomposition(shape, **effort, **limits)]
    # Few corners cut off a millimetre or two, and the fingers would seem to sink in by that.
    corners, (low, high) = np.concatenate(pieces), shape.bounds
    return [hull(low + (piece - corners.min(0)) * (high - low) / np.ptp(corners, axis=0)) for piece in pieces]


def _is_nearly_convex(shape: trimesh.Trimesh) -> bool:
    """Whether its hull will do. A closed mesh is judged by volume, and an open surface by its depth in the hull."""
    outline = ConvexHull(shape.vertices)
    if shape.volume > CONVEX_VOLUME * outline.volume:
        return True
    heights = shape.triangles_center @ outline.equations[:, :3].T + outline.equations[:, 3]  # above each plane
    return not shape.is_watertight and heights.max(1).min() > -CONVEX_DEPTH
