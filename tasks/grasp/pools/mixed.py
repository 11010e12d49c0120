"""The procedural pool, with the dumbbell scene's objects in some of the trays."""

from __future__ import annotations

import numpy as np

from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.sim.scene import Prop, read_prop
from isaac_maskppo.tasks.grasp.pools.procedural import ProceduralPool

SCENE = ("dumbbell", "wrap", "tennis_case")
SCENE_SHARE = 0.3


class MixedPool:
    def __init__(self) -> None:
        self._others = ProceduralPool()
        self._scene = tuple(read_prop(name, ASSET_ROOT / "urdf" / name / f"{name}.urdf") for name in SCENE)
        self.most_hulls = max(self._others.most_hulls, *(len(prop.hulls) for prop in self._scene))

    def draw(self, random: np.random.Generator, count: int) -> tuple[Prop, ...]:
        return self._scene[:count] if random.random() < SCENE_SHARE else self._others.draw(random, count)
