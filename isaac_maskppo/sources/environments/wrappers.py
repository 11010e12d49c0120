"""A user's wrappers: holds their statistics still, finds those that change the observation, and reaches beneath."""

from __future__ import annotations

import collections
import copy
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Callable, Iterable, Iterator, Mapping, NamedTuple, Protocol, Sequence, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from torch import Tensor

from isaac_maskppo.contracts.checks import UNCHANGED, Check, check
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import (
    Camera,
    Observation,
    cameras_of,
    count_of,
    each,
    named,
    observation_rows,
)
from isaac_maskppo.utils.arrays import Arrays, as_observation, stacked, usable_space, without_tensors
from isaac_maskppo.utils.tree import WHOLE, part_at, with_parts
from isaac_maskppo.vision.disturbances import CameraChange, looks_of

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv
    from typing_extensions import TypeGuard

# By name, since Stable-Baselines3 need not be installed, and Gymnasium moves its own between releases.
NORMALISERS = {"VecNormalize", "NormalizeObservation", "NormalizeReward"}
LOGS = {"Monitor", "VecMonitor", "RecordEpisodeStatistics"}
STACKS = {"FrameStack", "FrameStackObservation", "VecFrameStack", "FlattenObservation"}
TRANSFORMS = {"ObservationWrapper", "VectorObservationWrapper", "VecNormalize"}
GAME_OVER = "was_real_done"  # of an `EpisodicLifeEnv`


class Layer(NamedTuple):
    """The first environment's observation on its way to the policy, and the wrapper that changes it next."""

    wrapper: object  # None where the policy is next
    native_space: spaces.Space  # of one environment
    first: Observation  # at a reset: flat, and a batch of one

    @property
    def space(self) -> spaces.Space:
        """The flat space of `first`."""
        return usable_space(self.native_space)[0]


class Normaliser(Protocol):
    """Stable-Baselines3's `VecNormalize`."""

    observation_space: spaces.Space

    def normalize_obs(self, obs: Arrays) -> Arrays: ...


def layers_around(normaliser: Normaliser) -> list[Layer]:
    """The layers before and after a normaliser, found without touching its environment."""
    before, after = _space_of(_inner(normaliser)[0]), normaliser.observation_space
    raw = cast(Arrays, create_empty_array(before, 1, np.ones))
    scaled = as_observation(normaliser.normalize_obs(raw), after)
    return [Layer(normaliser, before, as_observation(raw, before)), Layer(None, after, scaled)]


def normalises(envs: Iterable[object]) -> bool:
    """Whether a wrapper of theirs scales observations by running statistics."""
    return any("obs_rms" in getattr(one, "__dict__", ()) for chain in _chains(envs) for one in chain)


@contextmanager
def kept_as_they_are(*envs: object) -> Iterator[None]:
    """Afterwards their normalisers and logs hold what they held before."""
    wrappers = {id(one): one for chain in _chains(envs) for one in chain if _names_of(one) & (NORMALISERS | LOGS)}
    # A log's `needs_reset` follows the environment beneath it, which has really moved on.
    saved = [{name: part for name, part in vars(one).items() if name != "needs_reset"} for one in wrappers.values()]
    try:
        for one in wrappers.values():
            vars(one).update(held(vars(one)))
        yield
    finally:
        for one, attributes in zip(wrappers.values(), saved):
            vars(one).update(attributes)


def end_games(envs: Iterable[object]) -> None:
    """Makes their next reset begin a new game. Where a life is an episode, it would ignore its seed and play on."""
    for chain in _chains(envs):
        for one in (one for one in chain if "EpisodicLifeEnv" in _names_of(one)):
            vars(one)[GAME_OVER] = True
        if "SubprocVecEnv" in _names_of(chain[-1]):
            from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

            if any((remote := cast("VecEnv", chain[-1])).env_is_wrapped(EpisodicLifeEnv)):
                remote.env_method("set_wrapper_attr", GAME_OVER, True)


def held(attributes: Mapping[str, object]) -> dict[str, object]:
    """A wrapper's attributes, with buffers of their own, and with statistics that learn nothing and scale no reward."""
    found = {name: _own_buffers(value) for name, value in attributes.items()}
    replacements = {"norm_reward": False, "training": False, "results_writer": None}
    found.update({name: value for name, value in replacements.items() if name in found})
    if "obs_rms" in found:
        found["obs_rms"] = statistics = copy.deepcopy(found["obs_rms"])
        for part in statistics.values() if isinstance(statistics, Mapping) else [statistics]:
            if vars(part)["count"] >= 1:  # a new wrapper has nothing to go by, so its copy may learn
                vars(part)["update"] = _learn_nothing
    if "return_rms" in found:  # rewards are divided by the root of its variance and epsilon
        found["return_rms"] = statistics = copy.deepcopy(found["return_rms"])
        vars(statistics).update(var=1 - cast(float, found["epsilon"]), update=_learn_nothing)
    return found


def what_is_kept(envs: Iterable[object]) -> Check:
    """Reports which normalisers were held still."""
    normalisers = sorted({name for chain in _chains(envs) for one in chain for name in _names_of(one) & NORMALISERS})
    if not normalisers:
        return check(UNCHANGED, "holds", "No wrapper was found that would learn from these episodes.")
    detail = f"{' and '.join(normalisers)} learned nothing from these episodes, and scores are not scaled."
    return check(UNCHANGED, "repaired", detail)


def unstacked_cameras(environments: Iterable[object]) -> dict[str, Camera]:
    """The cameras of a single frame, if a wrapper of the first environment stacks or flattens them."""
    stack = next((one for one in next(_chains(environments), ()) if _names_of(one) & STACKS), None)
    single = None if stack is None else getattr(_inner(stack)[0], "observation_space", None)
    return {} if single is None else {one.name: one for one in cameras_of(usable_space(single)[0])}


def layers_during(reset: Callable[[], Observation], environments: Sequence[object], space: spaces.Space) -> list[Layer]:
    """Calls `reset`, and finds each form that the observation takes meanwhile, from the rawest to the policy's."""
    chain = next(_chains(environments))
    given: dict[int, Observation] = {}
    calls = collections.Counter({0: 1})

    def note(place: int, obs: object, is_reset: bool) -> object:
        calls[place] += 1
        with suppress(UserError, ValueError):  # an inner layer need not keep to its space
            given[place] = each(torch.clone, observation_rows(_batch_from(chain[place], obs), [0]))
        return obs

    with ExitStack() as stack:
        for place, env in enumerate(chain):
            is_single = isinstance(env, gymnasium.Env) and not hasattr(env.unwrapped, "num_envs")  # unlike Isaac Lab's
            if place and (is_single or is_vector(env)):
                stack.enter_context(_intercepted(env, partial(note, place)))
        above = observation_rows(reset(), [0])
    layers = [Layer(None, space, above)]
    for place in sorted(given):
        # One that takes several frames for each that it gives, as a frame skip does, still gives a raw picture.
        skips_frames = calls[place] > calls[place - 1] > 0 and _space_of(chain[place]) == _space_of(chain[place - 1])
        if _names_of(chain[place - 1]) & TRANSFORMS or not (skips_frames or are_alike(given[place], above)):
            layers.append(Layer(chain[place - 1], _space_of(chain[place]), given[place]))
        above = given[place]
    return layers[::-1]


@dataclass(frozen=True)
class Tap:
    """Changes what the wrapper of `layer` is given, in every environment. Calling it gives the context for that."""

    environments: Sequence[object]
    layer: Layer
    change: CameraChange
    rows: Sequence[bool] | None = None  # the environments to change. None: all

    @contextmanager
    def __call__(self) -> Iterator[None]:
        chains = list(_chains(self.environments))
        kind = type(self.layer.wrapper)
        place = [id(one) for one in reversed(chains[0]) if type(one) is kind].index(id(self.layer.wrapper))
        with ExitStack() as stack:
            for row, chain in enumerate(chains):  # which may differ, as when only the first records a video
                wrapper = [one for one in reversed(chain) if type(one) is kind][place]
                env = chain[[id(one) for one in chain].index(id(wrapper)) + 1]
                if not is_vector(env):
                    stack.enter_context(_intercepted(env, self._changing(env, slice(row, row + 1))))
                elif row == 0:
                    stack.enter_context(_intercepted(env, self._changing(env, slice(None))))
            yield

    def _changing(self, env: object, rows: slice) -> Callable[[object, bool], object]:
        episodes = 0

        def handle(obs: object, is_reset: bool) -> object:
            nonlocal episodes
            episodes += is_reset
            raw = _batch_from(env, obs)
            usual = named(raw)
            changed = named(self.change(raw, looks_of((rows.start or 0) + torch.arange(count_of(raw)), episodes)))
            parts = {}
            for name in (name for name in usual if changed[name] is not usual[name]):
                batch = changed[name]
                if self.rows is not None:
                    choices = zip(self.rows[rows], batch, usual[name])
                    batch = torch.stack([new if is_chosen else old for is_chosen, new, old in choices])
                path = name if isinstance(raw, Mapping) else WHOLE
                parts[path] = _in_place_of(part_at(obs, path), batch if is_vector(env) else batch[0])
            return with_parts(obs, parts)

        return handle


def is_vector(env: object) -> bool:
    """Whether it is a vector environment of Gymnasium's or Stable-Baselines3's."""
    return isinstance(env, gymnasium.vector.VectorEnv) or is_sb3_vector(env)


def is_sb3_vector(env: object) -> TypeGuard[VecEnv]:
    """Whether it is a `VecEnv`. It needs no import to tell."""
    return hasattr(env, "step_wait") and hasattr(env, "env_is_wrapped")


def are_alike(one: Observation, other: Observation) -> bool:
    """Whether two observations have the same parts, with the same values but for rounding."""
    return named(one).keys() == named(other).keys() and all(
        part.shape == named(other)[name].shape
        and torch.allclose(part.cpu().float(), named(other)[name].cpu().float(), atol=1e-5, equal_nan=True)
        for name, part in named(one).items()
    )


@contextmanager
def _intercepted(env: object, handle: Callable[[object, bool], object]) -> Iterator[None]:
    """Passes each observation that `env` gives through `handle`, which is also told whether it comes from a reset."""

    def intercept(name: str, method: Callable[..., object], *args: object, **kwargs: object) -> object:
        answer = method(*args, **kwargs)  # Gymnasium warns of a reset whose keywords have another name
        if name == "reset" and is_sb3_vector(env):
            return handle(answer, True)
        obs, *rest = cast(Sequence[object], answer)
        return (handle(obs, name == "reset"), *rest)

    names = "reset", "step_wait" if is_sb3_vector(env) else "step"
    own = {name: vars(env)[name] for name in names if name in vars(env)}
    vars(env).update({name: partial(intercept, name, getattr(env, name)) for name in names})
    try:
        yield
    finally:
        for name in names:
            del vars(env)[name]
        vars(env).update(own)


def _space_of(env: object) -> spaces.Space:
    is_batched = isinstance(env, gymnasium.vector.VectorEnv)
    return getattr(env, "single_observation_space" if is_batched else "observation_space")


def _batch_from(env: object, obs: object) -> Observation:
    """What `env` gave, as a flat batch."""
    space = usable_space(_space_of(env))[0]
    return as_observation(obs if is_vector(env) else stacked([without_tensors(obs)], space), space)


def _in_place_of(original: object, changed: Tensor) -> object:
    if isinstance(original, Tensor):
        return changed.to(original)
    return np.ascontiguousarray(changed.numpy(), np.asarray(original).dtype)


def _own_buffers(value: object) -> object:
    if type(value) is dict:
        return {key: _own_buffers(part) for key, part in value.items()}
    if type(value).__name__ == "StackedObservations":
        return copy.deepcopy(value)
    return copy.copy(value) if isinstance(value, (list, collections.deque, np.ndarray)) else value


def _learn_nothing(batch: object) -> None:
    """In place of a running mean's `update`."""


def _chains(envs: Iterable[object]) -> Iterator[list[object]]:
    """For each single environment: its wrappers from the outermost, and then itself."""
    for env in envs:
        for chain in list(_chains(_inner(env))) or [[]]:
            yield [env, *chain]


def _inner(env: object) -> list[object]:
    attributes = getattr(env, "__dict__", {})
    found = [attributes[name] for name in ("env", "venv") if attributes.get(name) is not None]
    return found or (attributes["envs"] if isinstance(attributes.get("envs"), list) else [])


def _names_of(one: object) -> set[str]:
    return {kind.__name__ for kind in type(one).__mro__}
