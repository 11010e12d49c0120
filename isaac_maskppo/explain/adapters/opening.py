"""Turns whatever a user calls an environment into a task with as many environments as are wanted."""

from __future__ import annotations

import copy
from typing import Callable, Mapping, Sequence, cast

import gymnasium
from gymnasium.utils.env_checker import data_equivalence

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.importing import import_module, import_name
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.explain.adapters.environments import (
    GymnasiumVector,
    Sb3VecEnv,
    Sb3Vector,
    Segmentation,
    SeparateEnvironments,
)

STEP_LIMIT = 10_000  # for an environment that would never end


def make_env(name: str, kwargs: Mapping[str, object] | None = None, wrappers: Sequence[str] = ()) -> gymnasium.Env:
    module, _, name = name.rpartition(":")
    if module or name.startswith("ALE/") or "NoFrameskip" in name:
        import_module(module or "ale_py")
    try:
        env = cast(Callable[..., gymnasium.Env], gymnasium.make)(name, **(kwargs or {}))
        for wrapper in wrappers:
            env = cast(Callable[[gymnasium.Env], gymnasium.Env], import_name(wrapper))(env)
    except gymnasium.error.UnregisteredEnv as error:
        raise UserError(f"{error} If a module registers it, write the id as MODULE:{name}.") from None
    except (gymnasium.error.Error, TypeError, AssertionError, ImportError) as error:
        raise UserError(f"Cannot make {name}: {' '.join(str(error).split())}") from None
    return env


def open_task(env: object, num_envs: int, step_limit: int | None, segmentation: Segmentation | None) -> Task:
    """A vector environment, or a task of ours, has its own number of environments."""
    terms = 0, step_limit or STEP_LIMIT, segmentation
    if isinstance(env, Task):
        if segmentation is not None:
            raise UserError("segmentation is for Gymnasium environments. A task gives its own, by segment().")
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        return GymnasiumVector(env, *terms)
    if hasattr(env, "step_wait") and hasattr(env, "env_is_wrapped"):
        return Sb3Vector(cast(Sb3VecEnv, env), *terms)
    if isinstance(env, gymnasium.Env):
        return SeparateEnvironments([env, *_copies(env, num_envs - 1)], *terms, borrowed=1)
    if isinstance(env, str):
        return SeparateEnvironments([make_env(env) for _ in range(num_envs)], *terms)
    if callable(env) and isinstance(first := env(), gymnasium.Env):
        return SeparateEnvironments([first, *(env() for _ in range(num_envs - 1))], *terms)
    raise UserError(
        f"A {type(env).__name__} is not an environment. Give a Gymnasium id, environment or vector environment, a "
        "function that makes one, or a recording's path."
    )


def _copies(env: gymnasium.Env, count: int) -> list[gymnasium.Env]:
    """None, if a copy would not be the same environment. Some are built afresh from their first arguments."""
    if not count:
        return []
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
