"""The convex pieces that a mesh collides with."""

from __future__ import annotations

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from isaac_maskppo.sim.shapes import Solid, hull

MOST_HULLS, HULL_VERTICES = 8, 32
CONVEX_VOLUME, CONVEX_DEPTH = 0.9, 0.002  # of its hull's volume; m inside its hull
VOXELS, MOST_CUTS = 30_000, 5  # more of either takes longer, and moves the pieces by under 2 mm


def convex_pieces(shape: trimesh.Trimesh) -> list[Solid]:
    """`shape` lies about the origin."""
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
    """A scan's small holes hardly change its volume. An open surface has none, and so is judged by its depth."""
    outline = ConvexHull(shape.vertices)
    if shape.volume > CONVEX_VOLUME * outline.volume:
        return True
    heights = shape.triangles_center @ outline.equations[:, :3].T + outline.equations[:, 3]  # above each plane
    return not shape.is_watertight and heights.max(1).min() > -CONVEX_DEPTH
