"""The `train` section for A3C."""

from __future__ import annotations

from typing import Optional

from pydantic import Field

from isaac_maskppo.training.a3c.network import NetworkSettings
from isaac_maskppo.utils.validation import Settings


class A3cSettings(Settings):
    network: NetworkSettings
    workers: Optional[int] = Field(ge=1, le=256)
    games_per_worker: int = Field(ge=1, le=1024)
    rollout_length: int = Field(ge=1, le=1000)
    learning_rate: float = Field(gt=0)
    adam_epsilon: float = Field(gt=0)
    amsgrad: bool
    grad_norm: Optional[float] = Field(gt=0)
    gamma: float = Field(gt=0, le=1)
    tau: float = Field(ge=0, le=1)
    entropy_coef: float = Field(ge=0)
    critic_coef: float = Field(ge=0)
