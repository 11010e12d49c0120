"""What commands share: their settings with the checkpoint's, and a policy on a task."""

from __future__ import annotations

import secrets
from typing import NamedTuple, Optional, Sequence, TypeVar

from pydantic import Field

from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.files import user_path
from isaac_maskppo.contracts.machine import prepare_torch, resolve_device
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.contracts.validation import SettingsT
from isaac_maskppo.explain.evaluation import budget_of
from isaac_maskppo.explain.subject import PlayOptions, Stage
from isaac_maskppo.models.policy import NetworkPolicy, invert
from isaac_maskppo.staging import Source, departures_of
from isaac_maskppo.training.config.building import build_task, task_class
from isaac_maskppo.training.config.compose import Config, compose
from isaac_maskppo.training.config.inheritance import TO_PLAY
from isaac_maskppo.training.config.overrides import read_overrides
from isaac_maskppo.training.config.registry import task_defaults
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.config.unused import warn_of_unused
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.unpacking import check_unpacked

SCRIPTS = ("random", "still", "teacher")
FOR_A_RECORDING = ("task", "sim", "objects", "num_envs", "sim_device", "headless")  # it needs none of these


class PlaySettings(PlayOptions, SetupSettings):
    """Those of every command that plays an agent."""

    seed: int = Field(ge=0, lt=2**32)
    checkpoint: Optional[str]
    out: Optional[str]


class AnyPolicySettings(PlaySettings):
    policy: Optional[str]


class Invocation(NamedTuple):
    config: Config
    checkpoint: Checkpoint | None

    @property
    def task_name(self) -> str:
        return self.config.choices["task"]


PlaySettingsT = TypeVar("PlaySettingsT", bound=PlaySettings)


def load_config(arguments: Sequence[str], inherit: Sequence[str] = TO_PLAY) -> Invocation:
    overrides = read_overrides(arguments)
    name, chosen = overrides.texts.get("checkpoint"), overrides.choices.get("task")
    checkpoint = open_checkpoint(name) if name else None
    if checkpoint and chosen and not _same_family(chosen, checkpoint):
        raise UserError(f"{name} is an agent for task={checkpoint.choices.get('task')}. Leave out task={chosen}.")
    config = compose(arguments, Config(checkpoint.config, checkpoint.choices) if checkpoint else None, inherit)
    values = config.values
    if checkpoint and values["network"] != (trained := checkpoint.config.get("network", "paper")):
        raise UserError(f"{name} was trained with network={trained}. Leave out network={values['network']}.")
    if checkpoint and not values["recording"]:
        check_unpacked(values["task"], checkpoint)
    if values["seed"] == -1:
        values["seed"] = 42 if values["torch_deterministic"] else secrets.randbelow(10_000)  # as in IsaacGymEnvs
        print(f"seed={values['seed']}")
    for key in ("sim_device", "rl_device"):
        resolve_device(values[key], key)
    prepare_torch(values["seed"], values["torch_deterministic"])
    return Invocation(config, checkpoint)


def settings_for(command: str, kind: type[SettingsT], config: Config, also: Sequence[str] = ()) -> SettingsT:
    """Parses the command's own keys, and warns of any others that were typed. `also` has keys that it merely checks."""
    settings = kind.picked(config.values)
    warn_of_unused(config, command, [*kind.model_fields, *also])
    return settings


def read_command(
    command: str, kind: type[PlaySettingsT], arguments: Sequence[str], also: Sequence[str] = ()
) -> tuple[PlaySettingsT, Invocation]:
    invocation = load_config(arguments)
    config = invocation.config
    config.values["num_envs"] = config.values["num_envs"] or config.values["task"]["env"]["numEnvs"]
    if not config.values["headless"]:
        config.values["num_envs"] = config.values["num_envs"] or 1  # the one that a viewer shows
    return settings_for(command, kind, config, [*also, "network"] if invocation.checkpoint else also), invocation


def source_of(settings: PlaySettings, invocation: Invocation) -> Source:
    policy = settings.policy if isinstance(settings, AnyPolicySettings) else None
    if policy and invocation.checkpoint:
        raise UserError("Give one of checkpoint= and policy=.")
    if policy and policy.lower() in SCRIPTS:
        raise UserError(f"policy={policy} is a script, with nothing to explain. Give a checkpoint.")
    if policy:
        return Source.of_foreign(policy)
    if invocation.checkpoint is None:
        raise UserError("Say which agent: checkpoint=FILE or checkpoint=pretrained.")
    return Source.of_checkpoint(invocation.checkpoint, str(settings.checkpoint), settings.rl_device)


def inverted(source: Source) -> Source:
    if not isinstance(source.policy, NetworkPolicy) or not has_policy_mask(source.policy):
        raise UserError(f"invert_mask needs a policy mask, and {source.given} has none.")
    return source._replace(policy=source.policy.with_policy_mask(invert))


def stage_of(source: Source, settings: PlaySettings, invocation: Invocation, recording: str | None = None) -> Stage:
    if recording:
        for key in (key for key in invocation.config.typed if key.partition(".")[0] in FOR_A_RECORDING):
            if key != "task.target_picture":
                warn(f"{key} has no effect on a recording.")
        return source.watching(user_path(recording), photograph=settings.task.get("target_picture"))

    def open_task(num_envs: int, steps: int | None) -> Task:
        typed_limit = "task.step_limit" in invocation.config.typed and not settings.game_steps
        return build_task(
            settings.model_copy(update={"game_steps": None if typed_limit else steps}), num_envs, to_evaluate=True
        )

    name = settings.task.get("game") or settings.task.get("id") or invocation.task_name
    return source.stage(
        name, budget_of(task_class(settings)), open_task, departures_of(settings.task, invocation.task_name)
    )


def _same_family(chosen: str, checkpoint: Checkpoint) -> bool:
    """Whether one learner serves both, and they see alike."""
    theirs = checkpoint.choices["task"]
    if chosen == theirs:
        return True
    one, other = task_defaults(chosen), task_defaults(theirs)
    return set(one["_learners_"]) == set(other["_learners_"]) and ("target" in one) == ("target" in other)
