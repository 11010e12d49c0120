"""Stops an environment's wrappers from learning or logging from our episodes, and from scaling their rewards."""

from __future__ import annotations

import collections
import copy
from contextlib import contextmanager
from typing import Iterable, Iterator, Mapping, cast

import numpy as np

from isaac_maskppo.contracts.checks import UNCHANGED, Check, check
from isaac_maskppo.contracts.observation import Camera, Known, cameras_of
from isaac_maskppo.utils.arrays import usable_space

# By name, since Stable-Baselines3 need not be installed, and Gymnasium moves its own between releases.
NORMALISERS = {"VecNormalize", "NormalizeObservation", "NormalizeReward"}
LOGS = {"Monitor", "VecMonitor", "RecordEpisodeStatistics"}
STACKS = {"FrameStack", "FrameStackObservation", "VecFrameStack", "FlattenObservation"}


@contextmanager
def kept_as_they_are(env: object) -> Iterator[None]:
    """Afterwards its normalisers and logs hold what they held before."""
    wrappers = [one for one in _layers_of(env) if _names_of(one) & (NORMALISERS | LOGS)]
    saved = [dict(vars(one)) for one in wrappers]
    try:
        for one in wrappers:
            _hold(vars(one))
        yield
    finally:
        for one, attributes in zip(wrappers, saved):
            vars(one).update(attributes)


def what_is_kept(envs: Iterable[object]) -> Check:
    normalisers = sorted({name for env in envs for one in _layers_of(env) for name in _names_of(one) & NORMALISERS})
    if not normalisers:
        return check(UNCHANGED, "holds", "No wrapper was found that would learn from these episodes.")
    held = f"{' and '.join(normalisers)} learned nothing from these episodes, and scores are not scaled."
    return check(UNCHANGED, "repaired", held)


def known_of(task: object) -> Known:
    """What a task, and the wrappers of its environments, state about its inputs."""
    return Known(
        roles=dict.fromkeys(getattr(task, "fixed_observations", ()), "goal"),
        unstacked=unstacked_cameras(getattr(task, "environments", ())),
        means=getattr(task, "camera_means", {}),
    )


def unstacked_cameras(environments: Iterable[object]) -> dict[str, Camera]:
    """Those of a single frame, if a wrapper of the first environment stacks or flattens them."""
    layers = _layers_of(next(iter(environments), None))
    stack = next((one for one in layers if _names_of(one) & STACKS), None)
    single = None if stack is None else getattr(_inner(stack)[0], "observation_space", None)
    return {} if single is None else {one.name: one for one in cameras_of(usable_space(single)[0])}


def _hold(attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        if isinstance(value, (list, collections.deque, np.ndarray)):
            attributes[name] = copy.copy(value)
    replacements = {"norm_reward": False, "training": False, "results_writer": None}
    attributes.update({name: value for name, value in replacements.items() if name in attributes})
    if "obs_rms" in attributes:
        attributes["obs_rms"] = statistics = copy.deepcopy(attributes["obs_rms"])
        for part in statistics.values() if isinstance(statistics, Mapping) else [statistics]:
            if vars(part)["count"] >= 1:  # a new wrapper has nothing to go by, so its copy may learn
                vars(part)["update"] = _learn_nothing
    if "return_rms" in attributes:  # rewards are divided by the root of its variance and epsilon
        attributes["return_rms"] = statistics = copy.deepcopy(attributes["return_rms"])
        vars(statistics).update(var=1 - cast(float, attributes["epsilon"]), update=_learn_nothing)


def _learn_nothing(batch: object) -> None:
    """In place of a running mean's `update`."""


def _layers_of(env: object) -> Iterator[object]:
    yield env
    for inner in _inner(env):
        yield from _layers_of(inner)


def _inner(env: object) -> list[object]:
    attributes = getattr(env, "__dict__", {})
    found = [attributes[name] for name in ("env", "venv") if attributes.get(name) is not None]
    return found or (attributes["envs"] if isinstance(attributes.get("envs"), list) else [])


def _names_of(one: object) -> set[str]:
    return {kind.__name__ for kind in type(one).__mro__}
