"""Films the first episodes of an evaluation, for a run's report."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Watchable
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.reports.panels import mask_row
from isaac_maskppo.utils.files import writable_folder

MOST_FRAMES = 120  # of an episode: a game can last 10,000


class EpisodeRecorder:
    """Pass it to `play` as `watch`, inside a `with`."""

    def __init__(self, task: Watchable, count: int, grid: Grid | None = None) -> None:
        self._task, self._grid = task, grid
        self._episodes: list[list[np.ndarray]] = [[] for _ in range(count)]

    def __enter__(self) -> EpisodeRecorder:
        self._task.on_ending = self._film
        return self

    def __exit__(self, *exception: object) -> None:
        self._task.on_ending = None

    def __call__(self, moment: Moment) -> None:
        self._moment = moment
        self._film()

    def write(self, folder: Path) -> list[Path]:
        paths = [writable_folder(folder) / f"episode_{number}.gif" for number in range(len(self._episodes))]
        for path, rows in zip(paths, self._episodes):
            write_film(path, rows, self._task.step_seconds)
        return paths

    def _film(self) -> None:
        masks = next(iter(self._moment.masks.values()), None)
        for env, episode in enumerate(self._moment.episode.tolist()):
            if 0 <= episode < len(self._episodes) and len(self._episodes[episode]) < MOST_FRAMES:
                self._episodes[episode].append(mask_row(self._task.sight(env), masks, env, self._grid))
