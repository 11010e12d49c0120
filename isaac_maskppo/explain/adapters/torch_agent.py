"""Any torch module as an agent. The other libraries' adapters say only how theirs is called."""

from __future__ import annotations

import copy
from contextlib import contextmanager
from typing import Iterator, Mapping

import torch
from gymnasium import spaces
from torch import nn

from isaac_maskppo.contracts.agent import Agent, Layer, Response
from isaac_maskppo.contracts.observation import Memory, Observation, cameras_of, count_of, each, named, replaced
from isaac_maskppo.contracts.scrambling import WEIGHTED, scramble
from isaac_maskppo.explain.adapters.layers import Site, find_sites, leaves_of, reaches, traced
from isaac_maskppo.explain.adapters.outputs import read_output


class Caller:
    """How to call a module: here, with the batch as it is, for actions or logits and perhaps a value."""

    def __init__(self, action_space: spaces.Space | None) -> None:
        self.action_space = action_space

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        return read_output(module(obs), count_of(obs), self.action_space)


class TorchAgent:
    """One whose actions have no gradient, as after an argmax."""

    def __init__(self, module: nn.Module, caller: Caller, space: spaces.Space) -> None:
        self._module, self._caller, self._cameras = module, caller, cameras_of(space)
        self._device = next((weight.device for weight in module.parameters()), torch.device("cpu"))
        self.path: list[str] = []  # the layers between the pictures and the action, in the order that they run

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        return self._call(obs, state)

    def _call(self, obs: Observation, state: Memory | None) -> Response:
        with _evaluating(self._module):  # contiguous, since many a module calls view()
            return self._caller(self._module, each(lambda part: part.to(self._device).contiguous(), obs), state)


class DifferentiableAgent(TorchAgent):
    def as_floats(self, obs: Observation) -> Observation:
        pictures = {camera.name: named(obs)[camera.name] for camera in self._cameras}
        return replaced(obs, {name: part.float() for name, part in pictures.items() if not part.is_floating_point()})

    def differentiate(self, floats: Observation, state: Memory | None) -> Response:
        with torch.backends.cudnn.flags(enabled=False):  # its recurrent layers have no gradient in evaluation
            return self._call(floats, state)

    def needing_gradients(self, obs: Observation) -> Observation:
        floats = self.as_floats(obs)
        return replaced(floats, {one.name: named(floats)[one.name].detach().requires_grad_() for one in self._cameras})


class WeightedAgent(DifferentiableAgent):
    def scrambled(self, seed: int) -> Iterator[tuple[str, Agent]]:
        twin = copy.copy(self)
        twin._module = _copy_of(self._module)
        if isinstance(twin, LayeredAgent):
            counterpart = dict(zip(self._module.modules(), twin._module.modules()))
            twin.sites = {name: site._replace(module=counterpart[site.module]) for name, site in twin.sites.items()}
        for name in scramble(((name, twin._module.get_submodule(name)) for name in self.path), seed):
            yield name, twin


class LayeredAgent(WeightedAgent):
    sites: Mapping[str, Site]

    def at_layer(self, obs: Observation, state: Memory | None, camera: str) -> tuple[Response, Layer | None]:
        if camera not in self.sites:
            return self.respond(obs, state), None
        site = self.sites[camera]
        with torch.enable_grad():
            response, calls = traced([site.module], lambda: self.differentiate(self.needing_gradients(obs), state))
        features = next(call.output for call in calls if call.turn == site.turn)
        return response, Layer(features, site.grid, site.as_map)


def torch_agent(module: nn.Module, caller: Caller, example: Observation, space: spaces.Space) -> TorchAgent:
    """With the abilities that one pass over `example` shows it to have."""
    trial, cameras = DifferentiableAgent(module, caller, space), cameras_of(space)
    floats = trial.needing_gradients(example)
    with torch.enable_grad():
        response, calls = traced(leaves_of(module), lambda: trial.differentiate(floats, None))
        if not any(reaches(named(floats)[camera.name], response.scores) for camera in cameras):
            return TorchAgent(module, caller, space)
        names = {layer: name for name, layer in module.named_modules()}
        weighted = [
            call for call in calls if isinstance(call.module, WEIGHTED) and reaches(call.output, response.scores)
        ]
        sites = find_sites(response, calls, floats, cameras)
    agent = trial
    if sites and len(sites) == sum(reaches(named(floats)[camera.name], response.scores) for camera in cameras):
        agent = LayeredAgent(module, caller, space)
        agent.sites = sites
    elif weighted:
        agent = WeightedAgent(module, caller, space)
    agent.path = list(dict.fromkeys(names[call.module] for call in weighted))
    return agent


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Leaves it in the mode that it was in, since its owner may go on to train it."""
    training = [one for one in module.modules() if one.training]
    for one in training:
        one.training = False
    try:
        yield
    finally:
        for one in training:
            one.training = True


def _copy_of(module: nn.Module) -> nn.Module:
    """Only its layers. What else it holds, such as an optimiser or the graph of its last pass, is shared."""
    twin = copy.copy(module)
    twin._modules = {name: None if child is None else _copy_of(child) for name, child in module._modules.items()}
    if isinstance(module, WEIGHTED) or not twin._modules:
        return copy.deepcopy(module)
    return twin
