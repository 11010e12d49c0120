"""Finds the back end that a configuration names. Imports no simulator, nor torch, until asked."""

from __future__ import annotations

import importlib
import sys
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.importing import how_to_install


class Backend(NamedTuple):
    simulator: str  # its class, in the `simulator` module of the folder that has the back end's name
    library: str  # that it imports
    title: str
    variable: bool = True  # whether its looks and physics can be randomised


BACKENDS = {
    "isaacgym": Backend("IsaacGymSimulator", "isaacgym", "Isaac Gym", variable=False),
    "mujoco": Backend("MujocoSimulator", "mujoco", "MuJoCo"),
    "isaaclab": Backend("IsaacLabSimulator", "isaaclab", "Isaac Lab", variable=False),
    "physx": Backend("PhysxSimulator", "sapien", "PhysX"),
    "mjwarp": Backend("MjwarpSimulator", "mujoco_warp", "MuJoCo Warp"),
}
DEFAULTS = ("isaacgym", "mujoco", "isaaclab")  # `auto` is the first that is installed. The last two never both are
GET_ISAACGYM = "Download Preview 4 from https://developer.nvidia.com/isaac-gym (it needs Python 3.8 and an NVIDIA GPU)"


def is_installed(backend: str) -> bool:
    # An unpacked download, a clone or a package of type stubs is a folder of that name with nothing to run.
    spec = find_spec(BACKENDS[backend].library)
    if spec is None or spec.origin is None:
        return False
    return backend not in ("mujoco", "mjwarp") or bool(find_spec("mujoco.batch"))


def preload_isaacgym() -> None:
    """Loads Isaac Gym, which must come before torch. `choose_backend` reports a failure to those who want it."""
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
    backend = requested if requested != "auto" else next(filter(is_installed, DEFAULTS), "mujoco")
    if backend in ("mujoco", "mjwarp") and not is_installed("mujoco"):
        raise UserError(f"sim={backend} needs MuJoCo 4.2, {_why_no_mujoco()}")
    if backend != "isaacgym":
        if not is_installed(backend):
            python = "3.12" if backend == "isaaclab" else "3.11 or later"
            raise UserError(f"{how_to_install(BACKENDS[backend].library)} (Python {python}), or use sim=auto.")
    elif not is_installed("isaacgym"):
        raise UserError(f"Isaac Gym is not installed. {GET_ISAACGYM}, or use sim=mujoco.")
    elif isaacgym_failure():
        raise UserError(
            f"Isaac Gym is installed but does not load: {isaacgym_failure()} Import isaac_maskppo before torch, "
            "run `maskppo doctor` for the other known causes, or use sim=mujoco."
        )
    return backend


def _why_no_mujoco() -> str:
    if sys.version_info < (3, 11):
        return f"which needs Python 3.11 or later. On older Pythons, use Isaac Gym. {GET_ISAACGYM}."
    found = next((one.version for one in metadata.distributions(name="mujoco")), "none")
    if is_installed("isaaclab"):
        return f"and Isaac Lab holds it at {found}. Use sim=isaaclab, or an environment without Isaac Lab."
    return f"and this environment has {found}. Run: pip install 'mujoco>=4.2,<5'"
