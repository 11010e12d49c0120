"""Why does a grasper fail, and does it see that coming? `python -m benchmarks.failures CHECKPOINT CRITICS`

CRITICS is the `out` of `maskppo intent` for that checkpoint. The episodes are the 1,000 of `maskppo eval`.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch

from isaac_maskppo import load_policy, make
from isaac_maskppo.explain.audit.subject import estimate
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.explain.statewise.experience import read
from isaac_maskppo.explain.statewise.fitted import OUTCOME, FittedCritics
from isaac_maskppo.explain.tables import text_table
from isaac_maskppo.tasks.grasp.results import COVERED

ENVS, ROUNDS, SEED = 50, 20, 42
BUMP = 0.01  # metres in one step


def watch_episodes(task: Any, policy: Any, critics: FittedCritics) -> dict[str, torch.Tensor]:
    """The next episode of every environment: one value each."""
    obs, pointing, visible, chances = task.reset()["obs"], [], [], []
    policy.reset()
    with task.replaying(), task.watch_events() as events:
        for time in range(critics.length):
            reading = read(Probe(policy.network, obs, policy.state), time, critics.length)
            chances.append(critics.predict(OUTCOME, reading, reading.action)[1][:, 0])
            output = policy.act(obs)
            cover = policy.network.grid.pool(task.target_pixels())
            pointing.append(localisation(output.policy_mask.cpu(), cover.cpu())["pointing"])
            visible.append(cover.amax((1, 2)).cpu() > 0)
            result, reward, _, info = task.step(output.action)
            obs = result["obs"]
    fields = events.fields()
    return {
        "grasped": reward.cpu() > 0,
        "target covered at first": info["hidden_share"].cpu() >= COVERED,
        "mask's peak on the target, in frames that show it": sum(pointing) / sum(visible).clamp(min=1),
        "another object moved 1 cm in a step": fields["bump"].amax(0) >= BUMP,
        "fingertips end within 3 cm of the handle's middle": fields["distance"][-1] < 0.03,
        "critics' chance, first step": chances[0],
        "critics' chance, last step": chances[-1],
    }


def by_ending(task: Any, policy: Any, critics: FittedCritics, rounds: int = ROUNDS) -> dict[str, dict[str, Any]]:
    task.begin_evaluation(SEED, rounds * task.num_envs)
    parts = [watch_episodes(task, policy, critics) for _ in range(rounds)]
    found = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    grasped = found.pop("grasped")
    return {
        key: {
            ending: estimate(values[rows].tolist(), binary=values.dtype == torch.bool)
            for ending, rows in (("successes", grasped), ("failures", ~grasped))
        }
        for key, values in found.items()
    }


def benchmark(checkpoint: str, critics: str) -> None:
    policy = load_policy(checkpoint)
    found = by_ending(make(num_envs=ENVS, sim="mujoco"), policy, FittedCritics.load(Path(critics), policy.network))
    rows = [
        {"": key, **{f"{one['count']} {ending}": _cell(one) for ending, one in endings.items()}}
        for key, endings in found.items()
    ]
    print(text_table(rows))


def _cell(found: dict[str, Any]) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(found["mean"], *found["ci95"]) if found["ci95"] else "too few"


if __name__ == "__main__":
    benchmark(*sys.argv[1:])
