"""Changes that can be made to any environment's observations."""

from __future__ import annotations

import io
import math
from dataclasses import replace
from typing import Callable, Literal, NamedTuple, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from isaac_maskppo.contracts.machine import median_along
from isaac_maskppo.contracts.observation import ACTION_MASKS, Camera, Observation, centred, named, replaced
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.explain.filters import blurred

LUMA = torch.tensor([0.299, 0.587, 0.114])
HUE_TURN, BRIGHTNESS, CONTRAST, NOISE, JPEG_QUALITY = math.radians(90), 0.7, 0.6, 0.04, 30
BLUR, SHIFT, CORNER = 0.01, 0.03, 0.15  # of the picture's side


class Disturbance(NamedTuple):
    description: str
    advice: str  # how to train the dependence away
    change: Callable[[Tensor], Tensor]  # of single frames (N, 3 or 1, H, W), from 0 to 1
    needs: Literal["colour", "light", "pixels"] = "light"  # depth has only pixels

    def applies_to(self, camera: Camera) -> bool:
        return {"colour": camera.in_colour, "light": camera.kind != "depth", "pixels": True}[self.needs]

    def on(self, cameras: Sequence[Camera]) -> Intervention:
        def intervene(obs: Observation, time: Tensor) -> Observation:
            for camera in filter(self.applies_to, cameras):
                obs = camera.write(obs, self._of_pictures(camera, obs))
            return obs

        return intervene

    def _of_pictures(self, camera: Camera, obs: Observation) -> Tensor:
        """Alpha stays as it is, and so does a pixel without a finite reading."""
        images = camera.floats(obs)
        frames = images.reshape(-1, camera.depth, *camera.size)
        light, rest = frames[:, :3], frames[:, 3:]
        light = self._scaled(light.flip(1), camera).flip(1) if camera.kind == "bgr" else self._scaled(light, camera)
        if camera.kind == "rgbd" and self.needs == "pixels":
            rest = self._scaled(rest, replace(camera, low=-math.inf, high=math.inf, centred=False))
        changed = torch.cat([light, rest], 1).reshape(images.shape)
        own = camera.read(obs)
        return changed.where(own.isfinite(), images) if own.is_floating_point() else changed

    def _scaled(self, frames: Tensor, camera: Camera) -> Tensor:
        if camera.centred:  # the change is to what the camera saw. Only known means can say what would saturate
            changed = self.change(camera.uncentred(frames))
            return centred(changed.clamp(0, 1) if camera.means else changed)
        low, high = camera.range_of(frames)
        return low + (high - low) * self.change((frames - low) / (high - low)).clamp(0, 1)


class Delay:
    """Hands on the observation of the step before, but for an episode's first. What is allowed stays up to date."""

    _last: Observation | None = None

    def __call__(self, obs: Observation, time: Tensor) -> Observation:
        now = named(obs)
        last = now if self._last is None else named(self._last)
        self._last = obs
        sources = [last if steps else now for steps in time.tolist()]
        names = now.keys() - {ACTION_MASKS}
        return replaced(obs, {name: torch.stack([one[name][env] for env, one in enumerate(sources)]) for name in names})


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
    usual = median_along(frames[:, :, ::4, ::4].flatten(2), 2)[..., None, None]
    return torch.where((rows[:, None] & columns).to(frames.device), usual, frames)


def _blur(frames: Tensor) -> Tensor:
    return blurred(frames, BLUR * max(frames.shape[2:]))


def _noise(frames: Tensor) -> Tensor:
    return frames + NOISE * torch.randn_like(frames)


def _contrast(frames: Tensor) -> Tensor:
    return torch.lerp(frames.mean((1, 2, 3), keepdim=True), frames, CONTRAST)


RECOLOUR, RELIGHT = "Randomise colours in training", "Randomise the light in training"
DISTURBANCES = {
    "grey": Disturbance("no colour", RECOLOUR, _mixed(LUMA.expand(3, 3)), "colour"),
    "hue": Disturbance("hues turned by 90°", RECOLOUR, _mixed(_hue_turn()), "colour"),
    "channel_order": Disturbance("BGR for RGB", RECOLOUR, lambda frames: frames.flip(1), "colour"),
    "brightness": Disturbance("30% darker", RELIGHT, lambda frames: BRIGHTNESS * frames),
    "contrast": Disturbance("40% less contrast", RELIGHT, _contrast),
    "blur": Disturbance("blurred by 1% of the side", "Blur training pictures at random", _blur, "pixels"),
    "noise": Disturbance("noise of 4% of the range", "Add noise to training pictures", _noise, "pixels"),
    "jpeg": Disturbance("JPEG of quality 30", "Compress training pictures at random", _jpeg),
    "shift": Disturbance("moved by 3% of the side", "Shift training pictures at random", _shift, "pixels"),
    "corners": Disturbance(
        "corners painted over", "Crop away any marker there, or vary it in training", _corners, "pixels"
    ),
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
