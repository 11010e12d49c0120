"""IsaacGymEnvs' VecTask contract, over a `Simulator` and with dictionary observations."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from typing import Any, Dict, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.backends import BACKENDS, choose_backend
from isaac_maskppo.sim.host import FaultFlags, HostCopy, send
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Placement, SimSettings, Simulator
from isaac_maskppo.utils.machine import resolve_device

Observations = Dict[str, Dict[str, Tensor]]


class VecTask(ABC):
    """Differs from IsaacGymEnvs' class where that one would spoil a 12-step episode.

    `step` resets finished environments at once, so the observation that comes with a done starts the next
    episode. `reset` really starts new episodes. What `step` returns is never overwritten by a later step.
    """

    num_agents = 1
    num_states = 0
    fixed_observations: Sequence[str] = ()  # those that are one picture, in every environment and for ever
    max_episode_length: int
    observation_space: spaces.Dict

    def __init__(
        self, scene: Scene, settings: SimSettings, num_envs: int, num_actions: int, rl_device: str, placement: Placement
    ) -> None:
        self.num_envs = self.num_environments = num_envs
        self.num_actions = self.num_acts = num_actions
        self.action_space = spaces.Box(-1.0, 1.0, (num_actions,), np.float32)
        self.headless = placement.headless
        self.dt = settings.dt
        self.scene = scene
        self.backend = choose_backend(settings.backend)
        self.rl_device = resolve_device(rl_device, "rl_device")
        self.sim = self.create_sim(settings, placement)
        self.device = self.sim.device
        self.allocate_buffers()

    @property
    def obs_space(self) -> spaces.Dict:
        return self.observation_space

    @property
    def act_space(self) -> spaces.Box:
        return self.action_space

    def create_sim(self, settings: SimSettings, placement: Placement) -> Simulator:
        module = importlib.import_module(f"{__package__}.{self.backend}.simulator")
        return getattr(module, BACKENDS[self.backend].simulator)(self.scene, settings, self.num_envs, placement)

    def allocate_buffers(self) -> None:
        count, device = self.num_envs, self.device
        self.obs_buf = {
            name: torch.zeros(count, *(space.shape or ()), dtype=getattr(torch, str(space.dtype)), device=device)
            for name, space in self.observation_space.spaces.items()
        }
        self.states_buf = torch.zeros(count, self.num_states, device=device)
        self.rew_buf = torch.zeros(count, device=device)
        self.reset_buf = torch.ones(count, dtype=torch.long, device=device)
        self.progress_buf = torch.zeros_like(self.reset_buf)
        self.timeout_buf = torch.zeros_like(self.reset_buf)
        self.randomize_buf = torch.zeros_like(self.reset_buf)
        self.extras: dict[str, Any] = {}
        self._started = False
        self._progress, self._not_a_number = HostCopy(), FaultFlags(1, device)
        self._sent: dict[str, tuple[Tensor, Tensor]] = {}

    @property
    def steps_taken(self) -> np.ndarray:
        """`progress_buf` on the host, without waiting for a GPU."""
        return self._progress.read(self.progress_buf)

    def finished_envs(self) -> np.ndarray:
        """Returns the ids where `reset_buf` is set. A task that can tell from `steps_taken` spares a GPU the wait."""
        return np.flatnonzero(self.reset_buf.cpu().numpy())

    @abstractmethod
    def pre_physics_step(self, actions: Tensor) -> None:
        """Turns actions into commands."""

    @abstractmethod
    def simulate(self) -> None:
        """Runs the physics for one step of the task."""

    @abstractmethod
    def post_physics_step(self) -> None:
        """Fills `rew_buf`, `reset_buf`, `extras` and, if an episode was cut short, `timeout_buf`."""

    @abstractmethod
    def start_episodes(self, envs: np.ndarray, env_ids: Tensor) -> None:
        """Lays out new episodes in just these environments, given both on the host and on the device."""

    @abstractmethod
    def compute_observations(self) -> None:
        """Puts a new tensor in `obs_buf` for each entry that has changed."""

    def step(self, actions: Tensor) -> tuple[Observations, Tensor, Tensor, dict[str, Any]]:
        """Plays one step, and starts a new episode wherever one ends.

        Args:
            actions: (N, num_actions). They are clipped to [-1, 1].

        Returns:
            `{"obs": {name: (N, ...)}}`, rewards (N,) and dones (N,), all on `rl_device`; and `extras`.
        """
        actions = torch.as_tensor(actions).detach().to(self.device, torch.float32)
        if actions.shape != (self.num_envs, self.num_actions):
            raise UserError(f"Actions must have shape {(self.num_envs, self.num_actions)}, not {tuple(actions.shape)}.")
        if self._not_a_number.note(actions.isnan().any()):
            raise UserError("An action is NaN: the policy has diverged. Go back to a checkpoint, and lower the rate.")
        if not self._started:
            self.reset()
        self.extras = {}
        self.pre_physics_step(actions.nan_to_num().clamp(-1, 1))
        self.simulate()
        self._progress.write(self.progress_buf, self.steps_taken + 1)
        self.post_physics_step()
        self.extras["time_outs"] = self.timeout_buf.to(self.rl_device, copy=True)
        reward, done = (buffer.to(self.rl_device, copy=True) for buffer in (self.rew_buf, self.reset_buf))
        self.reset_idx(self.finished_envs())
        return self._observations(), reward, done, self.extras

    def reset_idx(self, env_ids: Tensor | np.ndarray) -> None:
        """Starts new episodes in the environments `env_ids` (K,), and refreshes every observation in `obs_buf`."""
        envs = np.asarray(env_ids.cpu() if isinstance(env_ids, Tensor) else env_ids, np.int64).flatten()
        if not self._started:
            envs = np.arange(self.num_envs)  # the others have no episode to keep
        if len(envs):
            on_device = send(envs, self.device)
            self.start_episodes(envs, on_device)
            steps = self.steps_taken
            steps[envs] = 0
            self._progress.write(self.progress_buf, steps)
            self.reset_buf.index_fill_(0, on_device, 0)
        self._started = True
        self.compute_observations()

    def reset(self) -> Observations:
        """Starts new episodes everywhere, and returns `{"obs": {name: (N, ...)}}` on `rl_device`."""
        self.reset_idx(np.arange(self.num_envs))
        return self._observations()

    def reset_done(self) -> tuple[Observations, Tensor]:
        """Resets wherever `reset_buf` is set. Returns the observations, as `reset` does, and those ids (K,)."""
        env_ids = self.reset_buf.nonzero().flatten()
        self.reset_idx(env_ids)
        return self._observations(), env_ids

    def look_again(self) -> Observations:
        """The observation after a change made from outside."""
        self.compute_observations()
        return self._observations()

    def zero_actions(self) -> Tensor:
        """(N, num_actions), on `rl_device`."""
        return torch.zeros(self.num_envs, self.num_actions, device=self.rl_device)

    def get_state(self) -> Tensor:
        return self.states_buf.to(self.rl_device)

    def get_number_of_agents(self) -> int:
        return self.num_agents

    def close(self) -> None:
        """Frees the simulator, and closes its viewer."""
        self.sim.close()

    def _observations(self) -> Observations:
        for name, tensor in self.obs_buf.items():
            if name not in self._sent or self._sent[name][0] is not tensor:  # a picture that stays is sent once
                self._sent[name] = tensor, send(tensor, self.rl_device)
        return {"obs": {name: sent for name, (_, sent) in self._sent.items()}}
