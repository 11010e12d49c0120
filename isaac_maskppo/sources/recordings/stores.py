"""Opens a recording of any format as a `Store`, and reads videos."""

from __future__ import annotations

import subprocess
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Iterator, Sequence

import imageio_ffmpeg
import numpy as np

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.contracts.recording import Column, Store, Stream
from isaac_maskppo.sources.recordings.folders import open_folder
from isaac_maskppo.sources.recordings.lerobot import is_lerobot_dataset, open_lerobot_dataset
from isaac_maskppo.sources.recordings.npz import open_npz
from isaac_maskppo.utils.pictures import MOST_PIXELS, too_large

VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".gif", ".m4v")
WITHIN_THE_LIMIT = ["-max_pixels", str(MOST_PIXELS)]  # ffmpeg then refuses a larger frame before it decodes it


def is_recording(name: object) -> bool:
    """Whether what was given as an environment is the path of a recording."""
    if not isinstance(name, (str, Path)):
        return False
    return isinstance(name, Path) or Path(name).is_dir() or name.lower().endswith((".npz", *VIDEOS))


def open_store(path: Path) -> Store:
    """Opens a LeRobot dataset, a folder of frames, an `.npz` or a video. It reads one frame at most."""
    if not path.exists():
        raise UserError(
            f"There is no recording {path}. Give a video, a folder of frames, an .npz or a LeRobot dataset's folder."
        )
    if path.is_dir():
        return open_lerobot_dataset(path) if is_lerobot_dataset(path) else open_folder(path)
    return open_npz(path) if path.suffix.lower() == ".npz" else _open_video(path)


def _open_video(video: Path) -> Store:
    is_damaged = _is_damaged(video)
    with _reading(video), closing(imageio_ffmpeg.read_frames(str(video.resolve()))) as reader:
        header = next(reader)
        if next(reader, None) is None:
            raise UserError(f"{video} holds no frames.")
    width, height = header["size"]
    column = Column((height, width, 3), np.dtype(np.uint8), partial(_frames, video))
    faults = ["The video is damaged or cut off. Only the frames that can be read are used."] if is_damaged else []
    return Store(video, {BARE: column}, None, is_footage=True, fps=header["fps"], faults=faults)


def _frames(video: Path, indices: Sequence[int]) -> Stream:
    """The frames with those rising numbers, as far as the video goes. Each counts once, however long it is shown."""
    wanted = set(indices)
    # To keep an even rate, ffmpeg would repeat and drop frames. Python 3.8 has its version 4, with the old option.
    as_stored = ["-vsync" if imageio_ffmpeg.get_ffmpeg_version().startswith("4.") else "-fps_mode", "passthrough"]
    reader = imageio_ffmpeg.read_frames(str(video.resolve()), input_params=WITHIN_THE_LIMIT, output_params=as_stored)
    with _reading(video), closing(reader):
        width, height = next(reader)["size"]
        for index, frame in zip(range(indices[-1] + 1), reader):
            if index in wanted:
                yield np.frombuffer(frame, np.uint8).reshape(height, width, 3)


def _is_damaged(video: Path) -> bool:
    """Copies a video to nowhere, which is quick, and refuses it if its frames are too large.

    Decoding would go as far as a file that was cut off goes, and say nothing.
    """
    options = "-v", "error", "-xerror", *WITHIN_THE_LIMIT, "-i", f"file:{video.resolve()}", "-an", "-c", "copy"
    command = imageio_ffmpeg.get_ffmpeg_exe(), *options, "-f", "null", "-"
    copied = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if b"max pixel count" in copied.stderr:
        raise too_large(f"A frame of {video}")
    return bool(copied.returncode or copied.stderr)


@contextmanager
def _reading(video: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        reason = (str(error).strip().splitlines() or ["it is damaged"])[-1][:150]
        raise UserError(f"Cannot read the recording {video}: {reason}") from None
