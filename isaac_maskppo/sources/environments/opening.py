"""Turns whatever a user calls an environment into a task with as many environments as are wanted."""

from __future__ import annotations

import copy
import gc
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Optional, Sequence, Union, cast

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.task import Branchable, Budget, Numbered, Task
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector, is_isaac_lab, is_isaac_lab_id, make_isaac_lab
from isaac_maskppo.sources.environments.isaac_lab_runs import trained_settings
from isaac_maskppo.sources.environments.task import EnvironmentTask, Segmentation, SeparateEnvironments
from isaac_maskppo.sources.environments.vectors import GymnasiumVector, Sb3Vector
from isaac_maskppo.sources.environments.wrappers import is_sb3_vector
from isaac_maskppo.utils.importing import import_module, import_name

STEP_LIMIT = 10_000  # for an environment that would never end
Wrapper = Union[str, Mapping[str, object]]  # MODULE:NAME, or that as the `_target_` among its arguments


class TaskFactory(NamedTuple):
    """A task that is not built yet, such as one of a command's settings."""

    name: str
    budget: Budget
    build: Callable[[int, Optional[int]], Task]  # given the number of environments, and the most steps of an episode


def name_of(env: object) -> str:
    """A name for a page, of anything that `open_task` takes."""
    if isinstance(env, TaskFactory):
        return env.name
    if isinstance(env, Task) and (section := getattr(env, "cfg", None)):
        return section["name"]
    if is_isaac_lab(env):
        env = cast(gymnasium.Env, env).unwrapped
    own_name = getattr(env, "__name__", type(env).__name__)  # a class or a function has one of its own
    return env if isinstance(env, str) else getattr(getattr(env, "spec", None), "id", own_name)


def make_env(name: str, kwargs: Mapping[str, object] | None = None, wrappers: Sequence[Wrapper] = ()) -> gymnasium.Env:
    """Makes the id `name`, or `MODULE:ID`, with `kwargs`, inside `wrappers`."""
    if is_isaac_lab_id(name):
        raise UserError(f"{name} is Isaac Lab's, and batched. Inspect it with task=IsaacLab task.id={name}.")
    module, _, name = name.rpartition(":")
    if module or name.startswith("ALE/") or "NoFrameskip" in name:
        import_module(module or "ale_py")
    try:
        env = cast(Callable[..., gymnasium.Env], gymnasium.make)(name, **(kwargs or {}))
        for wrapper in wrappers:
            env = _wrapped(env, {"_target_": wrapper} if isinstance(wrapper, str) else wrapper)
    except gymnasium.error.UnregisteredEnv as error:
        raise UserError(f"{error} If a module registers it, write the id as MODULE:{name}.") from None
    except (gymnasium.error.Error, TypeError, ValueError, AssertionError, ImportError) as error:
        raise UserError(f"Cannot make {name}: {' '.join(str(error).split())}") from None
    return env


def _wrapped(env: gymnasium.Env, wrapper: Mapping[str, object]) -> gymnasium.Env:
    """Wraps `env` in the class `_target_`. A shape becomes a tuple, which YAML lacks and Gymnasium insists on."""
    if "_target_" not in wrapper:
        raise UserError(f"The wrapper {dict(wrapper)} names no class. Write {{_target_: MODULE:NAME, KEY: VALUE}}.")
    arguments = {key: tuple(one) if key == "shape" and isinstance(one, list) else one for key, one in wrapper.items()}
    return cast(Callable[..., gymnasium.Env], import_name(str(arguments.pop("_target_"))))(env, **arguments)


def open_task(
    env: object,
    num_envs: int,
    step_limit: int | None,
    segmentation: Segmentation | None,
    may_copy: bool = False,
    policy_file: Path | None = None,
) -> Task:
    """Opens `env` as a task of up to `num_envs` environments, whose episodes end after `step_limit` steps at most.

    An id or a function gives as many as are wanted. An environment object may drive hardware, so it is played alone
    and never closed, unless `may_copy` says that the user asked for more. A vector environment or a task has its own
    number of environments. An Isaac Lab id gets the settings of the run that `policy_file` is from.
    """
    if isinstance(env, TaskFactory):
        return env.build(num_envs, step_limit)
    terms = 0, step_limit or STEP_LIMIT, segmentation
    if isinstance(env, Task):
        if segmentation is not None:
            raise UserError("segmentation is for Gymnasium environments. A task gives its own, by segment().")
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        return GymnasiumVector(env, *terms)
    if is_sb3_vector(env):
        return Sb3Vector(env, *terms)
    if is_isaac_lab(env):
        return IsaacLabVector(cast(gymnasium.Env, env), *terms)
    if isinstance(env, str) and is_isaac_lab_id(env):
        trained = trained_settings(policy_file, env)
        return IsaacLabVector(make_isaac_lab(env, num_envs, trained=trained), *terms, owned=True)
    if isinstance(env, gymnasium.Env):
        copies = _copies(env, num_envs) if may_copy and num_envs > 1 else []
        return SeparateEnvironments(copies or [env], *terms, borrowed=not copies)
    if isinstance(env, str):
        return SeparateEnvironments([make_env(env) for _ in range(num_envs)], *terms)
    if callable(env) and (made := _made_by(env, num_envs)):
        envs, borrowed = made
        if is_isaac_lab(envs[0]):
            return IsaacLabVector(envs[0], *terms, owned=not borrowed)
        return SeparateEnvironments(envs, *terms, borrowed=borrowed)
    raise UserError(
        f"A {type(env).__name__} is not an environment. Give a Gymnasium id, environment or vector environment, a "
        "function that makes one, or a recording's path."
    )


def may_be_hardware(env: object, task: object) -> bool:
    """Whether `task`, opened from `env`, plays an object of the user's that is not known to be a simulator."""
    if isinstance(task, EnvironmentTask) and task is not env:
        return task.borrowed
    return task is env and not isinstance(task, (Branchable, Numbered))


def _made_by(function: Callable[[], object], count: int) -> tuple[list[gymnasium.Env], bool] | None:
    """Calls `function` for up to `count` environments, and says whether they are borrowed. None if it makes none.

    A function such as `lambda: robot`, or `lambda: Wrapper(robot)`, only hands over an object that the user holds.
    That is played alone, and is not ours to close.
    """
    existing = [one for one in gc.get_objects() if issubclass(type(one), gymnasium.Env)]
    envs: list[gymnasium.Env] = []
    while len(envs) < count and not (envs and is_isaac_lab(envs[0])):  # Isaac Lab's are batched
        env = function()
        if not isinstance(env, gymnasium.Env):
            return None
        if any(env.unwrapped is one for one in existing) or (not envs and _is_frozen(env.unwrapped)):
            return envs or [env], True
        envs.append(env)
        existing.append(env.unwrapped)
    return envs, False


def _is_frozen(thing: object) -> bool:
    """Whether `gc.freeze()` hides it from the collector, as control loops do to their objects to avoid pauses."""
    # Asking `gc.get_freeze_count()` first would be slower, since it walks every frozen object.
    return not any(one is thing for one in gc.get_objects())


def _copies(env: gymnasium.Env, count: int) -> list[gymnasium.Env]:
    """Makes `count` deep copies of `env`, or none if a copy would not be the same environment."""
    try:
        first = copy.deepcopy(env)
        if data_equivalence(first.reset(seed=0)[0], env.reset(seed=0)[0]):
            return [first, *(copy.deepcopy(first) for _ in range(count - 1))]
        reason = "a copy starts differently from the same seed"
    except Exception as error:  # whatever it holds that cannot be copied decides which
        reason = str(error)[:100]
    warn(
        f"Playing one episode at a time, as the environment cannot be copied ({reason}). An id or a function is faster."
    )
    return []
