"""The paper's grasping network (section IV-H), and cheaper ones of its shape. Plain torch: no rl-games needed."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Dict, Iterator, List, Literal, Mapping, Optional, Sequence, Tuple

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Camera, Observation, named
from isaac_maskppo.models.actor_critic import MaskedActorCritic, being_exported
from isaac_maskppo.models.encoder import (
    EDGE_CHANNELS,
    FAST_LAYERS,
    PAPER_LAYERS,
    VECTOR_CHANNELS,
    CoarseSurround,
    ConvBlock,
    Surround,
    VectorEncoder,
    edges_of,
    extractor,
)
from isaac_maskppo.models.foreground import Foreground
from isaac_maskppo.models.heads import CategoricalHead, GaussianHead
from isaac_maskppo.models.locating_branch import LocatingBranch, MomentBranch, PoolingBranch
from isaac_maskppo.models.mask_score import ContrastScore
from isaac_maskppo.models.masked_branch import MaskedBranch
from isaac_maskppo.models.matching import ColourMatching
from isaac_maskppo.models.memory import ConvLSTM, GatedMemory
from isaac_maskppo.models.resizing import Resizing
from isaac_maskppo.models.shape_matching import ShapeMatching
from isaac_maskppo.utils.machine import reads_are_free
from isaac_maskppo.utils.validation import Settings, any_case

CHANNELS = {"paper": 64, "lite": 32, "fast": 16}  # into and out of the ConvLSTM, whose cost goes with their square
TARGET_CHANNELS = 32
MOST_WINDOWS = 256
MOST_PICTURES_SOUGHT = 8
Summaries = Tuple[Optional[Tensor], Optional[Tensor], Optional[Tensor]]


class NetworkSettings(Settings):
    size: Literal["paper", "lite", "fast"] = "paper"
    width: Optional[int] = Field(None, ge=4, le=256, multiple_of=2)  # of the memory; None follows `size`
    masks: bool = True
    windows: Optional[int] = Field(None, ge=1, le=MOST_WINDOWS)  # that a sealed network reads. None: a soft mask
    surround_layers: int = Field(0, ge=0, le=12)
    coarse_layers: int = Field(0, ge=0, le=12)
    modulation: bool = False
    matching: bool = False
    shape_matching: bool = False
    pooling: bool = False
    moments: bool = False
    edges: bool = False  # the first camera is seen only by its edges
    foreground: bool = False  # each camera is seen by how it differs from the scenery of the first rollout
    hidden: int = Field(128, ge=1, le=4096)
    initial_sigma: float = Field(0.5, gt=0)
    camera_key: str = "camera"
    target_key: Optional[str] = "target"  # used if the observation has it
    other_cameras: List[str] = []  # each has its own encoder, and its own part of the masks
    vectors: List[str] = []
    categories: Dict[str, Tuple[int, int]] = {}  # of the vectors that are a discrete choice: first value and count
    least_side: int = Field(0, ge=0, le=512)  # a picture whose longer side is shorter is enlarged, by a whole factor
    most_side: int = Field(0, ge=0, le=8192)  # and one whose longer side is longer is shrunk. 0: none is

    _lower_size = field_validator("size", mode="before")(any_case)

    @staticmethod
    def of_network(section: Mapping[str, object]) -> NetworkSettings:
        """From rl-games' `network` section, which has more."""
        return NetworkSettings.picked(
            {key: one for key, one in section.items() if one is not None or key == "target_key"}
        )


class CameraNetwork(MaskedActorCritic):
    """Encodes an observation's cameras, target picture and vectors. A subclass adds the memory and the branches.

    Pictures keep their environment's layout. uint8 is scaled to 0 to 1, and floats are taken as they are.
    """

    bf16_branches = True
    _summaries: Summaries | None = None

    def __init__(
        self, settings: NetworkSettings, shapes: Mapping[str, Sequence[int]], actions: int, discrete: bool = False
    ) -> None:
        super().__init__()
        self.camera_key = settings.camera_key
        self.target_key = settings.target_key if settings.target_key in shapes else None
        seen = [self.camera_key, *settings.other_cameras]
        self._cameras = {key: _camera(key, shapes) for key in filter(None, (*seen, self.target_key))}
        self._resizings = {
            key: Resizing.of(one.size, settings.least_side, settings.most_side) for key, one in self._cameras.items()
        }
        fast = settings.size == "fast"
        layers, depth = FAST_LAYERS if fast else PAPER_LAYERS, settings.width or CHANNELS[settings.size]
        self._grids = {key: self._resizings[key].grid(self._cameras[key].size, layers) for key in seen}
        self.grid = self._grids[self.camera_key]
        self.inputs = [*self._cameras, *settings.vectors]
        self._layers = layers
        self.depth = depth  # of the feature map
        self._edges = settings.edges
        channels = EDGE_CHANNELS if settings.edges else self._cameras[self.camera_key].channels
        self.camera_extractor = self._extractor(settings, self.camera_key, channels)
        self.other_extractors = nn.ModuleList(
            self._extractor(settings, key, self._cameras[key].channels) for key in seen[1:]
        )
        self._add_memory(settings, depth)  # here, since a stored optimiser knows the weights by their order
        context = 0
        if self.target_key:
            context = TARGET_CHANNELS
            self.target_extractor = extractor(self._cameras[self.target_key].channels, depth, layers)
            self.target_summary = nn.Sequential(nn.Conv2d(depth, context, 3, padding=1), nn.ReLU())
        if settings.modulation and not self.target_key:
            raise UserError("The network's modulation needs a picture of the target. Set target_key, or turn it off.")
        self.target_modulation = nn.Linear(context, 2 * depth) if settings.modulation else None
        if settings.matching and not (self.target_key and fast and all(map(_is_colour, self._cameras.values()))):
            raise UserError("The network's matching needs network=fast and colour pictures, one of them the target's.")
        if settings.matching and settings.edges:
            raise UserError("The network's matching needs the colours that edges leaves out. Turn one of them off.")
        if (settings.pooling or settings.moments) and not fast:
            raise UserError("The network's pooling and moments need network=fast. Add that, or turn them off.")
        self.matching = ColourMatching(depth, local=bool(settings.windows)) if settings.matching else None
        if settings.shape_matching and (settings.windows or not settings.matching):
            raise UserError("The network's shape_matching needs its matching and a soft mask. Turn it off.")
        self.shape_matching = ShapeMatching(depth) if settings.shape_matching else None
        self.vector_encoder = None
        if settings.vectors:
            self.vector_encoder = VectorEncoder({key: shapes[key] for key in settings.vectors}, settings.categories)
            context += VECTOR_CHANNELS
        self._add_branches(settings, depth, actions, context)
        self.head = CategoricalHead() if discrete else GaussianHead(actions, settings.initial_sigma)
        self.initialise()
        for key, blocks in zip(seen, (self.camera_extractor, *self.other_extractors)):
            first = blocks[0]
            assert isinstance(first, ConvBlock)
            if fast and _is_colour(self._cameras[key]) and first.conv.in_channels != EDGE_CHANNELS:
                first.start_on_colour()
            if isinstance(blocks, Foreground):
                as_edges = settings.edges and key == self.camera_key
                blocks.start_on_change(1 if as_edges else first.conv.in_channels // self._cameras[key].depth)
        if self.matching:  # the first masks lie on what has the target's colours
            self.matching.modulation.weight.data.mul_(0.2).add_(0.1)
        if self.shape_matching:
            self.shape_matching.modulation.weight.data.mul_(0.1).add_(0.05)
        self._follow_foreground()
        self.register_load_state_dict_post_hook(type(self)._follow_foreground)

    @property
    def has_foreground(self) -> bool:
        """False also where stored weights had none, whatever the settings say."""
        return isinstance(self.camera_extractor, Foreground) and self.camera_extractor.background is not None

    def _follow_foreground(self, unfit_keys: object = None) -> None:
        """Away from the tray, the best action may lie on a bound, which a tanh never reaches: a brake must be off."""
        if isinstance(self.head, GaussianHead):
            self.head.squashes = not self.has_foreground

    @torch.no_grad()
    def start_at_rest(self, low: Tensor, high: Tensor) -> None:
        """A new network's actions start at zero where their range has it. Mid-range is half gas and half brake."""
        if self.has_foreground:
            rest = (low + high) / (low - high).clamp(max=-1e-12)  # where zero lies, if the range ran from -1 to 1
            self.policy.output_layer.bias.copy_(rest.where(rest.abs() <= 1, 0.0).flatten())

    @property
    def grids(self) -> Mapping[str, Grid]:
        return self._grids

    def _extractor(self, settings: NetworkSettings, key: str, channels: int) -> nn.Sequential:
        blocks, size = extractor(channels, self.depth, self._layers), self._cameras[key].size
        return Foreground(blocks, (channels, *self._resizings[key].size_of(size))) if settings.foreground else blocks

    def _add_memory(self, settings: NetworkSettings, depth: int) -> None:
        raise NotImplementedError

    def _add_branches(self, settings: NetworkSettings, depth: int, actions: int, context: int) -> None:
        raise NotImplementedError

    def _spread(self, features: Tensor) -> Tensor:
        """What one camera's cells are told of each other."""
        return features

    def encode(self, obs: Observation) -> tuple[Tensor, Tensor | None]:
        parts = named(obs)
        summary, colours, traits = self._summaries or self._summarise(
            parts[self.target_key] if self.target_key else None
        )
        maps = []
        for key, layers in zip(self._grids, (self.camera_extractor, *self.other_extractors)):
            pictures = self._as_input(key, parts[key])
            features = layers(pictures)
            if self.target_modulation:  # FiLM, ahead of the masks, so that they can follow the target
                scale, shift = self.target_modulation(summary)[..., None, None].chunk(2, 1)
                features = torch.addcmul(shift, features, 1 + scale).relu()
            if self.matching:
                features = self.matching(pictures, features, colours)
            if self.shape_matching:
                features = self.shape_matching(pictures, features, traits)
            maps.append(self._spread(features))
        context = summary
        if self.vector_encoder:
            vectors = self.vector_encoder(parts)
            context = vectors if summary is None else torch.cat([summary, vectors], 1)
        if len(maps) == 1:
            return maps[0], context
        return torch.cat(
            [nn.functional.pad(one, (0, 0, 0, self.mask_shape[0] - one.shape[2])) for one in maps], 3
        ), context

    @contextmanager
    def same_targets(self, targets: Tensor) -> Iterator[None]:
        """Reads these pictures once, for passes in which neither they nor the weights change."""
        with torch.no_grad(), self._precision():
            self._summaries = self._summarise(targets)
        try:
            yield
        finally:
            self._summaries = None

    def study_shapes(self, frames: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For a lesson: the traits and logits of the camera's cells, and the targets' traits."""
        assert self.shape_matching and self.target_key
        with self._precision():
            traits, logits, _ = self.shape_matching.camera(self._as_input(self.camera_key, frames), learning=True)
            wanted, _ = self.shape_matching.describe(self._as_input(self.target_key, targets), learning=True)
        return traits, logits, wanted

    def _summarise(self, targets: Tensor | None) -> Summaries:
        """The target's picture as a vector, as colours for `matching`, and as traits for `shape_matching`."""
        if targets is None or self.target_key is None:
            return None, None, None
        pictures, which = targets, None
        if targets.stride(0) == 0:  # one picture, expanded
            pictures = targets[:1]
        elif not being_exported() and reads_are_free(targets.device):
            pictures, which = distinct_rows(targets)
        images = self._as_input(self.target_key, pictures)
        features = self.target_extractor(images)

        def for_each_row(rows: Tensor) -> Tensor:
            if which is None:
                return rows.expand(targets.shape[0], *rows.shape[1:])
            return rows.index_select(0, which.to(rows.device))

        # Averaged over the picture: 8,192 inputs that never change would act as a bias with a huge learning rate.
        summary = for_each_row(self.target_summary(features).float().mean((2, 3)))
        traits, features = self.shape_matching.describe(images) if self.shape_matching else (None, features)
        colours = for_each_row(self.matching.describe(images, features)) if self.matching else None
        return summary, colours, None if traits is None else for_each_row(traits)

    @property
    def calibrated(self) -> bool:
        return bool(self.get_buffer("camera_extractor.0.norm.num_batches_tracked"))

    @torch.no_grad()
    def calibrate(self, obs: Mapping[str, Tensor]) -> None:
        """Sets BatchNorm's statistics from these observations."""
        extractors = dict(zip(self._grids, (self.camera_extractor, *self.other_extractors)))
        if self.target_key:
            extractors[self.target_key] = self.target_extractor
        for key, layers in extractors.items():
            images = self._as_input(key, obs[key][:256]).float()
            if isinstance(layers, Foreground):
                layers.calibrate(images)
                continue
            for block in layers.children():
                assert isinstance(block, ConvBlock)
                images = block.calibrate(images)
        if self.vector_encoder:
            self.vector_encoder.calibrate(obs)

    def _as_input(self, key: str, pictures: Tensor) -> Tensor:
        images = self._cameras[key].read({key: pictures.to(self.memory.conv.weight.device)})
        if images.dtype == torch.uint8:
            dtype = torch.bfloat16 if self.bf16 else torch.float32
            images = images.to(dtype, memory_format=torch.channels_last).div_(255)  # or each pass would reorder them
        elif not images.is_floating_point():
            images = images.float()
        if self._edges and key == self.camera_key:
            images = edges_of(images)
        return self._resizings[key].resized(images)


class GraspNetwork(CameraNetwork):
    """A memory that keeps the picture's layout, and a soft mask on each branch."""

    policy: MaskedBranch
    value: MaskedBranch
    foreground_power = 5.0  # of `ContrastScore`. A higher one gives crisper masks, but finds a dim object later

    def __init__(
        self, settings: NetworkSettings, shapes: Mapping[str, Sequence[int]], actions: int, discrete: bool = False
    ) -> None:
        super().__init__(settings, shapes, actions, discrete)
        if isinstance(self.memory, GatedMemory):
            self._start_on_what_stands_out(self.memory)
        for branch in (self.policy, self.value):
            if settings.foreground and isinstance(branch, LocatingBranch):
                branch.start_open()

    def _follow_foreground(self, unfit_keys: object = None) -> None:
        """A foreground's masks do not sharpen: a sparse reward's noisy gradients would shrink them to a few cells."""
        super()._follow_foreground()
        for attention in (self.policy.attention, self.value.attention):
            if isinstance(attention, ContrastScore):
                attention.power = self.foreground_power if self.has_foreground else None

    @torch.no_grad()
    def _start_on_what_stands_out(self, memory: GatedMemory) -> None:
        """Passes the encoder's features on almost unchanged, so that the first masks lie on what is rare in them."""
        for weight in self.surround.parameters():
            weight.mul_(0.1)
        for weight in self.coarse.parameters():
            weight.mul_(0.3)
        memory.pass_inputs_through()
        for attention in (self.policy.attention, self.value.attention):
            if isinstance(attention, ContrastScore):
                attention.start_evenly()

    def _add_memory(self, settings: NetworkSettings, depth: int) -> None:
        self.surround = Surround(depth, settings.surround_layers)
        self.coarse = CoarseSurround(depth, settings.coarse_layers) if settings.coarse_layers else nn.Identity()
        self.memory = GatedMemory(depth) if settings.size == "fast" else ConvLSTM(depth, depth)

    def _add_branches(self, settings: NetworkSettings, depth: int, actions: int, context: int) -> None:
        self.policy = self._branch(settings, depth, actions, context)
        self.value = self._branch(settings, depth, 1, context)

    def _branch(self, settings: NetworkSettings, depth: int, outputs: int, context: int) -> MaskedBranch:
        if settings.size == "fast":
            by_cell = PoolingBranch if settings.pooling else LocatingBranch
            kind = MomentBranch if settings.moments else by_cell  # moments include what pooling gives
            return kind(depth, self.mask_shape, outputs, settings.masks, settings.hidden, context)
        cells = self.mask_shape[0] * self.mask_shape[1]
        return MaskedBranch(depth, cells, outputs, settings.masks, settings.hidden, context)

    def _spread(self, features: Tensor) -> Tensor:
        return self.coarse(self.surround(features))


def _camera(key: str, shapes: Mapping[str, Sequence[int]]) -> Camera:
    if not 2 <= len(shapes.get(key, ())) <= 4:
        raise UserError(
            f"The mask network needs an image {key!r}, such as (height, width, channels), but the observation is "
            f"{dict(shapes)}. Set the network's camera_key."
        )
    return Camera(key, tuple(shapes[key]))


def _is_colour(camera: Camera) -> bool:
    return camera.channels == 3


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
    changes = torch.ones_like(which, dtype=torch.bool)  # there are many, but an episode's steps lie side by side
    changes[1:] = (flat[1:] != flat[:-1]).any(1)
    return batch[changes], changes.cumsum(0) - 1
