"""rl-games' `config` section, checked before rl-games can trip over it or silently ignore it."""

from __future__ import annotations

import math
from typing import Dict, Literal, Mapping, Optional, Union

from pydantic import ConfigDict, Field

from isaac_maskppo.contracts.errors import UserError, suggestion, warn
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.validation import MAX_ENVS, Settings

# Settings that rl-games 1.6.5 crashes on or ignores, and what to do instead.
REFUSED = {
    "seq_len": "use seq_length",
    "max_steps": "use max_frames, or the command line's max_steps",
    "normalize_rms_advantage": "use normalize_advantage",
    "normalize_input": "the network scales its images itself",
    "mixed_precision": "use the network's precision",
    "torch_compile": "it renames the saved weights, so use compile",
    "central_value_config": "the value is one of the two masked branches",
    "multi_gpu": "use `torchrun train.py multi_gpu=True`",
}

# rl-games reads these for its own training loop, which ours replaces.
OF_ITS_OWN_LOOP = ("save_frequency", "save_best_after", "score_to_win")


class ReadTrackingConfig(Tree):
    """Notes which keys are read: rl-games has no list of them, and passes over any that it does not know."""

    def __init__(self, values: Mapping[str, object]) -> None:
        super().__init__(values)
        self.read = set(PpoSettings.model_fields)

    def __getitem__(self, key: str) -> object:
        self.read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.read.add(str(key))
        return super().__contains__(key)

    def get(self, key: str, default: object = None) -> object:
        self.read.add(key)
        return super().get(key, default)

    def warn_of_unread(self, given: Mapping[str, object]) -> None:
        for key in given:
            if key in OF_ITS_OWN_LOOP:
                warn(f"train.params.config.{key} has no effect here. Use save_seconds and max_steps.")
            elif key not in self.read and key not in REFUSED:
                warn(f"rl-games does not read train.params.config.{key}.{suggestion(key, self.read)}")


class DiscountRamp(Settings):
    """Moves `gamma` in a straight line to `to`."""

    to: float = Field(gt=0, le=1)
    start_step: int = Field(ge=0)
    end_step: int = Field(ge=0)

    def gamma_at(self, step: int, initial: float) -> float:
        share = (step - self.start_step) / max(1, self.end_step - self.start_step)
        return initial + (self.to - initial) * min(1.0, max(0.0, share))


class PpoSettings(Settings):
    model_config = ConfigDict(extra="allow")  # rl-games has many more

    num_actors: int = Field(ge=1, le=MAX_ENVS)
    horizon_length: int = Field(ge=1, le=4096)
    seq_length: int = Field(4, ge=1)
    minibatch_size: Optional[int] = Field(None, ge=2)
    mini_epochs: int = Field(ge=1)
    optimiser: Literal["adam", "soap"] = "adam"
    learning_rate: float = Field(gt=0)
    lr_schedule: Literal[None, "linear", "adaptive"] = None
    gamma: float = Field(gt=0, le=1)
    discount_ramp: Optional[DiscountRamp] = None
    tau: float = Field(ge=0, le=1)
    e_clip: float = Field(gt=0)
    clip_value: bool = False
    critic_coef: float = Field(ge=0)
    entropy_coef: float = 0.0
    kl_threshold: float = Field(0.008, gt=0)
    grad_norm: float = Field(gt=0)
    truncate_grads: bool = True
    normalize_advantage: bool = True
    normalize_value: bool = False
    bounds_loss_coef: float = 0.0  # rl-games crashes without it
    value_bootstrap: bool = False  # rl-games' default would add value beyond an episode's true end
    zero_rnn_on_done: Literal[True] = True
    compile: Union[Literal["auto"], bool] = "auto"


class TeacherSettings(Settings):
    practice_until_step: int = Field(ge=0)
    imitation_until_step: int = Field(ge=0)
    learning_rate: float = Field(gt=0)
    noise: float = Field(ge=0)
    replay_episodes: int = Field(ge=1)
    replays: float = Field(gt=0, le=100)
    batch_episodes: int = Field(ge=1, le=256)
    workers: int = Field(0, ge=0, le=256)  # other processes, which play while this one learns
    hurry: bool = False  # as train.hurry. It pays where each episode has its own looks or target
    decisive: bool = False  # for scenes in which the pictures can leave a doubt about the target
    pointing_weight: float = Field(0.0, ge=0)
    sigma_after: Optional[float] = Field(None, gt=0)  # the spread that PPO then explores with

    @classmethod
    def of(cls, section: Tree) -> TeacherSettings:
        if "_target_" not in section:
            raise UserError("train.teacher belongs to recipe=best. Add that, or leave it out.")
        return cls.of_section(section, "train.teacher")


class TrueCriticSettings(Settings):
    enabled: bool = False
    learning_rate: float = Field(1e-3, gt=0)
    tau: float = Field(0.8, ge=0, le=1)  # for its own targets
    replay_steps: int = Field(24_576, ge=1, le=10_000_000)
    replays: float = Field(6, gt=0, le=100)
    lead_weight: float = Field(0.0, ge=0)
    alone_until_step: int = Field(0, ge=0)  # until then only it learns, so that a good policy gets no bad advice


class TrainSettings(Settings):
    """The `train` section: rl-games' `params`, and the sizes to use where they leave one open."""

    num_envs: Dict[Literal["cpu", "cuda"], int]
    minibatches: int = Field(ge=1)
    hurry: bool = False
    retry_failures: bool = False
    dense_baseline: bool = False
    true_critic: Dict[str, object]
    teacher: Optional[Tree] = None
    params: Tree

    @classmethod
    def of(cls, section: Mapping[str, object]) -> TrainSettings:
        return cls.of_section(section, "train")


def checked_config(config: Tree, minibatches: int = 8) -> Tree:
    """`config` with safe defaults filled in and numbers such as 3e-4, which YAML reads as text, converted.

    Without a `minibatch_size`, a rollout is cut into as near `minibatches` parts as will go.
    """
    for key, advice in REFUSED.items():
        if config.get(key):
            raise UserError(f"train.params.config.{key} does not work with Mask PPO: {advice}.")
    settings = PpoSettings.parse(config, "train.params.config")
    horizon, sequence = settings.horizon_length, settings.seq_length
    batch = settings.num_actors * horizon
    if horizon % sequence:
        raise UserError(f"seq_length={sequence} must divide horizon_length={horizon}. Set it to {horizon}.")
    fitting = [size for size in range(sequence, batch + 1, sequence) if batch % size == 0]
    minibatch = settings.minibatch_size or min(fitting, key=lambda size: abs(math.log(size * minibatches / batch)))
    if minibatch not in fitting:
        raise UserError(
            f"minibatch_size={minibatch} must divide num_envs x horizon_length = {batch} and be a multiple of "
            f"seq_length={sequence}. Try train.params.config.minibatch_size="
            f"{min(fitting, key=lambda size: abs(size - minibatch))}."
        )
    declared = {name: getattr(settings, name) for name in PpoSettings.model_fields}
    return {**config, **declared, "minibatch_size": minibatch, "normalize_input": False}
