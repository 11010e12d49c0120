"""An endless pool: boxes, cans, balls, bottles, tools and cups, each with its own sizes, mass and print."""

from __future__ import annotations

import math
from typing import Callable, List, Mapping, Sequence

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from isaac_maskppo.sim.camera.patterns import colour_name, draw_colour, draw_pattern
from isaac_maskppo.sim.scene import Prop
from isaac_maskppo.sim.urdf import Inertial
from isaac_maskppo.tasks.grasp.pools.solids import Piece, block, rod, turned

Random = np.random.Generator
Kinds = Mapping[str, Callable[[Random], List[Piece]]]

NARROWEST, WIDEST = 0.03, 0.07  # m, where it is to be grasped: the fingers stop 0.016 above the tray, and open to 0.08
DENSITIES = 150, 1000  # kg/m^3: from an empty carton to a full bottle
MASSES = 0.015, 0.6  # kg
STANDING = Rotation.from_euler("y", -90, degrees=True).as_matrix()
UPSIDE_DOWN = Rotation.from_euler("y", 90, degrees=True).as_matrix()


class ProceduralPool:
    """Draws each kind equally often. None has more pieces than `most_hulls`."""

    def __init__(self, kinds: Kinds, most_hulls: int) -> None:
        self._kinds, self.most_hulls = kinds, most_hulls

    def draw(self, random: Random, count: int) -> tuple[Prop, ...]:
        return tuple(draw_prop(random, kinds=self._kinds) for _ in range(count))


def draw_prop(random: Random, kind: str | None = None, kinds: Kinds | None = None) -> Prop:
    kinds = kinds or KINDS
    kind = kind or str(random.choice(list(kinds)))
    pieces, ground = kinds[kind](random), draw_colour(random)
    grounds = [ground, *(draw_colour(random) if random.random() < 0.5 else ground for _ in pieces[1:])]
    visuals = [piece.textured(draw_pattern(random, colour)) for piece, colour in zip(pieces, grounds)]
    hulls = [piece.corners for piece in pieces]
    return Prop(f"{colour_name(visuals[0].colour)} {kind}", kind, visuals, hulls, _inertial(random, hulls))


def _box(random: Random) -> list[Piece]:
    width = random.uniform(NARROWEST, WIDEST)
    height = random.uniform(NARROWEST, width)
    return [block([width * _between(random, 1, 3.5), width, height])]


def _can(random: Random) -> list[Piece]:
    radius = random.uniform(NARROWEST + 0.005, WIDEST) / 2
    half = radius * _between(random, 0.8, 3.2)
    can = turned([(-half, 0), (-half, radius), (half, radius), (half, 0)])
    return [can.moved((0, 0, 0), STANDING) if half < 1.2 * radius else can]


def _ball(random: Random) -> list[Piece]:
    """Round, oval or shaped like a pear."""
    radius = random.uniform(NARROWEST + 0.008, WIDEST) / 2
    stretch, taper = (1.0, 0.0) if random.random() < 0.5 else (random.uniform(1, 1.6), random.uniform(0, 0.35))
    angles = np.linspace(0, math.pi, 7)
    profile = zip(-stretch * radius * np.cos(angles), radius * np.sin(angles).round(9) * (1 + taper * np.cos(angles)))
    return [turned(list(profile), smooth=True)]


def _bottle(random: Random) -> list[Piece]:
    radius, half = random.uniform(NARROWEST + 0.005, WIDEST) / 2, random.uniform(0.03, 0.07)
    neck, shoulder = radius * random.uniform(0.3, 0.6), half + random.uniform(0.01, 0.035)
    top = shoulder + random.uniform(0.012, 0.04)
    body = turned([(-half, 0), (-half, radius), (half, radius), (shoulder, neck), (shoulder, 0)])
    return [body, turned([(shoulder, 0), (shoulder, neck), (top, neck), (top, 0)])]


def _tool(random: Random) -> list[Piece]:
    """A handle with a shaft, a head across it, or a second limb at an angle."""
    radius, half = random.uniform(NARROWEST, 0.042) / 2, random.uniform(0.04, 0.07)
    handle, form = rod(radius, half), random.integers(3)
    if form == 0:
        reach = random.uniform(0.02, 0.05)
        return [handle, rod(random.uniform(0.003, 0.008), reach).moved((half + reach, 0, 0))]
    if form == 1:
        thickness = random.uniform(0.02, 0.035)
        head = block([thickness, random.uniform(0.05, 0.11), random.uniform(0.015, 0.035)])
        return [handle, head.moved((half + thickness / 2, 0, 0))]
    reach, bend = random.uniform(0.025, 0.045), Rotation.from_euler("z", random.uniform(-0.9, 0.9)).as_matrix()
    limb = rod(radius * random.uniform(0.7, 1), reach).moved((reach - radius, 0, 0))
    return [handle, limb.moved((half - radius / 2, 0, 0), bend)]


def _cup(random: Random) -> list[Piece]:
    """Upright, upside down or on its side. It looks hollow, and collides as if it had a lid."""
    rim = random.uniform(0.045, WIDEST) / 2
    foot, half, wall = rim * random.uniform(0.7, 1), random.uniform(0.022, 0.04), 0.003
    outside = [(-half, 0), (-half, foot), (half, rim)]
    cup = turned([*outside, (half, rim - wall), (wall - half, foot - wall), (wall - half, 0)], outer=len(outside))
    return [cup.moved((0, 0, 0), (STANDING, UPSIDE_DOWN, np.eye(3))[random.integers(3)])]


def _between(random: Random, least: float, most: float) -> float:
    """Draws a number whose logarithm is uniform."""
    return math.exp(random.uniform(math.log(least), math.log(most)))


def _inertial(random: Random, hulls: Sequence[np.ndarray]) -> Inertial:
    """Draws a mass, and spreads it as if each piece were the box around it."""
    volumes = np.array([ConvexHull(corners).volume for corners in hulls])
    mass = float(np.clip(volumes.sum() * _between(random, *DENSITIES), *MASSES))
    shares, centres = volumes / volumes.sum(), np.array([corners.mean(0) for corners in hulls])
    centre = shares @ centres
    spreads = shares @ (np.array([np.ptp(corners, axis=0) for corners in hulls]) ** 2 / 12 + (centres - centre) ** 2)
    return Inertial(mass, centre, mass * np.diag(spreads.sum() - spreads))


KINDS: Kinds = {
    "box": _box,
    "can": _can,
    "ball": _ball,
    "bottle": _bottle,
    "tool": _tool,
    "cup": _cup,
}
