"""Any torch module as an agent. The other libraries' adapters say only how theirs is called."""

from __future__ import annotations

import copy
import functools
from contextlib import contextmanager
from typing import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.agent import Agent, Differentiable, Integrable, Layer, Layered, Response, Weighted
from isaac_maskppo.contracts.checks import GRADIENTS, PLACED, Check, check
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import (
    Camera,
    Memory,
    Observation,
    count_of,
    each,
    memory_rows,
    observation_rows,
)
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.format import PolicySpaces
from isaac_maskppo.policies.introspection.gradients import Pass, Route, adds_up, cameras_in_use, find_route, mixture
from isaac_maskppo.policies.introspection.layers import Site, find_site
from isaac_maskppo.policies.introspection.tracing import Trace, slope
from isaac_maskppo.policies.outputs import OutputReader
from isaac_maskppo.utils.random_numbers import scramble, weight_of


class Caller:
    """How to call a module: here, with the batch as it is, for actions or logits and perhaps a value."""

    def __init__(self, given: PolicySpaces) -> None:
        self.given = given
        self.reader: OutputReader = given.reader

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        return self.reader.read(self.given.recurrence(module, self.given.native(obs)), count_of(obs))


class Anatomy:
    """What trials show of a module. Each is made when it is first needed, since playing needs none."""

    def __init__(
        self, agent: TorchAgent, frames: Sequence[Observation], cameras: Sequence[Camera], newest_only: bool = False
    ) -> None:
        """`newest_only` is for a module that also encodes earlier frames, which in these trials are copies."""
        self._newest_only = newest_only
        self._agent = agent.with_seed(0)
        self._frames = frames
        self._cameras = cameras

    @functools.cached_property
    def in_use(self) -> list[str]:
        return cameras_in_use(self._agent, self._frames, self._cameras)

    @functools.cached_property
    def route_or_reason(self) -> Route | str:
        scripted = any(isinstance(one, torch.jit.ScriptModule) for one in self._agent.module.modules())
        return find_route(self._agent, self._frames, self._cameras, self.in_use, scripted)

    @property
    def route(self) -> Route:
        """How the module is differentiated. Ask only once it is known that it can be."""
        assert isinstance(self.route_or_reason, Route)
        return self.route_or_reason

    @functools.cached_property
    def adds_up(self) -> bool:
        # The real frame may be flat, and so its own blank. The last is that frame with a light block.
        return adds_up(self._agent, self.route, self._frames[-1])

    @functools.cached_property
    @torch.enable_grad()
    def sites(self) -> list[dict[str, Site | None]]:
        """The layers to explain at, for the policy and then any value, by camera. An ignored camera has no entry."""
        run = self._open_pass()
        outputs = [mixture(run.response.scores), *run.response.explained()[1:]]
        found = []
        for output in outputs:
            gradients = slope(output, list(run.pictures.values()))
            reached = [camera for camera, one in zip(self._cameras, gradients) if one is not None and one.any()]
            found.append({camera.name: self._site(run, output, camera) for camera in reached})
        found[0] = {**dict.fromkeys(self.in_use), **found[0]}
        if len(found) > 1 and not outputs[1].requires_grad:
            found.pop()
        return found

    @functools.cached_property
    @torch.enable_grad()
    def path(self) -> list[str]:
        """The names of the layers between the pictures and the action, in the order that they run."""
        run = self._open_pass()
        weights = {name: weight_of(layer) for name, layer in self._agent.module.named_modules()}
        names = {weight.data_ptr(): name for name, weight in weights.items() if weight is not None}
        ran = [(names.get(one.weight.data_ptr()), one.output) for one in run.trace.operations if one.weight is not None]
        slopes = slope(run.response.scores, [output for _, output in ran])
        return list(
            dict.fromkeys(name for (name, _), found in zip(ran, slopes) if name is not None and found is not None)
        )

    def _site(self, run: Pass, output: Tensor, camera: Camera) -> Site | None:
        site = find_site(run, output, camera)
        return site._replace(rows=site.rows[-1:]) if site and site.rows and self._newest_only else site

    def _open_pass(self) -> Pass:
        return self.route.traced(self._agent, self._frames[:2][-1], None, opening=True)


class TorchAgent(ForeignAgent):
    anatomy: Anatomy  # set once it is repeatable

    def __init__(self, module: nn.Module, caller: Caller) -> None:
        super().__init__(functools.partial(_call, module, caller, {}))
        self.module = module
        self._caller = caller

    def lacks(self, ability: type) -> str | None:
        if self.unrepeatable or ability not in (Differentiable, Integrable, Layered, Weighted):
            return self.unrepeatable
        if isinstance(self.anatomy.route_or_reason, str):
            return self.anatomy.route_or_reason
        if ability is Integrable and not self.anatomy.adds_up:
            return "its gradients on the way from a blank picture do not add up to the change in its output"
        if ability is Weighted and not self.anatomy.path:
            return "this policy's weights are out of reach"
        if ability is Layered and (lost := [name for name, site in self.anatomy.sites[0].items() if site is None]):
            return f"no feature map carries all of the picture “{lost[0]}”, in its layout and apart from other pictures"
        return None

    def map_checks(self, needs: Collection[type]) -> list[Check]:
        if Differentiable not in needs and Layered not in needs:
            return []
        if reason := self.lacks(Differentiable):
            return [check(GRADIENTS, "left out", f"Gradient methods are left out: {reason}.")]
        scaled = " Its pictures are given from 0 to 1 for that." if self.anatomy.route.to_unit else ""
        tested = f"They agree with what small changes to each picture really do.{scaled}"
        checks = [check(GRADIENTS, "repaired" if scaled else "holds", tested)]
        if Integrable in needs and (reason := self.lacks(Integrable)):
            checks.append(check(GRADIENTS, "left out", f"Integrated gradients are left out: {reason}."))
        if Layered not in needs:
            return checks
        if reason := self.lacks(Layered):
            return [*checks, check(PLACED, "left out", f"Methods at a layer are left out: {reason}.")]
        places = [_described(name, site) for name, site in self.anatomy.sites[0].items() if site]
        return [*checks, check(PLACED, "holds", " ".join(places) or "No picture reaches its outputs.")]

    def as_floats(self, obs: Observation) -> Observation:
        return self.anatomy.route.as_floats(obs)

    def differentiate(self, floats: Observation, state: Memory | None) -> Response:
        with Trace(self.anatomy.route.forcing), torch.backends.cudnn.flags(enabled=False):
            return self.answer(floats, state)

    def at_layer(self, obs: Observation, state: Memory | None, camera: str) -> list[Layer | None]:
        sites = [by_camera.get(camera) for by_camera in self.anatomy.sites]
        if not self.row_by_row and not any(site and site.rows for site in sites):
            return self._layers(obs, state, camera)
        rows = (slice(row, row + 1) for row in range(count_of(obs)))
        by_row = [self._layers(observation_rows(obs, row), memory_rows(state, row), camera) for row in rows]
        return [_stacked([one for one in layers if one]) for layers in zip(*by_row)]

    def scrambled(self, seed: int) -> Iterator[tuple[str, Agent]]:
        modules = dict(self.module.named_modules())  # TorchScript has no get_submodule
        layers = {name: modules[name] for name in self.anatomy.path}
        copies = {name: copy.deepcopy(layer) for name, layer in layers.items()}
        twin = copy.copy(self)
        weights = {layer: copies[name].weight for name, layer in layers.items()}
        twin.call = functools.partial(_call, self.module, self._caller, weights)
        for name in scramble(copies.items(), seed):
            yield name, twin

    @torch.enable_grad()
    def _layers(self, obs: Observation, state: Memory | None, camera: str) -> list[Layer | None]:
        run = self.anatomy.route.traced(self, obs, state)
        nothing = torch.zeros(count_of(obs), 1, 1, 1)
        layers: list[Layer | None] = []
        for output, by_camera in zip(run.response.explained(), self.anatomy.sites):
            if (site := by_camera.get(camera)) is None:
                layers.append(None if camera in by_camera else Layer(nothing, nothing, torch.clone))
                continue
            features = run.trace.output_of(site.candidate.key)
            (gradient,) = [None] if features is None else slope(output, [features])
            if features is None or gradient is None or len(site.own(features)) != len(nothing):
                raise UserError("The policy runs other layers for some frames. Use methods=[greydanus,occlusion].")
            layers.append(Layer(site.features(features.detach()), site.own(gradient), site.placement.drawn))
        return layers


def _call(
    module: nn.Module, caller: Caller, weights: Mapping[nn.Module, nn.Parameter], obs: Observation, state: Memory | None
) -> Response:
    device = next((weight.device for weight in module.parameters()), torch.device("cpu"))

    def handed(part: Tensor) -> Tensor:
        """A copy, since a module may scale it in place; and contiguous, since many call view()."""
        return part.to(device).clone(memory_format=torch.contiguous_format)

    with _evaluating(module, weights):
        response = caller(module, each(handed, caller.given.converted(obs)), state)
    if not response.scores.isfinite().all():
        raise NotFinite("The policy returned NaN or infinity. Check its weights and its input's range.")
    return response


@contextmanager
def _evaluating(module: nn.Module, weights: Mapping[nn.Module, nn.Parameter]) -> Iterator[None]:
    """Puts the module in evaluation mode, with `weights` in its layers, then restores it for its owner to train on."""
    training = [one for one in module.modules() if one.training]
    own = {layer: layer.weight for layer in weights}
    try:
        for one in training:
            one.training = False
        for layer, weight in weights.items():
            layer.weight = weight
        yield
    finally:
        for one in training:
            one.training = True
        for layer, original in own.items():
            layer.weight = original


def _stacked(rows: Sequence[Layer]) -> Layer | None:
    if not rows:
        return None
    return Layer(torch.cat([row.features for row in rows]), torch.cat([row.slope for row in rows]), rows[0].placed)


def _described(camera: str, site: Site) -> str:
    down, across = site.placement.down, site.placement.across
    cells = " x ".join(str(axis.cells.stop - axis.cells.start) for axis in (down, across))
    turned = ", transposed" if site.placement.transposed else ""
    return (
        f"Measured in “{camera}”: {cells} cells{turned}, {down.stride:.3g} x {across.stride:.3g} pixels apart, "
        f"from row {down.offset:.0f} and column {across.offset:.0f}."
    )
