"""What textures and a pool of objects cost, beside the benchmark scene: `maskppo bench pool_speed [FOLDER]`."""

from __future__ import annotations

import psutil

from isaac_maskppo.bench.subjects import grasping, training_rate
from isaac_maskppo.bench.timing import stage, take_turns
from isaac_maskppo.tasks.grasp.task import PandaGrasp

ENVS, CAMERA_ROUNDS, TRAINING_ROUNDS = 64, 9, 3
EPOCHS = 8  # timed, after one to warm up: two settlings and their turns
MEMORY_RESETS = (10, 60)


def benchmark(pool: str = "procedural") -> None:
    plain = grasping(ENVS, rl_device="cpu")
    pooled = grasping(ENVS, "PandaGraspNovel", rl_device="cpu", overrides=[f"task.pool={pool}"])
    for steps in (0, 9):
        for task in (plain, pooled):
            _descend(task, steps)
        seconds = take_turns({"pool": pooled.sim.render, "plain": plain.sim.render}, CAMERA_ROUNDS)
        _report(f"camera, after {steps} steps", seconds["pool"], seconds["plain"], "frames/s", ENVS)

    tasks = ["task=PandaGraspNovel", f"task.pool={pool}"], ["task=PandaGraspDumbbell"]
    recipe = "train=MaskPPO_MaskattL", "recipe=quick", f"num_envs={ENVS}", f"max_iterations={EPOCHS + 1}"
    rounds = [[1 / training_rate(*task, *recipe) for task in tasks] for _ in range(TRAINING_ROUNDS)]
    _report("training, recipe=quick", [one[0] for one in rounds], [one[1] for one in rounds], "steps/s", 1)

    for reset in range(1, MEMORY_RESETS[-1] + 1):
        pooled.reset()
        if reset in MEMORY_RESETS:
            objects = reset * ENVS * pooled.scene.object_count
            print(f"memory after {objects:,} objects: {psutil.Process().memory_info().rss / 1e6:,.0f} MB")


def _descend(task: PandaGrasp, steps: int) -> None:
    teacher, obs = task.scripted_policy("teacher"), task.reset()["obs"]
    for _ in range(steps):
        task.step(teacher.act(obs).action)


def _report(name: str, ours: list[float], plain: list[float], unit: str, amount: int) -> None:
    found = stage(unit, amount, ours, plain)
    low, high = found["range"]
    rates = f"{found['ours']:,.0f} {found['unit']} against {found['baseline']:,.0f}"
    print(f"{name}: {rates}, a ratio of {found['ratio']:.2f} ({low:.2f} to {high:.2f})", flush=True)
