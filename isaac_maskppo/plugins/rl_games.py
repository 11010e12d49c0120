"""The mask network in the form that rl-games builds and calls."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping, Sequence

import torch
from rl_games.algos_torch.models import ModelA2CContinuousLogStd
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.contracts.observation import Memory, observation_rows
from isaac_maskppo.models.actor_critic import NetworkOutput
from isaac_maskppo.models.heads import GaussianHead
from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.network import NetworkSettings
from isaac_maskppo.models.sealed import build_network
from isaac_maskppo.models.settings import MaskLossSettings, Precision, uses_bf16

CPU_MICROBATCH, GPU_MICROBATCH = 96, 3072  # steps. Parts that stay in a CPU's cache keep time per step level


class BuilderSettings(NetworkSettings):
    """The `network` section of rl-games' parameters."""

    name: str
    discrete: bool = False
    name_unused: bool = True  # false where that has been done already
    precision: Precision = "auto"
    mask_loss: MaskLossSettings = MaskLossSettings()


class MaskNetworkBuilder:
    def load(self, params: Mapping[str, Any]) -> None:
        given = {key: one for key, one in params.items() if one is not None or key == "target_key"}
        self.settings = BuilderSettings.parse(given, "train.params.network")

    def build(self, name: str, **kwargs: Any) -> RlGamesNetwork:
        if kwargs.get("normalize_input"):
            raise UserError("The mask network scales images itself, and has BatchNorm. Set normalize_input: False.")
        return RlGamesNetwork(self.settings, kwargs["input_shape"], int(kwargs["actions_num"]), kwargs["num_seqs"])


class RlGamesNetwork(nn.Module):
    fixed_sigma = True  # with `sigma`, lets rl-games' argument of that name set the log of the spread

    def __init__(self, settings: BuilderSettings, input_shape: Any, actions: int, num_seqs: int) -> None:
        super().__init__()
        if settings.mask_loss.weight and not settings.masks:
            raise UserError("mask_loss.weight is set, but this network has no masks. Use train=MaskPPO_MaskattL.")
        if settings.mask_loss.weight and settings.windows:
            raise UserError("mask_loss.weight is for soft masks, and this network is sealed. Leave it out.")
        shapes = input_shape if isinstance(input_shape, Mapping) else {settings.camera_key: input_shape}
        self.agent = build_network(settings, shapes, actions, settings.discrete)
        if unused := [key for key in shapes if key not in self.agent.inputs and settings.name_unused]:
            warn(
                f"The network does not use the observation's {', '.join(unused)}. List it in other_cameras or vectors."
            )
        self.settings = settings
        self.scheduled = False  # whether an algorithm tells it the step. Only ours does
        self._with_mask_loss = settings.mask_loss.active_at(0)
        self.update_metrics: dict[str, Tensor] = {}  # figures of the latest update
        self.masks: tuple[Tensor | None, Tensor | None] = None, None  # from the latest rollout step
        self.statistics: list[dict[str, Tensor]] = []  # the algorithm's, for each minibatch since `set_step`
        self._num_seqs = num_seqs
        self._aux_loss: dict[str, Tensor] | None = None
        self._ready = False

    @property
    def sigma(self) -> Tensor:
        assert isinstance(self.agent.head, GaussianHead)
        return self.agent.head.log_sigma

    def set_step(self, step: int) -> None:
        """Turns the mask loss on or off for a step. Keeping the step itself would recompile a compiled loss."""
        self.scheduled, self._with_mask_loss, self.statistics = True, self.settings.mask_loss.active_at(step), []

    def wants_bf16(self, device: torch.device) -> bool:
        return uses_bf16(self.settings.precision, device)

    def is_rnn(self) -> bool:
        return True

    def get_default_rnn_state(self) -> tuple[Tensor, ...]:
        size = math.prod(self.agent.state_shape)
        return tuple(torch.zeros(1, self._num_seqs, size) for _ in range(2))

    def get_aux_loss(self) -> dict[str, Tensor] | None:
        return self._aux_loss

    def forward(self, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        obs = inputs["obs"] if isinstance(inputs["obs"], Mapping) else {self.settings.camera_key: inputs["obs"]}
        if not self._ready:
            self.prepare(obs)
        if inputs["is_train"]:
            # rl-games clears the state after an episode in rollouts only. In updates it leaves that to us, by `dones`.
            output = self.agent(obs, self._maps(inputs), inputs.get("seq_length", 1), inputs.get("dones"))
            self.note_update(output)
            policy, value, *state = output.policy.output, output.value.output, *_flat(output.state)
        else:
            results = [
                self._act(microbatch)
                for _, microbatch in microbatches({"obs": obs, "rnn_states": inputs["rnn_states"]}, 1)
            ]
            policy, value, policy_mask, value_mask, *state = (_joined(parts) for parts in zip(*results))
            self.masks = policy_mask, value_mask
        states = tuple(part[None] for part in state)
        if self.settings.discrete:
            return policy, value, states
        mean = self.agent.head.parameters_of(policy)
        return mean, self.sigma.expand_as(mean), value, states

    def _act(self, microbatch: Mapping[str, Any]) -> tuple[Any, ...]:
        policy, value, state, _ = self.agent(microbatch["obs"], self._maps(microbatch))
        return policy.output, value.output, policy.mask, value.mask, *_flat(state)

    def _maps(self, batch: Mapping[str, Any]) -> tuple[Tensor, ...]:
        """Reshapes rl-games' recurrent states, each (1, N, features), into our feature maps (N, C, h, w)."""
        shape = *self.agent.state_shape[1:], -1
        return tuple(part[0].unflatten(1, shape).permute(0, 3, 1, 2) for part in batch["rnn_states"])

    def prepare(self, obs: Mapping[str, Tensor]) -> None:
        if not self.agent.calibrated:
            self.agent.calibrate(obs)
        self.agent.bf16 = self.wants_bf16(obs[self.settings.camera_key].device)
        self._ready = True

    def note_update(self, output: NetworkOutput) -> None:
        settings = self.settings.mask_loss
        if not self.scheduled and self.settings.windows:  # only ours moves the seal's reference
            raise UserError("The network's windows need `algo: {name: mask_ppo}`. Use that, or leave them out.")
        if not self.scheduled and settings.weight and settings.start_step:
            raise UserError("mask_loss.start_step needs `algo: {name: mask_ppo}`. With other algorithms, set it to 0.")
        branches = {"policy": output.policy, "value": output.value}
        noted = {f"mask/{name}_mean": b.mask.detach().mean() for name, b in branches.items() if b.mask is not None}
        self._aux_loss = None
        if self._with_mask_loss:
            result = mask_attention_loss(self.agent, output, settings.threshold, settings.reference, settings.every)
            self._aux_loss = {"mask_attention": settings.weight * result.loss}  # rl-games adds it unweighted
            noted["losses/mask_attention"] = result.loss.detach()
            noted.update({f"mask/{name}_selected": share for name, share in result.selected_share.items()})
        self.update_metrics = noted


def _flat(state: Memory) -> list[Tensor]:
    return [part.permute(0, 2, 3, 1).flatten(1) for part in state]


def _joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else torch.cat(list(parts))


class MaskModel(ModelA2CContinuousLogStd):
    """rl-games' Gaussian model. The tanh is on the network's mean, so play and training squash it alike.

    Its own `continuous_a2c_tanh` squashes the sample instead, and forgets to when it plays deterministically.
    """

    class Network(ModelA2CContinuousLogStd.Network):
        def forward(self, input_dict: dict[str, object]) -> dict[str, object]:
            """As rl-games', except that its sampling reads the least spread back from the GPU, to check it."""
            if self.a2c_network.settings.discrete:
                return self._choose(input_dict)
            if input_dict.get("is_train", True):
                return super().forward(input_dict)
            mean, log_sigma, value, states = self.a2c_network(input_dict)
            sigma = log_sigma.exp()
            actions = torch.randn_like(mean) * sigma + mean
            return {
                "neglogpacs": self.neglogp(actions, mean, sigma, log_sigma).squeeze(),
                "values": self.denorm_value(value),
                "actions": actions,
                "rnn_states": states,
                "mus": mean,
                "sigmas": sigma,
            }

        def _choose(self, input_dict: dict[str, object]) -> dict[str, object]:
            """A discrete choice, as a one-hot vector, so that one algorithm serves both kinds of action."""
            logits, value, states = self.a2c_network(input_dict)
            log_chances = logits.log_softmax(1)
            shared = {"rnn_states": states, "mus": log_chances, "sigmas": torch.ones_like(logits)}
            if input_dict.get("is_train", True):
                entropy = -(log_chances.exp() * log_chances).sum(1)
                surprise = -(log_chances * input_dict["prev_actions"]).sum(1)
                return {**shared, "prev_neglogp": surprise, "values": value, "entropy": entropy}
            chosen = (logits - torch.empty_like(logits).exponential_().log()).argmax(1)  # by Gumbel's trick
            actions = nn.functional.one_hot(chosen, logits.shape[1]).float()
            surprise = -(log_chances * actions).sum(1)
            return {**shared, "neglogpacs": surprise, "values": self.denorm_value(value), "actions": actions}


def microbatch_size(device_type: str) -> int:
    return CPU_MICROBATCH if device_type == "cpu" else GPU_MICROBATCH


def microbatches(batch: Mapping[str, Any], sequence: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Splits one of rl-games' batches into whole sequences, and yields each part with its share of the whole."""
    state = batch["rnn_states"][0]  # (1, sequences, features)
    total = state.shape[1]
    count = min(total, math.ceil(total * sequence / microbatch_size(state.device.type)))
    for number in range(count):
        first, end = total * number // count, total * (number + 1) // count
        rows = slice(first * sequence, end * sequence)
        microbatch = {
            key: observation_rows(value, rows)
            for key, value in batch.items()
            if key != "rnn_states" and value is not None
        }
        yield (end - first) / total, {**microbatch, "rnn_states": [part[:, first:end] for part in batch["rnn_states"]]}
