"""What commands share: their settings with the checkpoint's, and a policy on a task."""

from __future__ import annotations

import secrets
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Optional, Sequence, TypeVar

from pydantic import Field

from isaac_maskppo.cli.help import meanings_for
from isaac_maskppo.contracts.agent import Masked, Policy, has_policy_mask, invert
from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.setup_options import SetupOptions
from isaac_maskppo.contracts.task import Scripted, Task
from isaac_maskppo.explain.evaluation import budget_of
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.policies.formats import stored_policy
from isaac_maskppo.sources.environments.isaac_lab_runs import task_of_run, trained_settings
from isaac_maskppo.sources.environments.opening import TaskFactory
from isaac_maskppo.training.config.building import build_task, task_class
from isaac_maskppo.training.config.compose import Config, compose, warn_of_unused
from isaac_maskppo.training.config.inheritance import TO_PLAY
from isaac_maskppo.training.config.overrides import read_overrides
from isaac_maskppo.training.config.registry import task_defaults
from isaac_maskppo.training.config.settings import SetupSettings
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.inspecting import checkpoint_subject, departures_of
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.packing import check_unpacked
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import prepare_torch, resolve_device
from isaac_maskppo.utils.pictures import read_photograph
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.privacy import public_value
from isaac_maskppo.utils.validation import SettingsT

SCRIPTS = ("random", "still", "teacher", "planner")
FOR_A_RECORDING = ("task", "sim", "objects", "num_envs", "sim_device", "headless")  # it needs none of these


class PlaySettings(PlayOptions, SetupSettings):
    """Those of every command that plays an agent."""

    seed: int = Field(ge=0, lt=2**32)
    checkpoint: Optional[str]
    out: Optional[str]

    @property
    def needed_out(self) -> str:
        """For a command that is run for its files. An empty one is refused, where None would write nothing."""
        return self.out or ""


class AnyPolicySettings(PlaySettings, SetupOptions):
    policy: Optional[str]


class Invocation(NamedTuple):
    config: Config
    checkpoint: Checkpoint | None

    @property
    def task_name(self) -> str:
        return self.config.choices["task"]


PlaySettingsT = TypeVar("PlaySettingsT", bound=PlaySettings)


def load_config(arguments: Sequence[str], inherit: Sequence[str] = TO_PLAY) -> Invocation:
    arguments = _on_its_own_task(arguments)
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
        if inherit == TO_PLAY:
            checkpoint.check_task_is_known([*overrides.choices, *overrides.keys])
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
    unread = {"fit", "surface"} - meanings_for(command).keys()  # every Setup has them, and only some commands a use
    warn_of_unused(config, command, [*kind.model_fields.keys() - unread, *also])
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


def subject_of(
    settings: PlaySettings, invocation: Invocation, recording: str | None = None, needs_pictures: bool = True
) -> Subject:
    """The command's checkpoint or policy, on its task or on `recording`."""
    policy = settings.policy if isinstance(settings, AnyPolicySettings) else None
    if policy and invocation.checkpoint:
        raise UserError("Give one of checkpoint= and policy=.")
    if policy and policy.lower() in SCRIPTS:
        raise UserError(f"policy={policy} is a script, with nothing to explain. Give a checkpoint.")
    if policy:
        subject = Subject.of(policy, settings.rl_device)
    elif invocation.checkpoint:
        given = str(settings.checkpoint)
        subject = checkpoint_subject(invocation.checkpoint, given, settings.rl_device, needs_pictures)
    else:
        raise UserError("Say which agent: checkpoint=FILE or checkpoint=pretrained.")
    if isinstance(settings, SetupOptions):
        subject = replace(subject, told=subject.told.overridden_by(settings))
    if not recording:
        return with_task(subject, settings, invocation)
    for key in invocation.config.typed:
        if key.partition(".")[0] in FOR_A_RECORDING and key != "task.target_picture":
            warn(f"{key} has no effect on a recording.")
    photograph = settings.task.get("target_picture")
    return subject.watching(user_path(recording), target=partial(read_photograph, photograph) if photograph else None)


def player_or_script(settings: AnyPolicySettings, invocation: Invocation) -> Subject:
    """For a command that only plays, and so needs neither pictures nor a network."""
    if bool(invocation.checkpoint) == bool(settings.policy):
        raise UserError(f"Give one of checkpoint=FILE, checkpoint=pretrained and policy={'|'.join(SCRIPTS)}|FILE.onnx.")
    if (script := (settings.policy or "").lower()) in SCRIPTS:
        return with_task(Subject(script, given=script), settings, invocation)
    return subject_of(settings, invocation, needs_pictures=False)


def policy_on(task: Task, subject: Subject, seed: int) -> Policy:
    """What plays on `task`: an agent that sees, the outage planner, or a script by its name."""
    if isinstance(subject.policy, DdpgAgent):
        return subject.policy
    if not isinstance(subject.policy, str):
        inspection = Inspection(subject, task)
        if not isinstance(subject.policy, Masked):  # what our own networks take and give is in no doubt
            print(inspection.setup, flush=True)
        return Player(inspection.agent)
    if not isinstance(task, Scripted):
        raise UserError(f"This task has no policy={subject.policy}. Give a checkpoint.")
    return task.scripted_policy(subject.policy, seed)


def with_task(subject: Subject, settings: PlaySettings, invocation: Invocation) -> Subject:
    """The same policy on the command's task."""

    def build(num_envs: int, steps: int | None) -> Task:
        typed_limit = "task.step_limit" in invocation.config.typed and not settings.game_steps
        limited = settings.model_copy(update={"game_steps": None if typed_limit else steps})
        return build_task(limited, num_envs, to_evaluate=True)

    name = settings.task.get("game") or settings.task.get("id") or invocation.task_name
    factory = TaskFactory(public_value("task.id", name), budget_of(task_class(settings)), build)
    return replace(subject, env=factory, departures=departures_of(settings.task, invocation.task_name))


def inverted(subject: Subject) -> Subject:
    """With its policy mask inverted."""
    policy = subject.policy
    if not isinstance(policy, Masked) or not has_policy_mask(policy):
        raise UserError(f"invert_mask needs a checkpoint with a policy mask, and {subject.given} is none.")
    return replace(subject, policy=policy.with_policy_mask(invert))


def _on_its_own_task(arguments: Sequence[str]) -> Sequence[str]:
    """A policy in the folder of an Isaac Lab run plays that run's task and settings, unless another is named."""
    overrides = read_overrides(arguments)
    policy = overrides.texts.get("policy") or ""
    is_open = overrides.choices.get("task", "IsaacLab") == "IsaacLab" and not overrides.texts.get("recording")
    stored = stored_policy(policy) if is_open else None
    file = stored[1] if stored else None
    own = task_of_run(file) if file else None
    if not own and "task" not in overrides.choices:
        return arguments
    name = overrides.texts.get("task.id") or own or ""
    trained = trained_settings(file, name)
    return ["task=IsaacLab", f"task.id={name}", f"task.trained={trained or ''}", *arguments] if file else arguments


def _same_family(chosen: str, checkpoint: Checkpoint) -> bool:
    """Whether one learner serves both, and they see alike."""
    theirs = checkpoint.choices["task"]
    if chosen == theirs:
        return True
    one, other = task_defaults(chosen), task_defaults(theirs)
    return set(one["_learners_"]) == set(other["_learners_"]) and ("target" in one) == ("target" in other)
