"""Reads from a URDF what we need beside the simulators' own loaders: link names, joint limits and looks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import trimesh


@dataclass(frozen=True)
class Dof:
    name: str
    lower: float
    upper: float
    effort: float
    velocity: float
    mimic: str | None


@dataclass(frozen=True)
class Visual:
    link: str
    vertices: np.ndarray  # (V, 3), metres, link frame
    faces: np.ndarray  # (F, 3), anticlockwise from outside
    colour: np.ndarray  # (3,), 0 to 1


@dataclass(frozen=True)
class Urdf:
    links: list[str]
    dofs: list[Dof]
    visuals: list[Visual]
    centres: dict[str, tuple[float, ...]]  # of mass, in the frame of each link that gives one


@lru_cache(maxsize=None)
def read_urdf(path: Path) -> Urdf:
    """Expects what our asset builder writes: every visual is a mesh in the link's frame with one colour."""
    robot = ElementTree.parse(path).getroot()
    dofs = []
    for joint in robot.findall("joint[limit]"):
        limit = joint.findall("limit")[0].attrib
        lower, upper, effort, velocity = (float(limit[key]) for key in ("lower", "upper", "effort", "velocity"))
        mimic = next((element.attrib["joint"] for element in joint.findall("mimic")), None)
        dofs.append(Dof(joint.attrib["name"], lower, upper, effort, velocity, mimic))
    visuals = []
    for link in robot.findall("link"):
        for shape, colour in zip(link.findall("visual/geometry/mesh"), link.findall("visual/material/color")):
            mesh = trimesh.load_mesh(path.parent / shape.attrib["filename"], process=False)
            rgb = np.array(colour.attrib["rgba"].split()[:3], dtype=float)
            visuals.append(Visual(link.attrib["name"], np.array(mesh.vertices), np.array(mesh.faces), rgb))
    centres = {
        link.attrib["name"]: tuple(map(float, origin.get("xyz", "0 0 0").split()))
        for link in robot.findall("link")
        for origin in link.findall("inertial/origin")
    }
    return Urdf([link.attrib["name"] for link in robot.findall("link")], dofs, visuals, centres)
