"""Our environment and player in rl-games' forms, and their registration with the network, model and algorithm."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np
import torch
from gymnasium import spaces
from rl_games.algos_torch import model_builder
from rl_games.algos_torch.players import PpoPlayerContinuous
from rl_games.common import env_configurations, vecenv
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner
from torch import Tensor

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.observation import Observation, Record
from isaac_maskppo.contracts.task import Info, Resumable, Task
from isaac_maskppo.plugins.rl_games import MaskModel, MaskNetworkBuilder
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import make
from isaac_maskppo.training.ppo.agent import MaskPPOAgent
from isaac_maskppo.training.runs.checkpoint import read_tensors
from isaac_maskppo.utils.tree import Tree

DEFAULT_GAMES = 1000  # rl-games' is a billion


class RlGamesEnv(IVecEnv):
    """A VecTask as rl-games expects it."""

    def __init__(self, task: Task) -> None:
        self.env = task
        self._resumable = task if isinstance(task, Resumable) else None

    def step(self, actions: Tensor) -> tuple[Mapping[str, Observation], Tensor, Tensor, Info]:
        return self.env.step(actions)

    def reset(self) -> Mapping[str, Observation]:
        return self.env.reset()

    def get_env_info(self) -> dict[str, spaces.Space]:
        return {"observation_space": _as_boxes(self.env.observation_space), "action_space": self.env.action_space}

    def set_train_info(self, env_frames: int, *args: object, **kwargs: object) -> None:
        if self._resumable:
            self._resumable.set_train_info(env_frames)

    def get_env_state(self) -> Record | None:
        return self._resumable.get_env_state() if self._resumable else None

    def set_env_state(self, env_state: Record | None) -> None:
        if self._resumable:
            self._resumable.set_env_state(env_state)


class FlatActions(RlGamesEnv):
    """Our algorithm's actions are always a row of numbers. A discrete choice is the place of the largest."""

    def __init__(self, task: Task, steps: TrainingSteps) -> None:
        super().__init__(task)
        self._steps = steps

    def reset(self) -> Mapping[str, Observation]:
        return self._steps.reset()

    def step(self, actions: Tensor) -> tuple[Mapping[str, Observation], Tensor, Tensor, Info]:
        space = self.env.action_space
        if isinstance(space, spaces.Discrete):
            return self._steps.step(actions.argmax(1) + int(space.start))
        return self._steps.step(actions.view(-1, *(space.shape or ())))

    def get_env_info(self) -> dict[str, spaces.Space]:
        space = self.env.action_space
        if isinstance(space, spaces.Box):
            flat = spaces.Box(space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel())
        else:
            flat = spaces.Box(-1, 1, (spaces.flatdim(space),))
        return {**super().get_env_info(), "action_space": flat}


def register(runner: Runner | None = None) -> None:
    """Gives rl-games the network `mask_actor_critic`, the model `mask_continuous` and the environment `maskppo`.

    Args:
        runner: rl-games' Runner. If given, it also gets the algorithm and player `mask_ppo`.
    """
    model_builder.register_network("mask_actor_critic", MaskNetworkBuilder)
    model_builder.register_model("mask_continuous", MaskModel)
    vecenv.register("MASKPPO", _create_env)
    env_configurations.register("maskppo", {"vecenv_type": "MASKPPO", "env_creator": _create_task})
    if runner is not None:  # rl-games keeps algorithms and players in each Runner
        runner.algo_factory.register_builder("mask_ppo", MaskPPOAgent)
        runner.player_factory.register_builder("mask_ppo", MaskPlayer)


def _create_env(
    config_name: str, num_actors: int, vec_task: Task | RlGamesEnv | None = None, **arguments: Any
) -> RlGamesEnv:
    """`env_config` holds the arguments of `make`, or a `vec_task` that already exists."""
    if isinstance(vec_task, RlGamesEnv):
        return vec_task
    return RlGamesEnv(vec_task or make(num_envs=num_actors, **arguments))


def _create_task(vec_task: object = None, **arguments: Any) -> object:
    """For rl-games' own player, which does not say how many environments it wants."""
    return vec_task or make(**arguments)


def _as_boxes(space: spaces.Space) -> spaces.Space:
    """rl-games has no buffer for several choices or switches, but has one for the same numbers in a Box."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _as_boxes(part)) for name, part in space.spaces.items()])
    if isinstance(space, (spaces.MultiDiscrete, spaces.MultiBinary)):
        return spaces.Box(-math.inf, math.inf, space.shape)
    return space


class MaskPlayer(PpoPlayerContinuous):
    """rl-games' player, made safe to load with and fair in what it counts."""

    def __init__(self, params: Tree) -> None:
        config = params["config"]
        config.setdefault("device_name", config.get("device", "cuda"))
        config.setdefault("normalize_input", False)
        config["player"] = {"use_vecenv": True, "games_num": DEFAULT_GAMES, **config.get("player", {})}
        super().__init__(params)
        self.episode_rewards: list[float] = []

    def restore(self, fn: str) -> None:
        checkpoint = read_tensors(fn)
        self.model.load_state_dict(checkpoint["model"])

    def run(self) -> None:
        """Each environment owes its share of the games. Taking the first to end would favour short ones."""
        obs = self.env_reset(self.env)
        count = self.get_batch_size(obs, 1)
        self.init_rnn()
        owed = (self.games_num - torch.arange(count) + count - 1) // count
        totals = torch.zeros(count)
        self.episode_rewards = []
        while owed.any():
            obs, reward, done, _ = self.env_step(self.env, self.get_action(obs, self.is_deterministic))
            done = done.bool()
            totals += reward
            finished = done & (owed > 0)
            self.episode_rewards += totals[finished].tolist()
            owed -= finished.long()
            totals[done] = 0
            for state in self.states:
                state[:, done] = 0
        print(f"av reward: {sum(self.episode_rewards) / self.games_num:.4f} over {counted(self.games_num, 'game')}")
