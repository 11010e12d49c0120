"""Writes pictures as an MP4 or a GIF, one at a time."""

from __future__ import annotations

import itertools
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Iterable

import imageio_ffmpeg
import numpy as np

from isaac_maskppo.utils.files import replacing

# A palette for each frame: one for the whole film would keep all of it in memory. It lingers on the last.
GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
FORMATS = {
    ".gif": f"-vf {GIF_FILTER} -final_delay 100 -f gif",
    ".mp4": "-vf crop=trunc(iw/2)*2:trunc(ih/2)*2 -vcodec libx264 -pix_fmt yuv420p -crf 16 -f mp4",
}
FASTEST_GIF = 50  # frames a second. Browsers slow a faster one right down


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
