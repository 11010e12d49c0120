"""The README's Stable-Baselines3 agent: `shortcuts`, its remedy as printed, and the comparison as printed."""

from __future__ import annotations

import importlib
import io

from stable_baselines3 import PPO

from isaac_maskppo.bench.sb3_masks import minigrid, on_minigrid
from isaac_maskppo.contracts.machine import prepare_torch
from isaac_maskppo.inspector import Inspector


def benchmark() -> None:
    prepare_torch(0, False)
    model, steps, _ = on_minigrid(PPO, 0)
    saved = io.BytesIO()
    model.learn(steps).save(saved)
    before = PPO.load(saved)
    remedy = Inspector(model, minigrid()).shortcuts()["remedy"]
    if remedy is None:
        return
    package = importlib.import_module("isaac_maskppo")
    names = {"isaac_maskppo": package, "env": minigrid(), "plain_env": minigrid(), "before": before, "after": model}
    exec(remedy["train"], names)
    model.set_env(names["env"])  # type: ignore[arg-type]
    model.learn(2 * steps)
    exec(remedy["compare"], names)
