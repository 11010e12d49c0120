"""`maskppo bench [NAME]`: every measurement behind a published figure that no other command gives."""

from __future__ import annotations

import importlib
import inspect
from typing import Sequence

from isaac_maskppo.contracts.errors import UserError, suggestion

BENCHMARKS = {
    "stages": "[out=FILE.json] [network=fast]: each stage of training beside a plain baseline. The default",
    "time_to_grasp": "[overrides ...]: seconds to 60% and 75% success, in turns with Stable-Baselines3's PPO",
    "time_to_score": "RUN: a Breakout run's seconds to a score of 50, and then Stable-Baselines3's A2C and PPO",
    "sb3_masks": "minigrid|breakout|carracing|grasping [SEED ...]: our MaskPPO in turns with Stable-Baselines3's PPO",
    "outage": "[FIRST_SEED] [overrides ...]: state-wise critics against exact values",
    "target_swap": "OUT.png CHECKPOINT: whether the policy mask follows the target's picture",
    "photographed_targets": "CHECKPOINT POOL PHOTOGRAPHS: success when OpenGL draws the target, on a photograph",
    "scene_changes": "FOLDER [NAME ...]: edits of the picture against real changes of the scene, for our graspers",
    "forecast_record": "FOLDER [OUT.csv]: forecasts beside the true losses, with each family held out in turn",
    "monitor": "checkpoint=FILE | policy=NAME factors=[...]: a monitor beside its baselines, in changed scenes",
}


def main(arguments: Sequence[str]) -> None:
    name, *others = arguments if arguments and "=" not in arguments[0] else ("stages", *arguments)
    if name == "list":
        print("\n".join(f"maskppo bench {name} {usage}" for name, usage in BENCHMARKS.items()))
        return
    if name not in BENCHMARKS:
        raise UserError(f"There is no benchmark {name}.{suggestion(name, BENCHMARKS)} See `maskppo bench list`.")
    benchmark = importlib.import_module(f"isaac_maskppo.bench.{name}").benchmark
    try:
        inspect.signature(benchmark).bind(*others)
    except TypeError:
        raise UserError(f"Use: maskppo bench {name} {BENCHMARKS[name].rpartition(':')[0]}") from None
    benchmark(*others)
