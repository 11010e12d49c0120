"""`capture_video=True`: clips of the first environment, with IsaacGymEnvs' keys."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Callable

import numpy as np

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Watchable
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.reports.panels import mask_row
from isaac_maskppo.utils.files import writable_folder


class VideoCapture:
    """Call it before each step of the task."""

    def __init__(self, every: int, length: int, folder: Path, on_clip: Callable[[Path], None] | None = None) -> None:
        """A clip of `length` steps begins at `every` steps. `on_clip` is given each file."""
        self._every = every
        self._length = length
        self._folder = folder
        self._on_clip = on_clip
        self._steps = 0
        self._rows: list[np.ndarray] = []

    def __call__(self, task: object, masks: Maps | None, grid: Grid | None) -> None:
        if self._rows or self._steps % self._every == 0:
            if not isinstance(task, Watchable):
                raise UserError("This task has no pictures. Leave out capture_video.")
            self._rows.append(mask_row(task.sight(0), masks, 0, grid))
            self._seconds_each = task.step_seconds
        self._steps += 1
        if len(self._rows) == self._length:
            self.close()

    def close(self) -> None:
        """Writes the clip in hand."""
        if not self._rows:
            return
        paths = (writable_folder(self._folder) / f"clip_{number:04}.gif" for number in itertools.count())
        path, rows = next(path for path in paths if not path.exists()), self._rows
        self._rows = []
        write_film(path, rows, self._seconds_each)
        if self._on_clip:
            self._on_clip(path)
