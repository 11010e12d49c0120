"""Registers our network, model, algorithm, player and environment with rl-games."""

from __future__ import annotations

from typing import Any

from rl_games.algos_torch import model_builder
from rl_games.common import env_configurations, vecenv
from rl_games.common.ivecenv import IVecEnv
from rl_games.torch_runner import Runner

from isaac_maskppo import make
from isaac_maskppo.ppo.agent import MaskPPOAgent
from isaac_maskppo.ppo.model import MaskModel, MaskNetworkBuilder
from isaac_maskppo.ppo.player import MaskPlayer


class RlGamesEnv(IVecEnv):
    """A VecTask as rl-games expects it."""

    def __init__(self, task: Any) -> None:
        self.env = task

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def reset(self) -> Any:
        return self.env.reset()

    def get_number_of_agents(self) -> int:
        return 1

    def get_env_info(self) -> dict[str, Any]:
        return {"observation_space": self.env.observation_space, "action_space": self.env.action_space}

    def set_train_info(self, env_frames: int, *args: Any, **kwargs: Any) -> None:
        self.env.set_train_info(env_frames)

    def get_env_state(self) -> Any:
        return self.env.get_env_state()

    def set_env_state(self, env_state: Any) -> None:
        self.env.set_env_state(env_state)


def register(runner: Runner | None = None) -> None:
    model_builder.register_network("mask_actor_critic", MaskNetworkBuilder)
    model_builder.register_model("mask_continuous", MaskModel)
    vecenv.register("MASKPPO", _create_env)
    env_configurations.register("maskppo", {"vecenv_type": "MASKPPO", "env_creator": _create_task})
    if runner is not None:  # rl-games keeps algorithms and players in each Runner
        runner.algo_factory.register_builder("mask_ppo", MaskPPOAgent)
        runner.player_factory.register_builder("mask_ppo", MaskPlayer)


def _create_env(config_name: str, num_actors: int, vec_task: Any = None, **arguments: Any) -> RlGamesEnv:
    """`env_config` holds the arguments of `make`, or a `vec_task` that already exists."""
    return RlGamesEnv(vec_task or make(num_envs=num_actors, **arguments))


def _create_task(vec_task: object = None, **arguments: Any) -> object:
    """For rl-games' own player, which does not say how many environments it wants."""
    return vec_task or make(**arguments)
