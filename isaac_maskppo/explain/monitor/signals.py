"""What a monitor knows of each step. It is all read from the one pass that gives the policy's action."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Callable, Mapping, NamedTuple, Sequence, Union

import numpy as np
import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent, Chunked, PolicyOutput, Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, count_of, named
from isaac_maskppo.policies.foreign_agent import Call, ForeignAgent

WIDTH = 64  # of every signal. A wider one is projected at random, which keeps its distances
FEATURE_CELLS, SAMPLES = 3, 8  # along a side: the cells of a feature map, and the pixels read in a thumbnail's cell
FEATURES, VALUE, PLANS, VIEW = "features", "low value", "disagreement between plans", "view from "
LEAST_GAP = 0.01  # between plans, in the scaled units that the network gives
JUMP = "jump in the "  # and then the name of a view
LEVELS = (VALUE, PLANS)  # single numbers, of which more is worse. The other signals are compared by distance
Rows = Union[np.ndarray, slice]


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
    fed: dict[Tap, Tensor] = {}  # what each linear layer was last given

    def note(tap: Tap, tensor: Tensor) -> None:
        if tensor.is_floating_point() and tensor.dim() > 1:
            passed.append((tap, tensor.shape))
            fed.update({tap: tensor} if isinstance(tap.layer, nn.Linear) and not tap.is_output else {})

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
    if acting and valuing and fed.get(acting[-1]) is fed.get(valuing[-1]):  # the two heads share one hidden layer
        valuing = []
    found = {FEATURES: maps, "policy's hidden layer": acting, "value's hidden layer": valuing}
    return {name: candidates[-1] for name, candidates in found.items() if candidates}


class SignalReader:
    """Plays an agent, and keeps each environment's latest `signals` (N, len(names), WIDTH) and their `steps` (N,).

    It computes with NumPy, whose calls on small arrays cost a fraction of torch's.
    """

    steps: np.ndarray  # empty before the first step
    _state: Memory | None
    _plans: np.ndarray | None  # (N, T, A): a chunked policy's latest

    def __init__(self, agent: Agent, cameras: Sequence[Camera], example: Observation) -> None:
        self.cameras = cameras
        self._agent = agent
        self._taps = find_taps(agent, example)
        self._chunked = agent if isinstance(agent, Chunked) and agent.plays > 1 else None
        self._samples = {camera.name: _samples_of(camera) for camera in cameras}
        self._tapped: dict[str, list[Tensor]] = defaultdict(list)
        if isinstance(agent, Chunked) and isinstance(agent, ForeignAgent):
            self._agent = copy.copy(agent)
            self._agent.call = partial(self._plan, agent.call)
        self.names: list[str] = []
        self.reset()
        self.act(example)
        self.reset()

    def act(self, obs: Observation) -> PolicyOutput:
        count = count_of(obs)
        if len(self.steps) not in (0, count):
            raise UserError(f"The monitor follows {len(self.steps)} environments, not {count}. Call reset() first.")
        steps = self.steps + 1 if len(self.steps) else np.zeros(count, int)
        looking: Rows = slice(None)
        if self._chunked:
            looking = np.flatnonzero(self._chunked.steps_into_chunk(self._state, count).numpy() == 0)
        rows = len(steps[looking])
        self._tapped.clear()
        hooks = [tap.hook(self._tapped[name].append) for name, tap in self._taps.items() if rows]
        try:
            response = self._agent.respond(obs, self._state)
        finally:
            for hook in hooks:
                hook.remove()
        inside = self._inside(response, looking, steps) if rows else {}
        outside = self._outside(obs, response, steps)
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
            self._views: dict[str, np.ndarray] = {}
            self.steps = np.zeros(0, int)
        elif len(self.steps) and done.any():
            self.steps = np.where(done.cpu().numpy(), -1, self.steps)
            going_on = done.logical_not()
            parts = self._state or ()
            self._state = tuple(one * going_on.to(one.device).view(-1, *[1] * (one.dim() - 1)) for one in parts) or None

    def _plan(self, call: Call, obs: Observation, state: Memory | None) -> Response:
        response = call(obs, state)
        self._tapped[PLANS].append(response.scores.unflatten(1, (response.action.shape[1], -1)))
        return response

    def _inside(self, response: Response, looking: Rows, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The signals from within the network, for the rows that were `looking` at this step."""
        found, rows = {}, len(steps[looking])
        masks = [one.policy for one in response.masks.values() if one.policy is not None]
        for name, calls in self._tapped.items():
            if not calls:
                continue
            if name == PLANS:
                found[name] = self._disagreement(_array(calls[0]), looking, steps)
            elif name == FEATURES and masks and calls[-1].shape[3] == sum(mask.shape[2] for mask in masks):
                found.update(_under(masks, calls[-1]))
            else:
                vectors = [_pooled(one) if name == FEATURES else _array(one) for one in calls]
                vectors = [one.reshape(-1, one.shape[-1]) for one in vectors]
                vectors = [np.concatenate(vectors)] if getattr(self._agent, "row_by_row", False) else vectors
                if len(vectors) > 1 or len(vectors[0]) > rows:  # a layer ran for several cameras, frames or tokens
                    vectors = [np.concatenate([one.reshape(rows, -1, one.shape[1]) for one in vectors], 1).mean(1)]
                found[name] = vectors[0]
        return found

    def _outside(self, obs: Observation, response: Response, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The signals that any policy gives. Those of the cameras' views come last."""
        found = {"action": _array(response.scores)}
        if response.value is not None:
            found[VALUE] = -_array(response.value)
        views = {VIEW + name: _thumbnails(named(obs)[name], one) for name, one in self._samples.items()}
        if views and (self._chunked or FEATURES not in self._taps):  # in the place of features
            found["picture"] = np.concatenate(list(views.values()), 1)
        jumps = {JUMP + name: one - self._views.get(name, one) for name, one in views.items()}
        for jump in jumps.values() if 0 in steps.tolist() else ():
            jump[steps == 0] = 0
        self._views = views
        return {**found, **views, **jumps}

    def _disagreement(self, plans: np.ndarray, looking: Rows, steps: np.ndarray) -> np.ndarray:
        """How far new `plans` (rows, T, A) are from the last, where the two overlap or else where they meet.

        It is on a log scale, since a policy that has learnt the fitted episodes by heart agrees with itself far
        better in those than in any other.
        """
        if self._plans is None:
            self._plans = np.zeros((len(steps), *plans.shape[1:]), np.float32)
        overlap = max(1, plans.shape[1] - (self._chunked.plays if self._chunked else 1))
        gaps = np.square(plans[:, :overlap] - self._plans[looking, -overlap:]).mean((1, 2)) ** 0.5
        self._plans[looking] = plans
        return np.log1p(gaps / LEAST_GAP) * (steps[looking] > 0)


def _array(values: Tensor) -> np.ndarray:
    is_plain = values.dtype == torch.float32 and values.is_cpu and not values.requires_grad
    return (values if is_plain else values.detach().float().cpu()).numpy()


def _pooled(features: Tensor) -> np.ndarray:
    """(N, C * cells): the means of a feature map (N, C, h, w) in a few cells."""
    if features.is_cuda:  # where the whole map is dear to fetch
        return _array(nn.functional.adaptive_avg_pool2d(features, FEATURE_CELLS).flatten(1))
    count, channels, height, width = features.shape
    return _array(features).reshape(count * channels, -1).dot(_cells(height, width)).reshape(count, -1)


@lru_cache(maxsize=None)
def _cells(height: int, width: int) -> np.ndarray:
    """(height * width, cells): average pooling as a matrix."""
    down, across = (nn.functional.adaptive_avg_pool1d(torch.eye(side), FEATURE_CELLS) for side in (height, width))
    return np.kron(down.numpy(), across.numpy())


def _under(masks: Sequence[Tensor], features: Tensor) -> Mapping[str, np.ndarray]:
    """The mean of `features` (N, C, h, w) under each camera's mask, and the mask's centre, spread and weight."""
    means, places, maps, left = [], [], _array(features), 0
    for mask in masks:
        count, height, width = mask.shape
        cells = maps[:, :, :height, left : left + width].reshape(count, -1, height * width)
        weights, left = _array(mask).reshape(count, -1), left + width
        sums = weights @ _powers(height, width)
        total = sums[:, :1] + 1e-6
        centre = sums[:, 1:3] / total
        spread = sums[:, 3:] / total - centre[:, [0, 1, 0]] * centre[:, [0, 1, 1]]
        means.append((cells @ weights[:, :, None])[:, :, 0] / total)
        places += [centre, spread, np.log(total)]
    return {"features under the mask": np.concatenate(means, 1), "place of the mask": np.concatenate(places, 1)}


@lru_cache(maxsize=None)
def _powers(height: int, width: int) -> np.ndarray:
    """(cells, 6): 1, y, x, y², x² and xy, with x and y from -1 to 1."""
    y, x = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).T
    return torch.stack([torch.ones_like(x), y, x, y * y, x * x, x * y], 1).numpy()


def _samples_of(camera: Camera) -> np.ndarray:
    """(cells, SAMPLES²): for each number of a thumbnail, the places of its pixels in a flattened observation."""
    side = math.isqrt((WIDTH - 1) // camera.depth)
    places = camera.read({camera.name: torch.arange(math.prod(camera.shape)).view(1, *camera.shape)})[0].numpy()
    rows, columns = (((np.arange(side * SAMPLES) + 0.5) * one / (side * SAMPLES)).astype(int) for one in camera.size)
    grid = places[-camera.depth :, rows[:, None], columns].reshape(-1, side, SAMPLES, side, SAMPLES)
    return grid.transpose(0, 1, 3, 2, 4).reshape(-1, SAMPLES**2)


def _thumbnails(pictures: Tensor, samples: np.ndarray) -> np.ndarray:
    """(N, WIDTH) at most: the layout of the newest frame whatever its brightness, and the log of its contrast."""
    is_bytes = pictures.dtype == torch.uint8
    pixels = (pictures.cpu().numpy() if is_bytes else _array(pictures)).reshape(len(pictures), -1).take(samples, 1)
    pixels = pixels.astype(np.float32) if is_bytes else np.where(np.isfinite(pixels), pixels, 0)
    of_cell, of_all = _averaging(samples.shape[1]), _averaging(len(samples))
    cells = pixels.reshape(-1, samples.shape[1]).dot(of_cell).reshape(len(pixels), -1)
    cells -= cells.dot(of_all)
    deviation = np.sqrt((cells * cells).dot(of_all)) + 1e-3
    return np.concatenate([cells / deviation, 2 * np.log(deviation)], 1)


@lru_cache(maxsize=None)
def _averaging(count: int) -> np.ndarray:
    """(count, 1). A product with it is several times quicker than `mean`, on so few numbers."""
    return np.full((count, 1), 1 / count, np.float32)


def _write(signals: np.ndarray, rows: Rows, values: np.ndarray) -> None:
    vectors = values.reshape(len(values), -1)
    if vectors.shape[1] > WIDTH:
        vectors = vectors.dot(_projection(vectors.shape[1]))
    signals[rows, : vectors.shape[1]] = vectors


@lru_cache(maxsize=None)
def _projection(width: int) -> np.ndarray:
    """Saved monitors rely on it: NumPy promises that this generator's numbers never change."""
    return np.random.RandomState(0).standard_normal((width, WIDTH)).astype(np.float32)
