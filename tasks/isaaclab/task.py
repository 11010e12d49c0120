"""`task=IsaacLab`."""

from __future__ import annotations

from typing import List, Mapping, Optional

from pydantic import Field

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector, make_isaac_lab
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.validation import Settings


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1)


class IsaacLabSettings(Settings):
    name: str
    seed: int = Field(ge=0)
    id: Optional[str]
    trained: Optional[str]
    overrides: List[str]
    segmentation: Optional[str]
    step_limit: int = Field(ge=1, le=1_000_000)
    env: EnvSettings


class IsaacLab(IsaacLabVector):
    def __init__(
        self, cfg: Mapping[str, object], sim_device: str = "auto", headless: bool = True, **unused: object
    ) -> None:
        settings = IsaacLabSettings.of_section(cfg, "task")
        if not settings.id:
            raise UserError("Say which environment: task.id=ID, or task.id=MODULE:ID if a module registers it.")
        if not headless:
            raise UserError("task=IsaacLab has no viewer. Use headless=True, or `isaaclab play`.")
        device = str(resolve_device(sim_device, "sim_device"))
        trained = user_path(settings.trained) if settings.trained else None
        env = make_isaac_lab(settings.id, settings.env.numEnvs, settings.overrides, device, trained)
        super().__init__(env, settings.seed, settings.step_limit, settings.segmentation, owned=True)

    @staticmethod
    def identity(cfg: Mapping[str, object]) -> object:
        """Agents can be compared where this is the same."""
        return str(cfg["id"]).rpartition(":")[2], cfg["overrides"]
