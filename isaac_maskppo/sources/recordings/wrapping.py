"""Passes a raw recording through an environment's wrappers, without touching the environment beneath them."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial
from typing import Callable, Mapping, Sequence, cast

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation, each, named, observation_rows, spaces_by_name
from isaac_maskppo.contracts.recording import Column, Store, is_picture
from isaac_maskppo.sources.environments.wrappers import Layer, are_alike, held, is_sb3_vector, is_vector
from isaac_maskppo.sources.recordings.fitting import inputs_in, matched_columns
from isaac_maskppo.utils.arrays import as_observation, stacked
from isaac_maskppo.utils.tree import WHOLE, nested

LIBRARIES = ("gymnasium.", "stable_baselines3.")
MOST_HISTORY = 32  # frames that one observation may depend on
LEAST_VARIANCE = 1e-6
SAMPLES = 16  # frames, whose values show whether a recording is raw
CLEAR = 0.3  # the least leaning that settles that


class Wrappers:
    """An environment's outermost wrappers, as a function of the latest few frames that the first of them takes."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.history = 1  # the frames that it needs
        self._attributes = [held(vars(layer.wrapper)) for layer in layers[:-1]]

    @classmethod
    def tried(cls, layers: Sequence[Layer]) -> Wrappers | None:
        """The wrappers of `layers`, if they alone make the policy's first observation again from the raw one."""
        for wrapper in (layer.wrapper for layer in layers[:-1]):
            methods = ("reset", "step_wait" if is_sb3_vector(wrapper) else "step")
            # A user's own step() might command hardware. Their observation() is reached through the library's.
            if not all(getattr(type(wrapper), name).__module__.startswith(LIBRARIES) for name in methods):
                return None
        found, usual = cls(layers), layers[0].first
        other = each(lambda part: torch.from_numpy(_unlike(part.numpy())), usual)
        # A wrapper that reads more than its observation fails on the stand-in.
        with suppress(AttributeError, LookupError, TypeError, ValueError, UserError):
            if are_alike(found([usual]), layers[-1].first):
                for history in range(1, MOST_HISTORY):
                    if are_alike(found([other, *[usual] * history]), found([usual] * history)):
                        found.history = history
                        return found
        return None

    def __call__(self, frames: Sequence[Observation]) -> Observation:
        """The observation after these raw frames, each a batch of one, of which the first is taken as a reset's."""
        for layer, attributes, output in zip(self.layers, self._attributes, self.layers[1:]):
            frames = _run(layer, attributes, frames, output.space)
        return frames[-1]


def wrappers_for(store: Store, layers: Sequence[Layer]) -> tuple[Wrappers | None, str | None]:
    """The wrappers that a recording has still to pass through, if any, and any doubt about that.

    A recording may hold raw frames, what the policy was given, or something between. Footage is always raw.
    """
    columns = {place: found for place, layer in enumerate(layers) if (found := _columns_for(store, layer))}
    exact = [place for place in columns if not store.is_footage and _is_exact(columns[place], layers[place])]
    if not exact:  # its pictures will be fitted to the rawest layer that can be run
        tried = (Wrappers.tried(layers[place:]) for place in columns if place < len(layers) - 1)
        return next(filter(None, tried), None), None
    place, doubt = exact[0], None
    frames = np.unique(np.linspace(0, (store.episodes or [range(1)])[-1].stop - 1, SAMPLES).astype(int)).tolist()
    while place + 1 in exact:  # the shapes cannot tell
        recorded = {name: np.stack(list(column.read(frames))) for name, column in columns[place].items()}
        leaning = _lean_to_raw(layers[place], layers[place + 1].first, recorded)
        if leaning is not None and abs(leaning) < CLEAR:
            reading = "has not" if leaning > 0 else "has"
            name = type(layers[place].wrapper).__name__
            doubt = f"Its values do not show whether it has been through {name}. It is assumed that it {reading}."
        if leaning is not None and leaning > 0:
            break
        place += 1
    if place == len(layers) - 1:
        return None, doubt
    if wrappers := Wrappers.tried(layers[place:]):
        return wrappers, doubt
    names = " and ".join(type(layer.wrapper).__name__ for layer in layers[place:-1])
    if any("obs_rms" in vars(layer.wrapper) for layer in layers[place:-1]) or not _are_bytes(columns[place]):
        raise UserError(
            f"{store.path} has not been through {names}, which cannot be run without the environment. Save the "
            "observations as the policy gets them, or write your own wrappers as ObservationWrappers."
        )
    return None, f"It has not been through {names}, which cannot be run without the environment."


def _columns_for(store: Store, layer: Layer) -> Mapping[str, Column] | None:
    """The column for each part of the layer's observation, if all have one that fits or can be made to."""
    wanted = inputs_in(layer.space)
    with suppress(UserError):
        columns = matched_columns(store, wanted)
        unlike = {name: one for name, one in columns.items() if one.shape != tuple(wanted[name].shape)}
        if all(wanted[name].camera for name in unlike) and (store.is_footage or _are_bytes(unlike)):
            return columns
    return None


def _is_exact(columns: Mapping[str, Column], layer: Layer) -> bool:
    parts = spaces_by_name(layer.space)
    return all(
        one.shape == parts[name].shape and (one.dtype != np.uint8 or parts[name].dtype == np.uint8)
        for name, one in columns.items()
    )


def _are_bytes(columns: Mapping[str, Column]) -> bool:
    return all(one.dtype == np.uint8 for one in columns.values())


def _lean_to_raw(layer: Layer, output: Observation, recorded: Mapping[str, np.ndarray]) -> float | None:
    """How much likelier it is that `recorded` is what the layer's wrapper takes, than what it gives, such as `output`.

    It is a difference of logarithms, so zero says that they fit alike. None if the wrapper makes no difference.
    """
    statistics = vars(layer.wrapper).get("obs_rms")
    leanings = []
    for name, rows in recorded.items():
        values = rows.astype(np.float32)
        if name not in named(output) or are_alike(named(layer.first)[name], named(output)[name]):
            continue
        running = statistics.get(name) if isinstance(statistics, Mapping) else statistics
        if running is not None and is_picture(values.shape[1:]) and values.min() >= 0:
            return math.inf  # a normalised picture has negative values
        if running is not None and (varies := np.asarray(running.var) > LEAST_VARIANCE).any():
            mean, variance, values = running.mean[varies], running.var[varies], values[:, varies]
            leanings.append(np.nanmean(values**2 - (values - mean) ** 2 / variance - np.log(variance)) / 2)
        else:
            raw, wrapped = (np.nanmean(abs(values - named(one)[name].numpy())) for one in (layer.first, output))
            leanings.append(np.log((wrapped + LEAST_VARIANCE) / (raw + LEAST_VARIANCE)))
    return float(np.mean(leanings)) if leanings else None


class _StandIn:
    """Takes the place of everything beneath a wrapper, and gives it `obs`."""

    obs: object = None

    def __init__(self, wrapper: object, space: spaces.Space) -> None:
        self.observation_space = space
        self.num_envs = getattr(wrapper, "num_envs", 0) if is_vector(wrapper) else 0
        self._is_sb3 = is_sb3_vector(wrapper)

    def show(self, frame: Observation) -> None:
        """Takes a flat batch of one as the observation of every environment."""
        parts = frame if isinstance(frame, Mapping) else {WHOLE: frame}
        copies = {path: part.numpy().repeat(self.num_envs or 1, 0) for path, part in parts.items()}
        rows = copies if self.num_envs else {path: part[0] for path, part in copies.items()}
        self.obs = nested(rows, self.observation_space)

    def reset(self, **unused: object) -> object:
        return self.obs if self._is_sb3 else (self.obs, {})

    def step(self, action: object) -> tuple[object, ...]:
        rewards = np.zeros(self.num_envs or ())
        return self.obs, rewards, rewards > 0, rewards > 0, {}

    def step_wait(self) -> tuple[object, ...]:
        return self.obs, np.zeros(self.num_envs), np.zeros(self.num_envs, bool), [{}] * self.num_envs


def _run(
    layer: Layer, attributes: Mapping[str, object], frames: Sequence[Observation], output: spaces.Space
) -> list[Observation]:
    """What the layer's wrapper gives for each frame, while it has `attributes` in place of its own."""
    wrapper = cast(gymnasium.Env, layer.wrapper)
    beneath, is_sb3 = _StandIn(wrapper, layer.native_space), is_sb3_vector(wrapper)
    step: Callable[[], Sequence[object]]
    step = layer.wrapper.step_wait if is_sb3_vector(layer.wrapper) else partial(wrapper.step, None)
    own = wrapper.__dict__
    wrapper.__dict__ = {**attributes, "venv" if is_sb3 else "env": beneath}
    given: list[Observation] = []
    try:
        for frame in frames:
            beneath.show(frame)
            if is_sb3 and not given:
                obs: object = wrapper.reset()
            else:
                obs, *_ = step() if given else wrapper.reset()
            batch = as_observation(obs if beneath.num_envs else stacked([obs], output), output)
            given.append(observation_rows(batch, [0]))
    finally:
        wrapper.__dict__ = own
    return given


def _unlike(part: np.ndarray) -> np.ndarray:
    """Other values of the same type."""
    if part.dtype == np.uint8:
        return np.random.default_rng(0).integers(0, 256, part.shape, np.uint8)
    return part + 1 if part.dtype.kind == "f" else (part == 0).astype(part.dtype)
