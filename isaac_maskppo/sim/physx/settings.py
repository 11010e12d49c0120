"""What the two PhysX back ends, Isaac Gym and SAPIEN, share beyond the `Scene`'s drives: solver and friction."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.utils.validation import Settings


class SolverSettings(Settings):
    """The keys of `task.sim.physx` that both take, by Isaac Gym's names."""

    solver_type: Literal[0, 1]  # PGS, TGS
    num_position_iterations: int = Field(ge=1, le=255)
    num_velocity_iterations: int = Field(ge=0, le=255)
    contact_offset: float = Field(gt=0)  # m
    rest_offset: float  # m
    bounce_threshold_velocity: float = Field(gt=0)  # m/s
    max_depenetration_velocity: float = Field(gt=0)  # m/s


def material_friction(scene: Scene, link: str) -> float:
    """The coefficient to give a link, so that its contacts have the scene's.

    PhysX takes the mean of the two surfaces in a contact, and neither back end can choose another rule.
    """
    return 2 * scene.robot.link_friction.get(link, scene.friction) - scene.friction
