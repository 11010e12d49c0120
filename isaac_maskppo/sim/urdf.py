"""URDF files: reading ours and Franka's own, building solids, and writing links with OBJ meshes beside them.

Lengths are in metres. The simulators have their own loaders for physics.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Sequence, cast
from xml.dom import minidom
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import trimesh
from trimesh.transformations import euler_from_matrix, euler_matrix, translation_matrix

from isaac_maskppo.sim.visuals import Visual, read_visual, write_textured

Vector = Sequence[float]
LIMITS = ("lower", "upper", "effort", "velocity")
COLOURS = {
    "white": (0.93, 0.93, 0.92),
    "charcoal": (0.16, 0.16, 0.18),
    "steel": (0.68, 0.70, 0.72),
    "table": (0.62, 0.50, 0.38),
    "tray_floor": (0.50, 0.51, 0.53),
    "tray_wall": (0.40, 0.41, 0.44),
    "teal": (0.10, 0.55, 0.55),
    "blue": (0.16, 0.30, 0.68),
    "yellow": (0.95, 0.80, 0.20),
    "red": (0.75, 0.16, 0.14),
    "felt": (0.78, 0.88, 0.22),
}


class Shape(NamedTuple):
    kind: str  # mesh, box, cylinder or sphere
    file: str | None  # of a mesh
    sizes: dict[str, list[float]]  # its other attributes, such as scale or radius
    origin: np.ndarray  # (4, 4), in its link's frame
    colour: list[float] | None


class Inertial(NamedTuple):
    mass: float  # kg
    centre: np.ndarray  # (3,)
    inertia: np.ndarray  # (3, 3), kg m^2, about the centre, along the link's axes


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
    limit: Sequence[float] = ()  # as in LIMITS; empty for a joint without
    mimic: str | None = None


class Dof(NamedTuple):
    name: str
    mimic: str | None
    lower: float
    upper: float
    effort: float
    velocity: float


class Urdf(NamedTuple):
    links: list[str]
    dofs: list[Dof]
    visuals: list[Visual]
    centres: dict[str, tuple[float, ...]]  # of mass, in the frame of each link that gives one


@lru_cache(maxsize=None)
def read_urdf(path: Path) -> Urdf:
    """Reads a URDF as our asset builder writes it: every visual is a coloured mesh in its link's frame."""
    links, joints = parse_urdf(path)
    dofs = [Dof(joint.name, joint.mimic, *joint.limit) for joint in joints if joint.limit]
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
        limit=[float(limit.get(key, 0)) for key in LIMITS] if limit else [],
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


@dataclass
class Solid:
    """A shape that serves both as a mesh to draw and as a URDF collision primitive."""

    mesh: trimesh.Trimesh  # in the link frame
    kind: str = "mesh"  # the URDF geometry tag; a "mesh" must be convex if it is to collide
    attributes: dict[str, Vector] = field(default_factory=dict)
    origin: np.ndarray = field(default_factory=lambda: np.eye(4))


def joined(solids: Sequence[Solid]) -> trimesh.Trimesh:
    return cast(trimesh.Trimesh, trimesh.util.concatenate([solid.mesh for solid in solids]))


def box(size: Vector, centre: Vector = (0, 0, 0), roll: float = 0.0) -> Solid:
    origin = transform(centre, (roll, 0, 0))
    return Solid(trimesh.creation.box(size, origin), "box", {"size": size}, origin)


def cylinder(radius: float, start: Vector, end: Vector, sides: int = 16) -> Solid:
    axis = np.subtract(end, start)
    length = float(np.linalg.norm(axis))
    origin = translation_matrix(np.add(start, end) / 2) @ trimesh.geometry.align_vectors([0, 0, 1], axis)
    mesh = trimesh.creation.cylinder(radius, length, sections=sides, transform=origin)
    return Solid(mesh, "cylinder", {"radius": [radius], "length": [length]}, origin)


def ball(radius: float, centre: Vector) -> Solid:
    return Solid(trimesh.creation.icosphere(1, radius).apply_translation(centre))


def hull(points: Sequence[Vector]) -> Solid:
    return Solid(trimesh.convex.convex_hull(np.array(points)))


def decal(start: Vector, end: Vector, width: float, height: float, roll: float) -> Solid:
    """A printed stroke from `start` to `end` (x, y) on the plane z = `height`, then rolled about x."""
    along = np.subtract(end, start)
    across = np.array([-along[1], along[0]]) / np.linalg.norm(along) * width / 2
    corners = [start - across, end - across, end + across, start + across]
    mesh = trimesh.Trimesh([[*corner, height] for corner in corners], [[0, 1, 2], [0, 2, 3]])
    return Solid(mesh.apply_transform(euler_matrix(roll, 0, 0)))


def primitive(shape: Shape, sides: int = 16) -> Solid:
    """Builds a URDF's box, cylinder or sphere, in its link's frame."""
    sizes = shape.sizes
    mesh = {
        "box": lambda: trimesh.creation.box(np.array(sizes["size"])),
        "cylinder": lambda: trimesh.creation.cylinder(sizes["radius"][0], sizes["length"][0], sections=sides),
        "sphere": lambda: trimesh.creation.icosphere(1, *sizes["radius"]),
    }[shape.kind]()
    return Solid(mesh.apply_transform(shape.origin), shape.kind, dict(sizes), shape.origin)


class Link(NamedTuple):
    """A link to be written. One that was read is a `LinkEntry`."""

    name: str
    inertial: Inertial
    visuals: dict[str, list[Solid]]  # flat, by the name of their colour
    collisions: list[Solid]
    textured: Sequence[Visual] = ()


def write_urdf(root: Path, name: str, links: Sequence[Link], joints: Sequence[Joint] = ()) -> Path:
    """Writes `root/name/name.urdf` with its meshes beside it, and returns that file."""
    folder = root / name
    folder.mkdir(parents=True, exist_ok=True)
    robot = Element("robot", name=name)
    for link in links:
        _add_link(robot, link, folder)
    for joint in joints:
        _add_joint(robot, joint)
    path = folder / f"{name}.urdf"
    path.write_text(minidom.parseString(tostring(robot)).toprettyxml(indent="  "))
    return path


def _as_text(*values: float) -> str:
    return " ".join(f"{round(float(value), 11) + 0.0:.11g}" for value in values)


def _add_mesh(parent: Element, mesh: trimesh.Trimesh, path: Path) -> None:
    mesh.export(path, include_normals=False, include_color=False, digits=6, header=None)
    SubElement(SubElement(parent, "geometry"), "mesh", filename=path.name)


def _add_colour(visual: Element, name: str, rgb: Vector) -> None:
    SubElement(SubElement(visual, "material", name=name), "color", rgba=_as_text(*rgb, 1))


def _add_link(robot: Element, link: Link, folder: Path) -> None:
    element = SubElement(robot, "link", name=link.name)
    inertial = SubElement(element, "inertial")
    SubElement(inertial, "origin", xyz=_as_text(*link.inertial.centre))
    SubElement(inertial, "mass", value=_as_text(link.inertial.mass))
    terms = zip(("ixx", "ixy", "ixz", "iyy", "iyz", "izz"), link.inertial.inertia[np.triu_indices(3)])
    SubElement(inertial, "inertia", {term: _as_text(value) for term, value in terms})
    for colour, solids in link.visuals.items():
        visual = SubElement(element, "visual")
        _add_mesh(visual, joined(solids), folder / f"{link.name}_{colour}.obj")
        _add_colour(visual, colour, COLOURS[colour])
    for index, textured in enumerate(link.textured):
        visual, name = SubElement(element, "visual"), f"{link.name}_skin{index}"
        write_textured(folder / f"{name}.obj", textured)
        SubElement(SubElement(visual, "geometry"), "mesh", filename=f"{name}.obj")
        _add_colour(visual, name, list(textured.colour))
    for index, solid in enumerate(link.collisions):
        collision = SubElement(element, "collision")
        if solid.kind == "mesh":
            _add_mesh(collision, solid.mesh, folder / f"{link.name}_hull{index}.obj")
            continue
        xyz, rpy = solid.origin[:3, 3], euler_from_matrix(solid.origin)
        SubElement(collision, "origin", xyz=_as_text(*xyz), rpy=_as_text(*rpy))
        attributes = {key: _as_text(*values) for key, values in solid.attributes.items()}
        SubElement(SubElement(collision, "geometry"), solid.kind, attributes)


def _add_joint(robot: Element, joint: Joint) -> None:
    element = SubElement(robot, "joint", name=joint.name, type=joint.kind)
    SubElement(element, "parent", link=joint.parent)
    SubElement(element, "child", link=joint.child)
    SubElement(element, "origin", xyz=_as_text(*joint.origin[:3, 3]), rpy=_as_text(*euler_from_matrix(joint.origin)))
    if joint.limit:
        SubElement(element, "axis", xyz=_as_text(*joint.axis))
        SubElement(element, "limit", {key: _as_text(value) for key, value in zip(LIMITS, joint.limit)})
    if joint.mimic:
        SubElement(element, "mimic", joint=joint.mimic)
