"""The one list of saliency methods, and their maps in a form in which they can be compared."""

from __future__ import annotations

import hashlib
import re
from typing import Callable, NamedTuple, Sequence, Union

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import (
    Agent,
    Attending,
    Differentiable,
    Integrable,
    Layered,
    Maps,
    Masked,
    Tested,
    has_ability,
)
from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import count_of, named
from isaac_maskppo.explain.maps import saliency
from isaac_maskppo.utils.importing import import_name

Named = Union[str, Method, Callable[[Probe], Union[Maps, Tensor]]]
METHODS: dict[str, Method] = {}
OTHER_SPELLINGS = {"center": "centre", "grad_cam": "gradcam", "gradient_activation": "gradient_x_activation"}
EMPTY = (  # why a map is not shown
    "it is zero everywhere, in every frame that was tried. A policy that returns only its choice seldom changes that "
    "for one small region, so return its logits if you can"
)
LACKING: dict[type, str] = {
    Masked: "this agent has no masks",
    Attending: "only LeRobot's ACT has attention that can be read",
    Differentiable: "this policy gives no gradients",
    Layered: "this policy has no feature map that gradients reach",
}
MOST_MAPS = 20_000  # of 2 kB each


def register_method(method: Method) -> None:
    """Adds `method` to the defaults of `explain` and `audit`. Its name is of small letters, digits and _."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", method.name):
        raise UserError(f"{method.name!r} will not do as a method's name. Use small letters, digits and _.")
    if method.name in METHODS and METHODS[method.name].maps.__module__ == saliency.__name__:
        raise UserError(f"{method.name} is one of our methods. Choose another name.")
    METHODS[method.name] = method


register_method(Method("mask", saliency.mask, needs=(Masked,)))
register_method(Method("attention", saliency.attention, needs=(Attending,)))
register_method(Method("greydanus", saliency.greydanus, slow=True, title="Greydanus"))
register_method(Method("occlusion", saliency.occlusion, slow=True))
register_method(Method("gradcam", saliency.gradcam, needs=(Layered,), title="Grad-CAM"))
register_method(Method("gradient_x_activation", saliency.gradient_x_activation, needs=(Layered,)))
register_method(
    Method("integrated_gradients", saliency.integrated_gradients, needs=(Differentiable, Integrable), slow=True)
)
register_method(Method("random", saliency.random, baseline=True))
register_method(Method("centre", saliency.centre, baseline=True))


class Choice(NamedTuple):
    methods: list[Method]
    skipped: dict[str, str]  # why, by name


def method_named(name: Named) -> Method:
    """A registered name, `module:name`, a `Method`, or just its function."""
    found = import_name(name) if isinstance(name, str) and ":" in name else name
    if isinstance(found, Method):
        return found
    if callable(found):
        return Method(re.sub(r"\W", "", getattr(found, "__name__", "own")), found)
    key = str(found).lower().replace("-", "_")
    key = OTHER_SPELLINGS.get(key, key)
    if key not in METHODS:
        raise UserError(f"There is no method {found}.{suggestion(key, METHODS)} Choose from {list(METHODS)}.")
    return METHODS[key]


def choose_methods(wanted: Sequence[Named] | None, agent: Agent, baselines: bool) -> Choice:
    """By default all that the agent allows. One that is asked for and cannot work is an error."""
    candidates = [method_named(name) for name in wanted or ()]
    candidates = candidates or [method for method in METHODS.values() if baselines or not method.baseline]
    choice = Choice([], {})
    for method in {method.name: method for method in candidates}.values():
        reason = _obstacle(method, agent)
        if reason is None:
            choice.methods.append(method)
        elif wanted:
            instead = " greydanus and occlusion need nothing of the kind." if has_ability(agent, Agent) else ""
            raise UserError(f"Leave {method.name} out of methods: {reason}.{instead}")
        elif Attending not in method.needs:  # few policies have that, and nobody misses it in the others
            choice.skipped[method.name] = reason
    if choice.skipped and all(method.baseline for method in choice.methods):
        raise UserError(f"No map can be made: {choice.skipped['occlusion']}.")
    return choice


def method_titles(own: Sequence[Method]) -> dict[str, str]:
    """By name: of every registered method, and of `own`."""
    return {method.name: method.label for method in (*METHODS.values(), *own)}


def maps_by(method: Method, probe: Probe) -> Maps:
    """(N, h, w) each: on the probe's grid, so that methods can be compared."""

    def on_grid(found: Tensor) -> Tensor:
        return found if found.shape[1:] == probe.grid.shape else probe.grid.pool(_stretched(found, probe))

    return Maps(*(None if found is None else on_grid(found) for found in _checked(method, probe)))


def pixel_maps_by(method: Method, probe: Probe) -> Maps:
    """(N, H, W) each: at the picture's own size."""

    def on_pixels(found: Tensor) -> Tensor:
        return probe.grid.smooth(found) if found.shape[1:] == probe.grid.shape else _stretched(found, probe)

    return Maps(*(None if found is None else on_pixels(found) for found in _checked(method, probe)))


def _obstacle(method: Method, agent: Agent) -> str | None:
    for need in method.needs if method.baseline else (Agent, *method.needs):
        if not has_ability(agent, need):
            found_by_trial = isinstance(agent, Tested) and agent.lacks(need)
            return found_by_trial or LACKING.get(need, f"this policy is not {need.__name__}")
    return None


def _stretched(found: Tensor, probe: Probe) -> Tensor:
    if found.shape[1:] == probe.camera.size:
        return found
    return torch.nn.functional.interpolate(found[:, None], probe.camera.size, mode="bilinear")[:, 0]


def _checked(method: Method, probe: Probe) -> list[Tensor | None]:
    """On the CPU. Of a signed map, its size."""
    answer, count, maps = method.maps(probe), count_of(probe.obs), []
    for found in answer if isinstance(answer, tuple) else (answer,):
        if found is not None:
            found = (found.detach().cpu() if isinstance(found, Tensor) else torch.tensor(np.array(found))).float().abs()
            if found.dim() != 3 or len(found) != count or not found.isfinite().all():
                raise UserError(
                    f"The method {method.name} gave shape {tuple(found.shape)}, or numbers that are not finite. "
                    f"Return maps of shape ({count}, height, width)."
                )
        maps.append(found)
    return maps


class MapCache:
    """For one agent. With a memory, a frame seldom comes again in the same state, so those maps are not kept."""

    def __init__(self) -> None:
        self._maps: dict[tuple[object, ...], Maps] = {}

    def maps_by(self, method: Method, probe: Probe) -> Maps:
        if probe.state is not None or method.baseline:
            return maps_by(method, probe)
        if len(self._maps) > MOST_MAPS:
            self._maps.clear()
        parts = [part.cpu().numpy() for part in named(probe.obs).values()]
        digests = [
            hashlib.sha256(b"".join(part[row].tobytes() for part in parts)) for row in range(count_of(probe.obs))
        ]
        keys = [(method, probe.camera.name, probe.policy_only, digest.digest()) for digest in digests]
        if new := {key: row for row, key in enumerate(keys) if key not in self._maps}:
            found = maps_by(method, probe.rows(list(new.values())))
            for row, key in enumerate(new):
                self._maps[key] = Maps(*(None if maps is None else maps[row] for maps in found))
        return Maps(*map(_stacked, zip(*(self._maps[key] for key in keys))))


def _stacked(rows: tuple[Tensor | None, ...]) -> Tensor | None:
    maps = [row for row in rows if row is not None]
    return torch.stack(maps) if maps else None
