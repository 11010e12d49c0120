"""Sets forecasts beside real changes of Meta-World's scene. `python -m benchmarks.meta_world FOLDER [PREFIX ...]`

FOLDER keeps what is demonstrated, trained, played and forecast, so an interrupted run goes on from there. It gets
scene_record.csv, whose rows ship in explain/forecast/. A PREFIX tries only the policies whose names begin so.
"""

from __future__ import annotations

import json
import sys
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Callable, Sequence

import numpy as np

from benchmarks.meta_world.policies import Arrays, Recipe, player, stored, train
from benchmarks.meta_world.report import forecast_table, successes_table, won_back
from benchmarks.meta_world.world import FRAMES, MISPLACED, REACH, World
from isaac_maskppo.bench.forecast_record import DIGITS, pixels_moved, write_record
from isaac_maskppo.explain.forecast.calls import Case, sizes_of
from isaac_maskppo.explain.forecast.plan import ForecastOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.inspector import run_forecast
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.vision.disturbances import OF_THE_SCENE

BUTTON, DRAWER, WINDOW = "button-press-topdown", "drawer-open", "window-open"
RECIPES = (
    Recipe(BUTTON, False, False),
    Recipe(BUTTON, False, False, "surface"),
    Recipe(BUTTON, True, False, "shift"),
    Recipe(BUTTON, True, True, "jitter"),
    Recipe(BUTTON, True, True, is_act=True),
    Recipe(DRAWER, False, False, "shift"),
    Recipe(DRAWER, True, False, "jitter"),
    Recipe(DRAWER, True, True),
    Recipe(WINDOW, False, False, "jitter"),
    Recipe(WINDOW, True, False),
    Recipe(WINDOW, True, True, "shift"),
)
DEMONSTRATED, RECORDED, SCORED = range(150), range(1000, 1016), range(2000, 2030)  # the episodes' seeds
COMPARED = range(2000, 2100)  # likewise, for the policies with and without training on `surface`
NOISE = 0.25  # on the expert's moves, so that it shows how to recover
FAMILY, PLAIN = "Meta-World", "plain"

world_of = lru_cache(maxsize=1)(World)


def main(folder: str, *prefixes: str) -> None:
    warnings.filterwarnings("ignore", module="metaworld")  # its experts ask for more than a full move
    root, cases, played = Path(folder), [], {}
    for recipe in (one for one in RECIPES if one.name.startswith(prefixes or "")):
        own = root / recipe.name
        if not own.exists():
            (root / "draft").mkdir(parents=True, exist_ok=True)
            train(recipe, demonstrations(recipe.task, root), root / "draft")
            own.parent.mkdir(parents=True, exist_ok=True)
            (root / "draft").rename(own)
        played[recipe.name] = successes(recipe, own, (PLAIN, MISPLACED, *OF_THE_SCENE), SCORED)
        cases += cases_of(recipe, own, played[recipe.name])
    print(f"Successes of {len(SCORED)}", successes_table(played, cases), sep="\n")
    if not prefixes:
        write_record(root / "scene_record.csv", cases)
        pair = (successes(one, root / one.name, (PLAIN, "surface"), COMPARED) for one in RECIPES[:2])
        print(forecast_table(cases), won_back(*pair), sep="\n")


def demonstrations(task: str, root: Path) -> Arrays:
    if not (file := root / f"{task}.npz").exists():
        world, random, rows = world_of(task), np.random.default_rng(0), []
        for seed in DEMONSTRATED:
            obs, is_done, first = world.reset(seed), False, len(rows)
            while not is_done and len(rows) - first < FRAMES:
                row = {**obs, "target": world.target, "episode": seed}
                obs, is_done, move = world.step(random.normal(0, NOISE, 3), by_expert=True)
                rows.append({**row, "move": move})
        _save(file, rows)
    return dict(np.load(file))


def successes(recipe: Recipe, folder: Path, changes: Sequence[str], seeds: range) -> dict[str, list[bool]]:
    """Each episode's success, by real change. It also records other episodes, unchanged."""
    file, recording = folder / "successes.json", folder / "recording.npz"
    found, policy = json.loads(file.read_bytes()) if file.exists() else {}, player(recipe, folder)
    if not recording.exists():
        _save(recording, [row for seed in RECORDED for row in play(recipe, policy, seed, PLAIN)[0]])
    for change in changes:
        if unplayed := seeds[len(found.setdefault(change, [])) :]:
            found[change] += [play(recipe, policy, seed, change)[1] for seed in unplayed]
            print(f"{recipe.name}, {change}: {sum(found[change])} of {len(seeds)}", flush=True)
            write_json(file, found)
    return {change: found[change][: len(seeds)] for change in changes}


def play(
    recipe: Recipe, policy: Callable[[Arrays, int], np.ndarray], seed: int, change: str
) -> tuple[list[Arrays], bool]:
    world, rows = world_of(recipe.task), []
    obs, is_done = world.reset(seed, change), False
    while not is_done and len(rows) < FRAMES:
        obs = obs if recipe.has_state else {"camera": obs["camera"]}
        action = policy(obs, len(rows))
        rows.append({**obs, "action": action, "episode": np.array(seed)})
        obs, is_done, _ = world.step((action - world.target) / REACH if recipe.is_absolute else action)
    return rows, is_done


def cases_of(recipe: Recipe, folder: Path, played: dict[str, list[bool]]) -> list[Case]:
    """One policy's rows of the record. The forecast has only the policy and its unchanged recording."""
    if not (file := folder / "foreseen.json").exists():
        watching = Subject.of(stored(recipe, folder)).watching(folder / "recording.npz")
        options = ForecastOptions(factors=list(OF_THE_SCENE), overwrite=True)
        found, pixels = run_forecast(watching, options, folder / "forecast"), pixels_moved(watching, options)
        sizes = {name: [*sizes_of(one), pixels[name]] for name, one in found["factors"].items()}
        write_json(file, {"sha256": watching.sha256, "sizes": sizes, "doubts": found["doubts"]})
    foreseen, cases = json.loads(file.read_bytes()), []
    if foreseen["doubts"]:
        print(f"{recipe.name} gets no call, and so is not in the record.", *foreseen["doubts"])
        return []
    for name in (name for name in OF_THE_SCENE if name in foreseen["sizes"]):
        figures = (round(one, DIGITS) for one in (sum(played[name]) / sum(played[PLAIN]), *foreseen["sizes"][name]))
        cases.append(Case(FAMILY, recipe.name, foreseen["sha256"][:12], name, *figures))
    return cases


def _save(file: Path, rows: list[Arrays]) -> None:
    np.savez_compressed(draft := file.with_name("draft.npz"), **{key: [one[key] for one in rows] for key in rows[0]})
    draft.rename(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
