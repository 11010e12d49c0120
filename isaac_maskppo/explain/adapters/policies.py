"""Turns whatever a user calls a policy into an agent. A new kind is one more entry in `ADAPTERS`."""

from __future__ import annotations

import hashlib
import inspect
import pickle
import warnings
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Protocol, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from isaac_maskppo.contracts.agent import Agent, Masked, Response
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.contracts.files import user_path
from isaac_maskppo.contracts.importing import import_name
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, observation_rows, spaces_by_name
from isaac_maskppo.contracts.task import Recorded, Task
from isaac_maskppo.explain.adapters.arrays import Arrays, as_arrays
from isaac_maskppo.explain.adapters.onnx_agent import OnnxAgent
from isaac_maskppo.explain.adapters.outputs import read_output
from isaac_maskppo.explain.adapters.rl_games import PlayerCaller, is_player
from isaac_maskppo.explain.adapters.sb3 import Sb3Caller, load_sb3, sb3_policy
from isaac_maskppo.explain.adapters.torch_agent import Caller, torch_agent

PREFIXES = ("sb3:", "torch:")  # these formats hold pickles, and so can run any code


class Interface(Protocol):
    """What our own networks state of their inputs."""

    shapes: Mapping[str, tuple[int, ...]]

    def checked(self, obs: object) -> object: ...


class PolicySpaces(NamedTuple):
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


def _ours(policy: object, given: PolicySpaces) -> Agent | None:
    if interface := _interface_of(policy):
        interface.checked(given.example)
    if isinstance(policy, OnnxAgent):
        policy.action_space = given.action_space
    return policy if isinstance(policy, Agent) else None


def _sb3(policy: object, given: PolicySpaces) -> Agent | None:
    module = sb3_policy(policy)
    if module is None:
        return None
    return torch_agent(module, Sb3Caller(given.action_space), given.example, given.observation_space)


def _rl_games(policy: object, given: PolicySpaces) -> Agent | None:
    if not is_player(policy):
        return None
    caller = PlayerCaller(policy, given.observation_space, given.action_space)
    return torch_agent(vars(policy)["model"], caller, given.example, given.observation_space)


def _module(policy: object, given: PolicySpaces) -> Agent | None:
    if not isinstance(policy, nn.Module):
        return None
    return torch_agent(policy, Caller(given.action_space), given.example, given.observation_space)


def _function(policy: object, given: PolicySpaces) -> Agent | None:
    return FunctionAgent(policy, given.action_space) if callable(policy) else None


ADAPTERS = (_ours, _sb3, _rl_games, _module, _function)  # the first that knows the policy takes it


def adapt(policy: object, task: Task, name: str) -> Agent:
    """`policy` as an agent for `task`, which this resets. Errors call it `name`.

    It is tried once, so that a policy and an environment that do not go together are found out at the start.
    """
    action_space = None if isinstance(task, Recorded) else task.action_space
    if action_space is not None and (network := _own_network(policy)):
        _check_actions(cast(nn.Linear, network.get_submodule("policy.output_layer")).out_features, action_space, name)
    task.begin_evaluation(0, task.num_envs)
    example = observation_rows(task.reset()["obs"], [0, task.num_envs - 1])  # one row could hide that it takes no batch
    given = PolicySpaces(example, task.observation_space, action_space)
    try:
        for adapter in ADAPTERS:
            if agent := adapter(policy, given):
                agent.respond(given.example, None)
                return agent
    except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AttributeError, AssertionError) as error:
        parts = {
            name: f"{part.dtype} (N, {str(part.shape)[1:]}"
            for name, part in spaces_by_name(given.observation_space).items()
        }
        raise UserError(f"The policy fails on a batch of {parts}: {shortened(repr(error), 300)}") from error
    raise UserError(f"A {type(policy).__name__} is not a policy. docs/inspect.md lists the kinds that are.")


def is_policy_name(name: str) -> bool:
    """As opposed to a checkpoint of ours."""
    return name.lower().endswith(".onnx") or (":" in name and not Path(name).exists())


def policy_file(name: str) -> Path | None:
    """The file in a name that `open_policy` takes, if there is one."""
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


def input_shapes(policy: object) -> Mapping[str, tuple[int | None, ...]] | None:
    """Of its inputs, where the policy knows them."""
    if interface := _interface_of(policy):
        return interface.shapes
    if isinstance(policy, OnnxAgent):
        return policy.input_shapes
    owner = sb3_policy(policy) or (policy if is_player(policy) else None)
    space = getattr(owner, "observation_space", None)
    return None if space is None else {name: part.shape or () for name, part in spaces_by_name(space).items()}


def digest_of_weights(policy: object) -> str | None:
    """SHA-256 of its torch module's parameters, if it has one."""
    holders = (policy, *(getattr(policy, name, None) for name in ("network", "policy", "model")))
    module = next((one for one in holders if isinstance(one, nn.Module)), None)
    if module is None:
        return None
    digest = hashlib.sha256()
    for weight in module.parameters():
        digest.update(np.ascontiguousarray(weight.detach().to("cpu", torch.float32)).tobytes())
    return digest.hexdigest()


def _own_network(policy: object) -> nn.Module | None:
    network = getattr(policy, "network", None)
    return network if isinstance(policy, Masked) and hasattr(network, "interface") else None


def _interface_of(policy: object) -> Interface | None:
    return getattr(_own_network(policy), "interface", None)


def _check_actions(count: int, space: spaces.Space, name: str) -> None:
    if count != (actions := spaces.flatdim(space)):
        raise UserError(
            f"{name} chooses among {count} actions, and this task has {actions}. Give it the task that it was trained "
            "on, and for Atari name the game with task.game."
        )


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
