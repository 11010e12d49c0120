"""Why does a grasper fail, and does it see that coming? `maskppo bench failures CHECKPOINT CRITICS`

CRITICS is the `out` of `maskppo intent` for that checkpoint. The episodes are the 1,000 of `maskppo eval`.
"""

from __future__ import annotations

from pathlib import Path

import torch

from isaac_maskppo.bench.subjects import grasping, network_policy
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.tasks.grasp.results import COVERED
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.intent.experience import read
from isaac_maskppo.training.intent.fitted import OUTCOME, FittedCritics
from isaac_maskppo.utils.intervals import Estimate, estimate

ENVS, ROUNDS, SEED = 50, 20, 42
BUMP = 0.01  # metres in one step


def watch_episodes(task: PandaGrasp, policy: NetworkPolicy, critics: FittedCritics) -> dict[str, torch.Tensor]:
    """The next episode of every environment: one value each."""
    obs, pointing, visible, chances = task.reset()["obs"], [], [], []
    policy.reset()
    with task.replaying(), task.watch_events() as events:
        for time in range(critics.length):
            reading = read(policy.network, obs, policy.state, time, critics.length)
            chances.append(critics.predict(OUTCOME, reading, reading.action)[1][:, 0])
            output = policy.act(obs)
            assert output.policy_mask is not None
            cover = policy.network.grid.pool(task.target_pixels())
            pointing.append(localisation(output.policy_mask.cpu(), cover.cpu())["pointing"])
            visible.append(cover.amax((1, 2)).cpu() > 0)
            result, reward, _, info = task.step(output.action)
            obs = result["obs"]
    fields = events.fields()
    return {
        "grasped": reward.cpu() > 0,
        "target covered at first": info["hidden_share"].cpu() >= COVERED,
        "mask's peak on the target, in frames that show it": torch.stack(pointing).sum(0)
        / torch.stack(visible).sum(0).clamp(min=1),
        "another object moved 1 cm in a step": fields["bump"].amax(0) >= BUMP,
        "fingertips end within 3 cm of the handle's middle": fields["distance"][-1] < 0.03,
        "critics' chance, first step": chances[0],
        "critics' chance, last step": chances[-1],
    }


def by_ending(
    task: PandaGrasp, policy: NetworkPolicy, critics: FittedCritics, rounds: int = ROUNDS
) -> dict[str, dict[str, Estimate]]:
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
    policy = network_policy(checkpoint)
    found = by_ending(grasping(ENVS), policy, FittedCritics.load(Path(critics), policy.network))
    rows = [
        {"": key, **{f"{one['count']} {ending}": with_interval(one) for ending, one in endings.items()}}
        for key, endings in found.items()
    ]
    print(text_table(rows))
