"""Seconds until the latest 100 games of Breakout average 50: a run of Atari's `recipe=fast`, and then its peers.

Give the run one core of the same machine. Each peer stops at twice the run's time.
"""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from isaac_maskppo.bench.sb3_masks import breakout, on_breakout
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.training.runs.metrics import read_metrics
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed

GOAL, GAMES, SEED = 50, 100, 1
ENDLESS = 10**9


def zoo_a2c() -> A2C:
    optimiser = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    return A2C("CnnPolicy", breakout(16, SEED), ent_coef=0.01, vf_coef=0.25, policy_kwargs=optimiser, seed=SEED)


def benchmark(run: str) -> None:
    rows = [row for row in read_metrics(Path(run, "metrics.jsonl")) if "game_score" in row]  # nearly one for each game
    means = np.convolve([row["game_score"] for row in rows] or [0], np.ones(GAMES) / GAMES)[: len(rows)]
    if not (means >= GOAL).any():
        raise UserError(f"{run} has not reached a score of {GOAL}. Give a longer run of task=Atari recipe=fast.")
    first = rows[np.argmax(means >= GOAL)]
    print(f"Ours: {GOAL} after {first['seconds']:.0f} s and {first['step']:,} steps", flush=True)
    prepare_torch(SEED, False)
    for model in (zoo_a2c(), on_breakout(PPO, SEED).model):
        race(model, 2 * first["seconds"])


def race(model: A2C | PPO, seconds: float) -> None:
    def score() -> float:
        return sum(game["r"] for game in model.ep_info_buffer or ()) / GAMES

    start = time.process_time()
    with subnormals_flushed():
        model.learn(ENDLESS, lambda *_: score() < GOAL and time.process_time() - start < seconds)
    used = time.process_time() - start
    print(f"{type(model).__name__}: {score():.1f} after {used:.0f} s and {model.num_timesteps:,} steps", flush=True)
