"""Does a monitor foresee the ACT's failures? `python -m benchmarks.meta_world.monitor FOLDER`, after the benchmark.

It is fitted on a recording of successes in the plain scene, and then plays other episodes under each real change.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.meta_world.__main__ import PLAIN, RECIPES, play
from benchmarks.meta_world.policies import IMAGE, STATE, Arrays, Recipe, player, stored
from isaac_maskppo import Monitor
from isaac_maskppo.reports.tables import text_table, with_interval
from isaac_maskppo.utils.intervals import auroc
from isaac_maskppo.vision.disturbances import OF_THE_SCENE

FITTED, TESTED = range(3000, 3048), range(4000, 4040)  # the episodes' seeds


def main(folder: str) -> None:
    (recipe,) = (one for one in RECIPES if one.is_act)
    own = Path(folder) / recipe.name
    policy = player(recipe, own)
    successes = [rows for rows, is_done in (play(recipe, policy, seed, PLAIN) for seed in FITTED) if is_done]
    halfway = int(np.median([len(rows) for rows in successes])) // 2  # failures run longer, so theirs would flatter
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for episode in successes for row in episode]
        np.savez(file := Path(scratch) / "successes.npz", **{key: [row[key] for row in rows] for key in rows[0]})
        monitor = Monitor.fit(stored(recipe, own), file)
    scenes = {change: [_watched(recipe, monitor, seed, change) for seed in TESTED] for change in (PLAIN, *OF_THE_SCENE)}
    scenes["mixed"] = [episode for episodes in scenes.values() for episode in episodes]
    print(f"Fitted on {len(successes)} successes, which are halfway at step {halfway}.")
    print(text_table([_row(name, episodes, halfway, monitor.threshold) for name, episodes in scenes.items()]))


def _watched(recipe: Recipe, monitor: Monitor, seed: int, change: str) -> tuple[np.ndarray, bool]:
    """Each step's risk, and whether the episode failed."""
    risks = []

    def act(obs: Arrays, step: int) -> np.ndarray:
        out = monitor.act({IMAGE: obs["camera"][None], STATE: obs["state"][None]})
        risks.append(float(out.risk))
        return out.action[0].numpy()

    monitor.reset()
    is_done = play(recipe, act, seed, change)[1]
    return np.array(risks), not is_done


def _row(scene: str, episodes: list[tuple[np.ndarray, bool]], halfway: int, threshold: float) -> dict[str, object]:
    failed = np.array([has_failed for _, has_failed in episodes])
    alarmed = np.array([risks.max() > threshold for risks, _ in episodes])
    going_on = np.array([len(risks) > halfway for risks, _ in episodes])
    found = auroc([risks[halfway] for risks, _ in episodes if len(risks) > halfway], failed[going_on])
    return {
        "scene": scene,
        "AUROC": with_interval(found),
        "failures caught": f"{alarmed[failed].sum()} of {failed.sum()}",
        "false alarms": f"{alarmed[~failed].sum()} of {(~failed).sum()}",
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
