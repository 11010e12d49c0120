"""Which object each environment asks for, and the picture that says so, which the CPU camera draws."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from isaac_maskppo.sim.camera.patterns import draw_colour, draw_pattern
from isaac_maskppo.sim.camera.renderer import Camera, Part
from isaac_maskppo.sim.host import HostCopy, send
from isaac_maskppo.sim.rotations import look_at, quat_about, quat_mul
from isaac_maskppo.sim.scene import BACKGROUND, FIRST_OBJECT, Lens, Prop
from isaac_maskppo.sim.simulator import Looks
from isaac_maskppo.tasks.grasp.layouts import TARGET_PICTURE_STREAM, TARGET_STREAM, LayoutIds
from isaac_maskppo.tasks.grasp.objects import SceneObjects
from isaac_maskppo.tasks.grasp.randomisation import same_colours, vary_lights
from isaac_maskppo.tasks.grasp.settings import GraspSettings, RandomizeSettings
from isaac_maskppo.utils.machine import usable_cores
from isaac_maskppo.utils.pictures import read_photograph

EYE, REACH = (0.05, -0.12, 0.14), 0.09  # m: from there, an object this far from end to centre fits
# Either way, at full strength.
TILT, OFF_CENTRE, FARTHER = math.radians(35), math.radians(5), 1.15
PLAIN_SHARE = 0.3  # of varied pictures keep the usual background
CLUTTERED_SHARE, PATCHES = 0.6, (10, 80)  # of the others


class Targets:
    """`indices` and `pictures` are replaced when they change, since callers may hold the old ones."""

    def __init__(self, settings: GraspSettings, lens: Lens, objects: SceneObjects, device: torch.device) -> None:
        self._candidates = settings.candidates
        self._objects = objects
        self._camera = TargetCamera(lens)
        self._is_pool = settings.pool is not None
        self._on_host = HostCopy()
        self.plain_pictures = self._camera.plain(objects.props_by_env[0]).to(device)  # (O, S, S, 3), without a pool
        self._is_photograph = settings.target_picture is not None
        if settings.target_picture is not None:
            self.plain_pictures[self._candidates[0]] = read_photograph(settings.target_picture, lens.size)
        self.indices = torch.full((len(objects.props_by_env),), self._candidates[0], device=device)  # among its objects
        self.pictures = self.plain_pictures[self.indices]
        self._are_usual = True  # whether the pictures are the targets' `plain_pictures`

    def draw(self, envs: np.ndarray, layouts: LayoutIds, randomize: RandomizeSettings) -> np.ndarray:
        """Chooses for these environments, and returns their targets."""
        targets = self._on_host.read(self.indices)
        draws = [int(key.generate_state(1)[0]) % len(self._candidates) for key in layouts.keys(TARGET_STREAM)]
        before, targets[envs] = targets[envs], [self._candidates[draw] for draw in draws]
        variety, tints = randomize.target_picture, same_colours(randomize, layouts)
        usual = self._is_photograph or not (self._is_pool or variety or randomize.same_colour)
        if usual and self._are_usual and (before == targets[envs]).all():
            return before
        self._write(targets)
        rows, props = send(envs, self.indices.device), [self._objects.props_by_env[env][targets[env]] for env in envs]
        if usual:
            fresh = self.plain_pictures[self.indices[rows]]
        elif variety:
            fresh = self._camera.varied(props, variety, layouts.streams(TARGET_PICTURE_STREAM), tints)
        else:
            fresh = self._camera.plain(props, tints)
        self.pictures = self.pictures.index_copy(0, rows, send(fresh, rows.device))
        self._are_usual = usual and (self._are_usual or len(envs) == len(targets))
        return targets[envs]

    def restore(self, targets: Tensor, pictures: Tensor) -> None:
        self._write(targets.cpu().numpy())
        self.pictures, self._are_usual = pictures, False

    def _write(self, targets: np.ndarray) -> None:
        self.indices = torch.empty_like(self.indices)
        self._on_host.write(self.indices, targets)


class TargetCamera:
    def __init__(self, lens: Lens) -> None:
        self._camera = Camera([], lens, usable_cores())

    def plain(self, props: Sequence[Prop], tints: Tensor | None = None) -> Tensor:
        """Draws each prop by itself, (len(props), S, S, 3). The camera steps back from a long one."""
        poses, eyes = self._set_up(props)
        return self._camera.render(poses, eyes, _looks(len(props), tints)).rgb

    def varied(
        self,
        props: Sequence[Prop],
        strength: float,
        streams: Sequence[np.random.Generator],
        tints: Tensor | None = None,
    ) -> Tensor:
        """Draws them as photographs might be: from any side, nearer, in other light and on another background."""
        poses, eyes = self._set_up(props)
        spread = strength * torch.tensor(np.array([random.uniform(-1, 1, 11) for random in streams]))
        yaw, tilt, pan, nod, nearer, farther = spread[:, :6].float().unbind(1)
        poses[:, 0, 3:] = quat_mul(quat_about(0, TILT * tilt), quat_about(2, math.pi * yaw))
        filling = torch.tensor([min(1.0, 1.2 * prop.half_sizes.max() / REACH) for prop in props])
        eyes[:, :3] *= (filling ** nearer.relu() * FARTHER**farther).float()[:, None]
        eyes[:, 3:] = quat_mul(eyes[:, 3:], quat_mul(quat_about(2, OFF_CENTRE * pan), quat_about(1, OFF_CENTRE * nod)))
        looks = _looks(len(props), tints)
        vary_lights(looks.lights, spread[:, 6:9], spread[:, 9:])
        images = self._camera.render(poses, eyes, looks)
        size = self._camera.lens.size
        backgrounds = torch.tensor(np.array([_background(random, size) for random in streams]))
        shares = torch.tensor([strength * float(random.random() > PLAIN_SHARE) for random in streams])
        shown = (images.segmentation == BACKGROUND) * shares[:, None, None]
        return torch.lerp(images.rgb.float(), backgrounds.float(), shown[..., None]).round().byte()

    def _set_up(self, props: Sequence[Prop]) -> tuple[Tensor, Tensor]:
        self._camera.set_parts([[Part(0, FIRST_OBJECT, visual) for visual in prop.visuals] for prop in props])
        poses, eyes = torch.zeros(len(props), 1, 7), look_at(EYE, (0.0, 0.0, 0.0)).repeat(len(props), 1)
        poses[..., 6] = 1
        for eye, prop in zip(eyes, props):
            eye[:3] *= max(1.0, prop.half_sizes.max() / REACH)
        return poses, eyes


def _looks(count: int, tints: Tensor | None) -> Looks:
    looks = Looks.plain(count, 1)
    return looks if tints is None else looks._replace(tints=tints[:, None])


def _background(random: np.random.Generator, size: int) -> np.ndarray:
    pattern = Image.fromarray(draw_pattern(random, draw_colour(random), most_prints=1))
    if random.random() < CLUTTERED_SHARE:
        pattern = _cluttered(pattern.resize((size // 2, size // 2)), random)
    return np.array(pattern.resize((size, size), Image.Resampling.BILINEAR))


def _cluttered(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Overlapping patches, the small ones more often, which is roughly how a photograph's edges are spread."""
    count, canvas = random.integers(*PATCHES), ImageDraw.Draw(picture)
    palette = np.array([draw_colour(random) for _ in range(4)])
    muted = palette + random.random((4, 1)) * (palette.mean(1, keepdims=True) - palette)
    colours = (255 * muted[random.integers(4, size=count)] * random.uniform(0.4, 1, (count, 1))).astype(int)
    radii = np.sort(0.03 * 12 ** random.random(count) ** 2)[::-1, None, None]
    corners = picture.width * (random.random((count, 1, 2)) + radii * random.normal(size=(count, 4, 2)))
    for patch, colour in zip(corners.reshape(count, -1).tolist(), colours.tolist()):
        canvas.polygon(patch, tuple(colour))
    return picture
