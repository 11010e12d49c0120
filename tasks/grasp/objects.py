"""Which objects each environment has: the scene's own, or three from a pool."""

from __future__ import annotations

from typing import Protocol, Sequence

import numpy as np
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.importer.descriptions import BUILT_IN_POOLS, OTHER_SHAPES, PROCEDURAL
from isaac_maskppo.sim.rotations import quat_conjugate, quat_rotate
from isaac_maskppo.sim.scene import Prop, PropsByEnv, Scene, SwapsProps
from isaac_maskppo.sim.simulator import Simulator
from isaac_maskppo.tasks.grasp.layouts import OBJECT_STREAM, LayoutIds
from isaac_maskppo.tasks.grasp.pools.awkward import HELD_OUT, MOST_HULLS, MixedPool
from isaac_maskppo.tasks.grasp.pools.folder import FolderPool
from isaac_maskppo.tasks.grasp.pools.procedural import KINDS, ProceduralPool
from isaac_maskppo.tasks.grasp.settings import POOLED_OBJECTS, GraspSettings
from isaac_maskppo.tasks.grasp.views import Views
from isaac_maskppo.utils.files import user_path


class Pool(Protocol):
    @property
    def most_hulls(self) -> int: ...

    def draw(self, random: np.random.Generator, count: int) -> tuple[Prop, ...]: ...


def open_pool(settings: GraspSettings) -> Pool | None:
    if settings.pool is None:
        return None
    if settings.pool not in BUILT_IN_POOLS:
        return FolderPool(user_path(settings.pool), settings.named_targets)
    if settings.named_targets:
        raise UserError("Procedural objects have no names. Leave out task.target, or give task.pool=FOLDER.")
    if settings.pool == OTHER_SHAPES:
        return ProceduralPool(HELD_OUT, MOST_HULLS)
    return ProceduralPool(KINDS, most_hulls=2) if settings.pool == PROCEDURAL else MixedPool()


def draw_props(pool: Pool, layouts: LayoutIds) -> PropsByEnv:
    return [pool.draw(random, POOLED_OBJECTS) for random in layouts.streams(OBJECT_STREAM)]


class SceneObjects:
    def __init__(self, scene: Scene, pool: Pool | None, sim: Simulator, views: Views, num_envs: int) -> None:
        self.props_by_env: PropsByEnv = scene.props or [scene.shared_props] * num_envs
        self._pool, self._sim, self._views = pool, sim, views
        self._drawn_for: list[tuple[int, int, bool] | None] = [None] * num_envs  # layout, seed and stream

    @property
    def can_swap(self) -> bool:
        """Whether objects change between episodes. If not, each environment keeps those that it was built with."""
        return self._pool is not None and isinstance(self._sim, SwapsProps)

    def draw(self, envs: np.ndarray, layouts: LayoutIds) -> None:
        """Gives these environments those layouts' objects. The simulator's `set_state` must follow."""
        wanted = [(number, layouts.seed, layouts.held_out) for number in layouts.numbers]
        if self._pool is None or not self.can_swap or wanted == [self._drawn_for[env] for env in envs]:
            return
        props_by_env = list(self.props_by_env)
        for env, props, key in zip(envs, draw_props(self._pool, layouts), wanted):
            props_by_env[env], self._drawn_for[env] = props, key
        self._set_props(props_by_env)

    def restore(self, props_by_env: PropsByEnv) -> None:
        if self._pool is None or list(props_by_env) == list(self.props_by_env):
            return
        if not self.can_swap:
            raise UserError("This simulator cannot move a pool's objects between environments. Use sim=mujoco.")
        self._drawn_for = [None] * len(props_by_env)
        self._set_props(props_by_env)

    def half_sizes(self, envs: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns how far each object reaches from its origin, (len(envs), O, 3)."""
        return np.array([[prop.half_sizes for prop in self.props_by_env[env]] for env in envs])

    def highest_point(self, poses: Tensor) -> float:
        """Returns the highest point (m) of the boxes around all objects, at these poses (N, O, 7)."""
        upward = quat_rotate(quat_conjugate(poses[..., 3:]), poses.new_tensor([0.0, 0.0, 1.0])).abs().cpu().numpy()
        reaches = (upward * self.half_sizes(range(len(poses)))).sum(-1)
        return float((poses[..., 2].cpu().numpy() + reaches).max())

    def _set_props(self, props_by_env: PropsByEnv) -> None:
        assert isinstance(self._sim, SwapsProps)
        self.props_by_env = props_by_env
        self._sim.set_props(props_by_env)
        self._views.set_props(props_by_env)
