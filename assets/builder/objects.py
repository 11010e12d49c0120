"""The tray and the three objects. Each object's origin is its centre, and its long axis is x."""

from __future__ import annotations

import math

import numpy as np

from isaac_maskppo.sim.urdf import Inertial, Link, Solid, ball, box, cylinder, decal, hull, joined

# Pen paths on a 2 x 2 grid.
LETTERS: dict[str, list[list[tuple[float, float]]]] = {
    "W": [[(0, 2), (0.5, 0), (1, 1.4), (1.5, 0), (2, 2)]],
    "R": [[(0, 0), (0, 2), (1.7, 2), (1.7, 1), (0, 1)], [(0.8, 1), (1.9, 0)]],
    "A": [[(0, 0), (1, 2), (2, 0)], [(0.4, 0.7), (1.6, 0.7)]],
    "P": [[(0, 0), (0, 2), (1.7, 2), (1.7, 1), (0, 1)]],
}
QUARTER_TURNS = [turn * math.pi / 2 for turn in range(4)]


def tray() -> Link:
    """The simulators' ground plane bears the load, so the floor and table are only drawn, just above it."""
    inside, height, thickness = 0.49, 0.06, 0.015
    offset, length = (inside + thickness) / 2, inside + 2 * thickness
    walls = [box((thickness, length, height), (side * offset, 0, height / 2)) for side in (-1, 1)]
    walls += [box((inside, thickness, height), (0, side * offset, height / 2)) for side in (-1, 1)]
    visuals = {
        "tray_wall": walls,
        "tray_floor": [box((inside, inside, 0.002))],
        "table": [box((1.7, 1.5, 0.04), (-0.1, 0, -0.0195))],
    }
    return Link("tray", Inertial(1.0, np.zeros(3), np.diag([0.02, 0.02, 0.04])), visuals, walls)


def dumbbell() -> Link:
    """Three convex pieces, because one hull would fill in the waist that the fingers need."""
    corner = 0.026 / math.cos(math.pi / 6)  # a hexagon 0.052 m across its flats
    hexagon = [(corner * math.cos(k * math.pi / 3), corner * math.sin(k * math.pi / 3)) for k in range(6)]
    heads = [hull([(side * x, y, z) for x in (0.045, 0.085) for y, z in hexagon]) for side in (-1, 1)]
    solids = [*heads, _rod(0.014, -0.045, 0.045)]
    labels = [_rod(0.012, side * 0.085, side * 0.0851, sides=8) for side in (-1, 1)]
    return _uniform("dumbbell", 0.5, {"teal": solids, "white": labels}, solids)


def wrap() -> Link:
    body = box((0.28, 0.046, 0.046))
    face = 0.0232  # ink stands 0.2 mm proud of the card
    lettering = []
    for index, letter in enumerate("WRAP"):
        for path in LETTERS[letter]:
            points = [(-0.062 + 0.033 * index + 0.012 * x, -0.013 + 0.013 * y) for x, y in path]
            lettering += [
                decal(start, end, 0.005, face, roll) for start, end in zip(points, points[1:]) for roll in QUARTER_TURNS
            ]

    def band(start: float, end: float) -> list[Solid]:
        return [decal((start, 0), (end, 0), 0.046, face, roll) for roll in QUARTER_TURNS]

    # The teal band is the dumbbell's colour, so that colour alone does not give the target away.
    visuals = {"blue": [body], "white": lettering, "yellow": band(-0.13, -0.085), "teal": band(0.09, 0.13)}
    return _uniform("wrap", 0.25, visuals, [body])


def tennis_case() -> Link:
    """A clear can, drawn as its base, label, lid and seams, with three balls showing between them."""
    radius = 0.036
    seams = [box((0.19, 0.003, 0.001), (0, -0.035 * math.sin(a), 0.035 * math.cos(a)), a) for a in QUARTER_TURNS]
    visuals = {
        "felt": [ball(0.033, (x, 0, 0)) for x in (-0.066, 0, 0.066)],
        "steel": [_rod(radius, -0.105, -0.092), *seams],
        "red": [_rod(radius, -0.045, -0.015)],
        "charcoal": [_rod(radius, 0.088, 0.105)],
    }
    return _uniform("tennis_case", 0.22, visuals, [_rod(radius, -0.105, 0.105)])


def _rod(radius: float, start: float, end: float, sides: int = 16) -> Solid:
    return cylinder(radius, (start, 0, 0), (end, 0, 0), sides)


def _uniform(name: str, mass: float, visuals: dict[str, list[Solid]], collisions: list[Solid]) -> Link:
    """A link whose mass is spread evenly through its collision shapes."""
    solid = joined(collisions)
    moments = solid.moment_inertia.diagonal() * mass / solid.mass
    return Link(name, Inertial(mass, np.zeros(3), np.diag(moments)), visuals, collisions)
