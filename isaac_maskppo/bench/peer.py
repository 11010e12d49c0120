"""Stable-Baselines3's PPO on our scene, as the peer of `recipe=quick`.

It gets our task's dense reward, the hurried physics and batched environments. It is spared the
target's picture, which never changes. `time_to_grasp` runs it, with `seed=` and `run_dir=`.
"""

from __future__ import annotations

import json
import math
import os
import statistics
import sys
from collections import deque
from pathlib import Path
from typing import Sequence, TextIO

os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # as `maskppo` does

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from isaac_maskppo.bench.subjects import grasping
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed
from isaac_maskppo.utils.tree import Tree

WINDOW, MOST_STEPS = 512, 64_512  # as in `recipe=quick`
ENVS = 64
SETTINGS: Tree = {"learning_rate": 3e-4, "batch_size": 96, "n_epochs": 2, "gamma": 0.7, "gae_lambda": 0.3}


class GraspVecEnv(VecEnv):
    def __init__(self, seed: int, num_envs: int, as_dictionary: bool = False, overrides: Sequence[str] = ()) -> None:
        """A dictionary names the camera as the task itself does, so that the policy can be played on that."""
        self.task = grasping(num_envs, seed=seed, overrides=["task.reward.dense_weight=1", *overrides])
        self.task.hurry()
        self.successes: deque[float] = deque(maxlen=WINDOW)
        self._as_dictionary, picture = as_dictionary, spaces.Box(0, 255, (3, 128, 128), np.uint8)
        super().__init__(num_envs, spaces.Dict(camera=picture) if as_dictionary else picture, self.task.action_space)

    def reset(self) -> VecEnvObs:
        return self._seen(self.task.reset()["obs"]["camera"])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.from_numpy(actions)

    def step_wait(self) -> tuple[VecEnvObs, np.ndarray, np.ndarray, list[dict[str, object]]]:
        obs, rewards, dones, extras = self.task.step(self._actions)
        self.successes.extend(extras["success"].tolist() if "success" in extras else ())
        pictures = self._seen(obs["obs"]["camera"])
        return pictures, rewards.numpy(), dones.bool().numpy(), [{} for _ in range(self.num_envs)]

    def _seen(self, camera: torch.Tensor) -> VecEnvObs:
        pictures = camera.permute(0, 3, 1, 2).numpy()
        return {"camera": pictures} if self._as_dictionary else pictures

    def close(self) -> None:
        self.task.close()

    def get_attr(self, *arguments: object) -> list[None]:
        return [None] * self.num_envs  # it is asked only for a render mode

    set_attr = env_method = env_is_wrapped = get_attr  # type: ignore[assignment]


class Progress(BaseCallback):
    """Writes what a run's `metrics.jsonl` has of its success."""

    def __init__(self, env: GraspVecEnv, file: TextIO) -> None:
        super().__init__()
        self._env, self._file = env, file

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        row = {"step": self.num_timesteps, "success_rate": statistics.fmean(self._env.successes)}
        print(json.dumps(row), file=self._file, flush=True)


def peer_on(env: GraspVecEnv, seed: int) -> PPO:
    spread = {"log_std_init": math.log(0.5)}
    return PPO("CnnPolicy", env, n_steps=12, max_grad_norm=1.0, seed=seed, policy_kwargs=spread, **SETTINGS)


def main(seed: int, folder: Path) -> None:
    prepare_torch(seed, False)
    env = GraspVecEnv(seed, ENVS, overrides=["task.sim.num_threads=1"])
    model = peer_on(env, seed)
    model.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    env.reset()  # the camera compiles here, off the clock
    print("Training.", flush=True)
    with subnormals_flushed(), (folder / "metrics.jsonl").open("w") as file:
        model.learn(MOST_STEPS, Progress(env, file))


if __name__ == "__main__":
    given = dict(argument.split("=", 1) for argument in sys.argv[1:])
    main(int(given["seed"]), Path(given["run_dir"]))
