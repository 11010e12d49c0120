"""Finds a way to differentiate somebody's module whose gradients really say what its pictures do to it."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import PATH_STEPS, Response, mean_colour
from isaac_maskppo.contracts.errors import NotFinite
from isaac_maskppo.contracts.observation import Camera, Memory, Observation, named, replaced
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.introspection.tracing import Trace, slope
from isaac_maskppo.policies.introspection.trial_frames import agree, batch_of

STEPS = (1e-2, 1e-3)  # of the way to another picture. The first suits coarse arithmetic, and the second sharp curves
SLACK = 0.25  # between a measured slope and the gradient's
MOST_INCOMPLETE = 0.1  # of the change that integrated gradients must add up to


class Pass(NamedTuple):
    response: Response
    pictures: dict[str, Tensor]  # by camera: where its gradients end
    trace: Trace


class Route(NamedTuple):
    cameras: Sequence[Camera]
    to_unit: bool  # whether whole numbers are given from 0 to 1, to a module that scales only those itself
    forcing: bool  # as in `Trace`
    scripted: bool  # whether any of the module is TorchScript

    def as_floats(self, obs: Observation) -> Observation:
        pictures = {camera.name: named(obs)[camera.name] for camera in self.cameras}
        whole = {name: part for name, part in pictures.items() if not part.is_floating_point()}
        scales = {name: torch.iinfo(part.dtype).max if self.to_unit else 1 for name, part in whole.items()}
        return replaced(obs, {name: part.float() / scales[name] for name, part in whole.items()})

    @torch.enable_grad()
    def traced(self, agent: ForeignAgent, obs: Observation, state: Memory | None, opening: bool = False) -> Pass:
        floats = self.as_floats(obs)
        pictures = {camera.name: named(floats)[camera.name].detach().requires_grad_() for camera in self.cameras}
        trace = Trace(self.forcing, opening)
        scripts = trace.through_scripts() if self.scripted else nullcontext()
        with scripts, trace, torch.backends.cudnn.flags(enabled=False):  # its RNNs have no gradient in evaluation
            response = agent.answer(replaced(floats, pictures), state)
        return Pass(response, pictures, trace)


def cameras_in_use(agent: ForeignAgent, frames: Sequence[Observation], cameras: Sequence[Camera]) -> list[str]:
    """Names the cameras whose picture is seen to move the policy's outputs."""
    batch = batch_of(frames)
    plain = agent.respond(batch, None).scores
    swapped = {camera.name: named(batch_of([*frames[1:], frames[0]]))[camera.name] for camera in cameras}
    moved = {name: agent.respond(replaced(batch, {name: other}), None).scores for name, other in swapped.items()}
    return [name for name, scores in moved.items() if not torch.equal(scores, plain)]


def find_route(
    agent: ForeignAgent, frames: Sequence[Observation], cameras: Sequence[Camera], in_use: Sequence[str], scripted: bool
) -> Route | str:
    """Finds how to differentiate the policy. If that cannot be done, it returns the reason."""
    batch = batch_of(frames)
    plain = agent.respond(batch, None).scores
    reason = "this policy's output changes, or it fails, when its pictures are given as floats"
    for to_unit, forcing in itertools.product((False, True), (True, False)):
        route = Route(cameras, to_unit, forcing, scripted)
        try:
            run = route.traced(agent, batch, None)
            if not agree(plain, run.response.scores.detach(), 1e-2):
                continue
            fault = _fault(agent, route, batch, run, in_use)
        except (RuntimeError, TypeError, ValueError, AssertionError, NotFinite):
            continue
        if fault is None:
            return route
        reason = fault
    return reason


@torch.enable_grad()
def adds_up(agent: ForeignAgent, route: Route, frame: Observation) -> bool:
    """Whether integrated gradients are complete. In a deep transformer, their steps can be too coarse for that."""
    floats = route.as_floats(frame)
    pictures = {camera.name: named(floats)[camera.name].nan_to_num(0.0, 0.0, 0.0) for camera in route.cameras}
    blanks = {
        one.name: one.laid_out(mean_colour(one.read(pictures)), pictures[one.name].dtype) for one in route.cameras
    }
    ways = {name: picture - blanks[name] for name, picture in pictures.items()}

    def faded(share: float) -> Observation:
        return replaced(floats, {name: blanks[name] + share * way for name, way in ways.items()})

    total = 0.0
    try:
        whole, blank = (agent.respond(faded(share), None) for share in (1, 0))
        for node, weight in zip(*np.polynomial.legendre.leggauss(PATH_STEPS)):  # from -1 to 1, as Captum's
            run = route.traced(agent, faded(float(node + 1) / 2), None)
            gradients = slope(run.response._replace(direction=whole.direction).commitment(), [*run.pictures.values()])
            parts = [(part * one).sum() for part, one in zip(ways.values(), gradients) if one is not None]
            total += weight / 2 * float(sum(parts))
    except NotFinite:
        return False
    change = float(whole.commitment() - blank._replace(direction=whole.direction).commitment())
    return abs(total - change) <= MOST_INCOMPLETE * max(abs(change), float(whole.commitment().abs()))


def mixture(scores: Tensor) -> Tensor:
    """(N,): one number that any change in `scores` (N, K) moves."""
    weights = torch.randn(scores.shape[1], generator=torch.Generator().manual_seed(0))
    return scores @ weights.to(scores)


@torch.enable_grad()
def _fault(agent: ForeignAgent, route: Route, batch: Observation, run: Pass, in_use: Sequence[str]) -> str | None:
    if not run.response.scores.requires_grad:
        return "this policy gives no gradients"
    floats = route.as_floats(batch)
    for (name, picture), gradient in zip(run.pictures.items(), _gradients(run)):
        if gradient is None or not gradient.any():
            if name in in_use and not _could_reach(agent, route, batch, name):
                return f"the picture “{name}” moves this policy's outputs, but has no gradient"
            continue
        if not gradient.isfinite().all():
            return f"the gradient at the picture “{name}” is not finite"
        towards = (picture.roll(1, 0) - picture).detach().nan_to_num(0.0, 0.0, 0.0)
        expected = (gradient * towards).flatten(1).sum(1)
        if not any(_is_borne_out(agent, floats, name, step * towards, step * expected) for step in STEPS):
            return f"the gradient at the picture “{name}” is not what a small change to it really does"
    return None


def _gradients(run: Pass) -> list[Tensor | None]:
    return slope(mixture(run.response.scores), list(run.pictures.values()))


def _could_reach(agent: ForeignAgent, route: Route, batch: Observation, name: str) -> bool:
    """Whether a picture lacks a gradient only because these frames shut a ReLU or saturate an output."""
    run = route.traced(agent, batch, None, opening=True)
    gradient = dict(zip(run.pictures, _gradients(run)))[name]
    return gradient is not None and bool(gradient.any())


def _is_borne_out(agent: ForeignAgent, floats: Observation, name: str, change: Tensor, expected: Tensor) -> bool:
    """Whether `change` has the `expected` effect in half the frames in which rounding does not hide its effect.

    Half is enough, since a frame may lie on a kink.
    """
    up, down = (agent.respond(replaced(floats, {name: named(floats)[name] + way * change}), None) for way in (1, -1))
    measured = mixture(up.scores - down.scores).to(expected) / 2
    size = torch.maximum(measured.abs(), expected.abs())
    agreeing = (measured - expected).abs() <= SLACK * size
    shows = size > torch.finfo(torch.float32).eps * up.scores.abs().amax(1).to(size)
    return not shows.any() or bool(agreeing[shows].float().mean() >= 0.5)
