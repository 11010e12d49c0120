"""Policies of no library: an agent such as ours, a torch module, and a function of numpy batches."""

from __future__ import annotations

import pickle
import warnings
from pathlib import Path
from typing import Callable, Mapping, Protocol, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from isaac_maskppo.contracts.agent import Agent, Masked, Response
from isaac_maskppo.contracts.checks import REPEATABLE, check
from isaac_maskppo.contracts.errors import NotFinite, UserError, shortened
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, each
from isaac_maskppo.contracts.setup_options import Role
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces
from isaac_maskppo.policies.introspection.repeatability import make_repeatable
from isaac_maskppo.policies.introspection.trial_frames import agree, trial_frames
from isaac_maskppo.policies.torch_agent import Anatomy, Caller, TorchAgent
from isaac_maskppo.sources.recordings.fitting import Input
from isaac_maskppo.utils.arrays import as_arrays


class Interface(Protocol):
    """What our own networks state of their inputs."""

    shapes: Mapping[str, tuple[int, ...]]
    in_bytes: frozenset[str]

    def checked(self, obs: object) -> object: ...


def tried(agent: ForeignAgent, policy: object, given: PolicySpaces) -> Adapted:
    """Tries a foreign policy on a few frames, settles how its outputs are read, and makes it repeatable."""
    frames = trial_frames(given.example, given.cameras)
    usable, repeatability = make_repeatable(agent, policy, given.recurrence, frames)
    given.reader.settle()
    if isinstance(agent, TorchAgent):
        agent.anatomy = Anatomy(agent, usable, given.cameras)
    return Adapted(agent, [repeatability])


def tried_module(module: nn.Module, caller: Caller) -> Adapted:
    """As `tried`, for a torch module and the way that it is called."""
    return tried(TorchAgent(module, caller), module, caller.given)


class AgentFormat(PolicyFormat):
    """Whatever already has `respond`, as our own policies do."""

    def knows(self, policy: object) -> bool:
        return isinstance(policy, Agent)

    def weights(self, policy: object) -> nn.Module | None:
        return super().weights(getattr(policy, "network", policy))

    def inputs(self, policy: object) -> Mapping[str, Input] | None:
        if (interface := self._interface(policy)) is None:
            return None
        types = dict.fromkeys(interface.in_bytes, np.dtype(np.uint8))
        return {name: Input(shape, types.get(name)) for name, shape in interface.shapes.items()}

    def roles(self, policy: object) -> Mapping[str, Role]:
        """A picture that our network does not look around in is the target's."""
        if (interface := self._interface(policy)) is None:
            return {}
        stored: dict[str, Role] = {name: "goal" if len(one) > 2 else "state" for name, one in interface.shapes.items()}
        return {**stored, **dict.fromkeys(cast(Masked, policy).grids, "camera")}

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        agent, actions = cast(Agent, policy), given.reader.space
        if (interface := self._interface(agent)) and (network := self.weights(agent)):
            count = cast(nn.Linear, network.get_submodule("policy.output_layer")).out_features
            if actions is not None and count != spaces.flatdim(actions):
                raise UserError(
                    f"The agent chooses among {count} actions, and this task has {spaces.flatdim(actions)}. Give it "
                    "the task that it was trained on, and for Atari name the game with task.game."
                )
            interface.checked(given.example)
        first, again = (agent.respond(given.example, None).scores for _ in range(2))
        if not first.isfinite().all():
            raise NotFinite("The policy's outputs are not finite: it has diverged. Try an earlier checkpoint.")
        if not agree(first, again):
            raise UserError("The agent's respond() answers the same input differently. Give its most likely action.")
        return Adapted(agent, [check(REPEATABLE, "holds", "It answered the same frames alike twice.")])

    def _interface(self, policy: object) -> Interface | None:
        return getattr(self.weights(policy), "interface", None) if isinstance(policy, Masked) else None


class ModuleFormat(PolicyFormat):
    prefix = "torch"
    converts = True

    def knows(self, policy: object) -> bool:
        return isinstance(policy, nn.Module)

    def load(self, file: Path, device: str) -> object:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that it hands TorchScript on to torch.jit.load
                module = torch.load(file, map_location="cpu", weights_only=False)
        except (OSError, RuntimeError, EOFError, ImportError, AttributeError, pickle.UnpicklingError) as error:
            raise UserError(f"Cannot load {file}: {shortened(str(error), 200)}") from None
        if isinstance(module, dict) and "actor_state_dict" in module:
            raise UserError(f"{file} is a checkpoint of RSL-RL's. Give policy=rsl_rl:{file}.")
        if not isinstance(module, nn.Module):
            raise UserError(f"{file} holds no module. Build it in a function, and give policy=MODULE:FUNCTION.")
        return module

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried_module(cast(nn.Module, policy), Caller(given))


class FunctionFormat(PolicyFormat):
    converts = True

    def knows(self, policy: object) -> bool:
        return callable(policy)

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        function = cast(Callable[..., object], policy)

        def call(obs: Observation, state: Memory | None) -> Response:
            arrays = as_arrays(each(torch.clone, given.converted(obs)))  # a function may scale them in place
            return given.reader.read(given.recurrence(function, given.native(arrays)), count_of(obs))

        return tried(ForeignAgent(call), policy, given)
