"""Explained episodes as an offline page, with their files."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.episodes import ExplainedEpisodes, PolicyEpisodes
from isaac_maskppo.explain.frames import Episode, Frame, MapKey, succeeded
from isaac_maskppo.reports.episode_files import map_title, write_arrays, write_strip, write_video
from isaac_maskppo.reports.overlay import OPACITY, PALETTE
from isaac_maskppo.reports.pages import picture_uri, write_page
from isaac_maskppo.utils.files import write_json

EPISODE_FILES = [f"episode_*.{kind}" for kind in ("npz", "png", "pdf", "mp4", "gif")]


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
        "takes": [_layout(one, found.titles) for one in played],
    }
    shown = (
        {"take": number, "header": _header(episode), "frames": map(_for_page, episode)}
        for number, one in enumerate(played)
        for episode in one.episodes
    )
    name = " against ".join(one.name for one in played)
    values = {"notes": found.notes, "setup": setup, "episodes": shown}
    tested = {"described": found.result["setup"], "checked": found.result["checked"]}
    write_page(path, "explorer.html", found.result["provenance"], name=name, **values, **tested)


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
    return {
        "number": episode.number,
        "outcome": record.get("outcome", "ended").replace("_", " "),
        "failed": succeeded(record) is False,
        "score": None
        if record.get("success") == record["score"] or record.get("outcome") == "recorded"
        else record["score"],
        "ending": None if episode.ending is None else picture_uri(episode.ending),
    }


def _for_page(frame: Frame) -> Record:
    outside = next(iter(frame.sights.values())).outside
    return {
        "outside": None if outside is None else picture_uri(outside),
        "views": [picture_uri(sight.view) for sight in frame.sights.values()],
        "windows": [picture_uri(frame.windows(camera), exact=True) for camera in frame.shown],
        "value": None if frame.value is None else float(f"{frame.value:.6g}"),
        "maps": {_name(key, list(frame.sights)): _packed(values) for key, values in frame.maps.items()},
        "intent": frame.intent,
        **frame.remark._asdict(),
    }


def _name(key: MapKey, cameras: Sequence[str]) -> str:
    return f"{key.method}-{key.branch}" + (f"-{cameras.index(key.camera)}" if key.camera != cameras[0] else "")


def _packed(values: np.ndarray) -> Record:
    """Bytes, as shares of the peak."""
    peak = float(values.max())
    cells = np.ascontiguousarray((255 * values / (peak or 1)).round(), np.uint8)
    return {"peak": peak, "cells": base64.b64encode(cells.tobytes()).decode()}
