"""Settings that every learner shares: the mask loss, and whether to compute in bfloat16."""

from __future__ import annotations

from typing import Literal

import torch
from pydantic import Field

from isaac_maskppo.utils.validation import Settings

Precision = Literal["auto", "bf16", "fp32"]


class MaskLossSettings(Settings):
    weight: float = Field(0.0, ge=0)
    threshold: float = Field(0.01, gt=0)
    reference: Literal["ones", "learned"] = "ones"
    start_step: int = Field(0, ge=0)
    every: int = Field(1, ge=1, le=96)  # it is taken on one frame in this many

    def active_at(self, step: int) -> bool:
        return self.weight > 0 and step >= self.start_step


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    from numba.core.codegen import get_host_cpu_features

    return bool({"+avx512bf16", "+amx-bf16"} & set(get_host_cpu_features().split(",")))


def uses_bf16(precision: str, device: torch.device) -> bool:
    return precision == "bf16" or (precision == "auto" and has_fast_bf16(device))
