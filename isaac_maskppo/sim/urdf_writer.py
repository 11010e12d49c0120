"""Writes links and joints as a URDF with OBJ meshes beside it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence
from xml.dom import minidom
from xml.etree.ElementTree import Element, SubElement, tostring

import trimesh
from trimesh.transformations import euler_from_matrix

from isaac_maskppo.sim.shapes import Solid, Vector, joined
from isaac_maskppo.sim.urdf import Joint
from isaac_maskppo.sim.visuals import Visual, write_textured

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


@dataclass
class Link:
    name: str
    mass: float  # kg
    centre_of_mass: Vector
    inertia: Vector  # xx, xy, xz, yy, yz, zz about the centre of mass, kg m^2
    visuals: dict[str, list[Solid]]  # flat, by the name of their colour
    collisions: list[Solid]
    textured: Sequence[Visual] = ()


def write_urdf(root: Path, name: str, links: list[Link], joints: list[Joint]) -> None:
    folder = root / name
    folder.mkdir(parents=True, exist_ok=True)
    robot = Element("robot", name=name)
    for link in links:
        _add_link(robot, link, folder)
    for joint in joints:
        _add_joint(robot, joint)
    (folder / f"{name}.urdf").write_text(minidom.parseString(tostring(robot)).toprettyxml(indent="  "))


def _numbers(*values: float) -> str:
    return " ".join(f"{round(float(value), 11) + 0.0:.11g}" for value in values)


def _add_mesh(parent: Element, mesh: trimesh.Trimesh, path: Path) -> None:
    mesh.export(path, include_normals=False, include_color=False, digits=6, header=None)
    SubElement(SubElement(parent, "geometry"), "mesh", filename=path.name)


def _add_colour(visual: Element, name: str, rgb: Vector) -> None:
    SubElement(SubElement(visual, "material", name=name), "color", rgba=_numbers(*rgb, 1))


def _add_link(robot: Element, link: Link, folder: Path) -> None:
    element = SubElement(robot, "link", name=link.name)
    inertial = SubElement(element, "inertial")
    SubElement(inertial, "origin", xyz=_numbers(*link.centre_of_mass))
    SubElement(inertial, "mass", value=_numbers(link.mass))
    terms = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
    SubElement(inertial, "inertia", {term: _numbers(value) for term, value in zip(terms, link.inertia)})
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
        SubElement(collision, "origin", xyz=_numbers(*xyz), rpy=_numbers(*rpy))
        attributes = {key: _numbers(*values) for key, values in solid.attributes.items()}
        SubElement(SubElement(collision, "geometry"), solid.kind, attributes)


def _add_joint(robot: Element, joint: Joint) -> None:
    element = SubElement(robot, "joint", name=joint.name, type=joint.kind)
    SubElement(element, "parent", link=joint.parent)
    SubElement(element, "child", link=joint.child)
    SubElement(element, "origin", xyz=_numbers(*joint.origin[:3, 3]), rpy=_numbers(*euler_from_matrix(joint.origin)))
    if joint.limit:
        SubElement(element, "axis", xyz=_numbers(*joint.axis))
        keys = ("lower", "upper", "effort", "velocity")
        SubElement(element, "limit", {key: _numbers(value) for key, value in zip(keys, joint.limit)})
    if joint.mimic:
        SubElement(element, "mimic", joint=joint.mimic)
