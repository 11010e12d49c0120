"""`task=Gym`."""

from __future__ import annotations

from typing import Dict, List, Mapping, Optional, Union

from pydantic import Field

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.sources.environments.opening import make_env
from isaac_maskppo.sources.environments.task import SeparateEnvironments
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.validation import Settings

MOST_ENVS = 1024  # they are stepped one after another


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1, le=MOST_ENVS)


class GymSettings(Settings):
    name: str
    seed: int = Field(ge=0)
    id: Optional[str]
    kwargs: Dict[str, object]
    wrappers: List[Union[str, Dict[str, object]]]
    segmentation: Optional[str]
    step_limit: int = Field(ge=1, le=1_000_000)
    env: EnvSettings


class Gym(SeparateEnvironments):
    _named: set[str] = set()  # the parts that have been reported, so that a run's evaluation does not again

    def __init__(
        self, cfg: Mapping[str, object], rl_device: str = "auto", headless: bool = True, **unused: object
    ) -> None:
        settings = GymSettings.of_section(cfg, "task")
        if not settings.id:
            raise UserError("Say which environment: task.id=ID, or task.id=MODULE:ID if a module registers it.")
        if not headless:
            raise UserError("task=Gym has no viewer. Use headless=True, with capture_video=True to watch afterwards.")
        envs = [make_env(settings.id, settings.kwargs, settings.wrappers) for _ in range(settings.env.numEnvs)]
        super().__init__(envs, settings.seed, settings.step_limit, settings.segmentation)
        self.device = resolve_device(rl_device, "rl_device")
        for name in self.left_out:
            if f"{settings.id} {name}" not in self._named:
                self._named.add(f"{settings.id} {name}")
                warn(f"The observation's {name} is not an array, so it is not used.")

    @staticmethod
    def identity(cfg: Mapping[str, object]) -> object:
        """Agents can be compared where this is the same."""
        return str(cfg["id"]).rpartition(":")[2], cfg["kwargs"], cfg["wrappers"]
