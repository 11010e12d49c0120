"""Models for RSL-RL, with our masks and the mask loss. Its configuration names them by `class_name`."""

from __future__ import annotations

import copy
import math
import warnings
from typing import Iterator, List, Mapping, Sequence, cast

import numpy as np
import torch
from gymnasium import spaces
from rsl_rl.models import MLPModel
from rsl_rl.modules import EmpiricalNormalization
from rsl_rl.utils import resolve_class
from tensordict import TensorDict
from torch import Tensor, distributed, nn

from isaac_maskppo.contracts.errors import UserError, warn
from isaac_maskppo.models.heads import GaussianHead
from isaac_maskppo.models.hosted import HostedNetwork
from isaac_maskppo.models.network import CameraNetwork
from isaac_maskppo.models.policy import NetworkPolicy

FIRST_UPDATES = 20  # without the mask loss. RSL-RL does not tell a model how long the run will be
FIRST_FRAMES = 256  # of the first rollout, which set the network's statistics
STOCK_LAYERS = ("hidden_dims", "activation", "cnn_cfg")  # which Isaac Lab's configurations always pass


class MaskedModel(MLPModel):
    """An actor or a critic. Beside RSL-RL's keys it takes those of `train.params.network`, and `mask_loss`."""

    defaults: Mapping[str, object] = {}
    progress: Tensor  # updates and steps so far

    def __init__(
        self,
        obs: TensorDict,
        obs_groups: Mapping[str, Sequence[str]],
        obs_set: str,
        output_dim: int,
        obs_normalization: bool = False,
        distribution_cfg: Mapping[str, object] | None = None,
        cnns: HostedNetwork | None = None,
        mask_loss: Mapping[str, object] | None = None,
        **network: object,
    ) -> None:
        nn.Module.__init__(self)  # RSL-RL's own would build its layers
        if stock := [key for key in STOCK_LAYERS if network.pop(key, None)]:
            warn(f"The {obs_set}'s {', '.join(stock)} go unused: {type(self).__name__} has layers of its own.")
        parts = {group: obs[group] for group in obs_groups[obs_set]}
        self.obs_groups = [group for group, part in parts.items() if part.dim() == 2]
        self.obs_groups_2d = [group for group in parts if group not in self.obs_groups]
        self.blanks = {group: torch.zeros_like(part[0], device="cpu") for group, part in parts.items()}
        self.branch = "value" if obs_set == "critic" else "policy"
        self.mlp = nn.Identity()  # `get_latent` gives the output itself
        self.distribution = _gaussian(distribution_cfg, output_dim)
        self.register_buffer("progress", torch.zeros(2, dtype=torch.long))
        self._is_guest = cnns is not None
        if cnns is None:
            self.cnns = _hosted(parts, output_dim, {**self.defaults, **network}, mask_loss or {}, obs_set)
            self.cnns.network.trained_branches = (self.branch,)
        elif isinstance(cnns, HostedNetwork) and set(cnns.network.inputs) == set(parts):
            self.cnns = cnns  # by that name RSL-RL hands the actor's to the critic
            cnns.network.trained_branches = ("policy", "value")
        else:
            raise UserError("share_cnn_encoders needs our model as both actor and critic, on the same obs_groups.")
        vectors = self.cnns.network.vector_encoder
        self.obs_normalizer = EmpiricalNormalization(len(vectors.mean)) if obs_normalization and vectors else None
        self._follow_progress()
        self.register_load_state_dict_post_hook(_after_loading)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Of a shared network, the critic has the value branch and the actor has the rest.

        RSL-RL hands both lists to one optimiser, which would step twice for a parameter that is in both.
        """
        network = self.cnns.network
        critics = set(network.value.parameters() if len(network.trained_branches) > 1 else ())
        return (one for one in super().parameters(recurse) if (one in critics) == self._is_guest)

    def get_latent(self, obs: TensorDict, masks: Tensor | None = None, hidden_state: object = None) -> Tensor:
        rows = obs.select(*self.blanks).reshape(-1)  # beside a recurrent model, a batch has steps too
        if self.training and torch.is_grad_enabled() and not self.cnns.is_calibrated:  # the first update
            self._calibrate(rows[:: math.ceil(len(rows) / FIRST_FRAMES)])
        output = self.cnns.for_rollout(rows.to_dict()) if self.training else self.cnns(rows.to_dict())
        result: Tensor = getattr(output, self.branch).output
        if self._with_mask_loss and torch.is_grad_enabled() and not self._is_guest:
            head = self.cnns.network.head
            if self.distribution is not None and isinstance(head, GaussianHead):
                head.log_sigma.data.copy_(cast(Tensor, self.distribution.std).detach().flatten(0, -2)[0].log())
            result, _ = self.cnns.with_mask_loss(result, output)
        return result.reshape(*obs.batch_size, -1)

    def update_normalization(self, obs: TensorDict) -> None:
        """Advances the mask loss's schedule and the statistics. RSL-RL calls it after each update."""
        if self._is_guest:
            return
        self.progress += torch.tensor([1, len(obs) * _processes()], device=self.progress.device)
        self._follow_progress()
        self.cnns.after_update(obs.select(*self.blanks).to_dict())
        if self.cnns.settings.windows:
            self._share_statistics()
        if self.obs_normalizer is not None and (vectors := self.cnns.network.vector_encoder):
            self.obs_normalizer.update(torch.cat([obs[group].flatten(1) for group in self.cnns.settings.vectors], 1))
            vectors.mean.copy_(self.obs_normalizer.mean)
            vectors.spread.copy_(self.obs_normalizer.std + self.obs_normalizer.eps)

    def as_agent(self, observation_space: spaces.Space) -> NetworkPolicy:
        """Returns a copy for the inspector, which also gives its masks."""
        return self.cnns.as_agent(observation_space)

    def as_jit(self) -> nn.Module:
        return _TorchMaskedModel(self.as_onnx())

    def as_onnx(self, verbose: bool = False) -> _OnnxMaskedModel:
        return _OnnxMaskedModel(copy.deepcopy(self.cnns.network).cpu(), self)

    def _calibrate(self, rows: TensorDict) -> None:
        self.cnns.calibrate(rows.to_dict())
        if vectors := self.cnns.network.vector_encoder:  # first frames say too little. obs_normalization follows them
            vectors.mean.zero_()
            vectors.spread.fill_(1)
        self._share_statistics()

    def _share_statistics(self) -> None:
        """Gives every process the first one's. RSL-RL averages only gradients, so their networks would differ."""
        if _processes() > 1:
            for tensor in self.cnns.state_dict().values():
                distributed.broadcast(tensor, src=0)

    def _follow_progress(self) -> None:
        (updates, steps), settings = self.progress.tolist(), self.cnns.mask_loss
        has_begun = "start_step" in settings.model_fields_set or updates >= FIRST_UPDATES
        self._with_mask_loss: bool = has_begun and settings.active_at(steps)


def _after_loading(model: MaskedModel, unfit_keys: object) -> None:
    model._follow_progress()


class SealedModel(MaskedModel):
    """A `MaskedModel` whose outputs come from a few windows of each picture, and from no other pixel."""

    defaults = {"windows": 24}


class _OnnxMaskedModel(nn.Module):
    """Called as RSL-RL's own export is: with all the vectors side by side, and then each picture."""

    is_recurrent = False
    output_names = ["actions"]

    def __init__(self, network: CameraNetwork, model: MaskedModel) -> None:
        super().__init__()
        self.network = network
        self.input_names = ["obs", *model.obs_groups_2d]
        self._widths = {group: len(model.blanks[group]) for group in model.obs_groups}
        self._pictures = {group: model.blanks[group] for group in model.obs_groups_2d}

    def forward(self, vectors: Tensor, *pictures: Tensor) -> Tensor:
        parts = dict(zip(self._pictures, pictures))
        if self._widths:
            parts.update(zip(self._widths, vectors.split(list(self._widths.values()), 1)))
        action: Tensor = self.network(parts).policy.output
        return action

    def get_dummy_inputs(self, rows: int = 1) -> tuple[Tensor, ...]:
        pictures = (torch.stack([blank] * rows) for blank in self._pictures.values())
        return torch.zeros(rows, sum(self._widths.values())), *pictures


class _PicturesInAList(nn.Module):
    def __init__(self, model: _OnnxMaskedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, vectors: Tensor, pictures: list[Tensor]) -> Tensor:
        action: Tensor = self.model(vectors, *pictures)
        return action


class _TorchMaskedModel(nn.Module):
    """The TorchScript export. It holds a trace, since RSL-RL scripts what it gets and our network only traces."""

    def __init__(self, model: _OnnxMaskedModel) -> None:
        super().__init__()
        vectors, *pictures = model.get_dummy_inputs(rows=2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the pictures' sizes become constants
            self.traced = torch.jit.trace(_PicturesInAList(model), (vectors, pictures))

    def forward(self, obs_1d: Tensor, obs_2d: List[Tensor]) -> Tensor:
        action: Tensor = self.traced(obs_1d, obs_2d)
        return action

    @torch.jit.export
    def reset(self) -> None:
        """It remembers nothing."""


def _processes() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def _gaussian(cfg: Mapping[str, object] | None, actions: int) -> nn.Module | None:
    if cfg is None:
        return None
    kind, keys = resolve_class(cfg)
    distribution: nn.Module = kind(actions, **keys)
    if distribution.input_dim != actions:
        raise UserError(f"Our models give only an action's mean, and {kind.__name__} needs more. Use a Gaussian.")
    return distribution


def _hosted(
    parts: Mapping[str, Tensor], actions: int, keys: Mapping[str, object], mask_loss: Mapping[str, object], where: str
) -> HostedNetwork:
    def space_of(part: Tensor) -> spaces.Box:
        shape = tuple(part.shape[1:])
        return spaces.Box(0, 255, shape, np.uint8) if part.dtype == torch.uint8 else spaces.Box(-np.inf, np.inf, shape)

    if all(part.dim() == 2 for part in parts.values()):
        raise UserError(f"Masks need a picture, and the {where} has only {list(parts)}. Use MLPModel for it.")
    observations = spaces.Dict([(group, space_of(part)) for group, part in parts.items()])
    hosted = HostedNetwork(observations, spaces.Box(-np.inf, np.inf, (actions,)), keys, mask_loss, where)
    if _processes() > 1:  # RSL-RL flattens gradients with `view`, which cannot take our channels-last layout
        for weight in hosted.parameters():
            weight.data = weight.data.contiguous()
    return hosted
