"""A player of rl-games' own PPO, with any of its networks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

import torch
from torch import nn

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.observation import Memory, Observation, count_of, named, replaced, spaces_by_name
from isaac_maskppo.policies.format import Adapted, PolicyFormat, PolicySpaces, descends_from
from isaac_maskppo.policies.plain import tried_module
from isaac_maskppo.policies.torch_agent import Caller
from isaac_maskppo.sources.recordings.fitting import Input, inputs_in

if TYPE_CHECKING:
    from rl_games.common.player import BasePlayer


class RlGamesFormat(PolicyFormat):
    def knows(self, policy: object) -> bool:
        return descends_from(policy, "rl_games.common.player") and hasattr(vars(policy).get("model"), "a2c_network")

    def weights(self, policy: object) -> nn.Module:
        return vars(policy)["model"]

    def inputs(self, policy: object) -> Mapping[str, Input]:
        return inputs_in(vars(policy)["observation_space"])

    def adapt(self, policy: object, given: PolicySpaces) -> Adapted:
        return tried_module(self.weights(policy), PlayerCaller(policy, given))


class PlayerCaller(Caller):
    """Calls the model's parts itself: the model's own pass samples, and normalises without gradients."""

    def __init__(self, player: BasePlayer, given: PolicySpaces) -> None:
        super().__init__(given)
        self._player = player
        parts = spaces_by_name(given.observation_space)
        self._in_bytes = [name for name, part in parts.items() if part.dtype == "uint8"]

    def __call__(self, module: nn.Module, obs: Observation, state: Memory | None) -> Response:
        player, count = self._player, count_of(obs)
        scaled = {name: part / 255 if name in self._in_bytes else part.float() for name, part in named(obs).items()}
        obs = replaced(obs, scaled)
        if player.model.normalize_input:
            obs = module.get_submodule("running_mean_std")(obs)
        if player.is_rnn and state is None:  # theirs are (layers, N, width)
            firsts = player.model.get_default_rnn_state()
            state = tuple(torch.zeros(count, len(part), part.shape[2], device=player.device) for part in firsts)
        memory = state and [part.transpose(0, 1).contiguous() for part in state]
        output, *_, value, memory = module.get_submodule("a2c_network")(
            {"obs": obs, "rnn_states": memory, "is_train": False}
        )
        state = tuple(part.detach().transpose(0, 1) for part in memory) if player.is_rnn else None
        value = value[:, 0]
        if player.model.normalize_value:
            statistics = player.model.value_mean_std
            value = (value * (statistics.running_var + statistics.epsilon).sqrt() + statistics.running_mean).float()
        if not hasattr(player, "actions_low"):
            logits = torch.cat(output, 1) if isinstance(output, list) else output
            if self.reader.space is None:
                return Response.choosing(logits, value, state)
            return self.reader.interpret(logits, value, state)
        response = Response.moving(output, value, state)
        if not player.clip_actions:
            return response
        low, high = player.actions_low, player.actions_high
        return response._replace(action=low + (response.action.clamp(-1, 1) + 1) / 2 * (high - low))
