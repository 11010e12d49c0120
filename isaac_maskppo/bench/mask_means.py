"""Mean masks of Atari agents, all on the same frames: `maskppo bench mask_means GAME CHECKPOINT ...`.

The frames are the first 500 steps of four games that the first agent plays.
"""

from __future__ import annotations

import torch

from isaac_maskppo.bench.subjects import network_policy
from isaac_maskppo.training.config.building import make


def benchmark(game: str, *checkpoints: str) -> None:
    task, policies = make("Atari", 4, overrides=[f"task.game={game}"]), [network_policy(name) for name in checkpoints]
    obs, means = task.reset()["obs"], []
    for _ in range(500):
        outputs = [policy.act(obs) for policy in policies]
        means.append([[float("nan" if mask is None else mask.mean()) for mask in output[2:]] for output in outputs])
        result, _, done, _ = task.step(outputs[0].action)
        obs = result["obs"]
        for policy in policies:
            policy.reset(done)
    for name, (policy_mean, value_mean) in zip(checkpoints, torch.tensor(means).mean(0).tolist()):
        print(f"{name}: policy mask {policy_mean:.3f}, value mask {value_mean:.3f}")
