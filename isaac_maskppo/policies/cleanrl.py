"""An agent of CleanRL's PPO scripts, as it is: it has `get_action_and_value`, and no `forward`."""

from __future__ import annotations

import inspect
from contextlib import contextmanager
from typing import Callable, Iterator, cast
from unittest import mock

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, each
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces
from isaac_maskppo.policies.outputs import most_likely
from isaac_maskppo.policies.plain import tried_module
from isaac_maskppo.policies.torch_agent import Caller


class CleanRlFormat(PolicyFormat):
    converts = True

    def knows(self, policy: object) -> bool:
        return isinstance(policy, nn.Module) and hasattr(policy, "get_action_and_value")

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried_module(cast(nn.Module, policy), CleanRlCaller(given))


class CleanRlCaller(Caller):
    """The agent returns only a sample, so its most likely action is read from the distribution that it builds."""

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        act = cast(Callable[..., "tuple[Tensor, ...]"], module.get_action_and_value)
        floats = self.given.native(each(Tensor.float, obs))  # its scripts never give it bytes
        is_recurrent = "lstm_state" in inspect.signature(act).parameters
        with _distributions_built() as built:
            answer = act(floats, *_recurrent_arguments(module, count_of(obs), state)) if is_recurrent else act(floats)
        if not built:
            raise UserError("get_action_and_value builds no torch distribution. Give a function that returns logits.")
        memory = tuple(part.detach().transpose(0, 1) for part in answer[4]) if is_recurrent else None
        parts = [most_likely(one).reshape(count_of(obs), -1) for one in built if not hasattr(one, "base_dist")]
        return self.reader.interpret(torch.cat(parts, 1), answer[3], memory)


def _recurrent_arguments(module: nn.Module, count: int, state: Memory | None) -> tuple[Memory, Tensor]:
    """The LSTM's two states, each (layers, N, width), and no dones: a row of zeros begins an episode as it is."""
    lstm = next(one for one in module.modules() if isinstance(one, nn.LSTM))
    empty = torch.zeros(count, lstm.num_layers, lstm.hidden_size, device=next(lstm.parameters()).device)
    return tuple(part.transpose(0, 1).contiguous() for part in state or (empty, empty)), empty[:, 0, 0]


@contextmanager
def _distributions_built() -> Iterator[list[Distribution]]:
    built: list[Distribution] = []
    initialise: Callable[..., None] = Distribution.__init__

    def noting(distribution: Distribution, *args: object, **kwargs: object) -> None:
        built.append(distribution)
        initialise(distribution, *args, **kwargs)

    with mock.patch.object(Distribution, "__init__", noting):
        yield built
