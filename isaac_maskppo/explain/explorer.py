"""The page of `maskppo explain`."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from isaac_maskppo.explain.frames import Episode, Frame
from isaac_maskppo.explain.overlay import OPACITY, PALETTE
from isaac_maskppo.explain.pages import picture_uri, write_page
from isaac_maskppo.explain.saliency import TITLES


def write_explorer(path: Path, name: str, note: str, episodes: Sequence[Episode], step_seconds: float) -> None:
    first = next(iter(episodes[0]))
    setup = {
        "palette": PALETTE.tolist(),
        "opacity": OPACITY,
        "stepSeconds": step_seconds,
        "rows": first.sight.rows,
        "backdrop": "view" if first.sight.backdrop.shape == first.sight.view.shape else "outside",
        "grid": next(iter(first.maps.values())).shape,
        "shift": first.grid.shift,
        "maps": [
            {"key": f"{method} {branch}", "title": map_title(method, branch), "absolute": method == "mask"}
            for method, branch in first.maps
        ],
    }
    shown = (
        {
            "header": {
                "number": episode.number,
                "outcome": episode.record["outcome"].replace("_", " "),
                "ending": None if episode.ending is None else picture_uri(episode.ending),
            },
            "frames": map(_for_page, episode),
        }
        for episode in episodes
    )
    write_page(path, "explorer.html", name=name, note=note, setup=setup, episodes=shown)


def map_title(method: str, branch: str) -> str:
    return f"{branch} mask" if method == "mask" else f"{TITLES[method]}, {branch}"


def _for_page(frame: Frame) -> dict[str, Any]:
    return {
        "outside": picture_uri(frame.sight.outside),
        "view": picture_uri(frame.sight.view),
        "value": round(frame.value, 4),
        "maps": {" ".join(key): _packed(values) for key, values in frame.maps.items()},
        "intent": frame.intent,
        **frame.remark._asdict(),
    }


def _packed(values: np.ndarray) -> dict[str, Any]:
    """Bytes, as shares of the peak."""
    peak = float(values.max())
    return {"peak": peak, "cells": base64.b64encode((255 * values / (peak or 1)).round().astype(np.uint8)).decode()}
