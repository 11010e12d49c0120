"""The top level of `cfg/config.yaml`. Tasks and learners check their own sections."""

from __future__ import annotations

import re
from typing import Any, Dict, List, Literal, Optional, Union

from pydantic import Field, field_validator

from isaac_maskppo.config.tree import leaves, put
from isaac_maskppo.errors import UserError
from isaac_maskppo.validation import Settings

MAX_ENVS, MAX_EPISODES = 16384, 1_000_000


class SimChoice(Settings):
    backend: str


Method = Literal["mask", "greydanus", "gradcam", "integrated_gradients", "random", "centre"]
Check = Literal["localisation", "deletion", "inversion", "randomisation", "counterfactual"]


class EditSettings(Settings):
    """A change to the scene or the screen, from `step` on."""

    kind: Optional[Literal["add", "remove", "move", "paste"]] = None
    step: Optional[int] = Field(None, ge=0)
    object: Optional[str] = None
    offset: List[float] = Field([0.08, 0.0], min_length=2, max_length=2)  # m, along the tray's x and y
    box: Optional[List[int]] = Field(None, min_length=4, max_length=4)  # left, top, right, bottom
    to: Optional[List[int]] = Field(None, min_length=2, max_length=2)  # left, top
    image: Optional[str] = None


class IntentSettings(Settings):
    fit_episodes: int = Field(ge=1, le=30_000)  # 0.4 MB each
    check_episodes: int = Field(ge=0, le=100_000)
    branch_states: int = Field(ge=0, le=10_000)
    step: int = Field(ge=0)


class RunSettings(Settings):
    task: Dict[str, Any]
    train: Dict[str, Any]
    mask_loss: Dict[str, Any]
    sim: SimChoice
    recipe: str

    network: Literal["paper", "lite", "fast"]
    objects: Optional[str]
    seed: int = Field(ge=-1, lt=2**32)
    num_envs: Optional[int] = Field(ge=1, le=MAX_ENVS)
    max_steps: Optional[int] = Field(ge=1)
    max_iterations: Optional[int] = Field(ge=1)
    checkpoint: Optional[str]
    test: bool
    sigma: Optional[float] = Field(ge=-20, le=5)
    experiment: Optional[str]
    run_dir: Optional[str]
    resume: bool
    save_seconds: float = Field(ge=0, le=240)

    sim_device: str
    rl_device: str
    graphics_device_id: int = Field(ge=-1)
    multi_gpu: bool
    pipeline: Literal["gpu", "cpu"]
    precision: Literal["auto", "bf16", "fp32"]
    compile: Union[Literal["auto"], bool]
    torch_deterministic: bool
    headless: bool
    force_render: bool
    capture_video: bool
    capture_video_freq: int = Field(ge=1)
    capture_video_len: int = Field(ge=1, le=1000)

    wandb_activate: bool
    wandb_project: Optional[str]
    wandb_entity: Optional[str]
    wandb_group: Optional[str]
    wandb_name: Optional[str]
    wandb_tags: List[str]
    wandb_logcode_dir: Optional[str]
    wandb_id: Optional[str]

    episodes: Optional[int] = Field(ge=1, le=MAX_EPISODES)
    policy: Optional[Literal["random", "still", "teacher"]]
    invert_mask: bool
    out: Optional[str]

    methods: Optional[List[Method]] = Field(min_length=1)
    checks: Optional[List[Check]] = Field(min_length=1)
    frames: int = Field(ge=3, le=10_000)
    slow_deletion: bool
    fill: Literal["mean", "blur", "zero"]
    game_steps: Optional[int] = Field(ge=10)
    video: Optional[Literal["mp4", "gif"]]
    answers: Optional[str]
    edit: EditSettings

    alternative: Union[List[float], str, None]
    groups: Optional[str]
    critics: Optional[str]
    intent: IntentSettings

    @field_validator("num_envs", "max_steps", "max_iterations", "sigma", "episodes", "policy", mode="before")
    @classmethod
    def _empty_is_unset(cls, value: Any) -> Any:
        return None if value == "" else value  # IsaacGymEnvs' way to say so

    @field_validator("network", "compile", "pipeline", "precision", "policy", "fill", "video", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("methods", "checks", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list):
            return names
        american = {"center": "centre", "localization": "localisation", "randomization": "randomisation"}
        return list(dict.fromkeys(american.get(str(name).lower(), str(name).lower()) for name in names))


def fix_schedule(values: dict[str, Any], steps_per_iteration: int) -> None:
    """Settles `max_steps`, and turns each `..._step: 80%` into a step. A resumed run keeps those steps."""
    limits = [values["max_steps"], (values["max_iterations"] or 0) * steps_per_iteration]
    if not any(limits):
        raise UserError("Training needs an end. Set max_steps or max_iterations.")
    values["max_steps"] = min(filter(None, limits))
    for key, value in leaves(values).items():
        share = re.fullmatch(r"(\d+\.?\d*) ?%", value) if key.endswith("_step") and isinstance(value, str) else None
        if share:
            put(values, key, round(float(share[1]) / 100 * values["max_steps"]))
