"""MuJoCo Warp drops what does not fit its buffers, and objects then sink through each other. This stops that."""

from __future__ import annotations

import mujoco_warp as mjw
import torch
import warp as wp

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.sim.host import FaultFlags
from isaac_maskppo.sim.simulator import WarpBuffers, diverged

# By name, since Isaac Lab brings an earlier MuJoCo Warp with fewer kinds.
KINDS = {name: int(kind) for name, kind in mjw.OverflowType.__members__.items() if name not in ("NONE", "ALL")}
BUFFERS = {
    **dict.fromkeys(("BROADPHASE", "NARROWPHASE", "CCD"), "contacts_per_env"),
    **dict.fromkeys(("NEFC", "NJMAX_NNZ"), "constraints_per_env"),
}
INEXACT = {  # the step is still usable after these
    "EPA_HORIZON": "a deep contact between meshes did not fit its buffer, and was cut short",
    "ITERATIONS": "the solver stopped at its limit of iterations",
    "LS_ITERATIONS": "a line search stopped at its limit of iterations",
}


class Overflows:
    def __init__(self, limits: WarpBuffers, device: torch.device) -> None:
        self._limits = limits
        self._flags = FaultFlags(len(KINDS), device)
        self._bits = torch.tensor(list(KINDS.values()), dtype=torch.int32, device=device)

    def check(self, data: mjw.Data) -> None:
        for index in self._flags.note((wp.to_torch(data.overflow)[:, None] & self._bits).any(0)):
            kind = list(KINDS)[index]
            if key := BUFFERS.get(kind):
                size = getattr(self._limits, key)
                raise UserError(
                    f"MuJoCo Warp's buffer of {size} {key.replace('_', ' ')} overflowed, so contacts were lost. "
                    f"Try task.sim.mjwarp.{key}={2 * size}."
                )
            if kind == "BADQACC":
                raise diverged("MuJoCo Warp flagged an acceleration")
            if kind not in INEXACT:
                raise UserError(f"MuJoCo Warp reported an overflow of the kind {kind}. Use sim=mujoco.")
            warn(f"In MuJoCo Warp, {INEXACT[kind]} ({kind}). If results look wrong, compare with sim=mujoco.")
            self._bits[index] = 0  # once is enough
