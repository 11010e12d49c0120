"""Changes that can be made to any environment's observations."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Callable, Literal, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.factor import Factor
from isaac_maskppo.contracts.observation import (
    ACTION_MASKS,
    Camera,
    Observation,
    centred,
    count_of,
    from_imagenet,
    named,
    observation_rows,
    replaced,
    to_imagenet,
)
from isaac_maskppo.contracts.task import Intervention
from isaac_maskppo.utils.machine import reads_are_free
from isaac_maskppo.vision import changes, scene
from isaac_maskppo.vision.scene import Scene
from isaac_maskppo.vision.surface import Surface

MOST_NUMBERS = 4_000_000  # of pictures that are changed at once, since a change holds a dozen copies as floats
MOST_OVERSHOOT = 8  # of white, in what a user's change returns. More is a picture from 0 to 255
Change = Callable[[Tensor], Tensor]  # of single frames (N, 3 or 1, H, W), from 0 to 1
CameraChange = Callable[[Observation, Tensor], Observation]  # also given each row's look, which lasts for its episode
Step = Callable[[Tensor, Tensor, Scene], Tensor]  # of such frames, with a strength (N,) for each


class Disturbance(NamedTuple):
    in_words: Callable[[float], str]  # at a strength from 0 to 1
    steps: Sequence[Step]  # each with a strength of its own
    trained: tuple[float, float]  # the strengths that training draws from
    needs: Literal["colour", "light", "surface", "pixels"] = "light"  # depth has only pixels
    is_graded: bool = True  # whether a lower strength is a milder change

    def applies_to(self, camera: Camera) -> bool:
        return camera.in_colour if self.needs == "colour" else self.needs == "pixels" or camera.kind != "depth"

    def change(self, frames: Tensor, strengths: Tensor | None = None, seen: Scene | None = None) -> Tensor:
        """Changes single frames. `strengths` is (N, len(steps)), and by default 1."""
        strengths = frames.new_ones(len(frames), len(self.steps)) if strengths is None else strengths
        seen = seen or Scene(torch.zeros(len(frames), dtype=torch.long, device=frames.device))
        for step, strength in zip(self.steps, strengths.unbind(1)):
            frames = step(frames, strength, seen)
        return frames

    def on(
        self, cameras: Sequence[Camera], strength: float = 1.0, surfaces: Mapping[str, Surface] = {}
    ) -> CameraChange:
        """The change of those cameras in an observation. One that needs their `surfaces` must be given them."""

        def of_frames(obs: Observation, looks: Tensor, surface: Surface | None, frames: Tensor) -> Tensor:
            strengths = frames.new_full((len(frames), len(self.steps)), strength)
            return self.change(frames, strengths, scene_of(frames, looks.to(frames.device), obs, surface))

        def of_camera(camera: Camera, obs: Observation, looks: Tensor) -> Tensor:
            change = partial(of_frames, obs, looks, surfaces[camera.name] if self.needs == "surface" else None)
            return named(changed(obs, camera, change, change if self.needs == "pixels" else None))[camera.name]

        def intervene(obs: Observation, looks: Tensor) -> Observation:
            looks = looks.expand(count_of(obs))
            for camera in filter(self.applies_to, cameras):
                at_once = max(1, MOST_NUMBERS // math.prod(camera.shape))
                batches = (slice(first, first + at_once) for first in range(0, len(looks), at_once))
                pictures = [of_camera(camera, observation_rows(obs, rows), looks[rows]) for rows in batches]
                obs = replaced(obs, {camera.name: torch.cat(pictures)})
            return obs

        return intervene


def scene_of(frames: Tensor, looks: Tensor, obs: Observation, surface: Surface | None) -> Scene:
    """The `Scene` of a camera's single frames. Those of one stack have their row's look."""
    looks = looks.repeat_interleave(len(frames) // len(looks))
    return Scene(looks, surface.in_frames(frames, obs)[:, None], surface.free) if surface else Scene(looks)


def looks_of(envs: Tensor, episodes: Tensor | int) -> Tensor:
    """A look for each of those environments, in that episode of its own. They follow from the seed of the play."""
    return torch.initial_seed() % scene.LOOKS + envs + 37 * episodes


def disturbance_of(factor: str | Factor) -> Disturbance:
    """One of our disturbances by its name, or one that makes the user's own change."""
    if isinstance(factor, str):
        return DISTURBANCES[factor]
    name, function = factor.name, factor.change
    if function is None:
        raise UserError(f"The Factor {name} is another environment, which only `shortcuts` can play. Give it a change.")

    def step(frames: Tensor, strength: Tensor, seen: Scene) -> Tensor:
        try:
            result = torch.as_tensor(function(frames.clone(), strength), device=frames.device)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
            raise UserError(
                f"The change {name} fails on frames {tuple(frames.shape)} and strengths: {error!r}"
            ) from error
        if result.shape != frames.shape or not result.is_floating_point():
            raise UserError(
                f"The change {name} gives {result.dtype} {tuple(result.shape)}. Return floats {tuple(frames.shape)}."
            )
        if reads_are_free(result.device) and not result.abs().max() <= MOST_OVERSHOOT:
            raise UserError(f"The change {name} gives values up to {result.abs().max():g}. Return them from 0 to 1.")
        return result.float()

    def in_words(strength: float) -> str:
        return factor.description if strength == 1 else f"strength {strength:g}"

    return Disturbance(in_words, [step], (0.2, 1))


def light_of(camera: Camera, obs: Observation) -> Tensor:
    """A camera's single frames as a change gets them."""
    kept: list[Tensor] = []

    def keep(frames: Tensor) -> Tensor:
        kept.append(frames.clone())
        return frames

    changed(obs, camera, keep, None)
    return kept[0]


def changed(obs: Observation, camera: Camera, of_light: Change, of_depth: Change | None) -> Observation:
    """Changes a camera's frames by `of_light`, and any depth beside their colours by `of_depth`.

    Alpha stays, and so does a pixel with no finite reading.
    """
    images = camera.floats(obs)
    frames = images.contiguous().view(-1, camera.depth, *camera.size)
    light, rest = frames[:, :3], frames[:, 3:]
    if camera.kind == "bgr":
        light = _scaled(of_light, light.flip(1), camera).flip(1)
    else:
        light = _scaled(of_light, light, camera)
    if camera.kind == "rgbd" and of_depth:
        rest = _scaled(of_depth, rest, replace(camera, low=-math.inf, high=math.inf, centred=False, imagenet=False))
    result = (torch.cat([light, rest], 1) if rest.numel() else light).reshape(images.shape)
    own = camera.read(obs)
    return camera.write(obs, result.where(own.isfinite(), images) if own.is_floating_point() else result)


def _scaled(change: Change, frames: Tensor, camera: Camera) -> Tensor:
    if camera.centred:  # the change is to what the camera saw. Only known means can say what would saturate
        result = change(camera.uncentred(frames))
        return centred(result.clamp(0, 1) if camera.means else result)
    if camera.imagenet:
        return to_imagenet(change(from_imagenet(frames)).clamp(0, 1))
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


OF_THE_SCENE = {
    "surface": Disturbance(
        lambda share: "a patterned table or background" if share == 1 else f"a pattern at {share:.0%} of its contrast",
        [scene.surface],
        (0.6, 1),
        "surface",
    ),
    "distractor": Disturbance(
        lambda share: f"extra objects up to {2 * scene.LARGEST * share:.0%} of the side long",
        [scene.distractor],
        (0.5, 1.2),
        "surface",
    ),
    "lighting": Disturbance(
        lambda share: f"slanted, tinted light with a shadow {scene.SHADOW * share:.0%} deep",
        [scene.lighting],
        (0.3, 1.3),
    ),
    "viewpoint": Disturbance(
        lambda share: f"{scene.TURN * share:.3g}° of camera rotation", [scene.viewpoint], (0.2, 1.3), "pixels"
    ),
}
OF_THE_PICTURE = {
    "channel_order": Disturbance(lambda share: "BGR for RGB", [changes.channel_order], (1, 1), "colour", False),
    "hue": Disturbance(lambda share: f"hues turned by {90 * share:.0f}°", [changes.hue], (-2, 2), "colour"),
    "grey": Disturbance(
        lambda share: "no colour" if share == 1 else f"{share:.0%} less colour", [changes.grey], (1, 1), "colour"
    ),
    "brightness": Disturbance(
        lambda share: f"{1 - changes.BRIGHTNESS**share:.0%} darker", [changes.brightness], (-1, 1.5)
    ),
    "contrast": Disturbance(
        lambda share: f"{1 - changes.CONTRAST**share:.0%} less contrast", [changes.contrast], (-0.5, 1.5)
    ),
    "corners": Disturbance(
        lambda share: f"corners of {changes.CORNER * share:.0%} painted over", [changes.corners], (0.8, 1.4), "pixels"
    ),
    "shift": Disturbance(
        lambda share: f"moved by {100 * changes.SHIFT * share:g}% of the side",
        [changes.shift_down, changes.shift_right],
        (-1.4, 1.4),
        "pixels",
    ),
    "blur": Disturbance(
        lambda share: f"blurred by {100 * changes.BLUR * share:g}% of the side", [changes.blur], (0.3, 1.4), "pixels"
    ),
    "noise": Disturbance(
        lambda share: f"noise of {changes.NOISE * share:.0%} of the range", [changes.noise], (0.2, 1.5), "pixels"
    ),
    "jpeg": Disturbance(
        lambda share: f"JPEG of quality {100 * (changes.JPEG_QUALITY / 100) ** share:.0f}", [changes.jpeg], (0.3, 1.3)
    ),
}
DISTURBANCES = {**OF_THE_SCENE, **OF_THE_PICTURE}  # in the order that training makes them, which is roughly the light's
DELAY = "delay"
GENERAL = (*DISTURBANCES, DELAY)  # the factors that every task has
# A task's own factors that are much like those.
ALIKE = {
    "surface": ("textures", "clutter_colour"),
    "lighting": ("light", "brightness"),
    "viewpoint": ("camera", "shift"),
    "grey": ("target_colour", "clutter_colour", "same_colour"),
    "hue": ("target_colour", "clutter_colour", "channel_order"),
    "channel_order": ("target_colour", "clutter_colour", "hue"),
    "brightness": ("light", "contrast"),
    "contrast": ("light",),
    "shift": ("camera",),
    "noise": ("camera_noise",),
    DELAY: ("action_delay",),
}
