"""Franka's own description of the Panda, rewritten with the links, names and kinds of mesh that ours has."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Sequence
from xml.etree import ElementTree

import numpy as np
import trimesh

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.importer.baking import with_baked_texture
from isaac_maskppo.sim.importer.cache import Conversion, cached
from isaac_maskppo.sim.importer.meshes import read_pieces, simplified
from isaac_maskppo.sim.urdf import COLOURS, Joint, Link, LinkEntry, Shape, Solid, parse_urdf, primitive, write_urdf
from isaac_maskppo.utils.files import user_path

FACES = 400  # of each visual
LIKE_A_PANDA = 0.02  # m, and about as many rad: the arm's home pose and the camera's place rest on this


def import_robot(urdf: str) -> Path:
    path = user_path(urdf).absolute()
    return cached([str(path)], partial(_convert, path))[0] / "panda/panda.urdf"


def _convert(path: Path, conversion: Conversion, folder: Path) -> None:
    if not conversion.has(path):
        raise UserError(f"task.robot.urdf: there is no file {path}.")
    if path.suffix.lower() == ".xacro":
        raise UserError(f"{path} is a xacro template. Expand it first: xacro FILE hand:=true > panda.urdf")
    our_links, our_joints = parse_urdf(ASSET_ROOT / "urdf/panda/panda.urdf")
    try:
        description = Description(conversion, path, our_links)
        links = [description.link(link) for link in our_links]
        joints = [description.joint(joint) for joint in our_joints]
    except (ElementTree.ParseError, KeyError, IndexError, ValueError) as error:
        raise UserError(f"{path} is not a URDF that we can read ({error!r}). Check it with check_urdf.") from None
    if description.unseen:
        conversion.warnings.append(
            f"{len(description.unseen)} visual meshes of {path} are missing, such as {min(description.unseen)}. "
            "Collision shapes are drawn instead."
        )
    write_urdf(folder, "panda", links, joints)


class Description:
    """A user's URDF of the Panda. Links are matched by their names' ends, so `fr3_link1` does for `panda_link1`."""

    def __init__(self, conversion: Conversion, path: Path, ours: Sequence[LinkEntry]) -> None:
        links, joints = parse_urdf(path)
        self._conversion, self._path, self._links = conversion, path, {}
        self._joint_above = {joint.child: joint for joint in joints}
        self.unseen: set[str] = set()
        for name in (link.name for link in ours):
            found = [link for link in links if link.name.rpartition("_")[2] == name.partition("_")[2]]
            if len(found) != 1:
                raise UserError(f"{path} has {len(found)} links like {name}. Give one Panda, with its hand.")
            self._links[name] = found[0]

    def link(self, ours: LinkEntry) -> Link:
        theirs = self._links[ours.name]
        inertial = theirs.inertial or ours.inertial  # older descriptions have none
        assert inertial is not None
        collisions = [solid for shape in theirs.collisions for solid in self._collision(shape)]
        if not collisions and "finger" in ours.name:
            raise UserError(f"{self._path} gives {theirs.name} no collision shape, so it cannot grasp.")
        pieces = [piece for shape in theirs.visuals for piece in self._visual(shape)]
        pieces = pieces or [solid.mesh for solid in collisions]
        visuals = [with_baked_texture(simplified(pieces, FACES), pieces, COLOURS["white"])] if pieces else []
        return Link(ours.name, inertial, {}, collisions, visuals)

    def joint(self, ours: Joint) -> Joint:
        """Returns their version of one of our joints. Links in between, such as the flange, are folded into it."""
        theirs = above = self._joint_above[self._links[ours.child].name]
        origin, remaining = theirs.origin, dict(self._joint_above)
        while above.parent != self._links[ours.parent].name:
            above = remaining.pop(above.parent)
            origin = above.origin @ origin
        errors = [np.abs(origin - ours.origin).max()]
        if ours.kind != "fixed":
            if not theirs.limit:
                raise UserError(f"{self._path} gives {theirs.name} no limits. Give Franka's whole description.")
            errors.append(np.abs(np.subtract(theirs.axis, ours.axis)).max())
        if max(errors) > LIKE_A_PANDA:
            raise UserError(f"In {self._path}, {theirs.name} is not where a Panda has it. Give a Panda.")
        return ours._replace(origin=origin, axis=theirs.axis, limit=theirs.limit if ours.limit else ())

    def _collision(self, shape: Shape) -> list[Solid]:
        if shape.kind != "mesh":
            return [primitive(shape)]
        if not (pieces := self._mesh(shape)):
            raise UserError(f"{self._path} names {shape.file}, which is not in or near its folder.")
        return [Solid(piece.convex_hull) for piece in pieces]

    def _visual(self, shape: Shape) -> list[trimesh.Trimesh]:
        if shape.kind != "mesh":
            return [primitive(shape).mesh]
        if not (pieces := self._mesh(shape)):
            self.unseen.add(str(shape.file))
        return pieces

    def _mesh(self, shape: Shape) -> list[trimesh.Trimesh]:
        """Reads a shape's mesh, or nothing if it is missing. For a ROS package, ever shorter paths are tried."""
        parts = Path(str(shape.file).rpartition("://")[2]).parts
        places = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in self._path.parents)
        path = next(filter(self._conversion.has, places), None)
        transform = shape.origin @ np.diag([*shape.sizes.get("scale", (1, 1, 1)), 1])
        return [piece.apply_transform(transform) for piece in read_pieces(self._conversion, path)] if path else []
