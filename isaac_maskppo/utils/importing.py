"""Optional packages and users' modules: importing them, saying how to install them, and stopping their runtimes."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType

from packaging.version import Version

from isaac_maskppo.contracts.errors import UserError

EXTRAS = {  # of setup.py, with the modules that each brings
    "atari": ("ale_py",),
    "isaaclab": ("isaaclab", "isaaclab_rl", "rsl_rl"),
    "lerobot": ("lerobot", "pyarrow", "av"),
    "meshes": ("vhacdx", "joblib", "fast_simplification", "collada", "charset_normalizer"),
    "mjwarp": ("mujoco_warp",),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "physx": ("sapien",),
    "sb3": ("stable_baselines3", "sb3_contrib"),
    "sweeps": ("hydra_plugins.hydra_joblib_launcher", "hydra_plugins.hydra_submitit_launcher"),
}
EXTRA_OF = {module: extra for extra, modules in EXTRAS.items() for module in modules}
# People install these themselves, past the bounds of our extra. Each has its distribution and least version.
LEAST_VERSIONS = {"isaaclab": ("isaaclab", "3.0"), "rsl_rl": ("rsl-rl-lib", "5.5")}
RUNTIMES = ExitStack()  # they outlive the environments that started them


def how_to_install(module: str) -> str:
    """Says how to install the extra that brings `module`. We are on no index, so a clone is installed by path."""
    extra = EXTRA_OF[module]
    root = Path(__file__).resolve().parents[2]
    is_clone = (root / "setup.py").exists() and (root / "cfg").is_dir()
    command = f"In {root}, run: pip install '.[{extra}]'" if is_clone else f"Run: pip install 'isaac_maskppo[{extra}]'"
    return f"This needs {module}, from the {extra} extra. {command}"


def require(*modules: str) -> None:
    """Imports these modules of an extra, or says how to install it."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError:
            raise UserError(how_to_install(module)) from None


def check_version(module: str) -> None:
    """Refuses an installed version that is older than we support."""
    name, least = LEAST_VERSIONS[module]
    installed = next(iter(metadata.distributions(name=name)), None)  # the first on the path is the one imported
    if installed and Version(installed.version).release < Version(least).release:
        raise UserError(f"{name} {installed.version} is older than {least}, which we need. {how_to_install(module)}")


def import_module(name: str) -> ModuleType:
    """Imports a module, also looking in the working folder, as `python` does and a console script does not."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"{name!r} is not a module's name. Write it as for `import`, without folders or .py.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name in EXTRA_OF:
            raise UserError(how_to_install(error.name)) from None
        raise UserError(f"Cannot import {name}: {error}. Install it, or run from the folder that holds it.") from None


def import_name(path: str) -> object:
    """Imports the object at `module:name` or `module.name`."""
    module, _, name = path.rpartition(":" if ":" in path else ".")
    try:
        return functools.reduce(getattr, name.split("."), import_module(module))
    except AttributeError:
        raise UserError(f"{module} has no {name}. Check its spelling.") from None


def stop_runtimes(status: int) -> None:
    """Stops Isaac Sim, if it was started, with a command's exit status. By itself it would report success."""
    with suppress(SystemExit), RUNTIMES:
        raise SystemExit(status)
