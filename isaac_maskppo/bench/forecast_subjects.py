"""The policies on which the forecast is tested, and how to make those that are not shipped."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

import gymnasium
import numpy as np

from isaac_maskppo.sources.environments.opening import make_env
from isaac_maskppo.utils.machine import prepare_torch

HERE = "isaac_maskppo.bench.forecast_subjects"
ATARI_FILE = "{}NoFrameskip-v4_Mask-A3C-double+ConvLSTM_best.dat"
GRASPING = "isaac_maskppo:PandaGraspDumbbell-v0"
SEED = 0


class Entry(NamedTuple):
    family: str
    keys: Sequence[str]  # as for `maskppo shortcuts`. {} stands for the benchmark's folder
    episodes: int  # that are played with each change
    train: Callable[[Path], None] | None = None  # given the file to save
    recorded: int = 16  # episodes, for the forecast


def as_pixels(env: gymnasium.Env) -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(env, tile_size=12))


class CameraOnly(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        assert isinstance(env.observation_space, gymnasium.spaces.Dict)
        self.observation_space = env.observation_space["camera"]

    def observation(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return observation["camera"]


def _train_on_minigrid(env: str, steps: int, file: Path) -> None:
    from stable_baselines3 import PPO

    prepare_torch(SEED, False)
    model = PPO("CnnPolicy", make_env(env, wrappers=[f"{HERE}:as_pixels"]), n_steps=512, n_epochs=4, seed=SEED)
    model.learn(steps).save(file)


def _train_to_grasp(file: Path) -> None:
    from isaac_maskppo.bench.peer import ENVS, GraspVecEnv, peer_on

    prepare_torch(SEED, False)
    peer_on(GraspVecEnv(SEED, ENVS), SEED).learn(30_000).save(file)


def _gym(name: str, env: str, wrapper: str, setting: str, episodes: int, train: Callable[[Path], None]) -> Entry:
    keys = [f"policy=sb3:{{}}/{name}.zip", "task=Gym", f"task.id={env}", f"task.wrappers=[{HERE}:{wrapper}]", setting]
    return Entry("Stable-Baselines3", keys, episodes, train)


def _minigrid(name: str, steps: int) -> Entry:
    env = f"minigrid:MiniGrid-{name}-v0"
    return _gym(name, env, "as_pixels", "game_steps=50", 64, partial(_train_on_minigrid, env, steps))


def _atari(game: str) -> Entry:
    return Entry("Atari", [f"checkpoint={{}}/{ATARI_FILE.format(game)}", "game_steps=400"], 12, recorded=8)


GRASPERS = ("pretrained", *(f"pretrained-{kind}" for kind in ("ppo", "sealed", "robust", "any", "general")))
GAMES = ("Breakout", "MsPacman", "SpaceInvaders")
SUBJECTS = {
    **{name: Entry("our graspers", [f"checkpoint={name}"], 128) for name in GRASPERS},
    **{game: _atari(game) for game in GAMES},
    "Empty-Random-6x6": _minigrid("Empty-Random-6x6", 10_000),
    "Dynamic-Obstacles-Random-6x6": _minigrid("Dynamic-Obstacles-Random-6x6", 30_000),
    "LavaGapS5": _minigrid("LavaGapS5", 30_000),
    "grasping": _gym("grasping", GRASPING, "CameraOnly", "num_envs=4", 128, _train_to_grasp),
}
