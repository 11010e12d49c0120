"""What a real robot adds on any simulator: noise in the camera, and actions that arrive a step late."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import send
from isaac_maskppo.tasks.grasp.layouts import DELAY_STREAM, NOISE_STREAM, LayoutIds

NOISE = 15.0  # grey levels: the most that an episode's standard deviation is, at full strength


class ActionDelay:
    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.state = torch.zeros(num_envs, 4, device=device)  # whether it is late, and the action on its way

    def begin(self, env_ids: Tensor, share: float, layouts: LayoutIds) -> None:
        """`share` of episodes are late. Those stand still in their first step."""
        rows = np.zeros((len(layouts.numbers), 4), np.float32)
        if share:
            rows[:, 0] = [random.random() < share for random in layouts.streams(DELAY_STREAM)]
        self.state[env_ids] = send(rows, self.state.device)

    def on_its_way(self) -> Tensor:
        """(N, 3): the action that was chosen and has not arrived, or zeros."""
        return self.state[:, :1] * self.state[:, 1:]

    def arriving(self, actions: Tensor) -> Tensor:
        late, before = self.state[:, :1], self.state[:, 1:]
        self.state = torch.cat([late, actions], 1)
        return torch.where(late.bool(), before, actions)


def with_noise(pictures: Tensor, strength: float, layouts: LayoutIds, steps: np.ndarray) -> Tensor:
    """It follows from the layout and the step, so not from the number of environments."""
    noise = np.empty(pictures.shape, np.float32)
    for field, episode, step in zip(noise, layouts.keys(NOISE_STREAM), steps.tolist()):
        level = strength * NOISE * np.random.default_rng(episode).random()
        moment = np.random.default_rng([*episode.generate_state(2), step])
        field[:] = level * moment.standard_normal(field.shape, np.float32)
    return (pictures + send(noise, pictures.device)).round().clamp(0, 255).byte()
