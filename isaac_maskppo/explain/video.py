"""`capture_video=True`: clips of the first environment, with IsaacGymEnvs' keys."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any, Callable, Mapping

from PIL import Image

from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.explain.panels import as_gif, panel_row
from isaac_maskppo.runs.evaluation import Task
from isaac_maskppo.runs.files import writable_folder, write_bytes


class VideoCapture:
    """Call it before each step of the task."""

    def __init__(self, cfg: Mapping[str, Any], folder: Path, on_clip: Callable[[Path], None] | None = None) -> None:
        self._every, self._length, self._folder = cfg["capture_video_freq"], cfg["capture_video_len"], folder
        self._on_clip = on_clip
        self._steps = 0
        self._rows: list[Image.Image] = []

    def __call__(self, task: Task, output: PolicyOutput, shift: float = 0.0) -> None:
        if self._rows or self._steps % self._every == 0:
            self._rows.append(panel_row(task.sight(0), output, 0, shift))
            self._seconds_each = task.step_seconds
        self._steps += 1
        if len(self._rows) == self._length:
            self.close()

    def close(self) -> None:
        """Writes the clip in hand."""
        if not self._rows:
            return
        paths = (writable_folder(self._folder) / f"clip_{number:04}.gif" for number in itertools.count())
        path, gif = next(path for path in paths if not path.exists()), as_gif(self._rows, self._seconds_each)
        self._rows = []
        write_bytes(path, gif)
        if self._on_clip:
            self._on_clip(path)
