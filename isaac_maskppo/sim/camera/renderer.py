"""The CPU camera: draws a scene from its bodies' poses, whichever simulator they came from. Needs no GL."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.camera.patterns import SIDE, numbered_pattern
from isaac_maskppo.sim.camera.rasteriser import Geometry, rasterise
from isaac_maskppo.sim.rotations import compose
from isaac_maskppo.sim.scene import FIRST_OBJECT, FIXTURE, ROBOT, Lens, Prop, PropsByEnv, Scene
from isaac_maskppo.sim.simulator import Frame, Looks, Variation
from isaac_maskppo.sim.urdf import read_urdf
from isaac_maskppo.sim.visuals import Visual


class Images(NamedTuple):
    rgb: Tensor  # (N, S, S, 3), uint8
    depth: Tensor  # (N, S, S), metres along the optical axis
    segmentation: Tensor  # (N, S, S), uint8

    @property
    def frame(self) -> Frame:
        return Frame(self.rgb, self.segmentation)


class Part(NamedTuple):
    body: int
    label: int
    visual: Visual


def scene_parts(scene: Scene) -> list[Part]:
    """Lists the parts that all environments have. Small ones come first, to spare overdraw."""
    robot = [Part(scene.robot_links.index(one.link), ROBOT, one) for one in read_urdf(scene.robot.urdf).visuals]
    fixture = [Part(scene.first_object_body - 1, FIXTURE, one) for one in read_urdf(scene.fixture).visuals]
    return [*robot, *_object_parts(scene, scene.shared_props), *fixture]


def _object_parts(scene: Scene, props: Sequence[Prop], only: int | None = None) -> list[Part]:
    return [
        Part(scene.first_object_body + index, FIRST_OBJECT + index, visual)
        for index, prop in enumerate(props)
        for visual in prop.visuals
        if only in (None, index)
    ]


class Camera:
    def __init__(self, parts: list[Part], lens: Lens, threads: int = 1) -> None:
        self.lens = lens
        self._threads, self._shared = threads, parts
        self._pool = ThreadPoolExecutor(threads)
        self.set_parts([])

    def set_parts(self, own: Sequence[Sequence[Part]]) -> None:
        """Gives each environment these parts, beside those that all have."""
        self._own = own
        self._packed: tuple[Geometry, np.ndarray] | None = None  # until it is asked for a picture

    def render(
        self, body_poses: Tensor, camera_poses: Tensor, looks: Looks | None = None, envs: Sequence[int] | None = None
    ) -> Images:
        """Takes poses (N, B, 7) and (N, 7) on any device, of these environments or all. The images are on the CPU."""
        count, size = len(body_poses), self.lens.size
        images = Images(
            torch.empty(count, size, size, 3, dtype=torch.uint8),
            torch.empty(count, size, size),
            torch.empty(count, size, size, dtype=torch.uint8),
        )
        self._packed = self._packed or _pack([[*own, *self._shared] for own in self._own or [[]]])
        geometry, drawn = self._packed
        rows = np.zeros(count, int) if not self._own else np.arange(count) if envs is None else np.array(envs)
        looks = looks or Looks.plain(count, body_poses.shape[1])
        numbers = [part.cpu().double().contiguous().numpy() for part in (body_poses, camera_poses, *looks)]
        inputs = [drawn[rows], *numbers, _patterns(looks)]
        outputs = [image.numpy() for image in images]
        focal = size / 2 / math.tan(math.radians(self.lens.fov) / 2)

        def draw(share: slice) -> None:
            rasterise(geometry, focal, self.lens.near, *(part[share] for part in (*inputs, *outputs)))

        each = math.ceil(count / self._threads)
        list(self._pool.map(draw, [slice(start, start + each) for start in range(0, count, each)]))
        return images


def _patterns(looks: Looks) -> np.ndarray:
    patterns = np.zeros((len(looks.prints), SIDE * SIDE, 3), np.uint8)
    for pattern, (number, _, strength) in zip(patterns, looks.prints.tolist()):
        if strength:
            pattern[:] = numbered_pattern(int(number)).reshape(-1, 3)
    return patterns


def _pack(parts: Sequence[Sequence[Part]]) -> tuple[Geometry, np.ndarray]:
    """Packs each visual once for the rasteriser, with a table of which ones each environment draws."""
    visuals = list(dict.fromkeys(part.visual for own in parts for part in own))
    places = {visual: index for index, visual in enumerate(visuals)}
    drawn = np.full((len(parts), max(map(len, parts)), 3), -1)
    for rows, own in zip(drawn, parts):
        rows[: len(own)] = [(places[part.visual], part.body, part.label) for part in own]

    spans, shading, texels = [], [], [np.zeros((0, 3), np.uint8)]
    vertex = face = texel = 0
    for visual in visuals:
        height, width = visual.texture.image.shape[:2] if visual.texture else (0, 0)
        spans.append((vertex, vertex + len(visual.vertices), face, face + len(visual.faces), texel, height, width))
        vertex, face, texel = spans[-1][1], spans[-1][3], texel + height * width
        if visual.texture:
            shading.append(np.hstack([visual.texture.normals, visual.texture.uv]))
            texels.append(visual.texture.image.reshape(-1, 3))
        else:
            shading.append(np.zeros((len(visual.vertices), 5)))
    geometry = Geometry(
        vertices=np.concatenate([visual.vertices for visual in visuals], dtype=float),
        shading=np.concatenate(shading),
        faces=np.concatenate([visual.faces for visual in visuals], dtype=int),
        normals=np.concatenate([visual.face_normals for visual in visuals], dtype=float),
        spans=np.array(spans),
        colours=np.array([visual.colour * 255.0 for visual in visuals]),
        spheres=np.array([visual.bounding_sphere for visual in visuals], float),
        texels=np.concatenate(texels),
    )
    return geometry, drawn


class SceneCamera(Camera):
    """Draws a scene with each environment's own objects. With `only`, it draws just the object at that index."""

    def __init__(self, scene: Scene, lens: Lens, threads: int, only: int | None = None) -> None:
        shared = scene_parts(scene) if only is None else _object_parts(scene, scene.shared_props, only)
        super().__init__(shared, lens, threads)
        self._scene, self._only = scene, only
        self.set_props(scene.props)

    def set_props(self, props_by_env: PropsByEnv) -> None:
        self.set_parts([_object_parts(self._scene, props, self._only) for props in props_by_env])

    def from_hand(
        self, body_poses: Tensor, variation: Variation | None = None, envs: Sequence[int] | None = None
    ) -> Images:
        """Draws the view from the camera's mount on the robot's hand."""
        body_poses = body_poses.cpu()
        poses = compose(body_poses[:, self._scene.hand_body], torch.tensor(self._scene.camera_pose))
        if variation:
            poses = compose(poses, variation.camera_shift.float())
        return self.render(body_poses, poses, variation.looks if variation else None, envs)
