"""Puts any policy and any task together, for the commands and for `Inspector`."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Optional

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.files import digest_of
from isaac_maskppo.contracts.machine import resolve_device
from isaac_maskppo.contracts.observation import Observation, Record, named, observation_rows, spaces_by_name
from isaac_maskppo.contracts.privacy import without_private_paths
from isaac_maskppo.contracts.task import Budget, Recorded, Task
from isaac_maskppo.contracts.tree import Tree, is_under, leaves
from isaac_maskppo.explain.adapters.onnx_agent import OnnxAgent
from isaac_maskppo.explain.adapters.policies import Fit, adapt, is_policy_name, open_policy, policy_file, wanted_shapes
from isaac_maskppo.explain.adapters.recordings import Recording
from isaac_maskppo.explain.subject import Stage
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.sim.photographs import read_photograph
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.compose import Config, compose
from isaac_maskppo.training.config.registry import task_defaults
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.loading import build_policy, open_checkpoint
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.version import VERSION

# These change how a task is run or trained on, and not what an agent meets in evaluation.
NO_DEPARTURE = ("name", "seed", "env", "reward", "sim.backend", "sim.num_threads", "sim.use_gpu_pipeline", "sim.mjwarp")


class Source(NamedTuple):
    """A policy, and where it came from."""

    policy: object
    name: str  # for a page's heading
    given: str  # as the user named it
    sha256: str | None  # of its file, or else of its weights
    checkpoint: Checkpoint | None = None

    @classmethod
    def of_checkpoint(cls, checkpoint: Checkpoint, given: str, device: str) -> Source:
        """Its name is the experiment's, or else the run folder's or the file's."""
        path = checkpoint.path.resolve()
        name = checkpoint.config.get("experiment") or (
            path.parent.parent.name if path.parent.name == "nn" else path.stem
        )
        return cls(
            build_policy(checkpoint, resolve_device(device, "rl_device")), name, given, digest_of(path), checkpoint
        )

    @classmethod
    def of(cls, policy: object, device: str = "auto") -> Source:
        """A policy itself, or its name."""
        if not isinstance(policy, (str, Path)):
            name = getattr(policy, "__name__", type(policy).__name__)
            return cls(policy, name, name, _digest_of_weights(policy))
        if not is_policy_name(str(policy)):
            return cls.of_checkpoint(open_checkpoint(policy), str(policy), device)
        return cls.of_foreign(str(policy))

    @classmethod
    def of_foreign(cls, given: str) -> Source:
        policy, file = open_policy(given), policy_file(given)
        sha256 = digest_of(file) if file and file.is_file() else _digest_of_weights(policy)
        return cls(policy, file.name if file else given, given, sha256)

    def origin(self, departures: Record | None) -> Record:
        """`departures` is None where the task has no defaults that we know of."""
        return {
            "version": VERSION,
            "policy": without_private_paths(self.given),
            "sha256": self.sha256,
            "departures": departures,
        }

    def agent_for(self, task: Task) -> Agent:
        policy, closed_loop = self.policy, not isinstance(task, Recorded)
        if self.checkpoint and not isinstance(policy, NetworkPolicy):
            raise UserError(f"{self.checkpoint.path} is not an agent that sees images. Try `maskppo intent`.")
        if closed_loop and isinstance(policy, NetworkPolicy):
            check_actions(policy.network.policy.output_layer.out_features, task, self.given)
        return adapt(policy, Fit(example_of(task), task.observation_space, task.action_space if closed_loop else None))

    def stage(
        self, task_name: str, budget: Budget, open_task: Callable[[int, Optional[int]], Task], departures: Record | None
    ) -> Stage:
        return Stage(self.name, task_name, budget, self.origin(departures), open_task, self.agent_for)

    def watching(self, path: Path, space: spaces.Space | None = None, photograph: str | None = None) -> Stage:
        """A recording, fitted to `space` or else to what the policy is known to take. `photograph` shows the target."""
        wanted = wanted_shapes(self.policy)
        if space is not None:
            wanted = {name: part.shape or () for name, part in spaces_by_name(space).items()}

        def open_recording(num_envs: int, steps: int | None) -> Task:
            if not wanted or "target" not in wanted:
                return Recording(path, wanted, steps, {})
            side = wanted["target"][0] or 128  # pixels, for an ONNX file that takes any size
            given = {"target": read_photograph(photograph, side)} if photograph else None
            return Recording(path, wanted, steps, given or self._target_picture())

        return self.stage(path.name, Recording.budget, open_recording, None)

    def _target_picture(self) -> Mapping[str, Tensor]:
        """Where a grasper only ever had one."""
        if isinstance(self.policy, OnnxAgent):
            return self.policy.own_pictures()
        saved = Config(self.checkpoint.config, self.checkpoint.choices) if self.checkpoint else None
        if saved is None or "target" not in saved.values.get("task", {"target": None}):
            return {}
        task = build_task(SetupSettings.picked(compose([], saved).values), 1)
        pictures = {name: named(task.reset()["obs"])[name][0].cpu() for name in getattr(task, "fixed_observations", ())}
        task.close()
        return pictures


def check_actions(count: int, task: Task, agent: str) -> None:
    if count != (actions := spaces.flatdim(task.action_space)):
        raise UserError(
            f"{agent} chooses among {count} actions, and this task has {actions}. Give it the task that it was trained "
            "on, and for Atari name the game with task.game."
        )


def example_of(task: Task) -> Observation:
    """Two rows, since one could hide a policy that takes no batch."""
    task.begin_evaluation(0, task.num_envs)
    return observation_rows(task.reset()["obs"], [0, task.num_envs - 1])


def departures_of(section: Tree, task: str) -> Record:
    """Where a task's settings differ from its defaults, which for grasping are the benchmark scene."""
    now, usual = leaves(section), leaves(task_defaults(task))
    differing = [key for key in {**usual, **now} if now.get(key) != usual.get(key) and not is_under(key, NO_DEPARTURE)]
    departures = {f"task.{key}": now.get(key) for key in differing if key == "_target_" or not key.startswith("_")}
    return without_private_paths(departures)


def _digest_of_weights(policy: object) -> str | None:
    holders = (policy, *(getattr(policy, name, None) for name in ("network", "policy", "model")))
    module = next((one for one in holders if isinstance(one, nn.Module)), None)
    if module is None:
        return None
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(np.ascontiguousarray(weight.detach().to("cpu", torch.float32)).tobytes())
    return digest.hexdigest()
