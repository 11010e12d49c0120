"""Games that step together. This process emulates the first share of them, and each other worker one more."""

from __future__ import annotations

import multiprocessing
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Iterator, NamedTuple

import numpy as np
import torch

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, named
from isaac_maskppo.training.a3c.worker import become_worker
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.settings import TrainingSettings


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
    def __init__(self, own: Share, pipes: list[Connection]) -> None:
        self.own, self._pipes = own, pipes

    def step(self, actions: np.ndarray | None) -> Step:
        """With no actions, it starts the games."""
        workers = 1 + len(self._pipes)
        ours, *theirs = [None] * workers if actions is None else np.array_split(actions, workers)
        try:
            for pipe, part in zip(self._pipes, theirs):
                pipe.send(part)
            steps = [self.own.step(ours), *(pipe.recv() for pipe in self._pipes)]
        except (EOFError, OSError):
            raise UserError(
                "A worker ended, as happens when memory runs out. Resume with fewer train.workers."
            ) from None
        return Step(*map(np.concatenate, zip(*steps)))


@contextmanager
def opened_games(cfg: TrainingSettings, games: int, workers: int, first_step: int) -> Iterator[Games]:
    """Starts the workers, and ends them afterwards. A resumed run's `first_step` gives it other starts."""
    counts = [len(part) for part in np.array_split(range(games), workers)]
    seeds = np.random.SeedSequence([cfg.seed, first_step]).generate_state(workers).tolist()
    context = multiprocessing.get_context("forkserver")  # workers share torch's pages, and inherit no threads
    context.set_forkserver_preload([__name__])
    pipes, processes = [], []
    try:
        for count, seed in zip(counts[1:], seeds[1:]):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(cfg, count, seed, theirs))
            process.start()
            theirs.close()
            pipes.append(ours)
            processes.append(process)
        yield Games(Share(cfg, counts[0], seeds[0]), pipes)
    finally:
        for pipe, process in zip(pipes, processes):
            process.kill()
            process.join()
            pipe.close()


def _serve(cfg: TrainingSettings, games: int, seed: int, parent: Connection) -> None:
    become_worker()
    share = Share(cfg, games, seed)
    with suppress(EOFError, ConnectionError):
        while True:
            parent.send(share.step(parent.recv()))
