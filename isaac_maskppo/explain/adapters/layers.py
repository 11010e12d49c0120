"""Finds, in somebody's torch module, the last feature map of each camera and where its cells lie."""

from __future__ import annotations

import collections
import math
from contextlib import ExitStack
from typing import Callable, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Camera, Observation, named

WINDOWED = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)


class Call(NamedTuple):
    module: nn.Module
    turn: int  # a module may be called several times in a pass, as by two cameras
    given: Sequence[int]  # the shape of its input
    output: Tensor


class Site(NamedTuple):
    module: nn.Module
    turn: int
    grid: Grid

    def as_map(self, features: Tensor) -> Tensor:
        if features.dim() == 4:
            return features
        patches = features[:, -math.prod(self.grid.shape) :]  # a class token comes first
        return patches.transpose(1, 2).unflatten(2, self.grid.shape)


def traced(modules: Sequence[nn.Module], run: Callable[[], Response]) -> tuple[Response, list[Call]]:
    """Every call of these modules in one pass, in order."""
    calls: list[Call] = []
    turns: dict[nn.Module, int] = collections.Counter()

    def note(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if isinstance(output, Tensor):
            calls.append(Call(module, turns[module], getattr(inputs[0], "shape", ()) if inputs else (), output))
        turns[module] += 1

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_hook(note))
        return run(), calls


def leaves_of(root: nn.Module) -> list[nn.Module]:
    """TorchScript's take no hooks."""
    return [one for one in root.modules() if not list(one.children()) and not isinstance(one, torch.jit.ScriptModule)]


def find_sites(
    response: Response, calls: Sequence[Call], floats: Observation, cameras: Sequence[Camera]
) -> dict[str, Site]:
    """From a traced pass in which the pictures needed gradients."""
    count = len(response.scores)
    spatial = [call for call in calls if call.output.dim() in (3, 4) and len(call.output) == count]
    used = [call for call in spatial if reaches(call.output, response.scores)]
    sites = {}
    for camera in cameras:
        own = [call for call in used if reaches(named(floats)[camera.name], call.output)]
        if site := _last_convolution(own, camera) or _patch_embedding(own, camera):
            sites[camera.name] = site
    return sites


def reaches(source: Tensor, result: Tensor) -> bool:
    if not (source.requires_grad and result.requires_grad):
        return False
    return torch.autograd.grad(result.sum(), source, retain_graph=True, allow_unused=True)[0] is not None


def _last_convolution(calls: Sequence[Call], camera: Camera) -> Site | None:
    """With whatever normalises or rectifies it straight afterwards."""
    convolutions = [
        n for n, call in enumerate(calls) if isinstance(call.module, nn.Conv2d) and min(call.output.shape[2:]) > 1
    ]
    if not convolutions:
        return None
    last = convolutions[-1]
    while last + 1 < len(calls) and calls[last + 1].output.shape == calls[last].output.shape:
        last += 1
    size, layers = camera.size, []
    for call in calls[: last + 1]:
        if isinstance(call.module, WINDOWED) and tuple(call.given[2:]) == size:  # which leaves out a shortcut
            size = call.output.shape[2], call.output.shape[3]
            layers.append(_window(call.module))
    shape = calls[last].output.shape[2], calls[last].output.shape[3]
    grid = Grid.behind(camera.size, layers)
    if grid.shape != shape:  # it pools or resizes by function, where no hook sees it
        stride = max(camera.size) / max(shape)
        grid = Grid(shape, stride, (stride - 1) / 2, camera.size)
    return Site(calls[last].module, calls[last].turn, grid)


def _patch_embedding(calls: Sequence[Call], camera: Camera) -> Site | None:
    """Of a transformer that embeds square patches with a linear layer."""
    height, width = camera.size
    for call in (call for call in calls if call.output.dim() == 3 and isinstance(call.module, nn.Linear)):
        patch = round(math.sqrt(height * width / call.output.shape[1]))
        if patch and 1 < (height // patch) * (width // patch) == call.output.shape[1]:
            return Site(call.module, call.turn, Grid.behind(camera.size, [(patch, patch, 0)]))
    return None


def _window(module: nn.Module) -> tuple[int, int, int]:
    """Its kernel, stride and padding, down the picture."""
    settings: Mapping[str, object] = vars(module)
    kernel, stride, dilation = (_first(settings.get(name, 1)) for name in ("kernel_size", "stride", "dilation"))
    reach = dilation * (kernel - 1) + 1
    padding = settings["padding"]
    return reach, stride, {"same": reach // 2, "valid": 0}[padding] if isinstance(padding, str) else _first(padding)


def _first(setting: object) -> int:
    return int(str(setting[0] if isinstance(setting, (tuple, list)) else setting))
