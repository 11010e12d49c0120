"""Do edits of the picture stand in for real changes of the scene? `maskppo bench scene_changes FOLDER [NAME ...]`

Each grasper plays with the edit, plays with the real change in the simulator, and is forecast from an unchanged
recording. FOLDER keeps the recordings, and gets scene_record.csv, which ships in explain/forecast/.
"""

from __future__ import annotations

from pathlib import Path

from isaac_maskppo.bench.forecast_record import case_of, loaded, pixels_moved, record, write_record
from isaac_maskppo.bench.forecast_subjects import GRASPERS
from isaac_maskppo.explain.forecast.calls import Case, sizes_of
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.explain.forecast.procedure import forecast
from isaac_maskppo.explain.shortcuts.search import ShortcutOptions, find_shortcuts
from isaac_maskppo.reports.tables import number, text_table
from isaac_maskppo.utils.files import user_path

REAL = {"surface": "textures", "lighting": "light", "viewpoint": "camera"}  # the task's own factor for each edit
EPISODES = 64


def benchmark(folder: str, *names: str) -> None:
    root = user_path(folder)
    found = [pair for name in names or GRASPERS for pair in _compared(root, name)]
    write_record(root / "scene_record.csv", [case for case, _ in found])
    print(text_table([row for _, row in found]))


def _compared(folder: Path, name: str) -> list[tuple[Case, dict[str, object]]]:
    subject = loaded(folder, name)[0]
    played = find_shortcuts(subject, ShortcutOptions(factors=[*REAL, *REAL.values()], episodes=EPISODES)).result
    watching, options = subject.watching(record(folder, name)), ForecastOptions(factors=list(REAL))
    foreseen, pixels = forecast(watching, options).result["factors"], pixels_moved(watching, options)
    pairs: list[tuple[Case, dict[str, object]]] = []
    for edit, real in REAL.items():
        kept = played["factors"][real]["kept"] or 0.0
        case = case_of(name, subject, edit, kept, *sizes_of(foreseen[edit]), pixels[edit])
        scores = {key: number(played["factors"][one]["score"]) for key, one in (("edited", edit), ("real", real))}
        row = {"policy": name, "change": edit, "plain": number(played["baseline"]), **scores}
        pairs.append((case, {**row, "shift": number(foreseen[edit]["shift"]), "call": foreseen[edit]["call"]}))
    return pairs
