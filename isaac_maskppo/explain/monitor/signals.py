"""What a monitor knows of each step. It is all read from the one pass that gives the policy's action."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Callable, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent, Chunked, PolicyOutput, Response, steps_into_chunk
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, count_of
from isaac_maskppo.policies.foreign_agent import Call, ForeignAgent

WIDTH = 64  # of every signal. A wider one is projected at random, which keeps its distances
FEATURE_CELLS, SAMPLES = 3, 32  # along a side of a feature map, and of a picture that a thumbnail is made from
FEATURES, VALUE, PLANS, VIEW = "features", "low value", "disagreement between plans", "view from "
LEVELS = (VALUE, PLANS)  # single numbers, of which more is worse. The other signals are compared by distance


class Tap(NamedTuple):
    """A place in a network: what goes into a layer, or what comes out."""

    layer: nn.Module
    is_output: bool

    def hook(self, keep: Callable[[Tensor], None]) -> torch.utils.hooks.RemovableHandle:
        if self.is_output:
            return self.layer.register_forward_hook(lambda _, given, one: keep(one) if torch.is_tensor(one) else None)
        return self.layer.register_forward_pre_hook(
            lambda _, given: keep(given[0]) if given and torch.is_tensor(given[0]) else None
        )


def find_taps(agent: Agent, example: Observation) -> dict[str, Tap]:
    """Finds the last feature map, and the hidden layers behind the action and the value. A black box has none."""
    network = getattr(agent, "module", getattr(agent, "network", None))
    layers = network.modules() if isinstance(network, nn.Module) else ()
    taps = [Tap(one, end) for one in layers if not isinstance(one, torch.jit.ScriptModule) for end in (False, True)]
    passed: list[tuple[Tap, torch.Size]] = []

    def note(tap: Tap, tensor: Tensor) -> None:
        if tensor.is_floating_point() and tensor.dim() > 1:
            passed.append((tap, tensor.shape))

    with ExitStack() as hooks:
        for tap in taps:
            hooks.enter_context(tap.hook(partial(note, tap)))
        response = agent.respond(example, None)
    rows = 1 if getattr(agent, "row_by_row", False) else count_of(example)
    passed = [(tap, shape) for tap, shape in passed if shape[0] % rows == 0 or shape[:-1].numel() == rows]
    maps = [tap for tap, shape in passed if len(shape) == 4 and min(shape[1:]) > 1]
    linear = [(tap, shape[-1]) for tap, shape in passed if isinstance(tap.layer, nn.Linear) and tap.is_output]
    valuing = [Tap(tap.layer, False) for tap, width in linear if width == 1 and response.value is not None]
    others = [(Tap(tap.layer, False), width) for tap, width in linear if Tap(tap.layer, False) not in valuing[-1:]]
    acting = [tap for tap, width in others if width == response.scores.shape[1]] or [tap for tap, _ in others]
    found = {FEATURES: maps, "policy's hidden layer": acting, "value's hidden layer": valuing}
    return {name: candidates[-1] for name, candidates in found.items() if candidates}


class SignalReader:
    """Plays an agent, and keeps each environment's latest `signals` (N, len(names), WIDTH) and their `steps` (N,)."""

    steps: np.ndarray  # empty before the first step
    _state: Memory | None
    _plans: Tensor | None  # (N, T, A): a chunked policy's latest

    def __init__(self, agent: Agent, cameras: Sequence[Camera], example: Observation) -> None:
        self.cameras = cameras
        self._agent = agent
        self._taps = find_taps(agent, example)
        self._plays = agent.plays if isinstance(agent, Chunked) else 1
        self._tapped: dict[str, list[Tensor]] = defaultdict(list)
        if isinstance(agent, Chunked) and isinstance(agent, ForeignAgent):
            self._agent = copy.copy(agent)
            self._agent.call = partial(self._plan, agent.call)
        self.names: list[str] = []
        self.reset()
        self.act(example)
        self.reset()

    @torch.no_grad()
    def act(self, obs: Observation) -> PolicyOutput:
        count = count_of(obs)
        if len(self.steps) not in (0, count):
            raise UserError(f"The monitor follows {len(self.steps)} environments, not {count}. Call reset() first.")
        steps = self.steps + 1 if len(self.steps) else np.zeros(count, int)
        is_chunked = self._plays > 1
        looking = steps_into_chunk(self._agent, self._state, count).numpy() == 0 if is_chunked else np.ones(count, bool)
        self._tapped.clear()
        with ExitStack() as hooks:
            for name, tap in self._taps.items():
                hooks.enter_context(tap.hook(self._tapped[name].append))
            response = self._agent.respond(obs, self._state)
        outside = {"action": response.scores}
        if response.value is not None:
            outside[VALUE] = -response.value
        views = {VIEW + camera.name: _thumbnail(camera, obs) for camera in self.cameras}
        if views and (is_chunked or FEATURES not in self._taps):  # in the place of features
            outside["picture"] = torch.cat(list(views.values()), 1)
        outside.update(views)  # which come last
        inside = self._inside(response, looking, steps) if looking.any() else {}
        self.names = self.names or [*inside, *outside]
        if not len(self.steps):
            self.signals = np.zeros((count, len(self.names), WIDTH), np.float32)
        for place, name in enumerate(self.names):  # between two plans, what was read inside the network stands
            if name in outside:
                _write(self.signals[:, place], slice(None), outside[name])
            elif name in inside:
                _write(self.signals[:, place], looking, inside[name])
        self._state, self.steps = response.state, steps
        return PolicyOutput(response.action, response.value)

    def reset(self, done: Tensor | None = None) -> None:
        if done is None:
            self._state = self._plans = None
            self.steps = np.zeros(0, int)
        elif len(self.steps) and done.any():
            self.steps = np.where(done.cpu().numpy(), -1, self.steps)
            going_on = done.logical_not()
            parts = self._state or ()
            self._state = tuple(one * going_on.to(one.device).view(-1, *[1] * (one.dim() - 1)) for one in parts) or None

    def _plan(self, call: Call, obs: Observation, state: Memory | None) -> Response:
        response = call(obs, state)
        self._tapped[PLANS].append(response.scores.unflatten(1, (response.action.shape[1], -1)).cpu())
        return response

    def _inside(self, response: Response, looking: np.ndarray, steps: np.ndarray) -> dict[str, Tensor]:
        """The signals from within the network, for the rows that were `looking` at this step."""
        found, rows = {}, int(looking.sum())
        masks = [one.policy for one in response.masks.values() if one.policy is not None]
        for name, calls in self._tapped.items():
            if not calls:
                continue
            if name == PLANS:
                found[name] = self._disagreement(calls[0], torch.from_numpy(looking), torch.from_numpy(steps))
            elif name == FEATURES and masks and calls[-1].shape[3] == sum(mask.shape[2] for mask in masks):
                found.update(_under(masks, calls[-1]))
            else:
                pool = partial(nn.functional.adaptive_avg_pool2d, output_size=FEATURE_CELLS)
                vectors = [pool(one).flatten(1) if name == FEATURES else one.flatten(0, -2) for one in calls]
                vectors = [torch.cat(vectors)] if getattr(self._agent, "row_by_row", False) else vectors
                # A layer may run for several cameras, frames or tokens of a row.
                found[name] = torch.cat([one.reshape(rows, -1, one.shape[1]) for one in vectors], 1).mean(1)
        return found

    def _disagreement(self, plans: Tensor, looking: Tensor, steps: Tensor) -> Tensor:
        """How far new `plans` (rows, T, A) are from the last, where the two overlap or else where they meet."""
        if self._plans is None:
            self._plans = plans.new_zeros(len(looking), *plans.shape[1:])
        overlap = max(1, plans.shape[1] - self._plays)
        gaps = (plans[:, :overlap] - self._plans[looking, -overlap:]).square().mean((1, 2)).sqrt()
        self._plans[looking] = plans
        return gaps * (steps[looking] > 0)


def _under(masks: Sequence[Tensor], features: Tensor) -> Mapping[str, Tensor]:
    """The mean of `features` (N, C, h, w) under each camera's mask, and the mask's centre, spread and weight."""
    means, places = [], []
    for mask, own in zip(masks, features.split([mask.shape[2] for mask in masks], 3)):
        cells = own[:, :, : mask.shape[1]].flatten(2).float()
        weights = mask.flatten(1).float()
        sums = (weights @ _powers(mask.shape[1], mask.shape[2], mask.device)).cpu().numpy()
        total = sums[:, :1] + 1e-6
        centre = sums[:, 1:3] / total
        spread = sums[:, 3:] / total - centre[:, [0, 1, 0]] * centre[:, [0, 1, 1]]
        means.append((cells @ weights[:, :, None]).cpu().numpy()[:, :, 0] / total)
        places += [centre, spread, np.log(total)]
    parts = {"features under the mask": means, "place of the mask": places}
    return {name: torch.from_numpy(np.concatenate(arrays, 1)) for name, arrays in parts.items()}


@lru_cache(maxsize=None)
def _powers(height: int, width: int, device: torch.device) -> Tensor:
    """(cells, 6): 1, y, x, y², x² and xy, with x and y from -1 to 1."""
    y, x = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).T
    return torch.stack([torch.ones_like(x), y, x, y * y, x * x, x * y], 1).to(device)


def _thumbnail(camera: Camera, obs: Observation) -> Tensor:
    """(N, WIDTH) at most: the layout of the newest frame whatever its brightness, and the log of its contrast."""
    down, across = (max(1, side // SAMPLES) for side in camera.size)
    frames = camera.read(obs)[:, -camera.depth :, ::down, ::across].float().nan_to_num(0, 0, 0)
    cells = nn.functional.adaptive_avg_pool2d(frames, math.isqrt((WIDTH - 1) // camera.depth)).flatten(1)
    deviation, mean = torch.std_mean(cells, 1, keepdim=True)
    deviation += 1e-3
    return torch.cat([(cells - mean) / deviation, 2 * deviation.log()], 1)


def _write(signals: np.ndarray, rows: np.ndarray | slice, values: Tensor) -> None:
    vectors = values.float().cpu().numpy().reshape(len(values), -1)
    if vectors.shape[1] > WIDTH:
        vectors = vectors @ _projection(vectors.shape[1])
    signals[rows, : vectors.shape[1]] = vectors


@lru_cache(maxsize=None)
def _projection(width: int) -> np.ndarray:
    """Saved monitors rely on it: NumPy promises that this generator's numbers never change."""
    return np.random.RandomState(0).standard_normal((width, WIDTH)).astype(np.float32)
