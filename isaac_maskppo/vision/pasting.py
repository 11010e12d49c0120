"""Pastes a patch into a camera's pictures: a file, or a box of each episode's first frame."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation
from isaac_maskppo.contracts.task import Edit, EditRequest
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.pictures import read_picture


class Patch(NamedTuple):
    """What to paste, and where. Regions are rows and then columns."""

    image: Image.Image | None  # RGBA. Without one, the patch is `source` of the first frame
    source: tuple[slice, slice]
    target: tuple[slice, slice]

    @classmethod
    def of(cls, request: EditRequest, height: int, width: int) -> Patch:
        """Reads `request`, and checks that it fits a picture of that size. By default a box stays where it is."""
        image = None
        if request.image:
            image = read_picture(user_path(request.image), f"edit.image={request.image}").convert("RGBA")
            if image.width > width or image.height > height:
                raise UserError(f"edit.image={request.image} is larger than the {width}x{height} picture. Crop it.")
        box = [0, 0, *image.size] if image else request.box
        if box is None:
            raise UserError("Say what to paste: edit.image=FILE, or edit.box=[left,top,right,bottom].")
        left, top, right, bottom = box
        x, y = request.to or (left, top)
        corners = [(left, top), (right, bottom), (x, y), (x + right - left, y + bottom - top)]
        if right <= left or bottom <= top or not all(0 <= a <= width and 0 <= b <= height for a, b in corners):
            raise UserError(f"edit.box and edit.to must keep the patch on the {width}x{height} picture.")
        return cls(image, np.s_[top:bottom, left:right], np.s_[y : y + bottom - top, x : x + right - left])

    @property
    def name(self) -> str:
        return f"paste a patch at ({self.target[1].start}, {self.target[0].start})"


def pasting(camera: Camera, request: EditRequest) -> Edit:
    """Pastes into what the policy gets from `camera`, from `request.step` on. In a stack, older frames stay clean."""
    patch, step = Patch.of(request, *camera.size), request.step or 0
    given, opacity = _as_seen_by(camera, patch.image) if patch.image else (None, torch.ones(()))
    patches: dict[int, Tensor] = {}  # by environment: (channels, h, w)

    def paste(obs: Observation, time: Tensor) -> Observation:
        frames = camera.floats(obs).unflatten(1, (-1, camera.depth)).clone()  # (N, stack, channels, H, W)
        for env, now in enumerate(time.tolist()):
            if now == 0:
                patches[env] = frames[(env, -1, ..., *patch.source)].clone() if given is None else given.to(frames)
            if now >= step:
                region = frames[(env, slice(-(now - step + 1), None), slice(len(patches[env])), *patch.target)]
                region.lerp_(patches[env], opacity.to(frames))
        return camera.write(obs, frames.flatten(1, 2))

    return Edit(patch.name, step, paste, lambda obs, time: obs)


def _as_seen_by(camera: Camera, image: Image.Image) -> tuple[Tensor, Tensor]:
    """An RGBA picture in the camera's channels and range, (3 or 1, h, w), and its opacity, (h, w)."""
    if camera.kind == "depth" or camera.centred or not math.isfinite(camera.high - camera.low):
        raise UserError(f"“{camera.name}” has no fixed range of light to draw edit.image in. Use edit.box instead.")
    pixels = np.array(image.convert("RGB" if camera.in_colour else "L"))
    shades = torch.tensor(np.atleast_3d(pixels)).permute(2, 0, 1) / 255
    shades = shades.flip(0) if camera.kind == "bgr" else shades
    return camera.low + (camera.high - camera.low) * shades, torch.tensor(np.array(image.getchannel("A"))) / 255
