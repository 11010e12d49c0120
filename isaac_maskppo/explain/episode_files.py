"""An episode as a video, a strip for a paper, and raw arrays. Each reads one frame at a time."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from isaac_maskppo.explain.explorer import map_title
from isaac_maskppo.explain.frames import Episode, Frame
from isaac_maskppo.explain.overlay import COLOUR_MAP, overlay
from isaac_maskppo.explain.panels import labelled_row
from isaac_maskppo.runs.files import write_atomically

STRIP_COLUMNS = 6
# A palette for each frame: one for the whole film would keep all of it in memory.
GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"


def write_video(path: Path, episode: Episode, step_seconds: float) -> None:
    """The policy and value maps of the first method that has every frame."""
    method = next(iter(_complete_maps(episode)), (None,))[0]
    options = {"codec": "gif", "pix_fmt_out": "pal8", "quality": None, "output_params": ["-vf", GIF_FILTER]}
    with ExitStack() as stack:
        writer = None
        for frame in episode:
            maps = {map_title(*key): _scaled(frame, key) for key in frame.maps if key[0] == method}
            row = np.asarray(labelled_row(frame.sight, maps, frame.grid.shift))
            row = np.ascontiguousarray(row[: len(row) // 2 * 2, : row.shape[1] // 2 * 2])  # H.264 wants even sizes
            if writer is None:
                writer = imageio_ffmpeg.write_frames(
                    str(path.resolve()),
                    row.shape[1::-1],
                    fps=1 / step_seconds,
                    macro_block_size=1,
                    ffmpeg_log_level="error",
                    **(options if path.suffix == ".gif" else {"quality": 7}),
                )
                stack.enter_context(closing(writer)).send(None)
            writer.send(row)


def write_strip(path: Path, episode: Episode) -> None:
    steps = sorted({int(step) for step in np.linspace(0, episode.length - 1, STRIP_COLUMNS).round()})
    frames = [frame for step, frame in enumerate(episode) if step in steps]
    keys = _complete_maps(episode)
    height, width = frames[0].sight.backdrop.shape[:2]
    figure = Figure((1.2 * len(frames) + 1, 1.22 * height / width * (1 + len(keys)) + 0.3), layout="compressed")
    axes = figure.subplots(1 + len(keys), len(frames), squeeze=False)
    for column, step, frame in zip(axes.T, steps, frames):
        column[0].set_title(f"step {step}, V = {frame.value:.2f}", fontsize=7)
        pictures = [
            overlay(frame.sight.backdrop, _scaled(frame, key), frame.sight.rows, frame.grid.shift) for key in keys
        ]
        for panel, picture in zip(column, [frame.sight.backdrop, *pictures]):
            panel.imshow(picture)
            panel.set(xticks=[], yticks=[])
    for panel, label in zip(axes[:, 0], ["picture", *(map_title(*key) for key in keys)]):
        panel.set_ylabel(label.replace(", ", ",\n"), fontsize=7)
    bar = figure.colorbar(ScalarMappable(cmap=COLOUR_MAP), ax=axes, aspect=12 * (1 + len(keys)), pad=0.01)
    others = any(method != "mask" for method, _ in keys)
    bar.set_label("mask value" + ("; other maps as a share of each frame's peak" if others else ""), fontsize=7)
    bar.ax.tick_params(labelsize=7)
    write_atomically(path, lambda file: figure.savefig(file, format="png", dpi=220))


def write_arrays(path: Path, episode: Episode) -> None:
    """Each array has one row for each step. A slow method's stops where its budget did."""
    with ExitStack() as stack:
        columns: dict[str, tuple[IO[bytes], np.ndarray]] = {}
        for frame in episode:
            arrays = {"view": frame.sight.view, "action": frame.action, "value": np.array(frame.value, np.float32)}
            arrays["grid"] = np.array([frame.grid.stride, frame.grid.offset], np.float32)
            arrays.update({f"{branch}_{method}": values for (method, branch), values in frame.maps.items()})
            for name, array in arrays.items():
                if name not in columns:
                    columns[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent)), array
                columns[name][0].write(array.tobytes())
        write_atomically(path, lambda file: _zip_columns(file, columns))


def _zip_columns(file: IO[bytes], columns: dict[str, tuple[IO[bytes], np.ndarray]]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (rows, example) in columns.items():
            shape = rows.tell() // example.nbytes, *example.shape
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": example.dtype.str, "fortran_order": False, "shape": shape}
                )
                rows.seek(0)
                shutil.copyfileobj(rows, member)


def _complete_maps(episode: Episode) -> list[tuple[str, str]]:
    """The last frame has only those that every frame has."""
    keys: list[tuple[str, str]] = []
    for frame in episode:
        keys = list(frame.maps)
    return keys


def _scaled(frame: Frame, key: tuple[str, str]) -> np.ndarray:
    """A mask keeps its own scale. Other maps have none."""
    return frame.maps[key] if key[0] == "mask" else frame.maps[key] / (frame.maps[key].max() or 1)
