"""Explained episodes as an offline page, and each as a video, a strip for a paper, and raw arrays."""

from __future__ import annotations

import base64
import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Mapping, Sequence

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.episodes import ExplainedEpisodes, PolicyEpisodes
from isaac_maskppo.explain.frames import PARTED, Episode, Frame, MapKey, Tracking, succeeded
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.reports.overlay import COLOUR_MAP, OPACITY, PALETTE, labelled_row, overlay, views_of
from isaac_maskppo.reports.pages import literal, picture_uri, save_figure, write_page
from isaac_maskppo.utils.files import unwritable, write_atomically, write_json

STRIP_COLUMNS, DPI = 6, 220
# Inches. Matplotlib's own layout engines take longer over a strip than drawing it does.
PANEL, LEFT, RIGHT, TOP, BOTTOM = 1.25, 0.45, 0.7, 0.25, 0.15
EPISODE_FILES = [f"episode_*.{kind}" for kind in ("npz", "png", "pdf", "mp4", "gif")]


def map_title(key: MapKey, titles: Mapping[str, str], cameras: int) -> str:
    title = f"{key.branch} mask" if key.method == "mask" else f"{titles[key.method]}, {key.branch}"
    return title if cameras == 1 else f"{title}, {key.camera}"


def write_video(path: Path, episode: Episode, titles: Mapping[str, str], step_seconds: float) -> None:
    """The maps of the first method that has every frame."""
    keys = [key for key in episode.complete_maps if key.method == episode.complete_maps[0].method]

    def row(frame: Frame) -> np.ndarray:
        held = ", last plan" if frame.since_plan else ""
        maps = {map_title(key, titles, len(episode.grids)) + held: drawn_map(episode, frame, key) for key in keys}
        camera = next(iter(frame.sights))
        windows = {"its windows": frame.windows(camera)} if frame.shown else {}
        return labelled_row({**views_of(frame.sights[camera]), **windows, **maps})

    write_film(path, map(row, episode), step_seconds)


def write_strip(stem: Path, episode: Episode, titles: Mapping[str, str]) -> None:
    steps = sorted({int(step) for step in np.linspace(0, episode.length - 1, STRIP_COLUMNS).round()})
    frames = [frame for step, frame in enumerate(episode) if step in steps]
    keys, cameras = episode.complete_maps, list(episode.grids)
    labels = (["picture"] if len(cameras) == 1 else cameras) + [map_title(key, titles, len(cameras)) for key in keys]
    height, width = frames[0].sights[cameras[0]].backdrop.shape[:2]
    wide, high = PANEL * len(frames), PANEL * min(2, height / width) * len(labels)
    figure = Figure((LEFT + wide + RIGHT, BOTTOM + high + TOP))
    box = Bbox.from_bounds(LEFT, BOTTOM, wide, high).transformed(figure.dpi_scale_trans - figure.transFigure)
    figure.subplots_adjust(*box.extents, wspace=0.05, hspace=0.05)
    axes = figure.subplots(len(labels), len(frames), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, step, frame in zip(axes.T, steps, frames):
        value = "" if frame.value is None else f", V = {frame.value:.3g}"
        held = f", maps of {step - frame.since_plan}" if frame.since_plan else ""
        column[0].set_title(f"step {step}{value}{held}", fontsize=7)
        pictures = [
            *(sight.backdrop for sight in frame.sights.values()),
            *(drawn_map(episode, frame, key) for key in keys),
        ]
        for panel, picture in zip(column, pictures):
            is_small = max(picture.shape[:2]) <= PANEL * DPI  # then a PDF holds its own pixels, and no enlarged copy
            panel.imshow(picture, interpolation="none" if is_small else None)
    for panel, label in zip(axes[:, 0], labels):
        panel.set_ylabel(literal(label.replace(", ", ",\n")), fontsize=6)
    if keys:
        tenth_inch = 0.1 / figure.get_figwidth()
        beside = figure.add_axes((box.x1 + tenth_inch, box.y0, tenth_inch, box.height))
        bar = figure.colorbar(ScalarMappable(cmap=COLOUR_MAP), cax=beside)
        scales = ["mask value" if key.method == "mask" else "share of the frame's peak" for key in keys]
        bar.set_label("; other maps: ".join(dict.fromkeys(scales)), fontsize=7)
        bar.ax.tick_params(labelsize=7)
    save_figure(stem, figure, DPI)


def write_arrays(path: Path, episode: Episode) -> None:
    """Each array has one row for each step. A slow method's stops where its budget did."""
    with ExitStack() as stack:
        columns: dict[str, tuple[IO[bytes], np.ndarray]] = {}
        for frame in episode:
            try:
                for name, array in _arrays(episode, frame).items():
                    if name not in columns:
                        columns[name] = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=path.parent)), array
                    columns[name][0].write(array.tobytes())
            except OSError as error:
                raise unwritable(path, error) from None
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


def _arrays(episode: Episode, frame: Frame) -> dict[str, np.ndarray]:
    """Those of any camera but the first end in its name."""
    suffixes = {camera: f"_{camera}" if place else "" for place, camera in enumerate(episode.grids)}
    arrays = {"action": frame.action, "value": np.array(np.nan if frame.value is None else frame.value, np.float32)}
    if frame.risk is not None:
        arrays["risk"] = np.array(frame.risk, np.float32)
    for camera, grid in episode.grids.items():
        arrays[f"view{suffixes[camera]}"] = frame.sights[camera].view
        if camera in frame.shown:
            arrays[f"shown{suffixes[camera]}"] = frame.shown[camera]
        arrays[f"grid{suffixes[camera]}"] = np.array([grid.stride, grid.offset], np.float32)
    for key, one in {**frame.maps, **frame.empty}.items():  # between plans, the frame's own picture decides nothing
        arrays[f"{key.branch}_{key.method}{suffixes[key.camera]}"] = np.zeros_like(one) if frame.since_plan else one
    return arrays


def drawn_map(episode: Episode, frame: Frame, key: MapKey) -> np.ndarray:
    """One map over its picture. A mask keeps its own scale. Other maps have none, and share one between cameras."""
    peak = max(one.max() for other, one in frame.maps.items() if other[:2] == key[:2])
    sight, scale = frame.sights[key.camera], 1 if key.method == "mask" else peak or 1
    return overlay(sight.backdrop, frame.maps[key] / scale, sight.rows, episode.grids[key.camera])


def explanation_files(numbers: Sequence[int], video: str | None) -> list[str]:
    """The names of all that `write_explanation` writes for those episodes."""
    kinds = ("npz", "png", "pdf", *filter(None, [video]))
    return ["index.html", "explain.json", *(f"episode_{number}.{kind}" for number in numbers for kind in kinds)]


def write_explanation(folder: Path, found: ExplainedEpisodes, video: str | None) -> None:
    """Writes the page and the JSON, and each episode as arrays, a strip and any `video`: mp4 or gif."""
    write_explorer(folder / "index.html", found)
    for episode in found.played[0].episodes:
        stem = folder / f"episode_{episode.number}"
        write_arrays(stem.with_suffix(".npz"), episode)
        write_strip(stem, episode, found.titles)
        if video:
            write_video(stem.with_suffix(f".{video}"), episode, found.titles, found.step_seconds)
    write_json(folder / "explain.json", found.result)


def write_explorer(path: Path, found: ExplainedEpisodes) -> None:
    """The page alone."""
    played = found.played
    if len(played) > 1 and played[0].name == played[1].name:
        played = [one._replace(name=f"{one.name} ({place})") for one, place in zip(played, ("first", "second"))]
    setup = {
        "palette": PALETTE.tolist(),
        "opacity": OPACITY,
        "stepSeconds": found.step_seconds,
        "threshold": found.threshold,
        "joints": found.result["setup"]["action"]["joints"],
        "takes": [_layout(one, found.titles) for one in played],
    }
    shown = (
        {"take": number, "header": _header(episode), "frames": map(_for_page, episode)}
        for number, one in enumerate(played)
        for episode in one.episodes
    )
    name = " against ".join(one.name for one in played)
    write_page(path, "explorer.html", name, found.result, parted=PARTED, notes=found.notes, setup=setup, episodes=shown)


def _layout(played: PolicyEpisodes, titles: Mapping[str, str]) -> Record:
    grids, first = played.episodes[0].grids, next(iter(played.episodes[0]))
    cameras = list(grids)
    return {
        "name": played.name,
        "cameras": [
            {
                "name": name,
                "rows": sight.rows,
                "backdrop": "view" if sight.backdrop.shape == sight.view.shape else "outside",
                "grid": grids[name].shape,
                "box": grids[name].box,
            }
            for name, sight in first.sights.items()
        ],
        "maps": [
            {
                "key": _name(key, cameras),
                "title": map_title(key, titles, len(cameras)),
                "branch": key.branch,
                "camera": cameras.index(key.camera),
                "absolute": key.method == "mask",
            }
            for key in first.maps
        ],
    }


def _header(episode: Episode) -> Record:
    record = episode.record
    has_own_score = record.get("success") != record["score"] and record.get("outcome") != "recorded"
    return {
        "number": episode.number,
        "outcome": record.get("outcome", "ended").replace("_", " "),
        "failed": succeeded(record) is False,
        "score": record["score"] if has_own_score else None,
        "ending": None if episode.ending is None else picture_uri(episode.ending),
        "goals": {name: picture_uri(picture) for name, picture in episode.goals.items()},
        "tracking": episode.tracking and _by_joint(episode.tracking),
    }


def _by_joint(tracking: Tracking) -> list[Record]:
    def brief(values: np.ndarray) -> list[float | None]:
        return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.astype(float)]

    return [
        {
            "own": brief(own),
            "recorded": None if tracking.recorded is None else brief(tracking.recorded[:, joint]),
            "apart": np.flatnonzero(tracking.apart[:, joint]).tolist(),
        }
        for joint, own in enumerate(tracking.own.T)
    ]


def _for_page(frame: Frame) -> Record:
    outside = next(iter(frame.sights.values())).outside
    return {
        "outside": None if outside is None else picture_uri(outside),
        "views": [picture_uri(sight.view) for sight in frame.sights.values()],
        "windows": [picture_uri(frame.windows(camera), exact=True) for camera in frame.shown],
        "value": None if frame.value is None else float(f"{frame.value:.6g}"),
        "maps": {_name(key, list(frame.sights)): _packed(values) for key, values in frame.maps.items()},
        "intent": frame.intent,
        "risk": frame.risk,
        "shares": [round(100 * float(pixels.mean())) for pixels in frame.shown.values()],
        "sincePlan": frame.since_plan,
        "instruction": frame.instruction,
        **frame.remark._asdict(),
    }


def _name(key: MapKey, cameras: Sequence[str]) -> str:
    return f"{key.method}-{key.branch}" + (f"-{cameras.index(key.camera)}" if key.camera != cameras[0] else "")


def _packed(values: np.ndarray) -> Record:
    """Bytes, as shares of the peak."""
    peak = float(values.max())
    cells = np.ascontiguousarray((255 * values / (peak or 1)).round(), np.uint8)
    return {"peak": peak, "cells": base64.b64encode(cells.tobytes()).decode()}
