"""The paper's grasping network (section IV-H), and cheaper ones of its shape. Plain torch: no rl-games needed."""

from __future__ import annotations

from typing import Any, Literal, Mapping, Optional, Sequence

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from isaac_maskppo.core.actor_critic import MaskedActorCritic, being_exported
from isaac_maskppo.core.conv_lstm import ConvLSTM
from isaac_maskppo.core.gated_memory import GatedMemory
from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.heads import CategoricalHead, GaussianHead
from isaac_maskppo.core.locating_branch import LocatingBranch
from isaac_maskppo.core.masked_branch import MaskedBranch
from isaac_maskppo.errors import UserError
from isaac_maskppo.machine import reads_are_free
from isaac_maskppo.ppo.encoder import FAST_LAYERS, PAPER_LAYERS, ConvBlock, Surround, extractor
from isaac_maskppo.validation import Settings

CHANNELS = {"paper": 64, "lite": 32, "fast": 16}  # into and out of the ConvLSTM, whose cost goes with their square
TARGET_CHANNELS = 32
FAST_MASK_BIAS = -0.75  # an idle cell's mask starts at 0.05
MOST_PICTURES_SOUGHT = 8


class NetworkSettings(Settings):
    size: Literal["paper", "lite", "fast"] = "paper"
    width: Optional[int] = Field(
        None, ge=4, le=256, multiple_of=2
    )  # channels of the feature map and the memory; None follows `size`
    masks: bool = True
    surround_layers: int = Field(0, ge=0, le=12)
    modulation: bool = False
    hidden: int = Field(128, ge=1, le=4096)
    initial_sigma: float = Field(0.5, gt=0)
    camera_key: str = "camera"
    target_key: Optional[str] = "target"  # used if the observation has it

    @field_validator("size", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> str:
        return str(value).lower()


class GraspNetwork(MaskedActorCritic):
    """Observations are images (B, H, W, C), as uint8 or as floats from 0 to 1."""

    bf16_branches = True

    def __init__(
        self, settings: NetworkSettings, shapes: Mapping[str, Sequence[int]], actions: int, discrete: bool = False
    ) -> None:
        super().__init__()
        self.camera_key = settings.camera_key
        self.target_key = settings.target_key if settings.target_key in shapes else None
        for key in filter(None, (self.camera_key, self.target_key)):
            if len(shapes.get(key, ())) != 3 or shapes[key][2] > min(shapes[key][:2]):
                raise UserError(
                    f"The mask network needs an image {key!r} of shape (height, width, channels), but the "
                    f"observation is {dict(shapes)}. Put channels last, or set the network's camera_key."
                )
        height, width, channels = shapes[self.camera_key]
        fast = settings.size == "fast"
        layers, depth = FAST_LAYERS if fast else PAPER_LAYERS, settings.width or CHANNELS[settings.size]
        self.grid = Grid.behind((height, width), layers)
        if min(self.mask_shape) < 1:
            raise UserError(f"The fast network needs images of 8 x 8 pixels or more, not {height} x {width}.")
        self.camera_extractor = extractor(channels, depth, layers)
        self.surround = Surround(depth, settings.surround_layers)
        self.memory = GatedMemory(depth) if fast else ConvLSTM(depth, depth)
        context = 0
        if self.target_key:
            context = TARGET_CHANNELS
            self.target_extractor = extractor(shapes[self.target_key][2], depth, layers)
            self.target_summary = nn.Sequential(nn.Conv2d(depth, context, 3, padding=1), nn.ReLU())
        if settings.modulation and not self.target_key:
            raise UserError("The network's modulation needs a picture of the target. Set target_key, or turn it off.")
        self.target_modulation = nn.Linear(context, 2 * depth) if settings.modulation else None
        self.policy = self._branch(settings, depth, actions, context)
        self.value = self._branch(settings, depth, 1, context)
        self.head = CategoricalHead() if discrete else GaussianHead(actions, settings.initial_sigma)
        self.initialise()
        if fast:
            self._start_on_what_stands_out()

    @torch.no_grad()
    def _start_on_what_stands_out(self) -> None:
        """Makes the first masks bright where the encoder is most active, which after BatchNorm is on anything rare.

        A hole in a mask locates a thing as well as a peak does. From random weights, some seeds learn the hole.
        """
        for weight in self.surround.parameters():
            weight.mul_(0.1)
        assert isinstance(self.memory, GatedMemory)
        self.memory.pass_inputs_through()
        for attention in filter(None, (self.policy.attention, self.value.attention)):
            nn.init.constant_(attention.weight, 1 / attention.in_channels)
            nn.init.constant_(attention.get_parameter("bias"), FAST_MASK_BIAS)

    def _branch(self, settings: NetworkSettings, depth: int, outputs: int, context: int) -> MaskedBranch:
        if settings.size == "fast":
            return LocatingBranch(depth, self.mask_shape, outputs, settings.masks, settings.hidden, context)
        cells = self.mask_shape[0] * self.mask_shape[1]
        return MaskedBranch(depth, cells, outputs, settings.masks, settings.hidden, context)

    def encode(self, obs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        features = self.camera_extractor(self._as_input(obs[self.camera_key]))
        summary = self._summarise(obs[self.target_key]) if self.target_key else None
        if self.target_modulation:  # FiLM, ahead of the masks, so that they can follow the target
            scale, shift = self.target_modulation(summary)[..., None, None].chunk(2, 1)
            features = torch.addcmul(shift, features, 1 + scale).relu()
        return self.surround(features), summary

    def _summarise(self, targets: Tensor) -> Tensor:
        pictures, which = targets, None
        if targets.stride(0) == 0:  # one picture, expanded
            pictures = targets[:1]
        elif not being_exported() and reads_are_free(targets.device):
            pictures, which = distinct_rows(targets)
        # Averaged over the picture: 8,192 inputs that never change would act as a bias with a huge learning rate.
        summary = self.target_summary(self.target_extractor(self._as_input(pictures))).float().mean((2, 3))
        return (
            summary.expand(targets.shape[0], -1) if which is None else summary.index_select(0, which.to(summary.device))
        )

    @property
    def calibrated(self) -> bool:
        return bool(self.get_buffer("camera_extractor.0.norm.num_batches_tracked"))

    @torch.no_grad()
    def calibrate(self, obs: Mapping[str, Tensor]) -> None:
        """Sets BatchNorm's statistics from these observations."""
        for key, name in ((self.camera_key, "camera_extractor"), (self.target_key, "target_extractor")):
            if key:
                images = self._as_input(obs[key][:256]).float()
                for block in self.get_submodule(name).children():
                    assert isinstance(block, ConvBlock)
                    images = block.calibrate(images)

    def _as_input(self, images: Tensor) -> Tensor:
        images = images.to(self.memory.conv.weight.device).permute(0, 3, 1, 2)
        if images.dtype == torch.uint8:
            return images.to(torch.bfloat16 if self.bf16 else torch.float32).div_(255)
        return images


def distinct_rows(batch: Tensor) -> tuple[Tensor, Tensor]:
    """`rows` and `which`, with `rows[which] == batch`. Far quicker than `torch.unique` for a few large rows."""
    flat = batch.flatten(1).contiguous()
    if flat.shape[1] * flat.element_size() % 8 == 0:
        flat = flat.view(torch.int64)  # eight bytes to a comparison
    which = torch.full((len(flat),), -1, device=flat.device)
    firsts: list[int] = []
    while len(firsts) < MOST_PICTURES_SOUGHT:
        first = int(which.argmin()) if firsts else 0
        which.masked_fill_((flat == flat[first]).all(1), len(firsts))
        firsts.append(first)
        if which.min() >= 0:
            return batch[firsts], which
    return batch, torch.arange(len(batch), device=flat.device)
