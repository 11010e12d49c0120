"""Episodes to imitate: the network plays, and the teacher says at each step what it should have done."""

from __future__ import annotations

import copy
import signal
from typing import Iterator, Mapping, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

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
from isaac_maskppo.utils.machine import keep_freed_memory, resolve_device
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
        return Episodes(*(part.to(device, non_blocking=device.type == "cuda") for part in self))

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

    def __init__(self, network: CameraNetwork, cfg: TrainingSettings, teacher: Teacher, count: int, step: int) -> None:
        self._network, self._device = network, resolve_device(cfg.rl_device, "rl_device")
        self._games = _Games(copy.deepcopy(network).cpu(), cfg, teacher.state_dict(False), step)
        self._loader = DataLoader(
            self._games,
            batch_size=None,
            num_workers=count,
            prefetch_factor=1,
            pin_memory=self._device.type == "cuda",
            multiprocessing_context="spawn",
        )
        self._rounds: Iterator[Episodes] | None = None

    def play(self, noise: float) -> Episodes:
        """Passes on the latest weights, and returns the next worker's episodes."""
        self._games.weights.copy_(_flat_weights(self._network))
        self._games.noise.fill_(noise)
        if self._rounds is None:
            self._rounds = iter(self._loader)
        return next(self._rounds).to(self._device)


class _Games(IterableDataset[Episodes]):
    """What each worker does. `weights` and `noise` lie in memory that all of them share."""

    def __init__(self, network: CameraNetwork, cfg: TrainingSettings, teacher_state: Tree, step: int) -> None:
        self.weights, self.noise = _flat_weights(network).share_memory_(), torch.zeros(()).share_memory_()
        self._network, self._cfg, self._teacher_state, self._step = network, cfg, teacher_state, step

    def __iter__(self) -> Iterator[Episodes]:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal signals the whole group, and the learner decides
        keep_freed_memory()
        worker, cfg = get_worker_info(), self._cfg
        assert worker and cfg.num_envs
        cfg.seed, cfg.task["sim"]["num_threads"] = Ranks(own=worker.id + 1).seed(cfg.seed, self._step), 1
        task = build_task(cfg, cfg.num_envs)
        assert isinstance(task, Teachable)
        teacher: Teacher = class_named(cfg.train["teacher"]["_target_"])(task)
        teacher.load_state_dict(self._teacher_state)
        if TeacherSettings.of(cfg.train["teacher"]).hurry:
            task.hurry()
        device = resolve_device(cfg.rl_device, "rl_device")
        network = copy.deepcopy(self._network).to(device)  # torch has put the original in shared memory
        own = list(network.state_dict().values())
        player = Player(network, task, TrainingSteps.of(task, cfg, cfg.seed, [network.camera_key]), teacher)
        while True:
            for weight, latest in zip(own, self.weights.to(device).split([weight.numel() for weight in own])):
                weight.copy_(latest.view(weight.shape))
            yield player.play(float(self.noise)).to(torch.device("cpu"))


def _flat_weights(network: CameraNetwork) -> Tensor:
    """With its buffers, in one vector, since each copy to or from a GPU waits for it."""
    return torch.cat([weight.flatten().float() for weight in network.state_dict().values()])
