"""Games that step together. This process emulates the first share of them, and each other worker one more."""

from __future__ import annotations

from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Iterator, NamedTuple

import numpy as np
import torch

from isaac_maskppo.contracts.observation import BARE, named
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.workers import WorkerProcess, started_workers


class Step(NamedTuple):
    frames: np.ndarray  # (N, stack, 80, 80)
    rewards: np.ndarray  # (N,), not clipped
    dones: np.ndarray  # (N,): a life was lost
    game_scores: np.ndarray  # (N,), NaN where the game goes on


class Share:
    """The games of one worker."""

    def __init__(self, cfg: TrainingSettings, games: int, seed: int) -> None:
        self.task = build_task(cfg.model_copy(update={"seed": seed, "rl_device": "cpu"}), games)
        self._steps = TrainingSteps.of(self.task, cfg, seed)

    def step(self, actions: np.ndarray | None) -> Step:
        """With no actions, it starts the games."""
        if actions is None:
            nothing = np.zeros(self.task.num_envs, np.float32)
            return Step(named(self._steps.reset()["obs"])[BARE].numpy(), nothing, nothing, nothing + np.nan)
        result, rewards, dones, info = self._steps.step(torch.from_numpy(actions))
        return Step(*(part.numpy() for part in (named(result["obs"])[BARE], rewards, dones, info["game_score"])))


class Games:
    def __init__(self, own: Share, workers: list[WorkerProcess[Step]]) -> None:
        self.own, self._workers = own, workers

    def step(self, actions: np.ndarray | None) -> Step:
        """With no actions, it starts the games."""
        shares = 1 + len(self._workers)
        ours, *theirs = [None] * shares if actions is None else np.array_split(actions, shares)
        for worker, part in zip(self._workers, theirs):
            worker.send(part)
        steps = [self.own.step(ours), *(worker.receive() for worker in self._workers)]
        return Step(*map(np.concatenate, zip(*steps)))


@contextmanager
def opened_games(cfg: TrainingSettings, games: int, workers: int, first_step: int) -> Iterator[Games]:
    """Starts the workers, and ends them afterwards. A resumed run's `first_step` gives it other starts."""
    counts = [len(part) for part in np.array_split(range(games), workers)]
    seeds = np.random.SeedSequence([cfg.seed, first_step]).generate_state(workers).tolist()
    own, *others = ((cfg, count, seed) for count, seed in zip(counts, seeds))
    with started_workers(_serve, others) as processes:
        yield Games(Share(*own), processes)


def _serve(learner: Connection, cfg: TrainingSettings, games: int, seed: int) -> None:
    share = Share(cfg, games, seed)
    while True:
        learner.send(share.step(learner.recv()))
