"""`MaskPPO`: Stable-Baselines3's PPO, with our masks and the mask loss."""

from __future__ import annotations

from typing import ClassVar, Mapping

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.models.actor_critic import NetworkOutput
from isaac_maskppo.models.heads import GaussianHead
from isaac_maskppo.models.hosted import HostedNetwork
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.utils.machine import subnormals_flushed

FIRST_FRAMES = 256  # of the first rollout, which set the network's statistics


class MaskPolicy(ActorCriticPolicy):
    """Our network as a policy. Its `policy_kwargs` are the keys of `train.params.network` and `mask_loss`."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        use_sde: bool = False,
        mask_loss: Mapping[str, object] | None = None,
        **network: object,
    ) -> None:
        if use_sde:
            raise UserError("MaskPPO has no state-dependent exploration. Leave out use_sde.")
        self._network_keys, self._mask_loss_keys = network, mask_loss or {}
        self.with_mask_loss = False
        self.mask_losses: list[float] = []
        super().__init__(observation_space, action_space, lr_schedule)

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        output = self.hosted.for_rollout(obs)
        distribution = self._distribution(output)
        actions = distribution.get_actions(deterministic)
        return (
            actions.reshape(-1, *(self.action_space.shape or ())),
            output.value.output,
            distribution.log_prob(actions),
        )

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        output = self.hosted(obs)
        distribution, values = self._distribution(output), output.value.output
        if self.with_mask_loss and torch.is_grad_enabled():
            values, loss = self.hosted.with_mask_loss(values, output)
            self.mask_losses.append(loss)
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        return self._distribution(self.hosted(obs))

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self.hosted.for_rollout(obs).value.output

    def as_agent(self, observation_space: spaces.Space) -> NetworkPolicy:
        """Returns a copy for the inspector, which also gives its masks."""
        return self.hosted.as_agent(observation_space)

    def _build(self, lr_schedule: Schedule) -> None:
        keys = self._network_keys, self._mask_loss_keys
        self.hosted = HostedNetwork(self.observation_space, self.action_space, *keys, "policy_kwargs")
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), **self.optimizer_kwargs)

    def _distribution(self, output: NetworkOutput) -> Distribution:
        network = self.hosted.network
        if isinstance(self.action_dist, CategoricalDistribution):
            return self.action_dist.proba_distribution(output.policy.output)
        assert isinstance(self.action_dist, DiagGaussianDistribution) and isinstance(network.head, GaussianHead)
        assert network.action_range is not None
        low, high = (end.flatten().to(self.device) for end in network.action_range)
        mean = network.in_task_units(network.head.parameters_of(output.policy.output)).flatten(1)
        return self.action_dist.proba_distribution(mean, network.head.log_sigma + ((high - low) / 2).log())

    def _get_constructor_parameters(self) -> dict[str, object]:
        spaces_ = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {**spaces_, "lr_schedule": self._dummy_schedule, "mask_loss": self._mask_loss_keys, **self._network_keys}


class MaskPPO(PPO):
    """Used as `PPO` is. The mask loss begins halfway through `learn`, unless `mask_loss` has a `start_step`."""

    policy: MaskPolicy
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(("CnnPolicy", "MultiInputPolicy"), MaskPolicy)

    def train(self) -> None:
        policy, settings = self.policy, self.policy.hosted.mask_loss
        if not policy.hosted.is_calibrated:
            policy.hosted.calibrate(next(self.rollout_buffer.get(FIRST_FRAMES)).observations)
            if self.verbose:
                print(f"Masks on {policy.hosted.seen}")
        has_begun = "start_step" in settings.model_fields_set or self._current_progress_remaining <= 0.5
        policy.with_mask_loss, policy.mask_losses = has_begun and settings.active_at(self.num_timesteps), []
        with subnormals_flushed():
            super().train()
        if policy.mask_losses:
            self.logger.record("train/mask_loss", np.mean(policy.mask_losses))
        if policy.hosted.settings.windows:
            policy.hosted.after_update(next(self.rollout_buffer.get(4 * FIRST_FRAMES)).observations)
