"""A z-buffer rasteriser, compiled by numba. It holds no lock, so threads can share a batch.

A flat face is filled with its colour. A textured one is filled with its number, and only the pixels that it still has
at the end are shaded and looked up in its texture.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numba
import numpy as np

from isaac_maskppo.sim.camera.patterns import SIDE
from isaac_maskppo.sim.scene import FIXTURE

SKY = (200, 208, 218)
TEXTURED = 1 << 31  # in an ink, whose three low bytes are then a row of the paints
# A paint's columns. u, v and the shade are each three factors on a pixel's column, row and 1, to multiply by its depth.
U, V, SHADE, TINT, KEPT, FIRST_TEXEL, HEIGHT, WIDTH, PAINT_SIZE = 0, 3, 6, 9, 12, 13, 14, 15, 16
ON_THE_PATTERN = -1  # as a first texel


class Geometry(NamedTuple):
    """P visuals, one after another, each in its body's frame."""

    vertices: np.ndarray  # (V, 3)
    shading: np.ndarray  # (V, 5): a texture's normal, u and v
    faces: np.ndarray  # (F, 3), counted from their visual's first vertex
    normals: np.ndarray  # (F, 3)
    spans: np.ndarray  # (P, 7): first and end vertex, first and end face, first texel, the texture's height and width
    colours: np.ndarray  # (P, 3), 0 to 255
    spheres: np.ndarray  # (P, 4): the centre and radius that bound it
    texels: np.ndarray  # (T, 3), uint8


_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# Counting references to array arguments costs more than drawing a small triangle, and these allocate nothing.
_inlined = numba.njit(error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]


@_inlined
def _rotation(pose: np.ndarray, out: np.ndarray) -> None:
    x, y, z, w = pose[3], pose[4], pose[5], pose[6]
    out[0, 0], out[0, 1], out[0, 2] = 1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)
    out[1, 0], out[1, 1], out[1, 2] = 2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)
    out[2, 0], out[2, 1], out[2, 2] = 2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)


@_inlined
def _transform(matrix: np.ndarray, point: np.ndarray, row: int) -> float:
    return matrix[row, 0] * point[0] + matrix[row, 1] * point[1] + matrix[row, 2] * point[2] + matrix[row, 3]


@_inlined
def _clip_and_project(
    points: np.ndarray, face: np.ndarray, near: float, focal: float, size: int, out: np.ndarray
) -> int:
    """Cuts a triangle at the near plane. Writes up to four (column, row) corners and returns how many."""
    count = 0
    for corner in range(3):
        a, b = face[corner], face[(corner + 1) % 3]
        depth_a, depth_b = points[a, 0], points[b, 0]
        if depth_a >= near:
            out[count, 0] = size / 2 - focal * points[a, 1] / depth_a
            out[count, 1] = size / 2 - focal * points[a, 2] / depth_a
            count += 1
        if (depth_a >= near) != (depth_b >= near):
            if depth_a < near:  # both triangles on an edge must get the very same cut, or cracks show
                a, b, depth_a, depth_b = b, a, depth_b, depth_a
            share = (near - depth_a) / (depth_b - depth_a)
            out[count, 0] = size / 2 - focal * (points[a, 1] + share * (points[b, 1] - points[a, 1])) / near
            out[count, 1] = size / 2 - focal * (points[a, 2] + share * (points[b, 2] - points[a, 2])) / near
            count += 1
    return count


@_inlined
def _fill(
    polygon: np.ndarray, count: int, plane: tuple[float, float, float], ink: int, nearness: np.ndarray, inks: np.ndarray
) -> None:
    """Paints the pixel centres inside a convex polygon, where 1/depth = plane . (column, row, 1) is the largest yet."""
    size = nearness.shape[0]
    top, bottom = np.inf, -np.inf
    for corner in range(count):
        top, bottom = min(top, polygon[corner, 1]), max(bottom, polygon[corner, 1])
    for row in range(max(0, math.ceil(top - 0.5)), min(size, math.ceil(bottom - 0.5))):
        y = row + 0.5
        left, right = float(size), 0.0
        for corner in range(count):
            a, b = corner, corner + 1 if corner + 1 < count else 0
            if polygon[a, 1] > polygon[b, 1]:
                a, b = b, a
            if polygon[a, 1] <= y < polygon[b, 1]:
                slope = (polygon[b, 0] - polygon[a, 0]) / (polygon[b, 1] - polygon[a, 1])
                x = polygon[a, 0] + slope * (y - polygon[a, 1])
                left, right = min(left, x), max(right, x)
        first, end = max(0, math.ceil(left - 0.5)), max(0, min(size, math.ceil(right - 0.5)))
        start, step = np.float32(plane[0] * (first + 0.5) + plane[1] * y + plane[2]), np.float32(plane[0])
        for column in range(np.uint64(first), np.uint64(end)):  # unsigned and branch-free, so that it vectorises
            value = start + step * np.float32(np.int32(column) - np.int32(first))
            old_value, old_ink = nearness[row, column], inks[row, column]
            inks[row, column] = np.uint32(ink) if value > old_value else old_ink
            nearness[row, column] = max(value, old_value)


@_inlined
def _spread_over_screen(
    points: np.ndarray, face: np.ndarray, values: np.ndarray, focal: float, size: int, paint: np.ndarray
) -> None:
    """Writes the factors that give u, v and the shade at any pixel, from their `values` (3 corners, 3)."""
    paint[:TINT] = 0
    volume = 0.0
    for corner in range(3):
        a, b = face[(corner + 1) % 3], face[(corner + 2) % 3]
        ahead = points[a, 1] * points[b, 2] - points[a, 2] * points[b, 1]  # the opposite edge's cross product
        left = points[a, 2] * points[b, 0] - points[a, 0] * points[b, 2]
        up = points[a, 0] * points[b, 1] - points[a, 1] * points[b, 0]
        volume += ahead * points[face[corner], 0]
        constant = ahead + (left + up) * (size - 1) / 2 / focal
        for kind in range(3):
            paint[3 * kind] -= values[corner, kind] * left / focal
            paint[3 * kind + 1] -= values[corner, kind] * up / focal
            paint[3 * kind + 2] += values[corner, kind] * constant
    for column in range(TINT):
        paint[column] /= volume


@_inlined
def _painted(paint: np.ndarray, texels: np.ndarray, pattern: np.ndarray, row: int, column: int, depth: float) -> int:
    """A textured pixel's red, green and blue, a byte each."""
    u = (paint[U] * column + paint[U + 1] * row + paint[U + 2]) * depth
    v = (paint[V] * column + paint[V + 1] * row + paint[V + 2]) * depth
    shade = (paint[SHADE] * column + paint[SHADE + 1] * row + paint[SHADE + 2]) * depth
    height, width = paint[HEIGHT], paint[WIDTH]
    down, across = (np.ceil(v) - v) * height, (u - np.floor(u)) * width
    texel = max(0, min(int(down), int(height) - 1)) * int(width) + max(0, min(int(across), int(width) - 1))
    ink = 0
    for channel in range(3):
        own = pattern[texel, channel] if paint[FIRST_TEXEL] < 0 else texels[int(paint[FIRST_TEXEL]) + texel, channel]
        ink |= int(max(0.0, min(255.0, (paint[KEPT] * own + paint[TINT + channel]) * shade))) << 8 * channel
    return ink


@_compiled
def rasterise(
    geometry: Geometry,
    focal: float,  # pixels
    near: float,
    drawn: np.ndarray,  # (N, most parts, 3): the visual, or -1 for none; its body; its label
    body_poses: np.ndarray,  # (N, B, 7)
    camera_poses: np.ndarray,  # (N, 7)
    tints: np.ndarray,  # (N, B, 4),
    lights: np.ndarray,  # (N, 5) and
    prints: np.ndarray,  # (N, 3), as in `Looks`
    patterns: np.ndarray,  # (N, SIDE * SIDE, 3): the prints themselves
    rgb: np.ndarray,  # out (N, S, S, 3)
    depth: np.ndarray,  # out (N, S, S): metres along the optical axis, infinite on the sky
    segmentation: np.ndarray,  # out (N, S, S)
) -> None:
    vertices, shading, faces, normals, spans, colours, spheres, texels = geometry
    size = rgb.shape[1]
    tangent = size / 2 / focal
    secant = math.sqrt(1 + tangent * tangent)
    camera, body, view = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 4))
    points, polygon, light = np.empty(((spans[:, 1] - spans[:, 0]).max(), 3)), np.empty((4, 2)), np.empty(3)
    colour, corners = np.empty(3), np.empty((3, 3))
    paints = np.empty((drawn.shape[1] * (spans[:, 3] - spans[:, 2]).max(), PAINT_SIZE))
    inks = np.empty((size, size), np.uint32)  # red, green, blue and label, a byte each
    for env in range(len(rgb)):
        nearness, pattern, painted = depth[env], patterns[env], 0
        nearness[:] = 0
        inks[:] = SKY[0] | SKY[1] << 8 | SKY[2] << 16
        _rotation(camera_poses[env], camera)
        lx, ly, lz, ambient, diffuse = lights[env, 0], lights[env, 1], lights[env, 2], lights[env, 3], lights[env, 4]
        for part in range(drawn.shape[1]):
            visual, label = drawn[env, part, 0], drawn[env, part, 2]
            if visual < 0:
                break
            pose, tint, span = body_poses[env, drawn[env, part, 1]], tints[env, drawn[env, part, 1]], spans[visual]
            _rotation(pose, body)
            view[:] = 0  # body frame to camera frame
            for i in range(3):
                light[i] = body[0, i] * lx + body[1, i] * ly + body[2, i] * lz
                colour[i] = colours[visual, i] + tint[3] * (255 * tint[i] - colours[visual, i])
                for k in range(3):
                    view[i, 3] += camera[k, i] * (pose[k] - camera_poses[env, k])
                    for j in range(3):
                        view[i, j] += camera[k, i] * body[k, j]

            sphere = spheres[visual]
            off_axis = max(abs(_transform(view, sphere, 1)), abs(_transform(view, sphere, 2)))
            if not off_axis <= _transform(view, sphere, 0) * tangent + sphere[3] * secant:
                continue  # out of view, or a pose that is not finite
            for vertex in range(span[0], span[1]):
                for i in range(3):
                    points[vertex - span[0], i] = _transform(view, vertices[vertex], i)
            has_texture, has_print = span[5] > 0, label == FIXTURE and prints[env, 2] > 0

            for face in range(span[2], span[3]):
                nx, ny, nz = normals[face, 0], normals[face, 1], normals[face, 2]
                ahead = view[0, 0] * nx + view[0, 1] * ny + view[0, 2] * nz
                left = view[1, 0] * nx + view[1, 1] * ny + view[1, 2] * nz
                up = view[2, 0] * nx + view[2, 1] * ny + view[2, 2] * nz
                first = faces[face, 0]
                offset = ahead * points[first, 0] + left * points[first, 1] + up * points[first, 2]
                if offset >= 0:
                    continue  # faces away
                count = _clip_and_project(points, faces[face], near, focal, size, polygon)
                if count < 3:
                    continue
                shade = ambient + diffuse * max(0.0, nx * light[0] + ny * light[1] + nz * light[2])
                ink = label << 24
                if has_texture or has_print:
                    paint = paints[painted]
                    ink, painted = ink | TEXTURED | painted, painted + 1
                    for corner in range(3):
                        at = span[0] + faces[face, corner]
                        if has_texture:
                            lit = shading[at, 0] * light[0] + shading[at, 1] * light[1] + shading[at, 2] * light[2]
                            shade = ambient + diffuse * max(0.0, lit)
                        for i in range(2):  # a print falls slantwise, so that it reaches the walls too
                            printed = (vertices[at, i] + vertices[at, 2]) * prints[env, 1]
                            corners[corner, i] = shading[at, 3 + i] if has_texture else printed
                        corners[corner, 2] = shade
                    _spread_over_screen(points, faces[face], corners, focal, size, paint)
                    paint[KEPT] = 1 - tint[3] if has_texture else prints[env, 2]
                    for i in range(3):
                        paint[TINT + i] = (1 - paint[KEPT]) * (255 * tint[i] if has_texture else colour[i])
                    paint[FIRST_TEXEL] = span[4] if has_texture else ON_THE_PATTERN
                    paint[HEIGHT], paint[WIDTH] = span[5] if has_texture else SIDE, span[6] if has_texture else SIDE
                else:
                    for channel in range(3):
                        ink |= int(min(255.0, colour[channel] * shade)) << 8 * channel
                plane = (-left / focal / offset, -up / focal / offset, (ahead + (left + up) * tangent) / offset)
                _fill(polygon, count, plane, ink, nearness, inks)

        for row in range(size):
            for column in range(size):
                nearness[row, column] = np.float32(1) / nearness[row, column]
            for column in range(size if painted else 0):
                if inks[row, column] & TEXTURED:
                    paint = paints[inks[row, column] & 0xFFFFFF]
                    shaded = _painted(paint, texels, pattern, row, column, nearness[row, column])
                    inks[row, column] = inks[row, column] & 0x7F000000 | shaded
            for column in range(size):
                pixel = inks[row, column]
                rgb[env, row, column, 0] = pixel & 255
                rgb[env, row, column, 1] = pixel >> 8 & 255
                rgb[env, row, column, 2] = pixel >> 16 & 255
                segmentation[env, row, column] = pixel >> 24
