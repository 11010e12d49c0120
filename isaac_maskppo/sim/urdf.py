"""Reads URDF files: ours, and Franka's own. The simulators have their own loaders for physics."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from trimesh.transformations import euler_matrix, translation_matrix

from isaac_maskppo.sim.visuals import Visual, read_visual


class Shape(NamedTuple):
    kind: str  # mesh, box, cylinder or sphere
    file: str | None  # of a mesh
    sizes: dict[str, list[float]]  # its other attributes, such as scale or radius
    origin: np.ndarray  # (4, 4), in its link's frame
    colour: list[float] | None


class Inertial(NamedTuple):
    mass: float
    centre: np.ndarray  # (3,)
    inertia: np.ndarray  # (3, 3), about the centre, along the link's axes


class LinkEntry(NamedTuple):
    name: str
    inertial: Inertial | None
    visuals: list[Shape]
    collisions: list[Shape]


class Joint(NamedTuple):
    name: str
    kind: str
    parent: str
    child: str
    origin: np.ndarray  # (4, 4)
    axis: Sequence[float] = (0, 0, 1)
    limit: Sequence[float] = ()  # lower, upper, effort and velocity; empty for a joint without
    mimic: str | None = None


@dataclass(frozen=True)
class Dof:
    name: str
    lower: float
    upper: float
    effort: float
    velocity: float
    mimic: str | None


@dataclass(frozen=True)
class Urdf:
    links: list[str]
    dofs: list[Dof]
    visuals: list[Visual]
    centres: dict[str, tuple[float, ...]]  # of mass, in the frame of each link that gives one


@lru_cache(maxsize=None)
def read_urdf(path: Path) -> Urdf:
    """Reads a URDF as our asset builder writes it: every visual is a coloured mesh in its link's frame."""
    links, joints = parse_urdf(path)
    dofs = []
    for joint in joints:
        if joint.limit:
            lower, upper, effort, velocity = joint.limit
            dofs.append(Dof(joint.name, lower, upper, effort, velocity, joint.mimic))
    centres = {link.name: tuple(link.inertial.centre.tolist()) for link in links if link.inertial}
    return Urdf([link.name for link in links], dofs, visuals_of(path, links), centres)


def visuals_of(path: Path, links: Sequence[LinkEntry]) -> list[Visual]:
    shapes = [(link.name, shape) for link in links for shape in link.visuals]
    return [read_visual(path.parent / one.file, link, one.colour) for link, one in shapes if one.file and one.colour]


def parse_urdf(path: Path) -> tuple[list[LinkEntry], list[Joint]]:
    """Reads any URDF's links and joints. Another file raises ParseError, KeyError, IndexError or ValueError."""
    robot = ElementTree.parse(path).getroot()
    return [_link(one) for one in robot.findall("link")], [_joint(one) for one in robot.findall("joint")]


def transform(xyz: Sequence[float], rpy: Sequence[float] = (0, 0, 0)) -> np.ndarray:
    """Converts a URDF's `origin` to a (4, 4) matrix."""
    return translation_matrix(xyz) @ euler_matrix(*rpy)


def _link(element: Element) -> LinkEntry:
    inertial = next(map(_inertial, element.findall("inertial")), None)
    visuals, collisions = ([_shape(one) for one in element.findall(tag)] for tag in ("visual", "collision"))
    return LinkEntry(element.attrib["name"], inertial, visuals, collisions)


def _inertial(element: Element) -> Inertial:
    frame, terms = _origin(element), _attributes(element, "inertia")
    tensor = np.array([[float(terms["i" + "".join(sorted(a + b))]) for b in "xyz"] for a in "xyz"])
    return Inertial(
        float(_attributes(element, "mass")["value"]), frame[:3, 3], frame[:3, :3] @ tensor @ frame[:3, :3].T
    )


def _shape(element: Element) -> Shape:
    geometry = element.findall("geometry/*")[0]
    sizes = {key: _numbers(text) for key, text in geometry.attrib.items() if key != "filename"}
    colour = _numbers(_attributes(element, "material/color").get("rgba", ""))[:3]
    return Shape(geometry.tag, geometry.get("filename"), sizes, _origin(element), colour or None)


def _joint(element: Element) -> Joint:
    limit = _attributes(element, "limit")
    return Joint(
        name=element.attrib["name"],
        kind=element.attrib["type"],
        parent=_attributes(element, "parent")["link"],
        child=_attributes(element, "child")["link"],
        origin=_origin(element),
        axis=_numbers(_attributes(element, "axis").get("xyz", "1 0 0")),
        limit=[float(limit.get(key, 0)) for key in ("lower", "upper", "effort", "velocity")] if limit else [],
        mimic=_attributes(element, "mimic").get("joint"),
    )


def _origin(element: Element) -> np.ndarray:
    xyz, rpy = (_numbers(_attributes(element, "origin").get(key, "0 0 0")) for key in ("xyz", "rpy"))
    return transform(xyz, rpy)


def _attributes(element: Element, tag: str) -> dict[str, str]:
    child = element.find(tag)
    return {} if child is None else child.attrib


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]
