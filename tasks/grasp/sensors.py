"""What the agent may be given beside the benchmark's two pictures."""

from __future__ import annotations

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.sim.simulator import Simulator, Variable
from isaac_maskppo.tasks.grasp.settings import SensorSettings
from isaac_maskppo.tasks.grasp.views import FARTHEST_DEPTH, Views

JOINTS = 9  # seven in the arm, and two fingers


def observation_space(settings: SensorSettings) -> spaces.Dict:
    side = settings.size
    picture = spaces.Box(0, 255, (side, side, 3), np.uint8)
    optional: dict[str, spaces.Space] = {
        "depth": spaces.Box(0, FARTHEST_DEPTH, (side, side, 1), np.float32),
        "joints": spaces.Box(-np.inf, np.inf, (2 * JOINTS,), np.float32),
        "outside": picture,
    }
    chosen = {name: space for name, space in optional.items() if getattr(settings, name)}
    return spaces.Dict({"camera": picture, "target": picture, **chosen})


def readings(settings: SensorSettings, sim: Simulator, views: Views, varied: Variable | None) -> dict[str, Tensor]:
    """Of those that are switched on. The pictures come from the CPU camera, on every simulator."""
    found = {}
    if settings.depth:
        found["depth"] = views.depth(sim.body_poses(), varied.get_variation().camera_shift if varied else None)
    if settings.joints:
        state = sim.get_state()
        found["joints"] = torch.cat([state.dof_pos, state.dof_vel], 1)
    if settings.outside:
        found["outside"] = views.from_the_side(sim.body_poses(), varied.get_variation().looks if varied else None)
    return {name: reading.to(sim.device) for name, reading in found.items()}
