"""The `sim` section of a task's configuration, with IsaacGymEnvs' key names."""

from __future__ import annotations

from typing import Dict, Literal, NamedTuple, Tuple, Union

import torch
from pydantic import Field, field_validator

from isaac_maskppo.sim.backends import BACKENDS
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.utils.validation import Settings

# At MuJoCo's default the arm pushes its fingers up to 3 cm into clutter, which makes grasping ten points easier.
CONTACT_IMPEDANCE = (0.97, 0.993)
FRICTION_IMPEDANCE_RATIO = 10.0  # or a held object creeps out of the fingers


class WarpBuffers(Settings):
    contacts_per_env: int = Field(96, ge=1, le=4096)  # on average: the environments share them
    constraints_per_env: int = Field(256, ge=1, le=16384)


class SimSettings(Settings):
    backend: str = "auto"
    dt: float = Field(ge=0.001, le=0.02)  # s
    up_axis: Literal["z"] = "z"
    gravity: Tuple[float, float, float] = (0.0, 0.0, -9.81)
    num_threads: int = Field(0, ge=0, le=1024)  # for MuJoCo and the CPU camera; 0 is every core
    mjwarp: WarpBuffers = WarpBuffers()
    use_gpu_pipeline: bool = True  # Isaac Gym's
    substeps: int = Field(2, ge=1)  # this and the next are for both PhysX back ends
    physx: Dict[str, Union[bool, int, float]] = {}

    @field_validator("backend")
    @classmethod
    def _registered(cls, name: str) -> str:
        if name not in ("auto", *BACKENDS):
            raise ValueError(f"choose from auto, {', '.join(BACKENDS)}")
        return name


class Placement(NamedTuple):
    """Where a simulator runs and draws: the VecTask constructor's arguments."""

    sim_device: torch.device
    graphics_device_id: int
    headless: bool


class SolverSettings(Settings):
    """The keys of `task.sim.physx` that both Isaac Gym and SAPIEN take, by Isaac Gym's names."""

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
