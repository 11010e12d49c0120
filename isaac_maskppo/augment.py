"""`Augment`: `augment=` as a Gymnasium wrapper."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Mapping, Sequence, SupportsFloat, cast

import gymnasium
import numpy as np
import torch

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Known, Observation
from isaac_maskppo.contracts.setup_options import ObservationOptions
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.sources.environments.isaac_lab import camera_means, is_isaac_lab, space_of, tensors_in
from isaac_maskppo.sources.environments.task import FINAL_KEYS, known_of
from isaac_maskppo.sources.environments.wrappers import unstacked_cameras
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.utils.arrays import as_observation, stacked, usable_space
from isaac_maskppo.utils.importing import check_version
from isaac_maskppo.utils.tree import WHOLE, with_parts
from isaac_maskppo.vision.augmentation import Augmentation, known_factors

if TYPE_CHECKING:
    from isaac_maskppo.sim.vec_task import VecTask


class Augment(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Changes an environment's pictures as `shortcuts` does, with strengths that are drawn for each episode.

    Args:
        env: A Gymnasium environment, an Isaac Lab one, or a task from `make`. Wrap it last, for training only.
        factors: Names such as `["hue", "surface"]`, and your own `Factor`s or their functions.
        channels: As for `Inspector`, where the first observations do not show them.
        inputs: Likewise. Only cameras are changed, and never a stored picture or class numbers.
        surface: Where the table or background is, as for `Inspector`.
    """

    def __new__(
        cls, env: object = None, factors: Sequence[object] = (), channels: object = None, **told: object
    ) -> Augment:
        if not isinstance(env, Task):
            return super().__new__(cls)
        return cast(Augment, AugmentedTask(env, factors, ObservationOptions.parse({"channels": channels, **told})))

    def __init__(
        self,
        env: gymnasium.Env,
        factors: Sequence[object],
        channels: str | Mapping[str, str] | None = None,
        *,
        inputs: Mapping[str, str | Mapping[str, object]] | None = None,
        surface: object = None,
    ) -> None:
        self._is_batched = is_isaac_lab(env)
        is_vector = getattr(getattr(env, "unwrapped", None), "num_envs", 1) > 1 and not self._is_batched
        if is_vector or isinstance(env, gymnasium.vector.VectorEnv) or not isinstance(env, gymnasium.Env):
            raise UserError(
                f"Augment wraps one Gymnasium environment, and this is a {type(env).__name__}. Wrap each one before "
                "they are joined, as in make_vec_env(ID, wrapper_class=lambda env: Augment(env, factors))."
            )
        if self._is_batched:
            check_version("isaaclab")
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, factors=factors, channels=channels, inputs=inputs, surface=surface
        )
        super().__init__(env)
        self._factors = _checked(factors)
        self._told = ObservationOptions.parse({"channels": channels, "inputs": inputs, "surface": surface})
        self._space = None if self._is_batched else usable_space(env.observation_space)[0]
        self._augmentation = None if self._space is None else self._made_for(self._space)
        self._has_ended = False  # so that a step without a reset shows that the environment resets itself

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._begin(obs, seed), info

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._augmentation is None:  # it was reset before it was wrapped
            self._begin(obs, None)
        assert self._augmentation is not None
        ends = torch.as_tensor(terminated | truncated if self._is_batched else [bool(terminated or truncated)])
        finals = [key for key in FINAL_KEYS if info.get(key) is not None and ends.any()]
        for key in finals:
            info = {**info, key: self._as_given(self._augmentation.ending(self._batch(info[key])), info[key])}
        if self._is_batched or finals:  # `obs` is already the next episode's
            starts, self._has_ended = ends, False
        else:
            starts, self._has_ended = torch.tensor([self._has_ended]), bool(ends)
        changed = self._as_given(self._augmentation.step(self._batch(obs), starts), obs)
        return changed, reward, terminated, truncated, info

    def _begin(self, obs: object, seed: int | None) -> object:
        batch, means = self._batch(obs), None
        if self._augmentation is None:  # Isaac Lab's spaces call every picture float32
            space = space_of(batch)
            self._augmentation, means = self._made_for(space), camera_means(self.env, space, batch)
            self._augmentation.seed = torch.initial_seed()  # which its trainers set
        self._augmentation.steps += 1
        if seed is not None:
            self._augmentation.seed, self._augmentation.steps = seed, 0
        self._has_ended = False
        return self._as_given(self._augmentation.begin(batch, means), obs)

    def _made_for(self, space: gymnasium.Space) -> Augmentation:
        known = Known(unstacked=unstacked_cameras([self.env]))
        return Augmentation(self._factors, space, secrets.randbits(32), self._told, known)

    def _batch(self, obs: object) -> Observation:
        if self._space is None:
            return tensors_in(obs)
        return as_observation(stacked([obs], self._space), self._space)

    def _as_given(self, batch: Observation, obs: object) -> object:
        parts = batch if isinstance(batch, Mapping) else {WHOLE: batch}
        return with_parts(obs, parts if self._is_batched else {name: np.asarray(one)[0] for name, one in parts.items()})


class AugmentedTask(TrainingSteps):
    """What `Augment` gives for a task, which is no Gymnasium environment."""

    def __init__(self, task: Task, factors: Sequence[object], told: ObservationOptions) -> None:
        augmentation = Augmentation(
            _checked(factors), task.observation_space, torch.initial_seed(), told, known_of(task)
        )
        super().__init__(task, augmentation)

    def reset_idx(self, env_ids: torch.Tensor | np.ndarray) -> None:
        """As the task's own, and those episodes draw new strengths."""
        cast("VecTask", self._task).reset_idx(env_ids)
        cast(Augmentation, self.augmentation).restart(torch.as_tensor(env_ids))

    def reset_done(self) -> tuple[Mapping[str, Observation], torch.Tensor]:
        """As the task's own, with changed pictures."""
        result, env_ids = cast("VecTask", self._task).reset_done()
        augmentation = cast(Augmentation, self.augmentation)
        augmentation.restart(env_ids)
        return {**result, "obs": augmentation.ending(result["obs"])}, env_ids

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_task"), name)


def _checked(factors: object) -> list[object]:
    if not factors:
        raise UserError('Augment needs a factor, as in Augment(env, ["hue", "blur"]).')
    return known_factors(factors if isinstance(factors, (list, tuple)) else [factors])
