"""Films the first episodes of an evaluation, for a run's report."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from isaac_maskppo.explain.panels import as_gif, panel_row
from isaac_maskppo.runs.evaluation import Moment, Task
from isaac_maskppo.runs.files import writable_folder, write_bytes

MOST_FRAMES = 120  # of an episode: a game can last 10,000


class EpisodeRecorder:
    """Pass it to `play` as `watch`, inside a `with`."""

    def __init__(self, task: Task, count: int, shift: float = 0.0) -> None:
        self._task, self._shift = task, shift
        self.episodes: list[list[Image.Image]] = [[] for _ in range(count)]

    def __enter__(self) -> None:
        self._task.on_ending = self._film

    def __exit__(self, *exception: object) -> None:
        self._task.on_ending = None

    def __call__(self, moment: Moment) -> None:
        self._moment = moment
        self._film()

    def write(self, folder: Path) -> list[Path]:
        paths = [writable_folder(folder) / f"episode_{number}.gif" for number in range(len(self.episodes))]
        for path, rows in zip(paths, self.episodes):
            write_bytes(path, as_gif(rows, self._task.step_seconds))
        return paths

    def _film(self) -> None:
        for env, episode in enumerate(self._moment.episode.tolist()):
            if 0 <= episode < len(self.episodes) and len(self.episodes[episode]) < MOST_FRAMES:
                self.episodes[episode].append(panel_row(self._task.sight(env), self._moment.output, env, self._shift))
