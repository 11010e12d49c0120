"""Processor time until 60% and 75% of the latest 512 training episodes succeed: `recipe=quick` and its peer, 3 seeds.

`maskppo bench time_to_grasp [overrides ...]`. Each has one thread, and its start-up is off the clock.
"""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from isaac_maskppo.training.runs.metrics import read_metrics

GOALS = 0.6, 0.75


def seconds_to_goals(name: str, *arguments: str) -> list[float]:
    """Runs a module that trains into `run_dir=`, and prints a line as it begins. A goal never reached takes forever."""
    seconds: dict[float, float] = {}
    alone = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", *arguments, f"run_dir={folder}"]
        with psutil.Popen(command, stdout=subprocess.PIPE, env=alone) as process:
            process.stdout.readline()
            start, rows = sum(process.cpu_times()[:2]), []
            while len(seconds) < len(GOALS) and process.poll() is None:
                used, rows = sum(process.cpu_times()[:2]) - start, read_metrics(Path(folder, "metrics.jsonl"))
                for goal in set(GOALS) - set(seconds):
                    if first := next((row for row in rows if row["success_rate"] >= goal), None):
                        seconds[goal] = used
                        print(f"{name}: {goal:.0%} after {used:.1f} s and {first['step']:,} steps", flush=True)
                time.sleep(0.25)
            if process.poll() is None:
                process.kill()
            elif process.returncode:
                sys.exit(f"{name} failed.")
            else:
                best = max(row["success_rate"] for row in rows)
                print(f"{name}: ended after {used:.0f} s and {rows[-1]['step']:,} steps, at best {best:.0%}")
    return [seconds.get(goal, math.inf) for goal in GOALS]


def benchmark(*overrides: str) -> None:
    ours, peers = [], []
    for seed in (1, 2, 3):
        train = "isaac_maskppo", "train", "recipe=quick", "task.sim.num_threads=1", f"seed={seed}", *overrides
        ours.append(seconds_to_goals(f"Ours, seed {seed}", *train))
        peers.append(seconds_to_goals(f"The peer, seed {seed}", "isaac_maskppo.bench.peer", f"seed={seed}"))
    for goal, own, others in zip(GOALS, zip(*ours), zip(*peers)):
        our, peer = statistics.median(own), statistics.median(others)
        print(f"Medians to {goal:.0%}: ours {our:.1f} s, the peer {peer:.1f} s. The ratio is {our / peer:.2f}.")
