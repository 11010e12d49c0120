"""Turns whatever a user calls a policy into an agent. A new kind is one more entry in `ADAPTERS`."""

from __future__ import annotations

import inspect
import pickle
import warnings
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, cast

import torch
from gymnasium import spaces
from torch import nn

from isaac_maskppo.contracts.agent import Agent, Response
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.files import user_path
from isaac_maskppo.contracts.importing import import_name
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, spaces_by_name
from isaac_maskppo.explain.adapters.arrays import Arrays, as_arrays
from isaac_maskppo.explain.adapters.onnx_agent import OnnxAgent
from isaac_maskppo.explain.adapters.outputs import read_output
from isaac_maskppo.explain.adapters.rl_games import PlayerCaller, is_player
from isaac_maskppo.explain.adapters.sb3 import Sb3Caller, load_sb3, sb3_policy
from isaac_maskppo.explain.adapters.torch_agent import Caller, torch_agent
from isaac_maskppo.models.policy import NetworkPolicy

PREFIXES = ("sb3:", "torch:")  # these formats hold pickles, and so can run any code


class Fit(NamedTuple):
    """What the policy will be given, and what it must return."""

    example: Observation
    observation_space: spaces.Space
    action_space: spaces.Space | None  # a recording has none


class FunctionAgent:
    def __init__(self, function: Callable[[Arrays], object], action_space: spaces.Space | None) -> None:
        self._function, self._action_space = function, action_space

    @torch.no_grad()
    def respond(self, obs: Observation, state: Memory | None) -> Response:
        arrays = as_arrays(obs)  # copied, since a function may scale its argument in place
        copies = {name: part.copy() for name, part in arrays.items()} if isinstance(arrays, Mapping) else arrays.copy()
        return read_output(self._function(copies), count_of(obs), self._action_space)


def _ours(policy: object, fit: Fit) -> Agent | None:
    if isinstance(policy, NetworkPolicy) and policy.network.interface:
        policy.network.interface.checked(fit.example)
    if isinstance(policy, OnnxAgent):
        policy.action_space = fit.action_space
    return policy if isinstance(policy, Agent) else None


def _sb3(policy: object, fit: Fit) -> Agent | None:
    module = sb3_policy(policy)
    if module is None:
        return None
    return torch_agent(module, Sb3Caller(fit.action_space), fit.example, fit.observation_space)


def _rl_games(policy: object, fit: Fit) -> Agent | None:
    if not is_player(policy):
        return None
    caller = PlayerCaller(policy, fit.observation_space, fit.action_space)
    return torch_agent(vars(policy)["model"], caller, fit.example, fit.observation_space)


def _module(policy: object, fit: Fit) -> Agent | None:
    if not isinstance(policy, nn.Module):
        return None
    return torch_agent(policy, Caller(fit.action_space), fit.example, fit.observation_space)


def _function(policy: object, fit: Fit) -> Agent | None:
    return FunctionAgent(policy, fit.action_space) if callable(policy) else None


ADAPTERS = (_ours, _sb3, _rl_games, _module, _function)  # the first that knows the policy takes it


def adapt(policy: object, fit: Fit) -> Agent:
    """Tries it once, so that a policy and an environment that do not go together are found out at the start."""
    try:
        for adapter in ADAPTERS:
            if agent := adapter(policy, fit):
                agent.respond(fit.example, None)
                return agent
    except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AttributeError, AssertionError) as error:
        given = {
            name: f"{part.dtype} (N, {str(part.shape)[1:]}"
            for name, part in spaces_by_name(fit.observation_space).items()
        }
        raise UserError(f"The policy fails on a batch of {given}: {shortened(repr(error), 300)}") from error
    raise UserError(f"A {type(policy).__name__} is not a policy. docs/inspect.md lists the kinds that are.")


def is_policy_name(name: str) -> bool:
    """As opposed to a checkpoint of ours."""
    return name.lower().endswith(".onnx") or (":" in name and not Path(name).exists())


def policy_file(name: str) -> Path | None:
    if name.lower().startswith(PREFIXES):
        return user_path(name.partition(":")[2])
    return user_path(name) if name.lower().endswith(".onnx") else None


def open_policy(name: str) -> object:
    """`sb3:FILE`, `torch:FILE`, `FILE.onnx` or `module:name`. A function without arguments is asked for the policy."""
    path = policy_file(name)
    if path is not None:
        prefix = name.lower().partition(":")[0]
        return load_sb3(path) if prefix == "sb3" else _load_module(path) if prefix == "torch" else OnnxAgent(path)
    if ":" not in name:
        raise UserError(
            f"policy={name} is none of random, still, teacher, FILE.onnx and MODULE:FUNCTION. A file of pickles "
            f"can run any code, so say that you trust it: policy=sb3:{name} or policy=torch:{name}."
        )
    found = import_name(name)
    is_maker = isinstance(found, type) or (inspect.isfunction(found) and not _needs_arguments(found))
    return cast(Callable[[], object], found)() if is_maker else found


def wanted_shapes(policy: object) -> Mapping[str, tuple[int | None, ...]] | None:
    """Of its inputs, where the policy knows them."""
    if isinstance(policy, NetworkPolicy) and policy.network.interface:
        return policy.network.interface.shapes
    if isinstance(policy, OnnxAgent):
        return policy.wanted_shapes
    owner = sb3_policy(policy) or (policy if is_player(policy) else None)
    space = getattr(owner, "observation_space", None)
    return None if space is None else {name: part.shape or () for name, part in spaces_by_name(space).items()}


def _needs_arguments(function: Callable[..., object]) -> bool:
    return any(one.default is one.empty for one in inspect.signature(function).parameters.values())


def _load_module(path: Path) -> object:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it hands TorchScript on to torch.jit.load
            module = torch.load(path, map_location="cpu", weights_only=False)
    except (OSError, RuntimeError, EOFError, ImportError, AttributeError, pickle.UnpicklingError) as error:
        raise UserError(f"Cannot load {path}: {shortened(str(error), 200)}") from None
    if not isinstance(module, nn.Module):
        raise UserError(f"{path} holds no module. Build it in a function, and give policy=MODULE:FUNCTION.")
    return module
