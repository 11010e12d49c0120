"""Gymnasium environments as a task, which numbers, seeds and scores their episodes."""

from __future__ import annotations

import statistics
from abc import ABC, abstractmethod
from typing import Callable, Dict, Literal, Mapping, NamedTuple, Sequence, Union, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.agent import Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import ACTION_MASKS, Known, Observation, Record, cameras_of, named
from isaac_maskppo.contracts.task import CUT_SHORT, FINAL, Info, Pausing, Pictured, Result, Sight
from isaac_maskppo.sources.environments.actions import Random, Still, resting, unpacked
from isaac_maskppo.sources.environments.wrappers import Layer, end_games, layers_during, unstacked_cameras
from isaac_maskppo.utils.arrays import (
    Arrays,
    as_arrays,
    as_observation,
    as_tensor,
    stacked,
    usable_space,
    without_tensors,
)
from isaac_maskppo.utils.intervals import score_estimate, wilson_interval
from isaac_maskppo.utils.tree import leaves_in, nested

Infos = Dict[str, object]
Segmentation = Union[str, Callable[[Arrays], Arrays]]  # a key of `info`, or a function of a batch of observations
SUCCESS_KEYS = ("is_success", "success")
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")  # in `info`, where a step has also reset
USUAL_FPS = 10


class Step(NamedTuple):
    """What one step gave, with a row for each environment."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Sequence[Infos]


class ScoredByReturn:
    """Gives a task its `summarise` and `describe`."""

    def summarise(self, records: Sequence[Result]) -> Record:
        scores = [record["score"] for record in records]
        interval = score_estimate(scores, binary=False)["ci95"]
        summary: Record = {"mean_score": statistics.fmean(scores), "max_score": max(scores), "ci95": interval}
        if any("success" in record for record in records):
            wins = sum(record.get("success", False) for record in records)
            summary.update(share_succeeded=wins / len(records), succeeded_ci95=wilson_interval(wins, len(records)))
        return summary

    def describe(self, summary: Record) -> str:
        text, interval = f"mean return {summary['mean_score']:.3f}", summary["ci95"]
        if isinstance(interval, list):
            text += " (95% interval {:.3f} to {:.3f})".format(*interval)
        if "share_succeeded" in summary:
            text += f", success {summary['share_succeeded']:.1%}"
        return text


class EnvironmentTask(ScoredByReturn, ABC):
    """Observations keep the environment's own layout and types. An episode's seed follows from its number."""

    backend = "Gymnasium"
    baselines: Sequence[str] = ("random",)
    on_ending: Callable[[], None] | None = None
    success_at: Literal["last", "any"] = "last"  # the steps at which `info` may report it
    borrowed = True  # whether the environments are the user's own objects, which are not ours to close
    environments: Sequence[object]  # with their wrappers
    camera_means: Mapping[str, tuple[float, ...]] = {}  # that it has subtracted from each channel, if that is known
    layers: Sequence[Layer] = ()  # of those wrappers, as found at the first reset
    _own_device: torch.device | None = None  # of the environment's tensors, if it gives any
    _arrays: Arrays  # the latest observations
    _infos: Sequence[Infos]  # that came with them

    def __init__(
        self,
        num_envs: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        metadata: Mapping[str, object],
        seed: int,
        step_limit: int,
        segmentation: Segmentation | None,
    ) -> None:
        self.num_envs, self.step_limit, self.action_space = num_envs, step_limit, action_space
        self.native_space = observation_space
        self.observation_space, self.left_out = usable_space(observation_space)
        self.cameras = cameras_of(self.observation_space)
        fps = metadata.get("render_fps")
        self.step_seconds = 1 / (fps if isinstance(fps, (int, float)) and fps > 0 else USUAL_FPS)
        self.device = torch.device("cpu")
        self.episode_numbers, self.steps = np.arange(num_envs), np.zeros(num_envs, int)
        self._returns, self._succeeded = np.zeros(num_envs), np.full(num_envs, np.nan)
        self._waiting = np.zeros(num_envs, bool)
        self._seed, self._episodes = seed, float("inf")  # finite in evaluation
        self._segmentation = segmentation
        self._gives_masks = False
        if segmentation is not None:
            self.segment = self._segment

    @abstractmethod
    def _start(self, envs: Sequence[int]) -> None:
        """Begins an episode in each of `envs`, or leaves it `_waiting`."""

    @abstractmethod
    def _advance(self, actions: Mapping[str, np.ndarray]) -> Step:
        """Steps the environments. `actions` has a batch for each part of the action, by its path."""

    @abstractmethod
    def close(self) -> None: ...

    def _masks(self) -> object:
        """Each environment's `action_masks()`."""
        raise AttributeError("action_masks")

    def _final_arrays(self) -> Arrays | None:
        """The observations that the latest step ended in, before any new episode began."""
        return None

    def give_action_masks(self) -> None:
        """Makes the environments' `action_masks()` a part of each observation from now on."""
        try:
            self._masks()
        except AttributeError:
            raise UserError(
                "MaskablePPO needs the environment's action_masks(). Give it the ActionMasker that it was trained with."
            ) from None
        self._gives_masks = True

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        self._seed, self._episodes, self.episode_numbers = seed, episodes, np.arange(self.num_envs)

    def reset(self) -> dict[str, Observation]:
        def start() -> Observation:
            self._start(range(self.num_envs))
            return as_observation(self._arrays, self.observation_space)

        self._clear_episodes(slice(None))
        if self.layers:
            self._start(range(self.num_envs))
        else:
            self.layers = layers_during(start, self.environments, self.native_space)
        return self._observe()

    def step(self, actions: Tensor) -> tuple[dict[str, Observation], Tensor, Tensor, Info]:
        playing = ~self._waiting
        rewards, terminated, truncated, infos = self._advance(self._fitted(actions))
        if not np.isfinite(rewards[playing]).all():
            raise UserError("The environment gave a reward that is not a finite number. Check its step().")
        self._returns += np.where(playing, rewards, 0)
        self.steps += playing
        for env in np.flatnonzero(playing).tolist():
            for key in (key for key in SUCCESS_KEYS if key in infos[env]):
                earlier = self._succeeded[env] if self.success_at == "any" else np.nan
                self._succeeded[env] = np.fmax(earlier, bool(infos[env][key]))
        ended = playing & (terminated | truncated | (self.steps >= self.step_limit))
        at_our_limit = ended & ~terminated & ~truncated
        columns = {"return": self._returns, "succeeded": self._succeeded, "ended": ended, "at_our_limit": at_our_limit}
        info = {name: torch.tensor(column) for name, column in {**columns, "time_outs": ended & ~terminated}.items()}
        if info["time_outs"].any() and (final := self._final_arrays()) is not None:
            parts = named(as_observation(final, self.observation_space, self.device))
            info.update({FINAL + name: part for name, part in parts.items()})
        info["time_outs"] = info["time_outs"].to(self.device)
        self._clear_episodes(ended)
        self.episode_numbers[ended] += self.num_envs
        self._start(np.flatnonzero(ended).tolist())
        info["waiting"] = torch.tensor(self._waiting)
        restarted = ~playing & (terminated | truncated | ~self._waiting)  # a policy's memory must follow those too
        reward, done = torch.tensor(rewards, dtype=torch.float32), torch.tensor(ended | restarted).long()
        return self._observe(), reward.to(self.device), done.to(self.device), info

    def episode_record(self, info: Info, env: int) -> Result | None:
        if not info["ended"][env]:
            return None
        record: Result = {"score": float(info["return"][env])}
        if info["at_our_limit"][env]:
            record["at_step_limit"] = True
        succeeded = info["succeeded"][env]
        if succeeded.isnan():
            return {**record, "outcome": CUT_SHORT if info["time_outs"][env] else "ended"}
        if not succeeded and info["at_our_limit"][env]:  # a rate counts it as no success, but it has not failed
            return {**record, "success": False, "outcome": CUT_SHORT}
        return {**record, "success": bool(succeeded), "outcome": "succeeded" if succeeded else "failed"}

    def scripted_policy(self, name: str, seed: int = 0) -> Policy:
        if name not in ("random", "still"):
            raise UserError(f"This task has no policy={name}. Use policy=random|still, or a checkpoint.")
        if name == "still":
            return Still(self)
        return Random(self, seed, lambda: zip(self.episode_numbers.tolist(), self.steps.tolist()))

    def sight(self, env: int) -> Sight:
        view = self.cameras[0].shown(self._obs, env)
        return Sight(None, view, view, (0, len(view)))

    def set_train_info(self, env_frames: int) -> None:
        """Nothing here follows a schedule."""

    def get_env_state(self) -> Record:
        return {"first_episode": int(self.episode_numbers.max()) + 1}

    def set_env_state(self, env_state: Record | None) -> None:
        if env_state:
            self.episode_numbers = cast(int, env_state["first_episode"]) + np.arange(self.num_envs)

    def _clear_episodes(self, envs: np.ndarray | slice) -> None:
        self._returns[envs] = self.steps[envs] = 0
        self._succeeded[envs] = np.nan  # until `info` reports on it
        self._waiting[envs] = True

    def _taken(self, answer: Sequence[object]) -> tuple:
        """What a reset or a step gave, in numpy. An environment that gives tensors is then given tensors too."""
        tensors = [part for part in leaves_in(answer[0]) if isinstance(part, Tensor)]
        self._own_device = tensors[0].device if tensors else None
        return cast(tuple, without_tensors(answer) if tensors else answer)

    def _as_action(self, parts: Mapping[str, np.ndarray]) -> object:
        """Flat `parts` in the structure of the action space, and as tensors if the environment gives those."""
        if self._own_device:
            tensors = {path: torch.tensor(part, device=self._own_device) for path, part in parts.items()}
            return nested(tensors, self.action_space)
        return nested(parts, self.action_space)

    def _seed_of(self, env: int) -> int:
        """Held-out seeds are odd and those of training even, so that they never meet."""
        sequence = np.random.SeedSequence(self._seed, spawn_key=(int(self.episode_numbers[env]),))
        return 2 * int(sequence.generate_state(1)[0] % 2**29) + bool(np.isfinite(self._episodes))

    def _fitted(self, actions: Tensor) -> Mapping[str, np.ndarray]:
        given = as_tensor(actions).detach().cpu().numpy()
        are_choices = isinstance(self.action_space, (spaces.Discrete, spaces.Dict, spaces.Tuple))
        if are_choices and self._waiting.any() and isinstance(self, Pausing):
            given = given.copy()
            given[self._waiting] = resting(self.action_space)  # these are never played, but must pass the checks
        return unpacked(given, self.num_envs, self.action_space)

    def _observe(self) -> dict[str, Observation]:
        self._obs = as_observation(self._arrays, self.observation_space, self.device)
        if not self._gives_masks:
            return {"obs": self._obs}
        masks = as_tensor(self._masks()).bool().reshape(self.num_envs, -1)
        return {"obs": {**named(self._obs), ACTION_MASKS: masks.to(self.device)}}

    def _segment(self) -> dict[str, Tensor]:
        source = self._segmentation
        if callable(source):
            arrays = as_arrays(self._obs)
            found = source(cast(Arrays, nested(arrays, self.native_space)) if isinstance(arrays, Mapping) else arrays)
        elif all(source in info for info in self._infos):
            found = stacked([info[str(source)] for info in self._infos])
        else:
            raise UserError(f"The environment's info has no {source}. It must come with reset() and with every step().")
        by_camera = found if isinstance(found, Mapping) else {self.cameras[0].name: found}
        sizes = {camera.name: (self.num_envs, *camera.size) for camera in self.cameras}
        for name, pixels in by_camera.items():
            if np.shape(pixels) != sizes.get(name):
                raise UserError(f"The segmentation of {name} has shape {np.shape(pixels)}. Give one of: {sizes}.")
        return {name: as_tensor(pixels).bool() for name, pixels in by_camera.items()}


def environments_of(task: object) -> Sequence[object]:
    """The Gymnasium environments that `task` plays, with their wrappers. Our own tasks have none."""
    return task.environments if isinstance(task, EnvironmentTask) else ()


def known_of(task: object) -> Known:
    """What a task, and the wrappers of its environments, state about its inputs."""
    return Known(
        roles=dict.fromkeys(task.fixed_observations if isinstance(task, Pictured) else (), "goal"),
        unstacked=unstacked_cameras(environments_of(task)),
        means=task.camera_means if isinstance(task, EnvironmentTask) else {},
    )


class SeparateEnvironments(EnvironmentTask):
    """Single Gymnasium environments, which are stepped one after another."""

    pauses = True

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        seed: int,
        step_limit: int,
        segmentation: Segmentation | None = None,
        borrowed: bool = False,
    ) -> None:
        first = envs[0]
        super().__init__(
            len(envs), first.observation_space, first.action_space, first.metadata, seed, step_limit, segmentation
        )
        self._envs = self.environments = envs
        words = (getattr(first.unwrapped, name, None) for name in ("task_description", "task"))  # as LeRobot's have
        self.instruction = next((text for text in words if isinstance(text, str)), "")
        self.borrowed = borrowed
        self._latest: dict[int, tuple[object, Infos]] = {}
        self._final: dict[int, object] = {}

    def close(self) -> None:
        for env in () if self.borrowed else self._envs:
            env.close()

    def _start(self, envs: Sequence[int]) -> None:
        for env in envs:
            self._waiting[env] = self.episode_numbers[env] >= self._episodes
            if not self._waiting[env] or env not in self._latest:
                if np.isfinite(self._episodes):  # training keeps the lives that its wrappers give it
                    end_games([self._envs[env]])
                self._latest[env] = self._taken(self._envs[env].reset(seed=self._seed_of(env)))
        rows, self._infos = zip(*(self._latest[env] for env in range(self.num_envs)))
        self._arrays = stacked(rows, self.observation_space)

    def _final_arrays(self) -> Arrays:
        return stacked(
            [self._final.get(env, self._latest[env][0]) for env in range(self.num_envs)], self.observation_space
        )

    def _masks(self) -> object:
        return [env.get_wrapper_attr("action_masks")() for env in self._envs]

    def _advance(self, actions: Mapping[str, np.ndarray]) -> Step:
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        for env in np.flatnonzero(~self._waiting).tolist():
            action = self._as_action({path: part[env] for path, part in actions.items()})
            obs, reward, terminated[env], truncated[env], info = self._taken(self._envs[env].step(action))
            rewards[env] = float(reward)
            self._final[env] = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), obs)
            self._latest[env] = obs, info.get("final_info") or info  # where a wrapper resets it within the step
        return Step(rewards, terminated, truncated, [self._latest[env][1] for env in range(self.num_envs)])
