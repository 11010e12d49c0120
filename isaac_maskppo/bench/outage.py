"""State-wise critics against exact values: `maskppo bench outage [first seed] [overrides ...]`.

Each of five seeds trains three times: without critics, with them, and with their own target networks.
"""

from __future__ import annotations

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from isaac_maskppo.cli.main import main
from isaac_maskppo.contracts.task import Planning
from isaac_maskppo.explain.statewise import StateWiseCritics
from isaac_maskppo.explain.statewise.alongside import explain_choice
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.tasks.outage.task import ALLOCATIONS
from isaac_maskppo.training.config.building import make
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.loading import load_policy
from isaac_maskppo.training.runs.checkpoint import Checkpoint, read_checkpoint
from isaac_maskppo.utils.intervals import mean_interval


def train(folder: Path, *overrides: str) -> Checkpoint:
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["train", "task=Outage", f"run_dir={folder}", *overrides]) == 0
    return read_checkpoint(folder / "nn/last.pth")


def judge(checkpoint: Checkpoint) -> dict[str, Any]:
    """On the first seven allocations: the other three need a tie, which exploration hardly ever meets."""
    agent = load_policy(checkpoint.path)
    task, critics = make("Outage", 1), StateWiseCritics.from_state_dict(checkpoint.state["statewise"])
    assert isinstance(agent, DdpgAgent) and isinstance(task, Planning)
    found = [explain_choice(critics, agent, task, allocation) for allocation in ALLOCATIONS[:7]]
    exact = [task.exact_q(allocation, checkpoint.config["train"]["gamma"]) for allocation in ALLOCATIONS[:7]]
    errors = np.abs([[future.q for future in one.futures] for one in found] - np.array(exact))
    opening = task.allocation_of(agent.act(task.first_observation()[None]).action[0].tolist())
    return {
        "mean error": errors.mean(),
        "error of the worst group": errors.mean(0).max(),
        "gap to the agent's Q (%)": 100
        * np.mean([abs(one.gap / one.agent_q) for one in found if one.gap is not None and one.agent_q]),
        "type 1 lowest": found[0].riskiest == "type 1",
        "opens (15,15,15)": opening == ALLOCATIONS[0],
    }


def summary(values: list[Any]) -> str:
    if isinstance(values[0], bool):
        return f"{sum(values)} of {len(values)}"
    return "{:.3f} [{:.3f}, {:.3f}]".format(np.mean(values), *mean_interval(values) or ())


def benchmark(first_seed: str = "1", *overrides: str) -> None:
    rows: dict[str, list[dict[str, Any]]] = {"agent's target": [], "own targets": []}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(int(first_seed), int(first_seed) + 5):
            common = f"seed={seed}", *overrides
            alone = train(Path(scratch, f"alone{seed}"), "train=DDPG", *common).progress["seconds"]
            for own, results in zip((False, True), rows.values()):
                run = train(Path(scratch, f"{own}{seed}"), f"train.statewise.own_targets={own}", *common)
                seconds = run.progress["seconds"]
                results.append({**judge(run), "seconds": seconds, "time over DDPG alone": seconds / alone})
    keys = rows["own targets"][0]
    print(
        text_table(
            [{"": key, **{name: summary([r[key] for r in runs]) for name, runs in rows.items()}} for key in keys]
        )
    )
