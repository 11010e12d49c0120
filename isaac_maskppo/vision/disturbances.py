"""Changes that can be made to any environment's observations."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Callable, Literal, NamedTuple, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import ACTION_MASKS, Camera, Observation, centred, named, replaced
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.vision import changes

Change = Callable[[Tensor], Tensor]  # of single frames (N, 3 or 1, H, W), from 0 to 1


class Disturbance(NamedTuple):
    description: str
    steps: Sequence[Callable[[Tensor, Tensor], Tensor]]  # from `changes`, each with a strength of its own
    trained: tuple[float, float]  # the strengths that training draws from
    needs: Literal["colour", "light", "pixels"] = "light"  # depth has only pixels

    def applies_to(self, camera: Camera) -> bool:
        return {"colour": camera.in_colour, "light": camera.kind != "depth", "pixels": True}[self.needs]

    def change(self, frames: Tensor, strengths: Tensor | None = None) -> Tensor:
        """`strengths` is (N, len(steps)), and by default 1."""
        strengths = frames.new_ones(len(frames), len(self.steps)) if strengths is None else strengths
        for step, strength in zip(self.steps, strengths.unbind(1)):
            frames = step(frames, strength)
        return frames

    def on(self, cameras: Sequence[Camera]) -> Intervention:
        def intervene(obs: Observation, time: Tensor) -> Observation:
            for camera in filter(self.applies_to, cameras):
                obs = changed(obs, camera, self.change, self.change if self.needs == "pixels" else None)
            return obs

        return intervene


def changed(obs: Observation, camera: Camera, of_light: Change, of_depth: Change | None) -> Observation:
    """`of_depth` is for the depth beside a colour picture. Alpha stays, and so does a pixel with no finite reading."""
    images = camera.floats(obs)
    frames = images.contiguous().view(-1, camera.depth, *camera.size)
    light, rest = frames[:, :3], frames[:, 3:]
    if camera.kind == "bgr":
        light = _scaled(of_light, light.flip(1), camera).flip(1)
    else:
        light = _scaled(of_light, light, camera)
    if camera.kind == "rgbd" and of_depth:
        rest = _scaled(of_depth, rest, replace(camera, low=-math.inf, high=math.inf, centred=False))
    result = (torch.cat([light, rest], 1) if rest.numel() else light).reshape(images.shape)
    own = camera.read(obs)
    return camera.write(obs, result.where(own.isfinite(), images) if own.is_floating_point() else result)


def _scaled(change: Change, frames: Tensor, camera: Camera) -> Tensor:
    if camera.centred:  # the change is to what the camera saw. Only known means can say what would saturate
        result = change(camera.uncentred(frames))
        return centred(result.clamp(0, 1) if camera.means else result)
    if (camera.low, camera.high) == (0, 255):  # the usual case, which needs no look at the pictures
        return change(frames * (1 / 255)).clamp_(0, 1).mul_(255)
    low, high = frames.aminmax()  # as `range_of`, without waiting for a GPU
    if math.isfinite(camera.high - camera.low):
        low, high = low.clamp(max=camera.low), high.clamp(min=camera.high)
    span = (high - low).where(high > low, 1.0)
    return low + span * change((frames - low) / span).clamp(0, 1)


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


def blanking(*names: str) -> Intervention:
    return lambda obs, time: replaced(obs, {name: torch.zeros_like(named(obs)[name]) for name in names})


DISTURBANCES = {  # in the order that training makes them, which is roughly a camera's
    "channel_order": Disturbance("BGR for RGB", [changes.channel_order], (1, 1), "colour"),
    "hue": Disturbance("hues turned by 90°", [changes.hue], (-2, 2), "colour"),
    "grey": Disturbance("no colour", [changes.grey], (1, 1), "colour"),
    "brightness": Disturbance("30% darker", [changes.brightness], (-1, 1.5)),
    "contrast": Disturbance("40% less contrast", [changes.contrast], (-0.5, 1.5)),
    "corners": Disturbance("corners painted over", [changes.corners], (0.8, 1.4), "pixels"),
    "shift": Disturbance("moved by 3% of the side", [changes.shift_down, changes.shift_right], (-1.4, 1.4), "pixels"),
    "blur": Disturbance("blurred by 1% of the side", [changes.blur], (0.3, 1.4), "pixels"),
    "noise": Disturbance("noise of 4% of the range", [changes.noise], (0.2, 1.5), "pixels"),
    "jpeg": Disturbance("JPEG of quality 30", [changes.jpeg], (0.3, 1.3)),
}
DELAY = "delay"
GENERAL = (*DISTURBANCES, DELAY)  # the factors that every task has
# A task's own factors that are much like those.
ALIKE = {
    "grey": ("target_colour", "clutter_colour", "same_colour"),
    "hue": ("target_colour", "clutter_colour", "channel_order"),
    "channel_order": ("target_colour", "clutter_colour", "hue"),
    "brightness": ("light", "contrast"),
    "contrast": ("light",),
    "shift": ("camera",),
    "noise": ("camera_noise",),
    DELAY: ("action_delay",),
}


def spelled(name: str) -> str:
    return name.lower().replace("gray", "grey").replace("color", "colour")
