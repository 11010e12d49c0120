"""What follows a `MaskPPOAgent` as it trains."""

from __future__ import annotations

import math

from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.common.algo_observer import AlgoObserver
from torch import Tensor


class TrainingObserver(AlgoObserver):
    """Takes over the agent's logging and saving. `process_infos` gets a rollout's steps after its update."""

    def before_training(self, agent: A2CAgent) -> None:
        """The environment is reset and the network is ready to be saved."""

    def before_env_step(self, agent: A2CAgent, actions: Tensor) -> None:
        """`agent.obs` and the network's `masks` describe the same moment."""

    def process_returns(self, returns: Tensor) -> None:
        """Of the episodes that ended in one step."""

    def after_epoch(self, agent: A2CAgent, metrics: dict[str, float]) -> None:
        """The agent is in a state that can be saved."""


class PlainLogging(TrainingObserver):
    """For a Runner of the user's own: rl-games' folders and file names."""

    def after_epoch(self, agent: A2CAgent, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            agent.writer.add_scalar(name, value, agent.frame)
        agent.algo_observer.after_print_stats(agent.frame, agent.epoch_num, 0.0)
        reward = metrics.get("rewards/step", -math.inf)
        if agent.print_stats:
            print(f"epoch: {agent.epoch_num} frames: {agent.frame} reward: {reward:.3f}")
        if reward > agent.last_mean_rewards:
            agent.last_mean_rewards = reward
            agent.save(f"{agent.nn_dir}/{agent.config['name']}")
        agent.save(f"{agent.nn_dir}/last_{agent.config['name']}")
