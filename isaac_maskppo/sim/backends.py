"""Finds and builds the back end that a configuration names. Imports no simulator, nor torch, until asked."""

from __future__ import annotations

import importlib
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.importing import how_to_install

if TYPE_CHECKING:
    from isaac_maskppo.sim.scene import Scene
    from isaac_maskppo.sim.settings import Placement, SimSettings
    from isaac_maskppo.sim.simulator import Simulator


class Backend(NamedTuple):
    simulator: str  # its class, in the `simulator` module of the folder that has the back end's name
    library: str  # that it imports


BACKENDS = {
    "isaacgym": Backend("IsaacGymSimulator", "isaacgym"),
    "mujoco": Backend("MujocoSimulator", "mujoco"),
    "physx": Backend("PhysxSimulator", "sapien"),
    "mjwarp": Backend("MjwarpSimulator", "mujoco_warp"),
}
GET_ISAACGYM = "Download Preview 4 from https://developer.nvidia.com/isaac-gym (it needs Python 3.8 and an NVIDIA GPU)"


def is_installed(backend: str) -> bool:
    if backend == "mujoco":
        return bool(find_spec("mujoco") and find_spec("mujoco.batch"))
    if backend != "isaacgym":
        return bool(find_spec(BACKENDS[backend].library))
    spec = find_spec("isaacgym")
    # The unpacked download, or a package of type stubs, is a folder of that name with nothing to run.
    return spec is not None and spec.origin is not None


def preload_isaacgym() -> None:
    """Isaac Gym has to load before torch. If it cannot, `choose_backend` says why, and only to those who want it."""
    if "torch" not in sys.modules and is_installed("isaacgym"):
        isaacgym_failure()


def isaacgym_failure() -> str | None:
    """Imports Isaac Gym. Returns what went wrong, if anything did."""
    if "isaacgym" not in _failures:
        try:
            importlib.import_module("isaacgym.gymapi")
        except (ImportError, RuntimeError, OSError) as error:
            _failures["isaacgym"] = " ".join(str(error).split())
    return _failures.get("isaacgym")


_failures: dict[str, str] = {}  # a second attempt would only complain that torch is loaded by now


def choose_backend(requested: str) -> str:
    backend = requested if requested != "auto" else "isaacgym" if is_installed("isaacgym") else "mujoco"
    if backend == "mujoco":
        if not is_installed("mujoco"):
            raise UserError(
                "The MuJoCo back end needs MuJoCo 4.2, which needs Python 3.11 or later. On older Pythons, use "
                f"Isaac Gym. {GET_ISAACGYM}."
            )
    elif backend != "isaacgym":
        if not is_installed(backend):
            raise UserError(f"{how_to_install(BACKENDS[backend].library)} (Python 3.11 or later), or use sim=mujoco.")
    elif not is_installed("isaacgym"):
        raise UserError(f"Isaac Gym is not installed. {GET_ISAACGYM}, or use sim=mujoco.")
    elif isaacgym_failure():
        raise UserError(
            f"Isaac Gym is installed but does not load: {isaacgym_failure()} Import isaac_maskppo before torch, "
            "run `maskppo doctor` for the other known causes, or use sim=mujoco."
        )
    return backend


def create_simulator(
    backend: str, scene: Scene, settings: SimSettings, num_envs: int, placement: Placement
) -> Simulator:
    module = importlib.import_module(f"{__package__}.{backend}.simulator")
    return getattr(module, BACKENDS[backend].simulator)(scene, settings, num_envs, placement)
