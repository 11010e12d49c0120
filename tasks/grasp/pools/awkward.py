"""Shapes that are hard to grasp: almost as wide as the open fingers, flat or irregular.

The generalist trains on some families. Others are held out, to show how it does on shapes that it has never met.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.transform import Rotation

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.sim.scene import Prop, read_prop
from isaac_maskppo.tasks.grasp.pools.procedural import KINDS, STANDING, Kinds, ProceduralPool, Random
from isaac_maskppo.tasks.grasp.pools.solids import Piece, block, hull_of, rod, turned

WIDE = 0.06, 0.076  # m: the fingers open to 0.08
TALLEST = 0.1  # m, so that three fit under the waiting hand
MOST_HULLS = 3

SCENE = ("dumbbell", "wrap", "tennis_case")
SCENE_SHARE = 0.25


def _wide_box(random: Random) -> list[Piece]:
    width = random.uniform(*WIDE)
    return [block([width * random.uniform(1, 2), width, random.uniform(0.024, 0.075)])]


def _wide_round(random: Random) -> list[Piece]:
    """A ball, can, cup or bottle, made wide and then a little squashed or stretched."""
    pieces = KINDS[str(random.choice(["ball", "ball", "can", "can", "cup", "bottle"]))](random)
    length, width, height = _sizes(pieces)
    factors = random.uniform(*WIDE) / width * np.array([1, 1, random.uniform(0.6, 1.1)])
    return [piece.scaled(np.minimum(factors, (0.2 / length, math.inf, TALLEST / height))) for piece in pieces]


def _stretched(random: Random) -> list[Piece]:
    pieces = KINDS[str(random.choice(list(KINDS)))](random)
    factors = random.uniform(0.7, 1.25), random.uniform(0.8, 1.05), random.uniform(0.75, 1.2)
    return [piece.scaled(factors) for piece in pieces]


def _lump(random: Random) -> list[Piece]:
    """Like a stone."""
    points = random.normal(size=(random.integers(10, 25), 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    width = random.uniform(0.038, WIDE[1])
    sizes = width * np.array([random.uniform(1, 1.9), 1, random.uniform(0.7, 1)])
    return [hull_of((points - points.min(0)) / np.ptp(points, axis=0) * sizes - sizes / 2)]


def _cluster(random: Random) -> list[Piece]:
    """A body with one or two smaller parts that stick out of it, like a toy, a drill or a mug."""
    body = {**KINDS, "lump": _lump}[str(random.choice(["box", "can", "cup", "lump"]))](random)
    reach, parts = _sizes(body) / 2, []
    for _ in range(random.integers(1, MOST_HULLS)):
        half, thickness = random.uniform(0.012, 0.035), random.uniform(0.01, 0.03)
        part = rod(min(thickness / 2, half), half) if random.random() < 0.5 else block([2 * half, thickness, thickness])
        yaw = random.uniform(-math.pi, math.pi)
        place = reach * (math.cos(yaw), math.sin(yaw), random.uniform(-0.4, 0.9))
        parts.append(part.moved(place, _about_z(yaw + random.uniform(-0.8, 0.8))))
    return [*body, *parts]


def _bow(random: Random) -> list[Piece]:
    """Three rods in an arc or a zigzag."""
    radius, half = random.uniform(0.014, 0.023), random.uniform(0.022, 0.036)
    bend = random.uniform(0.2, 0.8)
    limb = rod(radius * random.uniform(0.6, 1), half).moved((half - radius / 2, 0, 0))
    turns = (1, bend), (-1, math.pi - bend * random.choice([1, 1, -1]))
    return [rod(radius, half), *(limb.moved((end * (half - radius / 2), 0, 0), _about_z(yaw)) for end, yaw in turns)]


def _wedge(random: Random) -> list[Piece]:
    length, width, height = random.uniform(0.07, 0.13), random.uniform(0.04, 0.072), random.uniform(0.04, 0.07)
    corners = [(x, y, z) for y in (-1, 1) for x, z in ((-1, -1), (-1, 1), (1, -1), (1, -0.6))]
    return [hull_of(np.array(corners) * (length, width, height) / 2)]


def _barrel(random: Random) -> list[Piece]:
    radius, half = random.uniform(*WIDE) / 2, random.uniform(0.035, 0.05)
    staves = [(half * along, radius * (1 - 0.25 * along**2)) for along in (-1, -0.5, 0, 0.5, 1)]
    return [turned([(-half, 0), *staves, (half, 0)]).moved((0, 0, 0), STANDING if random.random() < 0.5 else None)]


def _clamp(random: Random) -> list[Piece]:
    """A bar with a jaw at each end."""
    length, thickness, jaw = random.uniform(0.1, 0.15), random.uniform(0.028, 0.038), random.uniform(0.025, 0.05)
    jaws = (
        block([0.02, jaw, thickness]).moved((end * (length / 2 - 0.01), (thickness + jaw) / 2, 0)) for end in (-1, 1)
    )
    return [block([length, thickness, thickness]), *jaws]


def _cone(random: Random) -> list[Piece]:
    """On its side, with a blunt tip."""
    radius, half = random.uniform(0.05, WIDE[1]) / 2, random.uniform(0.04, 0.07)
    return [turned([(-half, 0), (-half, radius), (half, radius * random.uniform(0.2, 0.4)), (half, 0)])]


def _hexagon(random: Random) -> list[Piece]:
    radius, half = random.uniform(*WIDE) / math.sqrt(3), random.uniform(0.014, 0.025)  # as wide across its flats
    angles = np.arange(6) * math.pi / 3
    return [hull_of(np.array([(radius * math.cos(a), radius * math.sin(a), z) for a in angles for z in (-half, half)]))]


def _mushroom(random: Random) -> list[Piece]:
    stem, half, cap = random.uniform(0.015, 0.02), random.uniform(0.03, 0.045), random.uniform(0.026, WIDE[1] / 2)
    dome = [(half, 0), (half, cap), (half + 0.012, 0.85 * cap), (half + 0.022, 0.45 * cap), (half + 0.025, 0)]
    return [rod(stem, half), turned(dome, smooth=True)]


def _sizes(pieces: list[Piece]) -> np.ndarray:
    return np.ptp(np.concatenate([piece.corners for piece in pieces]), axis=0)


def _about_z(angle: float) -> np.ndarray:
    return Rotation.from_euler("z", angle).as_matrix()


TRAINED: Kinds = {
    "wide box": _wide_box,
    "wide round thing": _wide_round,
    "stretched thing": _stretched,
    "lump": _lump,
    "cluster": _cluster,
    "bow": _bow,
}
HELD_OUT: Kinds = {
    "wedge": _wedge,
    "barrel": _barrel,
    "clamp": _clamp,
    "cone": _cone,
    "hexagon": _hexagon,
    "mushroom": _mushroom,
}


class MixedPool:
    """The procedural pool's shapes and awkward ones, with the dumbbell scene's objects in some of the trays."""

    def __init__(self) -> None:
        self._others = ProceduralPool({**KINDS, **TRAINED}, MOST_HULLS)
        self._scene = tuple(read_prop(name, ASSET_ROOT / "urdf" / name / f"{name}.urdf") for name in SCENE)
        self.most_hulls = max(MOST_HULLS, *(len(prop.hulls) for prop in self._scene))

    def draw(self, random: Random, count: int) -> tuple[Prop, ...]:
        return self._scene[:count] if random.random() < SCENE_SHARE else self._others.draw(random, count)
