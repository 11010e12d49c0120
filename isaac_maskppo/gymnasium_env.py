"""`gymnasium.make("isaac_maskppo:PandaGraspDumbbell-v0")`: one environment, with numpy arrays."""

from __future__ import annotations

from typing import Any, Sequence, cast

import gymnasium
import numpy as np
import torch

from isaac_maskppo.tasks.grasp.results import Outcome
from isaac_maskppo.tasks.grasp.scene import STEP_SECONDS
from isaac_maskppo.tasks.grasp.task import PandaGrasp
from isaac_maskppo.training.config.building import make


class GraspEnv(gymnasium.Env):
    """One grasping environment. Observations are as `PandaGrasp`'s without the batch, and an action is (3,).

    Args:
        render_mode: With `rgb_array`, `render` gives an onlooker's view, uint8 (512, 512, 3).
        sim, overrides, task: As for `make`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}

    def __init__(
        self,
        render_mode: str | None = None,
        sim: str = "auto",
        overrides: Sequence[str] = (),
        task: str = "PandaGraspDumbbell",
    ) -> None:
        self.render_mode = render_mode
        self._arguments = render_mode, sim, overrides, task
        self._task = cast(PandaGrasp, make(task, num_envs=1, sim=sim, rl_device="cpu", overrides=overrides))
        self.observation_space, self.action_space = self._task.observation_space, self._task.action_space
        self._task.on_ending = self._look  # the VecTask goes on to a new episode; Gymnasium wants this one's end

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy is a new simulation of the same task."""
        return type(self), self._arguments

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task.use_layouts(int(self.np_random.integers(2**32)))
        self._task.reset()
        self._look()
        return self._obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, reward, done, extras = self._task.step(torch.tensor(np.asarray(action))[None])
        if not done:
            self._look()
            return self._obs, float(reward), False, False, {}
        outcome = Outcome(int(extras["outcome"]))
        info = {"is_success": outcome == Outcome.GRASPED, "outcome": outcome.name.lower()}
        return self._obs, float(reward), True, False, info

    def render(self) -> np.ndarray | None:
        return self._task.views.outside(self._poses)[0].numpy() if self.render_mode else None

    def close(self) -> None:
        self._task.close()

    def _look(self) -> None:
        self._task.compute_observations()
        self._obs = {name: image[0].cpu().numpy().copy() for name, image in self._task.obs_buf.items()}
        self._poses = self._task.sim.body_poses()
