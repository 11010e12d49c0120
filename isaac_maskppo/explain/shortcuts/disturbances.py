"""Changes that can be made to any environment's observations."""

from __future__ import annotations

import io
import math
from typing import Callable, NamedTuple, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from isaac_maskppo.contracts.observation import Camera, Observation, each, named, replaced
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.filters import blurred

LUMA = torch.tensor([0.299, 0.587, 0.114])
HUE_TURN, BRIGHTNESS, CONTRAST, NOISE, JPEG_QUALITY = math.radians(90), 0.7, 0.6, 0.04, 30
BLUR, SHIFT, CORNER = 0.01, 0.03, 0.15  # of the picture's side


class Disturbance(NamedTuple):
    description: str
    advice: str  # how to train the dependence away
    change: Callable[[Tensor], Tensor]  # of single frames (N, 3 or 1, H, W), from 0 to 1
    of_colour: bool = False

    def on(self, cameras: Sequence[Camera]) -> Intervention:
        def intervene(obs: Observation, time: Tensor) -> Observation:
            for camera in (camera for camera in cameras if camera.in_colour or not self.of_colour):
                images = camera.read(obs).float()
                low, high = camera.range_of(images)
                frames = ((images - low) / (high - low)).reshape(-1, 3 if camera.in_colour else 1, *camera.size)
                obs = camera.write(obs, low + (high - low) * self.change(frames).clamp(0, 1).reshape(images.shape))
            return obs

        return intervene


class Delay:
    """Hands on the observation of the step before, but for an episode's first."""

    _last: Observation | None = None

    def __call__(self, obs: Observation, time: Tensor) -> Observation:
        late = each(torch.clone, obs if self._last is None else self._last)
        for name, part in named(late).items():
            starting = (time == 0).to(part.device)
            part[starting] = named(obs)[name][starting]
        self._last = obs
        return late


def blanking(name: str) -> Intervention:
    return lambda obs, time: replaced(obs, {name: torch.zeros_like(named(obs)[name])})


def _mixed(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda frames: torch.einsum("oc,nchw->nohw", matrix.to(frames.device), frames)


def _hue_turn() -> Tensor:
    """About the grey axis, by Rodrigues' formula."""
    cross = torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    return torch.eye(3) + math.sin(HUE_TURN) * cross + (1 - math.cos(HUE_TURN)) * cross @ cross


def _jpeg(frames: Tensor) -> Tensor:
    decoded = []
    for frame in (255 * frames).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy():
        file = io.BytesIO()
        Image.fromarray(frame).save(file, "jpeg", quality=JPEG_QUALITY)
        decoded.append(np.atleast_3d(np.asarray(Image.open(file))))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(frames.device) / 255


def _shift(frames: Tensor) -> Tensor:
    height, width = frames.shape[2:]
    down, right = (max(1, round(SHIFT * side)) for side in (height, width))
    return nn.functional.pad(frames, (right, 0, down, 0), "replicate")[:, :, :height, :width]


def _corners(frames: Tensor) -> Tensor:
    rows, columns = ((torch.arange(side) - (side - 1) / 2).abs() > (0.5 - CORNER) * side for side in frames.shape[2:])
    usual = frames[:, :, ::4, ::4].flatten(2).median(2).values[..., None, None]
    return torch.where((rows[:, None] & columns).to(frames.device), usual, frames)


def _blur(frames: Tensor) -> Tensor:
    return blurred(frames, BLUR * max(frames.shape[2:]))


def _noise(frames: Tensor) -> Tensor:
    return frames + NOISE * torch.randn_like(frames)


def _contrast(frames: Tensor) -> Tensor:
    return torch.lerp(frames.mean((1, 2, 3), keepdim=True), frames, CONTRAST)


RECOLOUR, RELIGHT = "Randomise colours in training", "Randomise the light in training"
DISTURBANCES = {
    "grey": Disturbance("no colour", RECOLOUR, _mixed(LUMA.expand(3, 3)), of_colour=True),
    "hue": Disturbance("hues turned by 90°", RECOLOUR, _mixed(_hue_turn()), of_colour=True),
    "channel_order": Disturbance("BGR for RGB", RECOLOUR, lambda frames: frames.flip(1), of_colour=True),
    "brightness": Disturbance("30% darker", RELIGHT, lambda frames: BRIGHTNESS * frames),
    "contrast": Disturbance("40% less contrast", RELIGHT, _contrast),
    "blur": Disturbance("blurred by 1% of the side", "Blur training pictures at random", _blur),
    "noise": Disturbance("noise of 4% of the range", "Add noise to training pictures", _noise),
    "jpeg": Disturbance("JPEG of quality 30", "Compress training pictures at random", _jpeg),
    "shift": Disturbance("moved by 3% of the side", "Shift training pictures at random", _shift),
    "corners": Disturbance("corners painted over", "Crop away any marker there, or vary it in training", _corners),
}
# Where a task has one of these factors, its setting trains those disturbances away.
REMEDIES = {
    "grey": ("target_colour", "clutter_colour"),
    "hue": ("target_colour", "clutter_colour"),
    "channel_order": ("target_colour", "clutter_colour"),
    "brightness": ("light",),
    "contrast": ("light",),
    "shift": ("camera",),
    "noise": ("camera_noise",),
    "delay": ("action_delay",),
}
