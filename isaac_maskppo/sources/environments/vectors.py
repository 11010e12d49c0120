"""The vector environments of Gymnasium and Stable-Baselines3 as tasks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Mapping, Sequence, cast

import gymnasium
import numpy as np

from isaac_maskppo.sources.environments.task import SUCCESS_KEYS, EnvironmentTask, Infos, Segmentation, Step
from isaac_maskppo.sources.environments.wrappers import end_games
from isaac_maskppo.utils.arrays import Arrays
from isaac_maskppo.utils.tree import nested

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


class InRounds(EnvironmentTask, ABC):
    """A vector environment is seeded as a whole, so each of its environments waits until all have finished.

    One that waits is still stepped, and so still gets the policy's actions. Its rewards do not count.
    """

    @abstractmethod
    def _reset_all(self, seed: int) -> None: ...

    def close(self) -> None:
        """Leaves the vector environment open, since it is the caller's."""

    def _start(self, envs: Sequence[int]) -> None:
        if self._waiting.all():
            end_games(self.environments)
            self._reset_all(self._seed_of(0))
            self._waiting[:] = False


class GymnasiumVector(InRounds):
    def __init__(
        self, envs: gymnasium.vector.VectorEnv, seed: int, step_limit: int, segmentation: Segmentation | None
    ) -> None:
        single = envs.single_observation_space, envs.single_action_space
        super().__init__(envs.num_envs, *single, envs.metadata, seed, step_limit, segmentation)
        self._envs = envs
        self.environments = [envs]

    def _masks(self) -> object:
        return self._envs.unwrapped.call("action_masks")  # type: ignore[attr-defined]

    def _reset_all(self, seed: int) -> None:
        self._arrays, info = self._taken(self._envs.reset(seed=seed))
        self._infos = self._by_environment(info)

    def _advance(self, actions: Mapping[str, np.ndarray]) -> Step:
        self._arrays, rewards, terminated, truncated, info = self._taken(self._envs.step(self._as_action(actions)))
        self._infos = self._by_environment(info)
        finals = info.get("final_info", {})  # where it resets within the step. Gymnasium 0.29 has a row for each
        finals = self._by_environment(finals) if isinstance(finals, Mapping) else finals
        step = Step(rewards, terminated, truncated, [final or now for final, now in zip(finals, self._infos)])
        mode = self._envs.metadata.get("autoreset_mode")
        if getattr(mode, "value", mode) == "Disabled" and (ended := terminated | truncated).any():
            # It refuses to step one that has ended. Its wrappers need not know: those rows only wait.
            self._envs.unwrapped.reset(options={"reset_mask": ended})
        return step

    def _by_environment(self, info: Mapping[str, object]) -> list[Infos]:
        """Splits the keys that we read into an `info` for each environment. `_KEY` marks those that have `KEY`."""
        rows: list[Infos] = [{} for _ in range(self.num_envs)]
        for key in (key for key in (*SUCCESS_KEYS, self._segmentation) if isinstance(key, str) and key in info):
            column = info[key]
            for env in np.flatnonzero(np.asarray(info.get(f"_{key}", np.ones(self.num_envs)))):
                if isinstance(column, Mapping):  # a segmentation for each camera
                    rows[env][key] = {name: part[env] for name, part in column.items() if not name.startswith("_")}
                else:
                    rows[env][key] = cast(np.ndarray, column)[env]
        return rows


class Sb3Vector(InRounds):
    def __init__(self, envs: VecEnv, seed: int, step_limit: int, segmentation: Segmentation | None) -> None:
        single = envs.observation_space, envs.action_space
        super().__init__(envs.num_envs, *single, envs.metadata, seed, step_limit, segmentation)
        self._envs = envs
        self.environments = [envs]

    def _masks(self) -> object:
        return self._envs.env_method("action_masks")

    def _reset_all(self, seed: int) -> None:
        self._envs.seed(seed)
        self._arrays = cast(Arrays, self._envs.reset())
        self._infos = getattr(self._envs.unwrapped, "reset_infos", [{}] * self.num_envs)

    def _advance(self, actions: Mapping[str, np.ndarray]) -> Step:
        batch = nested(actions, self.action_space)
        if not isinstance(batch, np.ndarray):  # it takes a list of such actions
            rows = ({path: part[env] for path, part in actions.items()} for env in range(self.num_envs))
            batch = [nested(row, self.action_space) for row in rows]
        obs, rewards, dones, self._infos = self._envs.step(cast(np.ndarray, batch))
        self._arrays = cast(Arrays, obs)
        truncated = np.array([bool(info.get("TimeLimit.truncated")) for info in self._infos])
        return Step(rewards, dones & ~truncated, truncated, self._infos)
