"""`plugins.sb3.MaskPPO` in turns with Stable-Baselines3's PPO, with the same settings and steps."""

from __future__ import annotations

import contextlib
import io
import math
import statistics
import time
from dataclasses import replace
from typing import Callable, NamedTuple

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from isaac_maskppo.bench.forecast_subjects import as_pixels
from isaac_maskppo.bench.peer import ENVS, SETTINGS, GraspVecEnv
from isaac_maskppo.bench.subjects import grasping
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.explain.evaluation import EVALUATION_SEED
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.inspector import Inspector
from isaac_maskppo.plugins.sb3 import MaskPPO
from isaac_maskppo.utils.intervals import interval_of, score_estimate
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed

AUDITED = 32
CAR_STEPS = 250  # of an episode, of which the first 50 only zoom in


class Trial(NamedTuple):
    model: PPO  # untrained
    steps: int
    env: object  # where it is scored and audited
    episodes: int | None = 300  # of the score. None: its last 100 games of training
    audited: int | None = None  # episodes, where they are slow. Then only the first seed is audited


def minigrid() -> gymnasium.Env:
    """The README's."""
    return as_pixels(gymnasium.make("minigrid:MiniGrid-Empty-Random-6x6-v0"))


def on_minigrid(kind: type[PPO], seed: int) -> Trial:
    return Trial(kind("CnnPolicy", minigrid(), n_steps=512, n_epochs=4, seed=seed), 10_000, minigrid)


def breakout(games: int, seed: int) -> VecFrameStack:
    return VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", games, seed), 4)


def on_breakout(kind: type[PPO], seed: int) -> Trial:
    """With the settings of RL Baselines3 Zoo, at a constant rate."""
    env = breakout(8, seed)
    model = kind("CnnPolicy", env, 2.5e-4, 128, batch_size=256, n_epochs=4, clip_range=0.1, ent_coef=0.01, seed=seed)
    return Trial(model, 120_000, breakout(8, EVALUATION_SEED), None, 16)


def track() -> gymnasium.Env:
    return gymnasium.make("CarRacing-v3", max_episode_steps=CAR_STEPS)


def on_carracing(kind: type[PPO], seed: int) -> Trial:
    """It needs Box2D and pygame."""
    model = kind("CnnPolicy", make_vec_env(track, 4), n_steps=128, batch_size=128, n_epochs=4, seed=seed)
    return Trial(model, 40_000, track, 8, 8)


def on_grasping(kind: type[PPO], seed: int) -> Trial:
    env = GraspVecEnv(seed, ENVS, as_dictionary=True)
    spread = {} if kind is MaskPPO else {"log_std_init": math.log(0.5)}  # which is where ours starts
    model = kind("MultiInputPolicy", env, n_steps=12, max_grad_norm=1.0, seed=seed, policy_kwargs=spread, **SETTINGS)
    env.reset()  # the camera compiles here, off the clock
    return Trial(model, 30_000, grasping(AUDITED))


TASKS: dict[str, Callable[[type[PPO], int], Trial]] = {
    "minigrid": on_minigrid,
    "breakout": on_breakout,
    "carracing": on_carracing,
    "grasping": on_grasping,
}


def benchmark(task: str, *seeds: str) -> None:
    if task not in TASKS or not all(map(str.isdigit, seeds)):
        raise UserError(f"Give one of {', '.join(TASKS)}, and then any seeds.")
    seconds: dict[type[PPO], list[float]] = {MaskPPO: [], PPO: []}
    for place, seed in enumerate(map(int, seeds or "123")):
        for kind in seconds:
            seconds[kind].append(train_and_judge(task, kind, seed, is_first=place == 0))
    print(f"MaskPPO takes {statistics.median(seconds[MaskPPO]) / statistics.median(seconds[PPO]):.2f} of PPO's time.")


def train_and_judge(task: str, kind: type[PPO], seed: int, is_first: bool) -> float:
    """Prints the result, and returns the CPU seconds of training."""
    prepare_torch(seed, False)
    model, steps, env, episodes, audited = TASKS[task](kind, seed)
    start = time.process_time()
    with subnormals_flushed():
        model.learn(steps)
    seconds = time.process_time() - start
    print(f"{kind.__name__}, seed {seed}: {seconds:.0f} s, {_score(model, env, episodes)}.", flush=True)
    if kind is MaskPPO and (is_first or audited is None):
        print(_audit(model, env, audited), flush=True)
    return seconds


def _score(model: PPO, env: object, episodes: int | None) -> str:
    if episodes is None:
        scores = np.array([game["r"] for game in model.ep_info_buffer or ()])
    else:
        subject = replace(Subject.of(model), env=env)
        with Inspection.opened(subject, PlayOptions(seed=EVALUATION_SEED), episodes) as opened:
            scores = opened.scores(episodes)
    low, high = interval_of(score_estimate(scores, set(scores) <= {0, 1}))
    return f"a score of {scores.mean():.3f} [{low:.3f}, {high:.3f}]"


def _audit(model: PPO, env: object, episodes: int | None) -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        checks = ["localisation", "deletion", "randomisation"]
        verdict = Inspector(model, env).audit(methods=["mask"], checks=checks, episodes=episodes)["verdict"]
    return " ".join([verdict["summary"], *verdict["warnings"], *verdict["findings"]])
