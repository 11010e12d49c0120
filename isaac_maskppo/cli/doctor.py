"""`maskppo doctor`: what is installed, what is known to go wrong, and whether each simulator behaves."""

from __future__ import annotations

import multiprocessing
import platform
import sys
from contextlib import closing
from importlib import metadata
from typing import Iterator, Sequence

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.backends import BACKENDS, GET_ISAACGYM, is_installed

PACKAGES = (
    "isaac_maskppo",
    "torch",
    "numpy",
    "rl-games",
    "mujoco",
    "sapien",
    "mujoco-warp",
    "isaacgym",
    "isaaclab",
    "gymnasium",
    "wandb",
)
CHECK_ENVS = 50
SECONDS_ALLOWED = 1200  # a deadlocked renderer would wait for ever. Warp compiles for minutes at its first start


def main(arguments: Sequence[str]) -> int:
    if arguments:
        raise UserError("maskppo doctor takes no arguments.")
    _describe_machine()
    installed = [backend for backend in BACKENDS if is_installed(backend)]
    _describe_isaacgym("isaacgym" in installed)
    if not installed:
        raise UserError("No simulator is installed. MuJoCo needs Python 3.11 or later, and Isaac Gym Python 3.8.")
    failed = [backend for backend in installed if not _conforms(backend)]
    print(f"\nFailed: {', '.join(failed)}." if failed else f"\nAll checks pass. sim=auto takes {installed[0]}.")
    return int(bool(failed))


def conformance(backend: str) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and what went wrong."""
    from isaac_maskppo.tasks.grasp.task import PandaGrasp
    from isaac_maskppo.training.config.building import make  # it loads torch, which must come after Isaac Gym

    with closing(make(num_envs=CHECK_ENVS, sim=backend)) as task:
        assert isinstance(task, PandaGrasp)
        for check in task.conformance_checks:
            try:
                check(task)
                yield check.__name__, None
            except Exception as error:
                yield check.__name__, str(error)


def check_backend(backend: str) -> None:
    failures = 0
    try:
        for name, fault in conformance(backend):
            failures += fault is not None
            name = name.replace("_", " ")
            print(f"  ok      {name}" if fault is None else f"  FAILED  {name}: {fault}", flush=True)
    except UserError as error:
        sys.exit(f"  FAILED  to start: {error}")
    sys.exit(failures)


def _conforms(backend: str) -> bool:
    """Checks a simulator in a process of its own, since one that fails often takes its process along."""
    print(f"\nChecking {backend}", flush=True)
    child = multiprocessing.get_context("spawn").Process(target=check_backend, args=(backend,), daemon=True)
    child.start()
    child.join(SECONDS_ALLOWED)
    if child.exitcode is None:
        child.kill()
        print(f"  FAILED  no answer in {SECONDS_ALLOWED} s")
    elif child.exitcode < 0:
        print(f"  FAILED  it crashed with signal {-child.exitcode}")
    return child.exitcode == 0


def _describe_machine() -> None:
    import torch

    from isaac_maskppo.models.settings import has_fast_bf16
    from isaac_maskppo.utils.machine import usable_cores

    print(f"Python {platform.python_version()} on {platform.platform()}")
    for package in PACKAGES:
        found = next(iter(metadata.distributions(name=package)), None)
        print(f"  {package:14}{found.version if found else 'not installed'}")
    print(f"CPU: {usable_cores()} cores, {'with' if has_fast_bf16(torch.device('cpu')) else 'without'} fast bf16")
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    print(
        "GPU:", ", ".join(f"{gpu.name} ({gpu.total_memory / 1e9:.0f} GB)" for gpu in gpus) or "none that PyTorch sees"
    )


def _describe_isaacgym(installed: bool) -> None:
    from isaac_maskppo.sim.isaacgym.advice import known_problems

    print("\nIsaac Gym is installed." if installed else f"\nIsaac Gym is optional, and not installed. {GET_ISAACGYM}.")
    print("Its known problems; those marked ! apply to this machine:")
    for problem in known_problems():
        print(f"  {'!' if problem.present else ' '} {problem.symptom} {problem.fix}")
