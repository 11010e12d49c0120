"""rl-games' player, made safe to load with and fair in what it counts."""

from __future__ import annotations

from typing import Any

import torch
from rl_games.algos_torch.players import PpoPlayerContinuous

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.training.runs.checkpoint import read_tensors

DEFAULT_GAMES = 1000  # rl-games' is a billion


class MaskPlayer(PpoPlayerContinuous):
    def __init__(self, params: dict[str, Any]) -> None:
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
