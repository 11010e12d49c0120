"""The top-level keys that several commands share. Each command adds its own, and tasks and learners their sections."""

from __future__ import annotations

import re
from typing import List, Literal, Optional, Union

from pydantic import ConfigDict, Field, field_validator

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.setup_options import ObservationOptions
from isaac_maskppo.utils.tree import Tree, leaves, put
from isaac_maskppo.utils.validation import MAX_ENVS, MAX_EPISODES, Settings, any_case, one_or_many, unset_if_empty

MAX_STEPS = 10**12


class SimChoice(Settings):
    backend: str


class SetupSettings(Settings):
    """What it takes to build a task."""

    task: Tree
    sim: SimChoice
    objects: Optional[str]
    seed: int = Field(ge=-1, lt=2**32)
    num_envs: Optional[int] = Field(ge=1, le=MAX_ENVS)
    game_steps: Optional[int] = Field(ge=10, le=1_000_000)

    sim_device: str
    rl_device: str
    graphics_device_id: int = Field(ge=-1)
    pipeline: Literal["gpu", "cpu"]
    torch_deterministic: bool
    headless: bool
    force_render: bool

    _lower_pipeline = field_validator("pipeline", mode="before")(any_case)
    _unset_envs = field_validator("num_envs", mode="before")(unset_if_empty)


class FilmSettings(Settings):
    capture_video: bool
    capture_video_freq: int = Field(ge=1)
    capture_video_len: int = Field(ge=1, le=1000)


class TrainingSettings(SetupSettings, FilmSettings, ObservationOptions):
    """The settings of `maskppo train`, which a checkpoint keeps. A learner fills in what they leave to the machine."""

    model_config = ConfigDict(frozen=False)

    train: Tree
    mask_loss: Tree
    augment: List[str]
    recipe: str
    network: Literal["paper", "lite", "fast"]
    max_steps: Optional[int] = Field(ge=1, le=MAX_STEPS)
    max_iterations: Optional[int] = Field(ge=1, le=MAX_STEPS)
    checkpoint: Optional[str]
    test: bool
    sigma: Optional[float] = Field(ge=-20, le=5)
    experiment: Optional[str]
    run_dir: Optional[str]
    resume: bool
    save_seconds: float = Field(ge=0, le=240)
    episodes: Optional[int] = Field(ge=1, le=MAX_EPISODES)
    groups: Optional[str]

    multi_gpu: bool
    precision: Literal["auto", "bf16", "fp32"]
    compile: Union[Literal["auto"], bool]

    wandb_activate: bool
    wandb_project: Optional[str]
    wandb_entity: Optional[str]
    wandb_group: Optional[str]
    wandb_name: Optional[str]
    wandb_tags: List[str]
    wandb_logcode_dir: Optional[str]
    wandb_id: Optional[str]

    _lower = field_validator("network", "compile", "precision", mode="before")(any_case)
    _unset = field_validator("max_steps", "max_iterations", "sigma", "episodes", mode="before")(unset_if_empty)

    @field_validator("augment", mode="before")
    @classmethod
    def _known(cls, value: object) -> object:
        if not value:
            return []
        from isaac_maskppo.vision.augmentation import known_factors  # loads torch, which a typo need not

        names = one_or_many(value)
        return known_factors(names) if isinstance(names, list) else names

    @property
    def last_step(self) -> int:
        assert self.max_steps is not None, "fix_schedule comes first"
        return self.max_steps

    def fix_schedule(self, steps_per_iteration: int) -> None:
        """Settles `max_steps`, and turns each `..._step: 80%` into a step. A resumed run keeps those steps."""
        limits = [self.max_steps, (self.max_iterations or 0) * steps_per_iteration]
        if not any(limits):
            raise UserError("Training needs an end. Set max_steps or max_iterations.")
        self.max_steps = min(filter(None, limits))
        for section in (self.task, self.train, self.mask_loss):
            shares_to_steps(section, self.max_steps)


def shares_to_steps(section: Tree, total: int) -> None:
    for key, value in leaves(section).items():
        share = re.fullmatch(r"(\d+\.?\d*) ?%", value) if key.endswith("_step") and isinstance(value, str) else None
        if share:
            put(section, key, round(float(share[1]) / 100 * total))
