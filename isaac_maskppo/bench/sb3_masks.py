"""`plugins.sb3.MaskPPO` in turns with Stable-Baselines3's PPO, with the same settings and steps."""

from __future__ import annotations

import contextlib
import io
import math
import statistics
import time
from dataclasses import replace
from typing import Callable

import gymnasium
from stable_baselines3 import PPO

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

EPISODES, AUDITED = 300, 32


def minigrid() -> gymnasium.Env:
    """The README's."""
    return as_pixels(gymnasium.make("minigrid:MiniGrid-Empty-Random-6x6-v0"))


def on_minigrid(kind: type[PPO], seed: int) -> tuple[PPO, int, object]:
    """An untrained model, its steps, and where it is judged."""
    return kind("CnnPolicy", minigrid(), n_steps=512, n_epochs=4, seed=seed), 10_000, minigrid


def on_grasping(kind: type[PPO], seed: int) -> tuple[PPO, int, object]:
    env = GraspVecEnv(seed, ENVS, as_dictionary=True)
    spread = {} if kind is MaskPPO else {"log_std_init": math.log(0.5)}  # which is where ours starts
    model = kind("MultiInputPolicy", env, n_steps=12, max_grad_norm=1.0, seed=seed, policy_kwargs=spread, **SETTINGS)
    env.reset()  # the camera compiles here, off the clock
    return model, 30_000, grasping(AUDITED)


TASKS: dict[str, Callable[[type[PPO], int], tuple[PPO, int, object]]] = {
    "minigrid": on_minigrid,
    "grasping": on_grasping,
}


def benchmark(task: str, *seeds: str) -> None:
    if task not in TASKS or not all(map(str.isdigit, seeds)):
        raise UserError(f"Give one of {', '.join(TASKS)}, and then any seeds.")
    seconds: dict[type[PPO], list[float]] = {MaskPPO: [], PPO: []}
    for seed in map(int, seeds or "123"):
        for kind in seconds:
            prepare_torch(seed, False)
            model, steps, env = TASKS[task](kind, seed)
            start = time.process_time()
            with subnormals_flushed():
                model.learn(steps)
            seconds[kind].append(time.process_time() - start)
            verdict = _audit(model, env) if kind is MaskPPO else ""
            print(
                f"{kind.__name__}, seed {seed}: {seconds[kind][-1]:.0f} s, {_score(model, env)}. {verdict}", flush=True
            )
    print(f"MaskPPO takes {statistics.median(seconds[MaskPPO]) / statistics.median(seconds[PPO]):.2f} of PPO's time.")


def _score(model: PPO, env: object) -> str:
    with Inspection.opened(replace(Subject.of(model), env=env), PlayOptions(seed=EVALUATION_SEED), EPISODES) as opened:
        scores = opened.scores(EPISODES)
    low, high = interval_of(score_estimate(scores, set(scores) <= {0, 1}))
    return f"a score of {scores.mean():.3f} [{low:.3f}, {high:.3f}]"


def _audit(model: PPO, env: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        checks = ["localisation", "deletion", "randomisation"]
        verdict = Inspector(model, env).audit(methods=["mask"], checks=checks)["verdict"]
    return " ".join([verdict["summary"], *verdict["warnings"], *verdict["findings"]])
