"""The camera and the environment, on one core. MuJoCo picks its GL on import, so each is tried in a new process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import partial
from unittest import mock

from isaac_maskppo.bench.subjects import grasping
from isaac_maskppo.bench.timing import Stage, stage, take_turns
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.tasks.grasp.task import PandaGrasp

ENVS, ENV_ROUNDS, CAMERA_ROUNDS = 64, 3, 11
SOFTWARE_GL = ("osmesa", "egl")
ONE_CORE_IN_SOFTWARE = {
    "LIBGL_ALWAYS_SOFTWARE": "1",
    "EGL_PLATFORM": "surfaceless",
    "LP_NUM_THREADS": "0",  # Mesa draws on the calling thread
    "OMP_NUM_THREADS": "1",
}
UNITS = {"camera": "frames/s", "env": "steps/s"}


def simulation_stages() -> dict[str, Stage]:
    if not is_installed("mujoco"):
        reason = "MuJoCo needs Python 3.11."
        return {
            name: Stage(unit=unit, ours=None, baseline=None, ratio=None, range=None, reason=reason)
            for name, unit in UNITS.items()
        }
    failures: list[str] = []
    for gl in (*SOFTWARE_GL, "disable"):
        environment = {**os.environ, **ONE_CORE_IN_SOFTWARE, "MUJOCO_GL": gl}
        environment.pop("PYOPENGL_PLATFORM", None)
        reason = f"No software OpenGL ({'; '.join(failures)}). Install Mesa's: libosmesa6 on Debian and Ubuntu."
        command = [sys.executable, "-m", __name__, str(ENVS), reason]
        child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if not child.returncode:
            return json.loads(child.stdout.splitlines()[-1])
        failures.append(f"{gl}: {(child.stderr.strip().splitlines() or [f'status {child.returncode}'])[-1][:120]}")
    raise UserError(f"The simulator does not run ({failures[-1]}). See `maskppo doctor`.")


def play_episode(task: PandaGrasp) -> None:
    """The teacher's, with its lift and the next layout's settling."""
    teacher = task.scripted_policy("teacher")
    for _ in range(task.max_episode_length):
        task.step(teacher.act({}).action)


def _measure(envs: int, reason: str) -> dict[str, Stage]:
    build = partial(grasping, envs, rl_device="cpu", overrides=["task.sim.num_threads=1"])
    tasks, renderer = {"ours": build()}, None
    if os.environ["MUJOCO_GL"] in SOFTWARE_GL:
        from isaac_maskppo.bench.plain_simulator import PlainSimulator  # needs MuJoCo, which may be missing

        with mock.patch("isaac_maskppo.sim.mujoco.simulator.MujocoSimulator", PlainSimulator):
            tasks.update({"plain": build(), "colour only": build()})
        vars(tasks["colour only"].sim)["segments"] = False
        from OpenGL import GL

        renderer = GL.glGetString(GL.GL_RENDERER).decode()
        if not any(name in renderer for name in ("llvmpipe", "softpipe")):
            sys.exit(f"{renderer} is not software")
    episodes = take_turns({name: partial(play_episode, task) for name, task in tasks.items()}, ENV_ROUNDS)
    cameras = {name: task.sim.render for name, task in tasks.items()}
    frames: dict[str, list[float]] = {name: [] for name in cameras}
    for _ in range(CAMERA_ROUNDS):  # one for each height of the hand
        for name, seconds in take_turns(cameras, 1).items():
            frames[name] += seconds
        for task in tasks.values():
            task.step(task.scripted_policy("teacher").act({}).action)
    steps = envs * tasks["ours"].max_episode_length
    for task in tasks.values():
        task.close()
    return {
        name: {
            **stage(UNITS[name], amount, times["ours"], times.get("plain", reason)),
            "ratio_to_colour_only": stage("", amount, times["ours"], times.get("colour only", reason))["ratio"],
            "gl": renderer,
        }
        for name, amount, times in (("camera", envs, frames), ("env", steps, episodes))
    }


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print(json.dumps(_measure(int(sys.argv[1]), sys.argv[2])))
