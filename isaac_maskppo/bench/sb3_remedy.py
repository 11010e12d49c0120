"""The README's Stable-Baselines3 agent: `shortcuts`, its remedy as printed, and the comparison as printed."""

from __future__ import annotations

import importlib

from stable_baselines3 import PPO

from isaac_maskppo.bench.sb3_masks import minigrid, on_minigrid
from isaac_maskppo.inspector import Inspector
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed

LONGER = 3


def benchmark() -> None:
    prepare_torch(0, False)
    before, steps, _ = on_minigrid(PPO, 0)
    with subnormals_flushed():
        before.learn(steps)
    remedy = Inspector(before, minigrid()).shortcuts()["remedy"]
    if remedy is None:
        return
    after, package = on_minigrid(PPO, 0)[0], importlib.import_module("isaac_maskppo")
    names = {"isaac_maskppo": package, "env": minigrid(), "plain_env": minigrid(), "before": before, "after": after}
    exec(remedy["train"], names)
    after.set_env(names["env"])  # type: ignore[arg-type]
    with subnormals_flushed():
        after.learn(LONGER * steps)
    exec(remedy["compare"], names)
