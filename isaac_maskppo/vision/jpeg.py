"""What JPEG does to a picture: by Pillow on a CPU, and on a GPU by the same arithmetic, without leaving it."""

from __future__ import annotations

import io
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from scipy.fft import dct
from torch import Tensor, nn

from isaac_maskppo.utils.machine import reads_are_free

BLOCK = 8  # pixels
TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def compressed(frames: Tensor, quality: Tensor) -> Tensor:
    """Frames (N, 3 or 1, H, W) from 0 to 1, each at its own quality (N,) from 1 to 100."""
    if not reads_are_free(frames.device):
        return quantised(frames, quality)
    pictures = (255 * frames).round_().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    decoded = [np.asarray(_saved(Image.fromarray(one), int(level))) for one, level in zip(pictures, quality.tolist())]
    return torch.from_numpy(np.stack([np.atleast_3d(one) for one in decoded])).permute(0, 3, 1, 2) / 255


def quantised(frames: Tensor, quality: Tensor) -> Tensor:
    """Colour is halved in size, and each block's cosines are rounded to the standard's steps."""
    height, width = frames.shape[2:]
    cosines, colours, back, tables = _constants(frames.device)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    steps = (tables * scale[:, None, None, None]).round().clamp(1, 255)  # (N, 2, 8, 8): brightness, colour

    def rounded(planes: Tensor, step: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)
        step = step[:, None, None, None]
        kept = (cosines @ blocks @ cosines.T / step).round() * step
        return (cosines.T @ kept @ cosines).transpose(3, 4).reshape(planes.shape)

    planes = 255 * nn.functional.pad(frames, (0, -width % (2 * BLOCK), 0, -height % (2 * BLOCK)), "replicate") - 128
    if frames.shape[1] == 1:
        planes = rounded(planes, steps[:, 0])
    else:
        planes = torch.einsum("oc,nchw->nohw", colours, planes)
        chroma = rounded(nn.functional.avg_pool2d(planes[:, 1:], 2), steps[:, 1])
        chroma = nn.functional.interpolate(chroma, scale_factor=2, mode="bilinear")
        planes = torch.einsum("oc,nchw->nohw", back, torch.cat([rounded(planes[:, :1], steps[:, 0]), chroma], 1))
    return (planes[:, :, :height, :width] + 128) / 255


def _saved(picture: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "jpeg", quality=quality)
    return Image.open(file, formats=["jpeg"])


@lru_cache(maxsize=None)
def _constants(device: torch.device) -> tuple[Tensor, ...]:
    tables = _saved(Image.new("RGB", (BLOCK, BLOCK)), 50).quantization  # type: ignore[attr-defined]
    standard = np.reshape([tables[0], tables[1]], (2, BLOCK, BLOCK))
    arrays = dct(np.eye(BLOCK), axis=0, norm="ortho"), np.array(TO_YCBCR), np.linalg.inv(TO_YCBCR), standard
    return tuple(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
