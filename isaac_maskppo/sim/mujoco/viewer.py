"""Shows the first MuJoCo environment in a window, at the speed of real time."""

from __future__ import annotations

import subprocess
import sys
import time

import mujoco
import numpy as np

from isaac_maskppo.contracts.errors import UserError

# MuJoCo's viewer aborts the whole process when it gets no window, so a child process tries first.
OPEN_A_WINDOW = """
import glfw
glfw.ERROR_REPORTING = "raise"
glfw.init()
glfw.window_hint(glfw.VISIBLE, False)
glfw.create_window(16, 16, "", None, None)
"""


class MujocoViewer:
    def __init__(self, model: mujoco.MjModel) -> None:
        trial = subprocess.run([sys.executable, "-c", OPEN_A_WINDOW], capture_output=True, text=True, check=False)
        if trial.returncode:
            reason = (trial.stderr.strip().splitlines() or ["no reason given"])[-1]
            raise UserError(
                f"headless=False needs a display with OpenGL, and no window would open ({reason}). "
                "Use headless=True, with capture_video=True to watch afterwards."
            )
        from mujoco import viewer

        self._model, self._data = model, mujoco.MjData(model)
        try:
            self._window = viewer.launch_passive(model, self._data, show_left_ui=False, show_right_ui=False)
        except RuntimeError as error:  # macOS wants its own launcher
            raise UserError(f"The viewer cannot open: {error}. Or use headless=True.") from error
        self._window.cam.lookat[:] = (-0.15, 0, 0.2)
        self._window.cam.distance, self._window.cam.azimuth, self._window.cam.elevation = 1.5, 140, -25

    def play(self, path: np.ndarray) -> None:
        """Shows `qpos` (K, nq) after each physics step. Once the window is closed, the run goes on at full speed."""
        start = time.monotonic()
        for step, qpos in enumerate(path, 1):
            if not self._window.is_running():
                return
            self._data.qpos[:] = qpos
            mujoco.mj_kinematics(self._model, self._data)
            self._window.sync()
            time.sleep(max(0.0, start + step * self._model.opt.timestep - time.monotonic()))

    def close(self) -> None:
        self._window.close()
        time.sleep(0.5)  # its thread must let go of OpenGL before the interpreter exits
