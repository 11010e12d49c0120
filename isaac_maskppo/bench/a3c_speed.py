"""Learning steps/s of `recipe=quick` over one-game-per-worker fp32 A3C: `maskppo bench a3c_speed`.

Both have one worker for each core. They take turns, so that a change in the machine's load meets both.
"""

from __future__ import annotations

import statistics

from isaac_maskppo.bench.subjects import training_rate
from isaac_maskppo.utils.machine import usable_cores

ROUNDS = 3


def steps_per_second(steps_each: int, *overrides: str) -> float:
    sizes = f"train.workers={usable_cores()}", f"max_steps={steps_each * usable_cores()}"
    return training_rate("task=Atari", "train=MaskA3C", "rl_device=cpu", *sizes, *overrides, warm_up_rows=1)


def benchmark() -> None:
    ratios = []
    for _ in range(ROUNDS):
        plain, quick = steps_per_second(1600, "recipe=paper", "precision=fp32"), steps_per_second(5000, "recipe=quick")
        ratios.append(quick / plain)
        print(f"one game a worker, fp32: {plain:.0f} steps/s; quick: {quick:.0f} steps/s; ratio {ratios[-1]:.2f}")
    print(f"median ratio {statistics.median(ratios):.2f}")
