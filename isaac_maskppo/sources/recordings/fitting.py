"""Turns a recording's frames into what a policy's environment would give it: size, channels, range and stack."""

from __future__ import annotations

import collections
import math
from dataclasses import replace
from typing import Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, centred, spaces_by_name
from isaac_maskppo.contracts.setup_options import Channels, Fit
from isaac_maskppo.utils.arrays import as_tensor, torch_type
from isaac_maskppo.utils.pictures import check_picture_size

SAME_SHAPE = 0.03  # of the ratio of the sides


class Input(NamedTuple):
    """What a policy is known to take as one part of its observation."""

    shape: Sequence[int | None]  # None: any length
    dtype: np.dtype | None = None  # None: it is not known, and nor is the range
    camera: Camera | None = None

    def read_as(self, name: str, channels: Channels | None) -> Input:
        """With the user's word for its channels, if it is a picture."""
        if channels is None or not all(self.shape) or len(self.shape) < 3:
            return self
        camera = self.camera or Camera(name, tuple(side or 0 for side in self.shape))
        return self._replace(camera=replace(camera, known_channels=channels))


def inputs_in(space: spaces.Space, cameras: Iterable[Camera]) -> Mapping[str, Input]:
    """The inputs of a policy that takes the flat `space`."""
    by_name = {camera.name: camera for camera in cameras}
    return {
        name: Input(part.shape or (), part.dtype, by_name.get(name)) for name, part in spaces_by_name(space).items()
    }


class Fitter:
    def __init__(self, name: str, wanted: Input | None, first: np.ndarray, fit: Fit | None) -> None:
        """`first` is a frame: (H, W, 3) uint8, or (H, W) uint16."""
        height, width = first.shape[:2]
        shape = tuple(side or 0 for side in wanted.shape) if wanted and all(wanted.shape) else (height, width, 3)
        shape = wanted.camera.shape if wanted and wanted.camera else shape
        if not 2 <= len(shape) <= 4:
            raise UserError(f"The policy takes an input of shape {shape}, which is not a picture.")
        check_picture_size(shape, f"The policy's “{name}”")
        self.camera = camera = (wanted and wanted.camera) or Camera(name, shape)
        self.dtype = np.dtype((wanted and wanted.camera and wanted.dtype) or np.uint8)
        if camera.kind in ("rgbd", "depth") or not (camera.centred or math.isfinite(camera.high - camera.low)):
            lacking = "depth" if camera.kind in ("rgbd", "depth") else "a scale of its own"
            raise UserError(
                f"The policy's “{name}” has {lacking}, which pictures do not give. Save its observations, as its "
                "environment gives them, in an .npz."
            )
        self.fit = fit or "crop"
        self.reshapes = abs(math.log(width * camera.size[0] / (height * camera.size[1]))) > SAME_SHAPE
        self.change = f"from {width} x {height} to {camera.size[1]} x {camera.size[0]}"

    @property
    def space(self) -> spaces.Box:
        shape = (math.prod(self.camera.shape),) if self.camera.flat else self.camera.shape
        return spaces.Box(self.camera.low, self.camera.high, shape, self.dtype.type)

    def observations(self, frames: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Of one row each. A stack begins as copies of the first frame."""
        camera = self.camera
        count = camera.channels // camera.depth
        stack: collections.deque[Tensor] = collections.deque(maxlen=count)
        for frame in frames:
            stack.extend([self._channels(frame)] * (1 if stack else count))
            shades = torch.cat(list(stack))[None]
            images = centred(shades) if camera.centred else camera.low + (camera.high - camera.low) * shades
            yield camera.laid_out(images, torch_type(self.dtype))

    def labels(self, mask: np.ndarray) -> Tensor:
        """(1, H, W) booleans, of a frame's segmentation."""
        return (
            as_tensor(self._resized(Image.fromarray((mask != 0).astype(np.uint8)), Image.Resampling.NEAREST))[None] > 0
        )

    def _channels(self, frame: np.ndarray) -> Tensor:
        """(depth, H, W), from 0 to 1."""
        kind = self.camera.kind
        if frame.dtype == np.uint16:
            picture = Image.fromarray(frame.astype(np.float32))
            white = self.camera.high if self.dtype == np.uint16 else 65535
        else:
            picture = Image.fromarray(frame).convert("L" if kind == "grey" else "RGB")
            white = 255
        shades = as_tensor(np.atleast_3d(self._resized(picture, Image.Resampling.BOX))).permute(2, 0, 1) / white
        shades = shades if kind == "grey" else shades.expand(3, -1, -1)
        if kind == "rgba":
            return torch.cat([shades, torch.ones_like(shades[:1])])
        return shades.flip(0) if kind == "bgr" else shades

    def _resized(self, picture: Image.Image, method: Image.Resampling) -> np.ndarray:
        size = self.camera.size[::-1]
        if self.fit == "stretch" or not self.reshapes:
            return np.asarray(picture.resize(size, method))
        return np.asarray((ImageOps.fit if self.fit == "crop" else ImageOps.pad)(picture, size, method))
