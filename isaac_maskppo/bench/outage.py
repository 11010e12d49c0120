"""State-wise critics against exact values: `maskppo bench outage [first seed] [overrides ...]`.

Each of five seeds trains twice: with the agent's target network for all critics, and with their own.
"""

from __future__ import annotations

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np

from isaac_maskppo.cli.main import main
from isaac_maskppo.contracts.task import Planning
from isaac_maskppo.explain.statewise import StateWiseCritics
from isaac_maskppo.explain.statewise.alongside import explain_choice
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.tasks.outage.task import ALLOCATIONS
from isaac_maskppo.training.config.building import make
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.loading import load_policy
from isaac_maskppo.training.runs.checkpoint import Checkpoint, read_checkpoint
from isaac_maskppo.utils.intervals import estimate


def train(folder: Path, *overrides: str) -> Checkpoint:
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["train", "task=Outage", f"run_dir={folder}", *overrides]) == 0
    return read_checkpoint(folder / "nn/last.pth")


def judge(checkpoint: Checkpoint) -> dict[str, float]:
    """On the first seven allocations: the other three need a tie, which exploration hardly ever meets."""
    agent = load_policy(checkpoint.path)
    task, critics = make("Outage", 1), StateWiseCritics.from_state_dict(checkpoint.state["statewise"])
    assert isinstance(agent, DdpgAgent) and isinstance(task, Planning)
    found = [explain_choice(critics, agent, task, allocation) for allocation in ALLOCATIONS[:7]]
    exact = [task.exact_q(allocation, checkpoint.config["train"]["gamma"]) for allocation in ALLOCATIONS[:7]]
    errors = np.abs([[future.q for future in one.futures] for one in found] - np.array(exact))
    gaps = [abs(one.gap / one.agent_q) for one in found if one.gap is not None and one.agent_q]
    return {"mean error": float(errors.mean()), "gap to the agent's Q (%)": 100 * float(np.mean(gaps))}


def benchmark(first_seed: str = "1", *overrides: str) -> None:
    seeds, rows = range(int(first_seed), int(first_seed) + 5), []
    for name, own in (("the agent's", False), ("their own", True)):
        keys = f"train.statewise.own_targets={own}", *overrides
        with tempfile.TemporaryDirectory() as scratch:
            runs = [judge(train(Path(scratch, str(seed)), f"seed={seed}", *keys)) for seed in seeds]
        figures = {key: with_interval(estimate([run[key] for run in runs])) for key in runs[0]}
        rows.append({"targets": name, **figures})
    print(text_table(rows))
