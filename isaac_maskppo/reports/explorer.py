"""The page of `maskppo explain`."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.frames import Episode, Frame, MapKey, succeeded
from isaac_maskppo.reports.overlay import OPACITY, PALETTE
from isaac_maskppo.reports.pages import picture_uri, write_page


class Take(NamedTuple):
    """One agent's episodes."""

    name: str
    episodes: Sequence[Episode]


def write_explorer(
    path: Path,
    takes: Sequence[Take],
    titles: Mapping[str, str],
    notes: Sequence[str],
    step_seconds: float,
    provenance: Record,
) -> None:
    """A second take is another agent on the same episodes. `titles` has each method's."""
    if len(takes) > 1 and takes[0].name == takes[1].name:
        takes = [take._replace(name=f"{take.name} ({place})") for take, place in zip(takes, ("first", "second"))]
    setup = {
        "palette": PALETTE.tolist(),
        "opacity": OPACITY,
        "stepSeconds": step_seconds,
        "takes": [_layout(take, titles) for take in takes],
    }
    shown = (
        {"take": number, "header": _header(episode), "frames": map(_for_page, episode)}
        for number, take in enumerate(takes)
        for episode in take.episodes
    )
    name = " against ".join(take.name for take in takes)
    write_page(path, "explorer.html", provenance, name=name, notes=notes, setup=setup, episodes=shown)


def map_title(key: MapKey, titles: Mapping[str, str], cameras: int) -> str:
    title = f"{key.branch} mask" if key.method == "mask" else f"{titles[key.method]}, {key.branch}"
    return title if cameras == 1 else f"{title}, {key.camera}"


def _layout(take: Take, titles: Mapping[str, str]) -> Record:
    grids, first = take.episodes[0].grids, next(iter(take.episodes[0]))
    cameras = list(grids)
    return {
        "name": take.name,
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
