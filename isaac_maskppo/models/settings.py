"""Settings that every learner shares."""

from __future__ import annotations

from typing import Literal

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
