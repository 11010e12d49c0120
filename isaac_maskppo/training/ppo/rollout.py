"""rl-games' rollout, without its waits for the device: finished episodes are counted afterwards."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.common.a2c_common import swap_and_flatten01
from torch import Tensor

from isaac_maskppo.contracts.observation import replaced
from isaac_maskppo.contracts.task import FINAL
from isaac_maskppo.training.ppo.observer import TrainingObserver
from isaac_maskppo.training.ppo.true_critic import TrueCritic


class StepRecord(NamedTuple):
    """What one step leaves for the episodes' statistics."""

    dones: Tensor  # (N,)
    returns: Tensor  # (N, 1), of each episode so far
    lengths: Tensor  # (N,)
    infos: object


class Rollout:
    def __init__(self, agent: A2CAgent) -> None:
        self._agent = agent
        self._records: list[StepRecord] = []
        self._leads: list[Tensor] = []  # each step's dense reward, less the mean action's
        self._true_leads: list[Tensor] = []  # likewise, its value to the true critic
        self.figures: dict[str, Tensor] = {}

    @torch.no_grad()
    def play(self, critic: TrueCritic | None) -> dict[str, object]:
        """One horizon in every environment, as the batch that rl-games' `prepare_dataset` takes."""
        agent, stored = self._agent, self._agent.experience_buffer
        self._leads, self._true_leads = [], []
        for time in range(agent.horizon_length):
            if critic:
                critic.look()
            self._step(time, critic)
        values, returns = self._values_and_returns(critic)
        batch = stored.get_transformed_list(swap_and_flatten01, agent.tensor_list)
        pixel_error = returns - stored.tensor_dict["values"]
        self.figures["info/explained_variance"] = 1 - pixel_error.var() / (returns.var() + 1e-12)
        advantages = returns - values
        if self._leads:
            advantages += agent.rewards_shaper.scale_value * torch.stack(self._leads)
        if self._true_leads:
            advantages += torch.stack(self._true_leads)
        return {
            **batch,
            "returns": swap_and_flatten01(returns),
            "advantages": swap_and_flatten01(advantages).sum(1),
            "rnn_states": [states.permute(1, 2, 0, 3).flatten(1, 2) for states in agent.mb_rnn_states],
        }

    def count_episodes(self) -> None:
        """Reads back from the device, so it comes after the update has been queued."""
        agent = self._agent
        for dones, returns, lengths, infos in self._records:
            ended = dones.nonzero()
            agent.game_rewards.update(returns[ended])
            agent.game_lengths.update(lengths[ended])
            if isinstance(agent.algo_observer, TrainingObserver):
                agent.algo_observer.process_infos(infos, ended)
                agent.algo_observer.process_returns(returns[ended].flatten())
        self._records = []

    def _step(self, time: int, critic: TrueCritic | None) -> None:
        agent, stored = self._agent, self._agent.experience_buffer
        if time % agent.seq_length == 0:
            for state, kept in zip(agent.rnn_states, agent.mb_rnn_states):
                kept[time // agent.seq_length] = state
        result = agent.get_action_values(agent.obs)
        stored.update_data("obses", time, agent.obs["obs"])
        stored.update_data("dones", time, agent.dones.byte())
        for key in agent.update_list:
            stored.update_data(key, time, result[key])

        if critic and critic.settings.lead_weight:
            self._true_leads.append(critic.lead(result["actions"], result["mus"]))
        dense = self._set_dense_reward_apart(result["actions"], result["mus"])
        agent.obs, rewards, agent.dones, infos = agent.env_step(result["actions"])
        shaped = agent.rewards_shaper(rewards - dense)
        if agent.value_bootstrap and "time_outs" in infos:
            timed_out = agent.cast_obs(infos["time_outs"]).to(shaped)[:, None]
            shaped = shaped + agent.gamma * timed_out * self._final_values(result, infos)
        stored.update_data("rewards", time, shaped)

        returns, lengths, going_on = agent.current_rewards + rewards, agent.current_lengths + 1, agent.dones == 0
        agent.current_rewards, agent.current_lengths = returns * going_on[:, None], lengths * going_on
        agent.rnn_states = [state * going_on[:, None] for state in result["rnn_states"]]
        kept_infos = dict(infos) if isinstance(infos, Mapping) else infos
        self._records.append(StepRecord(~going_on, returns, lengths, kept_infos))
        if not isinstance(agent.algo_observer, TrainingObserver):  # somebody else's, who may look at the task itself
            agent.algo_observer.process_infos(infos, agent.dones.nonzero())

    def _set_dense_reward_apart(self, actions: Tensor, means: Tensor) -> Tensor | float:
        """With `train.dense_baseline`, gives the dense reward (N, 1) that is to stay out of the returns.

        It goes straight into the advantage, less what the mean action would have earned. That baseline does not depend
        on the action drawn, and leaves none of the noise that a critic's errors would.
        """
        if self._agent.dense_reward is None:
            return 0.0
        earned, usual = (self._agent.dense_reward(one).to(means.device)[:, None] for one in (actions, means))
        self._leads.append(earned - usual)
        return earned

    def _final_values(self, result: Mapping[str, Tensor], infos: Mapping[str, Tensor]) -> Tensor:
        """(N, 1): of the observations that this step ended in. Where the task gives none, of those before it."""
        agent = self._agent
        final = {name[len(FINAL) :]: part for name, part in infos.items() if name.startswith(FINAL)}
        if not final:
            return result["values"]
        agent.rnn_states = result["rnn_states"]
        masks = agent.model.a2c_network.masks  # which a video shows for this step
        values: Tensor = agent.get_values({"obs": replaced(agent.obs["obs"], final)})
        agent.model.a2c_network.masks = masks
        return values

    def _values_and_returns(self, critic: TrueCritic | None) -> tuple[Tensor, Tensor]:
        """(T, N, 1) each, by the critic that judges actions."""
        agent, stored = self._agent, self._agent.experience_buffer.tensor_dict
        going_on = torch.cat([stored["dones"][1:] == 0, agent.dones[None] == 0])[..., None]
        if critic is None:
            values = torch.cat([stored["values"], agent.get_values(agent.obs)[None]])
        else:
            critic.look()
            values = critic.values()
            own_returns = lambda_returns(stored["rewards"], values, going_on * agent.gamma, critic.settings.tau)
            self.figures["losses/true_critic"] = critic.learn(
                own_returns, agent.last_lr / agent.config["learning_rate"]
            )
        return values[:-1], lambda_returns(stored["rewards"], values, going_on * agent.gamma, agent.tau)


def lambda_returns(rewards: Tensor, values: Tensor, discounts: Tensor, tau: float) -> Tensor:
    """Values plus generalised advantages. `values` has one step more, and a discount is 0 at an episode's end."""
    returns = [values[-1]]
    for time in reversed(range(len(rewards))):
        returns.append(rewards[time] + discounts[time] * torch.lerp(values[time + 1], returns[-1], tau))
    return torch.stack(returns[:0:-1])
