"""Reads the frames of a video or a folder, and the rows of an `.npz`, one at a time."""

from __future__ import annotations

import math
import re
import subprocess
import zipfile
import zlib
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Iterator, NamedTuple, Sequence

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.recording import Stream

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".gif", ".m4v")
MOST_ROW_BYTES = 2_000_000_000


class StoredArray(NamedTuple):
    """In an `.npz`, and not yet read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def rows(self, indices: Sequence[int]) -> Stream:
        """Those of these rising numbers."""
        with _archive(self.path) as archive, archive.open(f"{self.name}.npy") as file:
            _, is_fortran, _ = _header(file)
            size = self.dtype.itemsize * math.prod(self.shape[1:])
            if size * (self.shape[0] if is_fortran else 1) > MOST_ROW_BYTES:
                raise UserError(f"{self.name} in {self.path} needs over 2 GB at once. Save it smaller, in C order.")
            if is_fortran:  # whose rows do not lie together
                whole = np.frombuffer(file.read(), self.dtype).reshape(self.shape, order="F")
                yield from (whole[index] for index in indices)
                return
            start = file.tell()
            for index in indices:
                file.seek(start + index * size)
                yield np.frombuffer(file.read(size), self.dtype).reshape(self.shape[1:])


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """Those of numbers."""
    found = {}
    with _archive(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
            if dtype.kind in "buif":
                found[member[: -len(".npy")]] = StoredArray(path, member[: -len(".npy")], shape, dtype)
    return found


def frames_of(path: Path, indices: Sequence[int]) -> Stream:
    """(H, W, 3) uint8, or (H, W) uint16: those of these rising numbers that it has.

    Each stored frame counts once, however long a video dwells on it.
    """
    wanted = set(indices)
    with _reading(path):
        if path.is_dir():
            for index, file in enumerate(sorted(_pictures_in(path), key=_in_number_order)):
                if index in wanted:
                    with Image.open(file) as stored:
                        yield _pixels_of(ImageOps.exif_transpose(stored) or stored)
            return
        # To keep an even rate, ffmpeg would repeat and drop frames. Python 3.8 has its version 4, with the old option.
        as_stored = ["-vsync" if imageio_ffmpeg.get_ffmpeg_version().startswith("4.") else "-fps_mode", "passthrough"]
        with closing(imageio_ffmpeg.read_frames(str(path.resolve()), output_params=as_stored)) as reader:
            width, height = next(reader)["size"]
            for index, frame in zip(range(indices[-1] + 1), reader):
                if index in wanted:
                    yield np.frombuffer(frame, np.uint8).reshape(height, width, 3)


def frame_rate(video: Path) -> float:
    """Zero where it states none."""
    with _reading(video), closing(imageio_ffmpeg.read_frames(str(video.resolve()))) as reader:
        return next(reader)["fps"]


def is_damaged(video: Path) -> bool:
    """ffmpeg decodes a file that was cut off as far as it goes, and says nothing. Copying it is quick, and does."""
    options = "-v", "error", "-xerror", "-i", f"file:{video.resolve()}", "-an", "-c", "copy", "-f", "null", "-"
    copied = subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *options], stdin=subprocess.DEVNULL, capture_output=True)
    return bool(copied.returncode or copied.stderr)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, Image.DecompressionBombError) as error:
        reason = (str(error).strip().splitlines() or ["it is damaged"])[-1][:150]
        raise UserError(f"Cannot read the recording {path}: {reason}") from None


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez.") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def _pixels_of(picture: Image.Image) -> np.ndarray:
    """Converting would clip 16 bits at 255, and round floats from 0 to 1."""
    if picture.mode.startswith("I"):
        return np.asarray(picture).clip(0, 65535).astype(np.uint16)
    if picture.mode == "F" and np.asarray(picture).max() <= 1:
        return (65535 * np.asarray(picture).clip(0, 1)).round().astype(np.uint16)
    return np.asarray(picture.convert("RGB"))


def _pictures_in(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.suffix.lower() in PICTURES and not file.name.startswith(".")]


def _in_number_order(file: Path) -> list[tuple[int, str]]:
    """frame_2 comes before frame_10."""
    return [(int(part), "") if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", file.name.casefold())]
