"""A pool of a user's meshes: those in a folder, and those that its `objects.yaml` names."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError, shortened, warn
from isaac_maskppo.sim.importer.descriptions import DESCRIPTIONS, pool_objects
from isaac_maskppo.sim.importer.meshes import MOST_HULLS
from isaac_maskppo.sim.importer.objects import Imported, Request, import_object, prepare
from isaac_maskppo.sim.scene import Prop, read_prop
from isaac_maskppo.tasks.grasp.layouts import DROP_GAP
from isaac_maskppo.tasks.grasp.scene import FINGER_OPEN, LOWEST_GRASPED, START_HEIGHT
from isaac_maskppo.tasks.grasp.settings import POOLED_OBJECTS, ObjectSettings, object_called

TALLEST = START_HEIGHT / POOLED_OBJECTS - DROP_GAP  # m: they are dropped one above another, below the hand


class FolderPool:
    """With `wanted` names, an episode's first object is one of those."""

    most_hulls = MOST_HULLS

    def __init__(self, folder: Path, wanted: Sequence[str]) -> None:
        described = pool_objects(folder)
        if len(described) < POOLED_OBJECTS:
            raise UserError(
                f"task.pool={folder} has {len(described)} meshes (OBJ, STL, PLY or GLB), and an episode needs "
                f"{POOLED_OBJECTS}. Add more, or name those in other folders in its {DESCRIPTIONS}."
            )
        self.names = list(described)
        self._wanted = [self.names.index(object_called(name, self.names)) for name in wanted]
        items = {name: ObjectSettings.parse(one, f"{folder / DESCRIPTIONS}: {name}") for name, one in described.items()}
        requests = [item.request(name, f"to {name} in {folder / DESCRIPTIONS}") for name, item in items.items()]
        prepare(requests)
        self._imported = {request.key: _imported(request) for request in requests}
        self._warn_of_hard_ones()

    def draw(self, random: np.random.Generator, count: int) -> tuple[Prop, ...]:
        first = random.choice(self._wanted or len(self.names))
        others = random.choice(np.delete(np.arange(len(self.names)), first), count - 1, replace=False)
        return tuple(self._prop(self.names[index]) for index in (first, *others))

    def wanted_props(self) -> list[Prop]:
        return [self._prop(self.names[index]) for index in self._wanted]

    def _prop(self, name: str) -> Prop:
        return read_prop(name, self._imported[name].urdf)

    def _warn_of_hard_ones(self) -> None:
        wide = [name for name, one in self._imported.items() if one.width > 2 * FINGER_OPEN]
        low = [name for name, one in self._imported.items() if one.height < LOWEST_GRASPED]
        if wide:
            warn(f"Wider than the fingers open ({2 * FINGER_OPEN} m), so few grasps will hold: {_listed(wide)}.")
        if low:
            warn(f"Under {LOWEST_GRASPED} m high, so the fingers cannot reach them on the tray: {_listed(low)}.")


def _imported(request: Request) -> Imported:
    found = import_object(request)
    if found.tallness > TALLEST:
        raise UserError(
            f"{request.mesh} lies {found.tallness:.2f} m high, and a pool's objects are {TALLEST:.2f} m at most. Take "
            f"it out of the folder, or add scale: FACTOR {request.place}."
        )
    return found


def _listed(names: Sequence[str]) -> str:
    return shortened(", ".join(names), 300)
