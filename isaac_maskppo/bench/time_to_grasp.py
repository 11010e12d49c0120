"""Seconds until 60% of the latest 512 training episodes succeed: `recipe=quick` and its peer, in turns, for 3 seeds.

`maskppo bench time_to_grasp [overrides ...]`
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from isaac_maskppo.training.runs.metrics import read_metrics

GOAL = 0.6


def first_at_goal(*overrides: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "isaac_maskppo", "train", "recipe=quick", f"run_dir={folder}", *overrides]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                time.sleep(0.5)
                for row in read_metrics(Path(folder, "metrics.jsonl")):
                    if row["success_rate"] >= GOAL:
                        process.kill()
                        return row
    sys.exit(f"{' '.join(overrides)} never reached {GOAL:.0%}")


def peer_at_goal(seed: int) -> dict[str, float]:
    row = json.loads(subprocess.check_output([sys.executable, "-m", "isaac_maskppo.bench.peer", str(seed)]))
    if row["success_rate"] < GOAL:
        print(f"The peer stopped at {row['success_rate']:.0%}, so its time is only a lower bound.")
    return row


def benchmark(*overrides: str) -> None:
    runners = {"ours": lambda seed: first_at_goal(f"seed={seed}", *overrides), "peer": peer_at_goal}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for seed in (1, 2, 3):
        for name, run in runners.items():
            launched = time.monotonic()
            row = run(seed)
            seconds[name].append(row["seconds"])
            whole = time.monotonic() - launched
            print(
                f"{name}, seed {seed}: {row['seconds']:.1f} s ({whole:.0f} from launch), {row['step']:,} steps",
                flush=True,
            )
    ours, peer = map(statistics.median, seconds.values())
    print(f"Medians: ours {ours:.1f} s, the peer {peer:.1f} s. Ours takes {ours / peer:.2f} of its time.")
