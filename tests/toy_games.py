"""A toy game for A3C, with Atari's interface: name the side that the bright square is on."""

import torch
from gymnasium import spaces

from isaac_maskppo.contracts.task import Budget
from isaac_maskppo.tasks.atari.task import Atari


class Sides:
    backend, budget = "toy", Budget(evaluated=50)
    summarise, describe = staticmethod(Atari.summarise), staticmethod(Atari.describe)
    observation_space, action_space = spaces.Box(-9, 9, (1, 16, 16)), spaces.Discrete(2)

    def __init__(self, cfg, **unused):
        self.num_envs, self.rl_device = cfg["env"]["numEnvs"], torch.device("cpu")

    def reset(self):
        self.side, obs = torch.randint(2, (self.num_envs,)), 0.3 * torch.randn(self.num_envs, 1, 16, 16)
        obs[self.side == 0, :, 2:6, 2:6] = obs[self.side == 1, :, 2:6, 10:14] = 3
        return {"obs": obs}

    def step(self, actions):
        reward = (actions == self.side).float()
        return self.reset(), reward, torch.ones(self.num_envs), {"game_score": reward}

    def episode_record(self, info, env):
        score = float(info["game_score"][env])
        return {"score": score, "outcome": f"score {score:g}", "start": env}

    def begin_evaluation(self, seed, episodes):
        pass

    def close(self):
        pass
