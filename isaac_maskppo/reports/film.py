"""Films: an MP4 or GIF of any pictures, the clips of `capture_video=True`, and the episodes in a report."""

from __future__ import annotations

import itertools
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable

import imageio_ffmpeg
import numpy as np

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Watchable
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.reports.overlay import mask_row
from isaac_maskppo.utils.files import replacing, writable_folder

# A palette for each frame: one for the whole film would keep all of it in memory. It lingers on the last.
GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
FORMATS = {
    ".gif": f"-vf {GIF_FILTER} -final_delay 100 -f gif",
    ".mp4": "-vf crop=trunc(iw/2)*2:trunc(ih/2)*2 -vcodec libx264 -pix_fmt yuv420p -crf 16 -f mp4",
}
FASTEST_GIF = 50  # frames a second. Browsers slow a faster one right down
MOST_FRAMES = 120  # of an episode: a game can last 10,000


def write_film(path: Path, pictures: Iterable[np.ndarray], seconds_each: float) -> None:
    """`pictures` are (H, W, 3) uint8, all of one size."""
    remaining = iter(pictures)
    first = next(remaining)
    rate = min(1 / seconds_each, FASTEST_GIF) if path.suffix == ".gif" else 1 / seconds_each
    height, width = first.shape[:2]
    options = f"-y -v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate:.4f} -i - {FORMATS[path.suffix]}"
    # Not imageio-ffmpeg's `write_frames`: it ignores how ffmpeg ended, so a full disk would leave half a film.
    with replacing(path) as partial, tempfile.TemporaryFile() as complaints:
        command = imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), f"file:{partial.resolve()}"
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=complaints) as ffmpeg:
            assert ffmpeg.stdin is not None
            with suppress(BrokenPipeError), ffmpeg.stdin:  # it has given up, and says why below
                for picture in itertools.chain([first], remaining):
                    ffmpeg.stdin.write(picture.tobytes())
        complaints.seek(0)
        lines = complaints.read().decode(errors="replace").strip().splitlines()
        if ffmpeg.returncode or lines:  # it can exit with 0 after failing to write the end of a file
            raise OSError(lines[0].rpartition(": ")[2] if lines else f"ffmpeg stopped with status {ffmpeg.returncode}")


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
