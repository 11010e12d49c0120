"""The boundary between a task and its physics: a simulator's settings, its protocol, and how it may be randomised.

A task never imports a simulator, and a simulator knows no reward.
"""

from __future__ import annotations

from typing import Dict, Literal, NamedTuple, Protocol, Tuple, Union

import torch
from pydantic import Field, field_validator
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.backends import BACKENDS
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.utils.machine import usable_cores
from isaac_maskppo.utils.validation import Settings

# At MuJoCo's default the arm pushes its fingers up to 3 cm into clutter, which makes grasping ten points easier.
CONTACT_IMPEDANCE = (0.97, 0.993)
FRICTION_IMPEDANCE_RATIO = 10.0  # or a held object creeps out of the fingers
AMBIENT, DIFFUSE = 0.45, 0.6
LIGHT = (0.3, 0.25, 0.92)  # unit vector towards the light, environment frame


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

    def threads_for(self, num_envs: int) -> int:
        return min(self.num_threads or usable_cores(), num_envs)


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


class SimState(NamedTuple):
    """Everything that moves, for N environments, D joints and O objects."""

    dof_pos: Tensor  # (N, D)
    dof_vel: Tensor  # (N, D)
    object_pose: Tensor  # (N, O, 7)
    object_vel: Tensor  # (N, O, 6): linear then angular, environment frame

    def select(self, env_ids: Tensor) -> SimState:
        return SimState(*(field[env_ids] for field in self))


class Frame(NamedTuple):
    rgb: Tensor  # (N, H, W, 3), uint8
    segmentation: Tensor  # (N, H, W), uint8, the labels in `scene`


class Simulator(Protocol):
    """N copies of one `Scene`.

    Tensors are on `device`, float32 unless stated, and the caller's to keep. Poses are in each
    environment's own frame. Every reading reflects the latest `set_state` or `advance`.
    """

    device: torch.device

    def get_state(self) -> SimState: ...

    def set_state(self, env_ids: Tensor, state: SimState) -> None:
        """Places these environments; `state` has one row for each. May cost every environment one physics step."""

    def advance(self, dof_targets: Tensor) -> None:
        """Runs every environment for K physics steps, given the servos' targets (K, N, D) for each."""

    def body_poses(self) -> Tensor:
        """(N, B, 7), in the scene's order of bodies."""

    def hand_jacobian(self) -> Tensor:
        """(N, 6, D): linear then angular velocity of the hand link's origin."""

    def render(self) -> Frame:
        """What the hand camera sees."""

    def close(self) -> None: ...


def diverged(detail: str) -> UserError:
    return UserError(f"The simulation diverged ({detail}). Lower task.sim.dt, or undo your changes to task.sim.")


class Looks(NamedTuple):
    tints: Tensor  # (N, B, 4): red, green and blue from 0 to 1, and how far the body's colours move towards that
    lights: Tensor  # (N, 5): the direction towards the light, then the ambient and the diffuse strength
    prints: Tensor  # (N, 3), on the fixture: the pattern's number, its repeats in a metre, and how far it shows

    @classmethod
    def plain(cls, count: int, bodies: int) -> Looks:
        light = torch.tensor([*LIGHT, AMBIENT, DIFFUSE], dtype=torch.float64)
        return cls(light.new_zeros(count, bodies, 4), light.repeat(count, 1), light.new_zeros(count, 3))


class Variation(NamedTuple):
    """The looks and physics of N environments, on the CPU and in float64."""

    tints: Tensor
    lights: Tensor
    prints: Tensor
    camera_shift: Tensor  # (N, 7): a pose in the camera's own frame
    friction: Tensor  # (N,): a factor on every coefficient
    masses: Tensor  # (N, O): a factor on each object's

    @classmethod
    def none(cls, scene: Scene, count: int) -> Variation:
        objects = scene.object_count
        tints, lights, prints = Looks.plain(count, scene.first_object_body + objects)
        unmoved = lights.new_tensor([0, 0, 0, 0, 0, 0, 1]).repeat(count, 1)
        return cls(tints, lights, prints, unmoved, lights.new_ones(count), lights.new_ones(count, objects))

    @property
    def looks(self) -> Looks:
        return Looks(self.tints, self.lights, self.prints)

    def select(self, env_ids: Tensor | list[int]) -> Variation:
        return Variation(*(field[env_ids] for field in self))

    def copy(self) -> Variation:
        return Variation(*(field.clone() for field in self))

    def put(self, env_ids: Tensor, rows: Variation) -> bool:
        """Overwrites these environments' rows, and says whether their physics has changed."""
        before = self.select(env_ids)
        for field, values in zip(self, rows):
            field[env_ids] = values
        return not (before.friction.equal(rows.friction) and before.masses.equal(rows.masses))


class Variable(Protocol):
    """A `Simulator` that can be randomised."""

    def get_variation(self) -> Variation: ...

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        """Gives each of `env_ids`, which are on the CPU, its row of `variation`. `set_state` must follow."""
