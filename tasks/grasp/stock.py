"""Which objects each environment has: the scene's own, or three from a pool."""

from __future__ import annotations

from typing import Protocol, Sequence

import numpy as np
from torch import Tensor

from isaac_maskppo.errors import UserError
from isaac_maskppo.files import user_path
from isaac_maskppo.sim.props import Furnishable, Prop, Trays, read_prop
from isaac_maskppo.sim.rotations import quat_conjugate, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Simulator
from isaac_maskppo.tasks.grasp.layouts import OBJECT_STREAM, Numbered
from isaac_maskppo.tasks.grasp.pools.folder import FolderPool
from isaac_maskppo.tasks.grasp.pools.procedural import ProceduralPool
from isaac_maskppo.tasks.grasp.settings import POOLED_OBJECTS, GraspSettings
from isaac_maskppo.tasks.grasp.views import Views


class Pool(Protocol):
    @property
    def most_hulls(self) -> int: ...

    def draw(self, random: np.random.Generator, count: int) -> tuple[Prop, ...]: ...


def open_pool(settings: GraspSettings) -> Pool | None:
    if settings.pool is None:
        return None
    if settings.pool != "procedural":
        return FolderPool(user_path(settings.pool), settings.named_targets)
    if settings.named_targets:
        raise UserError("Procedural objects have no names. Leave out task.target, or give task.pool=FOLDER.")
    return ProceduralPool()


def draw_trays(pool: Pool, layouts: Numbered) -> Trays:
    return [pool.draw(random, POOLED_OBJECTS) for random in layouts.streams(OBJECT_STREAM)]


class Stock:
    def __init__(self, scene: Scene, pool: Pool | None, sim: Simulator, views: Views, num_envs: int) -> None:
        own = tuple(read_prop(name, urdf) for name, urdf in scene.objects.items())
        self.trays: Trays = scene.props or [own] * num_envs
        self._pool, self._sim, self._views = pool, sim, views
        self._drawn_for: list[tuple[int, int, bool] | None] = [None] * num_envs  # layout, seed and stream

    @property
    def renews(self) -> bool:
        """If not, each environment keeps the objects that it was built with."""
        return self._pool is not None and isinstance(self._sim, Furnishable)

    def renew(self, envs: np.ndarray, layouts: Numbered) -> None:
        """Gives these environments those layouts' objects. The simulator's `set_state` must follow."""
        wanted = [(number, layouts.seed, layouts.held_out) for number in layouts.numbers]
        if self._pool is None or not self.renews or wanted == [self._drawn_for[env] for env in envs]:
            return
        trays = list(self.trays)
        for env, props, key in zip(envs, draw_trays(self._pool, layouts), wanted):
            trays[env], self._drawn_for[env] = props, key
        self._furnish(trays)

    def restore(self, trays: Trays) -> None:
        if self._pool is None or list(trays) == list(self.trays):
            return
        if not self.renews:
            raise UserError("This simulator cannot move a pool's objects between environments. Use sim=mujoco.")
        self._drawn_for = [None] * len(trays)
        self._furnish(trays)

    def half_sizes(self, envs: Sequence[int] | np.ndarray) -> np.ndarray:
        """(len(envs), O, 3)."""
        return np.array([[prop.half_sizes for prop in self.trays[env]] for env in envs])

    def highest_point(self, poses: Tensor) -> float:
        """Of the boxes around every environment's objects, at these poses (N, O, 7)."""
        upward = quat_rotate(quat_conjugate(poses[..., 3:]), poses.new_tensor([0.0, 0.0, 1.0])).abs().cpu().numpy()
        reaches = (upward * self.half_sizes(range(len(poses)))).sum(-1)
        return float((poses[..., 2].cpu().numpy() + reaches).max())

    def _furnish(self, trays: Trays) -> None:
        assert isinstance(self._sim, Furnishable)
        self.trays = trays
        self._sim.set_props(trays)
        self._views.furnish(trays)
