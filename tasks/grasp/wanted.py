"""Which object each environment asks for, and the picture that says so."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import Mirror, send
from isaac_maskppo.sim.photographs import read_photograph
from isaac_maskppo.sim.scene import Lens
from isaac_maskppo.tasks.grasp.layouts import PORTRAIT_STREAM, Numbered, draw_targets
from isaac_maskppo.tasks.grasp.portraits import Portraits
from isaac_maskppo.tasks.grasp.settings import GraspSettings
from isaac_maskppo.tasks.grasp.stock import Stock


class Wanted:
    """`targets` and `pictures` are replaced when they change, since callers may hold the old ones."""

    def __init__(self, settings: GraspSettings, lens: Lens, stock: Stock, device: torch.device) -> None:
        self._candidates, self._stock, self._drawer = settings.candidates, stock, Portraits(lens)
        self._is_pool, self._on_host = settings.pool is not None, Mirror()
        self.portraits = self._drawer.plain(stock.trays[0]).to(device)  # (O, S, S, 3), unless there is a pool
        self._is_photograph = settings.target_picture is not None
        if settings.target_picture is not None:
            self.portraits[self._candidates[0]] = read_photograph(settings.target_picture, lens.size)
        self.targets = torch.full((len(stock.trays),), self._candidates[0], device=device)  # by their place in a tray
        self.pictures = self.portraits[self.targets]
        self._are_usual = True  # whether the pictures are the targets' `portraits`

    def draw(self, envs: np.ndarray, layouts: Numbered, variety: float) -> np.ndarray:
        """Chooses for these environments, and returns their targets."""
        targets = self._on_host.read(self.targets)
        before, targets[envs] = targets[envs], draw_targets(self._candidates, layouts)
        usual = self._is_photograph or not (self._is_pool or variety)
        if usual and self._are_usual and (before == targets[envs]).all():
            return before
        self._write(targets)
        rows, props = send(envs, self.targets.device), [self._stock.trays[env][targets[env]] for env in envs]
        if usual:
            fresh = self.portraits[self.targets[rows]]
        elif variety:
            fresh = self._drawer.varied(props, variety, layouts.streams(PORTRAIT_STREAM))
        else:
            fresh = self._drawer.plain(props)
        self.pictures = self.pictures.index_copy(0, rows, send(fresh, rows.device))
        self._are_usual = usual and (self._are_usual or len(envs) == len(targets))
        return targets[envs]

    def restore(self, targets: Tensor, pictures: Tensor) -> None:
        self._write(targets.cpu().numpy())
        self.pictures, self._are_usual = pictures, False

    def _write(self, targets: np.ndarray) -> None:
        self.targets = torch.empty_like(self.targets)
        self._on_host.write(self.targets, targets)
