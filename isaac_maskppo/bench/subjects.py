"""Our own task, networks and training, for the benchmarks that reach inside them."""

from __future__ import annotations

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli.main import main
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.building import make
from isaac_maskppo.training.loading import load_policy
from isaac_maskppo.training.runs.metrics import read_metrics


def grasping(
    num_envs: int,
    task: str = "PandaGraspDumbbell",
    seed: int = 0,
    rl_device: str = "auto",
    overrides: Sequence[str] = (),
) -> PandaGrasp:
    made = make(task, num_envs, seed, "mujoco", rl_device=rl_device, overrides=overrides)
    assert isinstance(made, PandaGrasp)
    return made


def training_rate(*overrides: str, warm_up_rows: int = 0) -> float:
    """Steps/s of a run, from the first row of its log that is not left out."""
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        assert main(["train", "episodes=1", f"run_dir={run}", *overrides]) == 0
        first, *_, last = read_metrics(Path(run, "metrics.jsonl"))[warm_up_rows:]
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def network_policy(checkpoint: str) -> NetworkPolicy:
    policy = load_policy(checkpoint)
    if not isinstance(policy, NetworkPolicy):
        raise UserError(f"{checkpoint} is not an agent that sees images. Give one that does.")
    return policy
