"""Steps/s of physics and rendering on one thread, with resets and lifts: `maskppo bench simulation_speed`."""

from __future__ import annotations

import time

import torch

from isaac_maskppo.bench.subjects import grasping


def benchmark() -> None:
    torch.set_num_threads(1)
    task = grasping(64, rl_device="cpu", overrides=["task.sim.num_threads=1"])
    teacher, obs = task.scripted_policy("teacher"), task.reset()["obs"]
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(48):
            obs = task.step(teacher.act(obs).action)[0]["obs"]
        print(f"{48 * task.num_envs / (time.perf_counter() - start):.0f} steps/s")
