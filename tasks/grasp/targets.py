"""Which object each environment asks for, and the picture that says so."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.host import HostCopy, send
from isaac_maskppo.sim.scene import Lens
from isaac_maskppo.tasks.grasp.layouts import TARGET_PICTURE_STREAM, LayoutIds, draw_targets
from isaac_maskppo.tasks.grasp.objects import SceneObjects
from isaac_maskppo.tasks.grasp.randomisation import same_colours
from isaac_maskppo.tasks.grasp.settings import GraspSettings, RandomizeSettings
from isaac_maskppo.tasks.grasp.target_camera import TargetCamera
from isaac_maskppo.utils.pictures import read_photograph


class Targets:
    """`indices` and `pictures` are replaced when they change, since callers may hold the old ones."""

    def __init__(self, settings: GraspSettings, lens: Lens, objects: SceneObjects, device: torch.device) -> None:
        self._candidates = settings.candidates
        self._objects = objects
        self._camera = TargetCamera(lens)
        self._is_pool = settings.pool is not None
        self._on_host = HostCopy()
        self.plain_pictures = self._camera.plain(objects.props_by_env[0]).to(device)  # (O, S, S, 3), without a pool
        self._is_photograph = settings.target_picture is not None
        if settings.target_picture is not None:
            self.plain_pictures[self._candidates[0]] = read_photograph(settings.target_picture, lens.size)
        self.indices = torch.full((len(objects.props_by_env),), self._candidates[0], device=device)  # among its objects
        self.pictures = self.plain_pictures[self.indices]
        self._are_usual = True  # whether the pictures are the targets' `plain_pictures`

    def draw(self, envs: np.ndarray, layouts: LayoutIds, randomize: RandomizeSettings) -> np.ndarray:
        """Chooses for these environments, and returns their targets."""
        targets = self._on_host.read(self.indices)
        before, targets[envs] = targets[envs], draw_targets(self._candidates, layouts)
        variety, tints = randomize.target_picture, same_colours(randomize, layouts)
        usual = self._is_photograph or not (self._is_pool or variety or randomize.same_colour)
        if usual and self._are_usual and (before == targets[envs]).all():
            return before
        self._write(targets)
        rows, props = send(envs, self.indices.device), [self._objects.props_by_env[env][targets[env]] for env in envs]
        if usual:
            fresh = self.plain_pictures[self.indices[rows]]
        elif variety:
            fresh = self._camera.varied(props, variety, layouts.streams(TARGET_PICTURE_STREAM), tints)
        else:
            fresh = self._camera.plain(props, tints)
        self.pictures = self.pictures.index_copy(0, rows, send(fresh, rows.device))
        self._are_usual = usual and (self._are_usual or len(envs) == len(targets))
        return targets[envs]

    def restore(self, targets: Tensor, pictures: Tensor) -> None:
        self._write(targets.cpu().numpy())
        self.pictures, self._are_usual = pictures, False

    def _write(self, targets: np.ndarray) -> None:
        self.indices = torch.empty_like(self.indices)
        self._on_host.write(self.indices, targets)
