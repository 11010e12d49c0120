"""The table of policy formats, and the way from whatever a user calls a policy to an agent."""

from __future__ import annotations

import hashlib
import inspect
from pathlib import Path
from typing import Callable, cast

import numpy as np
import torch

from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.observation import spaces_by_name
from isaac_maskppo.policies.cleanrl import CleanRlFormat
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces
from isaac_maskppo.policies.lerobot.format import LeRobotFormat
from isaac_maskppo.policies.onnx import OnnxFormat
from isaac_maskppo.policies.plain import AgentFormat, FunctionFormat, ModuleFormat
from isaac_maskppo.policies.rl_games import RlGamesFormat
from isaac_maskppo.policies.rsl_rl import RslRlFormat
from isaac_maskppo.policies.sb3 import Sb3Format
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.importing import import_name

FORMATS: list[PolicyFormat] = [  # the first that knows a policy takes it
    AgentFormat(),
    OnnxFormat(),
    LeRobotFormat(),
    Sb3Format(),
    RlGamesFormat(),
    RslRlFormat(),
    CleanRlFormat(),
    ModuleFormat(),
    FunctionFormat(),
]


def format_of(policy: object) -> PolicyFormat:
    """The first format that knows `policy`. Raises a `UserError` if none does."""
    for one in FORMATS:
        if one.knows(policy):
            return one
    raise UserError(f"A {type(policy).__name__} is not a policy. docs/inspect.md lists the kinds that are.")


def adapt(policy: object, given: PolicySpaces) -> Adapted:
    """Makes an agent of `policy`. It is tried at once, so that one which does not suit its environment is found out."""
    kind = format_of(policy)
    if given.conversions and not kind.converts:
        name = given.conversions[0].given.name
        raise UserError(f"This policy's library scales and lays out “{name}” itself. Leave out its range and layout.")
    try:
        return kind.adapt(policy, given)
    except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AttributeError, AssertionError) as error:
        parts = spaces_by_name(given.observation_space)
        batch = {name: f"{part.dtype} (N, {str(part.shape)[1:]}" for name, part in parts.items()}
        raise UserError(
            f"The policy fails on a batch of {batch}: {shortened(repr(error), 300)}. If it takes its pictures "
            "in another form, say so, as in inputs.NAME={range:[0,1],layout:channels_first}."
        ) from error


def is_policy_name(name: str) -> bool:
    """Whether `name` is for `policy=`, and not a checkpoint of ours."""
    has_suffix = any(one.suffix and name.lower().endswith(one.suffix) for one in FORMATS)
    return has_suffix or (":" in name and not Path(name).exists())


def stored_policy(name: str) -> tuple[PolicyFormat, Path] | None:
    """The format and the file in a name such as `sb3:model.zip`. None if it names no file."""
    prefix, _, path = name.partition(":")
    for one in FORMATS:
        if path and prefix.lower() == one.prefix:
            return one, one.file_in(user_path(path))
    return next(((one, user_path(name)) for one in FORMATS if one.suffix and name.lower().endswith(one.suffix)), None)


def open_policy(name: str, device: str = "auto") -> object:
    """Opens `PREFIX:FILE`, `FILE.onnx` or `MODULE:NAME`. A function without arguments is asked for the policy."""
    if stored := stored_policy(name):
        return stored[0].load(stored[1], device)
    if ":" not in name and user_path(name).is_dir():
        raise UserError(f"{name} is a folder. Give policy=lerobot:{name} for LeRobot's, or checkpoint={name} for ours.")
    if ":" not in name:
        raise UserError(
            f"policy={name} is none of random, still, teacher, planner, FILE.onnx and MODULE:FUNCTION. A file of "
            f"pickles can run any code, so say that you trust it: policy=sb3:{name} or policy=torch:{name}."
        )
    found = import_name(name)
    is_maker = isinstance(found, type) or (inspect.isfunction(found) and not _needs_arguments(found))
    return cast(Callable[[], object], found)() if is_maker else found


def digest_of_weights(policy: object) -> str | None:
    """The SHA-256 of a policy's parameters. None if it has none that we can reach."""
    module = format_of(policy).weights(policy)
    if module is None:
        return None
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(np.ascontiguousarray(weight.detach().to("cpu", torch.float32)).tobytes())
    return digest.hexdigest()


def _needs_arguments(function: Callable[..., object]) -> bool:
    return any(one.default is one.empty for one in inspect.signature(function).parameters.values())
