"""Time per step and peak memory of training, at 64 and 640 environments: `maskppo bench scaling`.

The sizes take turns, each in a process of its own.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from isaac_maskppo.training.runs.metrics import read_metrics

BYTES_PER_STEP, HORIZON = 2 * 128 * 128 * 3, 12  # the rollout's two pictures


def measure(envs: int, epochs: int, *overrides: str) -> tuple[float, float]:
    """Milliseconds a step, and peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        sizes = f"num_envs={envs}", f"max_iterations={epochs}", "episodes=1", f"run_dir={folder}"
        command = [sys.executable, "-m", "isaac_maskppo", "train", *sizes, *overrides]
        usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2]
        rates = [row["steps_per_second"] for row in read_metrics(Path(folder, "metrics.jsonl"))]
    return 1000 / statistics.harmonic_mean(rates[1:]), usage.ru_maxrss * 1024


def benchmark(*overrides: str) -> None:
    found = [(envs, *measure(envs, epochs, *overrides)) for envs, epochs in ((64, 6), (640, 2), (64, 6))]
    for envs, milliseconds, peak in found:
        rollout = envs * HORIZON * BYTES_PER_STEP
        print(f"{envs} environments: {milliseconds:.2f} ms a step, {peak / 1e9:.2f} GB, rollout {rollout / 1e9:.2f} GB")
    print(f"time per step, 640 over 64: {2 * found[1][1] / (found[0][1] + found[2][1]):.2f}")
