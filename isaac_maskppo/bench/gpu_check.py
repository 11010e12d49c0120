"""`python -m isaac_maskppo.bench.gpu_check OUT.json`: one small file that says how this machine's GPU does."""

from __future__ import annotations

import json
import platform
import statistics
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Callable, Sequence

import torch

from isaac_maskppo.bench.timing import take_turns
from isaac_maskppo.cli import doctor
from isaac_maskppo.cli.common import load_config
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.sim.backends import BACKENDS, is_installed
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ppo.learner import PpoLearner
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.machine import usable_cores

SIZES = (256, 1024, 4096)  # environments
TIMED = ("isaacgym", "mjwarp", "mujoco")  # PhysX through SAPIEN has one core, so a GPU changes nothing for it
ROUNDS, SECONDS_ALLOWED = 2, 900


def check(out: Path, backends: Sequence[str], sizes: Sequence[int] = SIZES, overwrite: bool = False) -> bool:
    """Whether all went well. The file is written after each part, so that whatever stops it leaves the rest."""
    report: dict[str, object] = {"versions": _versions()}
    jobs: list[tuple[str, ...]] = [("conformance", backend) for backend in backends]
    jobs += [("steps_per_second", backend, str(size)) for backend in backends if backend in TIMED for size in sizes]
    failed = False
    for job in jobs:
        with output_file(out, Writer("bench", overwrite)) as draft:
            print(" ".join(job), flush=True)
            report[" ".join(job)] = result = _in_own_process(job)
            write_json(draft, report)
        failed |= "error" in result or any(str(one).startswith("FAILED") for one in result.values())
    return not failed


def conformance(backend: str) -> dict[str, str]:
    return {name: "ok" if fault is None else f"FAILED: {fault}" for name, fault in doctor.conformance(backend)}


def steps_per_second(backend: str, num_envs: str) -> dict[str, int]:
    """With the paper's network and recipe. Each stage includes those before it."""
    config = load_config([f"sim={backend}", f"num_envs={num_envs}"]).config
    agent = PpoLearner(TrainingSettings.picked(config.values), None).agent
    agent.begin()
    agent.masked.set_step(0)
    actions = torch.zeros(agent.num_actors, agent.actions_num, device=agent.ppo_device)
    stages: dict[str, Callable[[], object]] = {
        "simulating": lambda: [agent.vec_env.step(actions) for _ in range(agent.horizon_length)],
        "and acting": agent.play_steps_rnn,
        "and learning": agent.queue_epoch,
    }
    seconds = take_turns(stages, ROUNDS)
    return {name: round(agent.batch_size / statistics.median(times)) for name, times in seconds.items()}


def _in_own_process(job: Sequence[str]) -> dict[str, object]:
    """Isaac Gym allows one simulation in a process, and a full GPU can take its process along."""
    command = [sys.executable, "-m", "isaac_maskppo.bench.gpu_check", *job]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_ALLOWED, check=False)
    except subprocess.TimeoutExpired:
        return {"error": f"no answer in {SECONDS_ALLOWED} s"}
    # The file is for sending to us.
    printed, complaints = (text.replace(f"{Path.home()}/", "~/") for text in (child.stdout, child.stderr))
    if child.returncode:
        return {"error": (complaints.strip().splitlines() or [f"status {child.returncode}"])[-1][:300]}
    warnings = [line for line in complaints.splitlines() if line.startswith("warning: ")]
    answer = json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith("{")))
    return {**answer, "warnings": warnings} if warnings else answer


def _versions() -> dict[str, object]:
    found = {name: one.version for name in doctor.PACKAGES for one in metadata.distributions(name=name)}
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "python": platform.python_version(),
        **found,
        "cuda": torch.version.cuda,
        "gpus": gpus,
        "cores": usable_cores(),
    }


if __name__ == "__main__":
    first, *others = sys.argv[1:]
    overwrite = others == ["overwrite=true"]
    if others and not overwrite:
        parts: dict[str, Callable[..., object]] = {"conformance": conformance, "steps_per_second": steps_per_second}
        print(json.dumps(parts[first](*others)))
    else:
        passed = check(Path(first), [backend for backend in BACKENDS if is_installed(backend)], overwrite=overwrite)
        print(f"{'All passed' if passed else 'Some parts failed'}. {first} has the figures; please send it to us.")
        sys.exit(not passed)
