"""What a task asks a simulator to build. SI units; z is up and the ground is z = 0."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from isaac_maskppo.sim.props import PropsByEnv
from isaac_maskppo.sim.urdf import Dof, read_urdf

# Segmentation labels. Object i is FIRST_OBJECT + i.
BACKGROUND, ROBOT, FIXTURE, FIRST_OBJECT = 0, 1, 2, 3


@dataclass(frozen=True)
class Lens:
    """A square pinhole camera that looks along its x axis, with y to the left and z up."""

    size: int  # pixels
    fov: float  # degrees
    near: float = 0.01


@dataclass(frozen=True)
class Drive:
    """A joint's position servo."""

    stiffness: float
    damping: float
    max_force: float
    armature: float  # the motor's inertia as the joint feels it


@dataclass(frozen=True)
class Robot:
    """An arm that is fixed to the ground, with gravity compensated and no collisions with itself."""

    urdf: Path
    position: tuple[float, float, float]
    drives: tuple[Drive, ...]  # in the order of `dofs`
    hand: str  # the link that carries the camera, and whose Jacobian is reported
    link_friction: dict[str, float]  # where it differs from the scene's

    @property
    def dofs(self) -> list[Dof]:
        return read_urdf(self.urdf).dofs


@dataclass(frozen=True)
class Scene:
    robot: Robot
    fixture: Path  # a one-link URDF, fixed at the origin
    objects: dict[str, Path]  # one-link URDFs, free to move
    lens: Lens
    camera_pose: tuple[float, ...]  # (7,), in the hand's frame
    friction: float
    angular_damping: float  # 1/s, on objects: stands in for rolling resistance
    props: PropsByEnv = ()  # in place of `objects`: each environment's own, at the start
    most_hulls: int = 0  # of any prop that will ever be in it

    @property
    def object_count(self) -> int:
        return len(self.props[0]) if self.props else len(self.objects)

    @property
    def has_textures(self) -> bool:
        files = (self.robot.urdf, *self.objects.values())
        return bool(self.props) or any(visual.texture for urdf in files for visual in read_urdf(urdf).visuals)

    @property
    def robot_links(self) -> list[str]:
        return read_urdf(self.robot.urdf).links

    @property
    def hand_body(self) -> int:
        return self.robot_links.index(self.robot.hand)

    @property
    def first_object_body(self) -> int:
        """The first object's index. Bodies are the robot's links in URDF order, the fixture, then the objects."""
        return len(self.robot_links) + 1
