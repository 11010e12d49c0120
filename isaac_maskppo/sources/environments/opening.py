"""Turns whatever a user calls an environment into a task with as many environments as are wanted."""

from __future__ import annotations

import copy
from typing import Callable, Mapping, NamedTuple, Optional, Sequence, Union, cast

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.task import Budget, Task
from isaac_maskppo.sources.environments.isaac_lab import IsaacLabVector, is_isaac_lab, is_isaac_lab_id, make_isaac_lab
from isaac_maskppo.sources.environments.task import Segmentation, SeparateEnvironments
from isaac_maskppo.sources.environments.vector import GymnasiumVector, Sb3VecEnv, Sb3Vector
from isaac_maskppo.utils.importing import import_module, import_name

STEP_LIMIT = 10_000  # for an environment that would never end
Wrapper = Union[str, Mapping[str, object]]  # MODULE:NAME, or that as the `_target_` among its arguments


class TaskFactory(NamedTuple):
    """A task that is not built yet, such as one of a command's settings, or a recording."""

    name: str
    budget: Budget
    build: Callable[[int, Optional[int]], Task]  # given the number of environments, and the most steps of an episode


def name_of(env: object) -> str:
    """For pages, of anything that `open_task` takes."""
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
    """YAML has no tuples, and Gymnasium's wrappers insist on one for a shape."""
    if "_target_" not in wrapper:
        raise UserError(f"The wrapper {dict(wrapper)} names no class. Write {{_target_: MODULE:NAME, KEY: VALUE}}.")
    arguments = {key: tuple(one) if key == "shape" and isinstance(one, list) else one for key, one in wrapper.items()}
    return cast(Callable[..., gymnasium.Env], import_name(str(arguments.pop("_target_"))))(env, **arguments)


def open_task(env: object, num_envs: int, step_limit: int | None, segmentation: Segmentation | None) -> Task:
    """`env` as a task of `num_envs` environments, whose episodes end after `step_limit` steps at most.

    A vector environment, or a task of ours, has its own number of environments. A new kind is one more case here.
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
    if hasattr(env, "step_wait") and hasattr(env, "env_is_wrapped"):
        return Sb3Vector(cast(Sb3VecEnv, env), *terms)
    if is_isaac_lab(env):
        return IsaacLabVector(cast(gymnasium.Env, env), *terms)
    if isinstance(env, str) and is_isaac_lab_id(env):
        return IsaacLabVector(make_isaac_lab(env, num_envs), *terms, owned=True)
    if isinstance(env, gymnasium.Env):
        copies = _copies(env, num_envs) if num_envs > 1 else []  # so that a curriculum in the original stays as it is
        return SeparateEnvironments(copies or [env], *terms, borrowed=0 if copies else 1)
    if isinstance(env, str):
        return SeparateEnvironments([make_env(env) for _ in range(num_envs)], *terms)
    if callable(env) and isinstance(first := env(), gymnasium.Env):
        if is_isaac_lab(first):
            return IsaacLabVector(first, *terms, owned=True)
        return SeparateEnvironments([first, *(env() for _ in range(num_envs - 1))], *terms)
    raise UserError(
        f"A {type(env).__name__} is not an environment. Give a Gymnasium id, environment or vector environment, a "
        "function that makes one, or a recording's path."
    )


def _copies(env: gymnasium.Env, count: int) -> list[gymnasium.Env]:
    """None, if a copy would not be the same environment. Some are built afresh from their first arguments."""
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
