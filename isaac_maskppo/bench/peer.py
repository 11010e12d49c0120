"""Stable-Baselines3's PPO on our scene, as the peer of `recipe=quick`. It prints a line of JSON on reaching the goal.

It gets our task's dense reward, the hurried physics, batched environments and every core. It is spared the
target's picture, which never changes. `time_to_grasp` runs it, with a seed as its argument.
"""

from __future__ import annotations

import json
import math
import os
import statistics
import sys
import time
from collections import deque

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

GOAL, WINDOW, MOST_STEPS = 0.6, 512, 122_880
ENVS = 64
SETTINGS: Tree = {"learning_rate": 3e-4, "batch_size": 96, "n_epochs": 2, "gamma": 0.7, "gae_lambda": 0.3}


class GraspVecEnv(VecEnv):
    def __init__(self, seed: int, num_envs: int, as_dictionary: bool = False) -> None:
        """A dictionary names the camera as the task itself does, so that the policy can be played on that."""
        self.task = grasping(num_envs, seed=seed, overrides=["task.reward.dense_weight=1"])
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


class UntilGoal(BaseCallback):
    def __init__(self, env: GraspVecEnv) -> None:
        super().__init__()
        self._env = env

    def _on_step(self) -> bool:
        return not (self._env.successes and statistics.fmean(self._env.successes) >= GOAL)


def main(seed: int) -> None:
    prepare_torch(seed, False)
    env = GraspVecEnv(seed, ENVS)
    spread = {"log_std_init": math.log(0.5)}
    model = PPO("CnnPolicy", env, n_steps=12, max_grad_norm=1.0, seed=seed, policy_kwargs=spread, **SETTINGS)
    model.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    env.reset()  # the camera compiles here, off the clock, as ours does
    start = time.monotonic()
    with subnormals_flushed():
        model.learn(MOST_STEPS, UntilGoal(env))
    reached = {"step": model.num_timesteps, "success_rate": statistics.fmean(env.successes)}
    print(json.dumps({"seconds": time.monotonic() - start, **reached}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
