"""Episodes to imitate: the network plays, and the teacher says at each step what it should have done."""

from __future__ import annotations

import copy
import itertools
import pickle
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Iterator, Mapping, NamedTuple, Protocol

import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import named
from isaac_maskppo.contracts.task import Segmented, Shaped, Teachable
from isaac_maskppo.models.network import CameraNetwork
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ppo.lessons import cell_shares, true_shapes
from isaac_maskppo.training.ppo.settings import TeacherSettings
from isaac_maskppo.training.runs.ranks import Ranks
from isaac_maskppo.training.runs.run import StepWatcher
from isaac_maskppo.training.tensors import flattened, unflatten_into
from isaac_maskppo.training.workers import WorkerProcess, started_workers
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.tree import Tree


class Teacher(Protocol):
    """Its constructor takes the task, whose true state it may read."""

    def practise(self, progress: float) -> tuple[int, dict[str, float]]: ...

    def advise(self) -> Tensor: ...

    def mirrored(self, obs: Mapping[str, Tensor], moves: Tensor) -> tuple[dict[str, Tensor], Tensor]: ...

    def state_dict(self, practising: bool) -> Tree: ...

    def load_state_dict(self, state: Tree) -> None: ...


class Episodes(NamedTuple):
    camera: Tensor  # (N, T, H, W, 3)
    target: Tensor  # (N, H, W, 3)
    moves: Tensor  # (N, T, actions): the teacher's, not clipped
    success: Tensor  # (N,)
    cells: Tensor  # (N, T, h, w): the target's share of each, for `PointingHead`
    shapes: Tensor  # (N, T, h, w, D): of the object in each cell, for `ShapeLesson`. Without one, D is 0
    target_shape: Tensor  # (N, D)

    def rows(self, which: Tensor | slice) -> Episodes:
        return Episodes(*(part[which] for part in self))

    def to(self, device: torch.device) -> Episodes:
        return Episodes(*(part.to(device) for part in self))

    def observations(self) -> dict[str, Tensor]:
        return {"camera": self.camera.flatten(0, 1), "target": self.target.repeat_interleave(self.moves.shape[1], 0)}


class Player:
    """Plays in this process."""

    def __init__(self, network: CameraNetwork, task: Teachable, steps: TrainingSteps, teacher: Teacher) -> None:
        self._network, self._task, self._steps, self._teacher = network, task, steps, teacher
        self.obs = named(steps.reset()["obs"])

    def play(self, noise: float, on_step: StepWatcher | None = None) -> Episodes:
        """One episode in every environment. `noise` is the spread that is added to the network's actions."""
        policy, target, frames, moves = NetworkPolicy(self._network), self.obs["target"], [], []
        cells, shapes = [], []
        assert isinstance(self._task, Segmented)
        with self._network.same_targets(target):
            for _ in range(self._task.max_episode_length):
                frames.append(self.obs["camera"])
                cells.append(cell_shares(self._task.segment()["camera"], self._network.grid))
                in_cells, wanted = self._true_shapes()
                shapes.append(in_cells)
                moves.append(self._teacher.advise())
                action = policy.act(self.obs).action
                action = action + noise * torch.randn_like(action)
                if on_step:
                    on_step(self._task, next(iter(policy.masks.values()), None), self._network.grid)
                obs, _, _, info = self._steps.step(action)
                self.obs = named(obs["obs"])
        camera, advice, shares, traits = (torch.stack(steps, 1) for steps in (frames, moves, cells, shapes))
        return Episodes(camera, target, advice, info["success"], shares, traits, wanted).to(target.device)

    def _true_shapes(self) -> tuple[Tensor, Tensor]:
        if self._network.shape_matching and isinstance(self._task, Shaped):
            return true_shapes(self._task, self._network.grid)
        return torch.empty(self._task.num_envs, 0, 0, 0), torch.empty(self._task.num_envs, 0)


class Workers:
    """`train.teacher.workers`: other processes play while this one learns, with weights that are a few rounds old.

    Drawing a pool's objects is mostly Python, which more threads cannot share.
    """

    def __init__(self, network: CameraNetwork, weights: Tensor, processes: list[WorkerProcess[Episodes]]) -> None:
        self._network, self.weights = network, weights  # those lie in memory that all workers share
        self._idle, self._turns = processes, itertools.cycle(processes)

    def play(self, noise: float) -> Episodes:
        """Passes on the latest weights, and returns the next worker's episodes. That worker then plays more."""
        latest = flattened(self._network.state_dict().values())
        self.weights.copy_(latest)
        for worker in self._idle:
            worker.send(noise)
        self._idle, worker = [], next(self._turns)
        episodes = worker.receive()
        worker.send(noise)
        return episodes.to(latest.device)


@contextmanager
def opened_workers(
    network: CameraNetwork, teacher: Teacher, cfg: TrainingSettings, step: int
) -> Iterator[Workers | None]:
    """Starts any workers, and ends them afterwards. A resumed run's `step` gives them other episodes."""
    if not (count := TeacherSettings.of(cfg.train["teacher"]).workers):
        yield None
        return
    weights = flattened(network.state_dict().values()).cpu().share_memory_()
    copies = pickle.dumps((copy.deepcopy(network).cpu(), teacher.state_dict(False)))  # or torch would share these too
    seeds = [Ranks(own=number + 1).seed(cfg.seed, step) for number in range(count)]
    with started_workers(_serve, [(cfg, seed, copies, weights) for seed in seeds]) as processes:
        yield Workers(network, weights, processes)


def _serve(learner: Connection, cfg: TrainingSettings, seed: int, copies: bytes, weights: Tensor) -> None:
    """Plays a round with the latest `weights` for each noise that the learner sends."""
    assert cfg.num_envs
    torch.manual_seed(seed)
    cfg.seed, cfg.task["sim"]["num_threads"] = seed, 1
    task = build_task(cfg, cfg.num_envs)
    assert isinstance(task, Teachable)
    network, teacher_state = pickle.loads(copies)
    network.to(resolve_device(cfg.rl_device, "rl_device"))
    teacher: Teacher = class_named(cfg.train["teacher"]["_target_"])(task)
    teacher.load_state_dict(teacher_state)
    if TeacherSettings.of(cfg.train["teacher"]).hurry:
        task.hurry()
    player = Player(network, task, TrainingSteps.of(task, cfg, seed, [network.camera_key]), teacher)
    while True:
        noise = learner.recv()
        unflatten_into(list(network.state_dict().values()), weights)
        learner.send(player.play(noise).to(torch.device("cpu")))
