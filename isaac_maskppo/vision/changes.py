"""Changes of colour and quality, which are called as those in `scene.py` are, but need nothing from the `Scene`.

Each takes frames (N, 3 or 1, H, W) from 0 to 1, and a strength (N,) for each frame.
Strength 0 changes nothing, and 1 is what `shortcuts` tries.
"""

from __future__ import annotations

import io
import math
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from scipy.fft import dct
from torch import Tensor, nn

from isaac_maskppo.utils.machine import median_along, reads_are_free
from isaac_maskppo.vision.scene import Scene, by_frame

HUE_TURN, BRIGHTNESS, CONTRAST, NOISE, JPEG_QUALITY = math.radians(90), 0.7, 0.6, 0.04, 30
BLUR, SHIFT, CORNER = 0.01, 0.03, 0.15  # of the picture's side
NOISE_STRIDE = 1009  # a prime, so that no two frames' noise lines up by row or channel
LEAST_SIGMA = 0.01  # pixels, which blurs nothing
REACH = 4  # in sigmas. The far tails are cut, since denormal floats are slow
BLOCK = 8  # pixels
TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def grey(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    red, green, blue = frames.split(1, 1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.lerp(frames, luma, by_frame(strength))


def hue(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """A turn about the grey axis, by Rodrigues' formula."""
    same, angle = torch.eye(3, device=frames.device), HUE_TURN * strength[:, None, None]
    cross = (same.roll(1, 0) - same.roll(-1, 0)) / math.sqrt(3)
    turn = same + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    return (turn @ frames.flatten(2)).view(frames.shape)


def channel_order(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return torch.where(by_frame(strength) > 0, frames.flip(1), frames)


def brightness(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return frames * BRIGHTNESS ** by_frame(strength)


def contrast(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return torch.lerp(frames.mean((1, 2, 3), keepdim=True), frames, CONTRAST ** by_frame(strength))


def blur(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return blurred(frames, BLUR * max(frames.shape[2:]) * strength)


def noise(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    """Adds Gaussian noise. It is slow to draw, so the frames get overlapping stretches of one series."""
    size = frames[0].numel()
    series = torch.randn(size + NOISE_STRIDE * (len(frames) - 1), device=frames.device)
    return torch.addcmul(frames, series.unfold(0, size, NOISE_STRIDE).view(frames.shape), NOISE * by_frame(strength))


def jpeg(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    changed = compressed(frames, (100 * (JPEG_QUALITY / 100) ** strength).round())
    return torch.where(by_frame(strength) > 0, changed, frames)


def shift_down(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return frames.gather(2, _sources(frames.shape[2], strength)[:, None, :, None].expand(frames.shape))


def shift_right(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    return frames.gather(3, _sources(frames.shape[3], strength)[:, None, None].expand(frames.shape))


def corners(frames: Tensor, strength: Tensor, scene: Scene) -> Tensor:
    def outer(side: int) -> Tensor:
        from_middle = (torch.arange(side, device=frames.device) - (side - 1) / 2).abs()
        return from_middle > (0.5 - CORNER * strength[:, None]) * side

    rows, columns = map(outer, frames.shape[2:])
    usual = median_along(frames[:, :, ::4, ::4].flatten(2), 2)[..., None, None]
    return torch.where(rows[:, None, :, None] & columns[:, None, None], usual, frames)


def _sources(side: int, strength: Tensor) -> Tensor:
    """(N, side): where each row or column comes from. The edge is repeated."""
    steps = (strength * max(1, round(SHIFT * side))).round().long()
    return (torch.arange(side, device=strength.device) - steps[:, None]).clamp(0, side - 1)


def blurred(images: Tensor, sigma: float | Tensor) -> Tensor:
    """Gaussian blur of (N, C, H, W), renormalised at the edges. `sigma` is for all of them, or (N,)."""
    sigmas = sigma.clamp(min=LEAST_SIGMA)[:, None] if isinstance(sigma, Tensor) else images.new_full((1, 1), sigma)

    def weights(size: int) -> Tensor:
        """(N or 1, 1, size, size). Each row is the one before, moved along."""
        bell = _bell(torch.arange(1 - size, size, device=images.device).abs() / sigmas)
        rows = bell.unfold(1, size, 1).flip(1)
        return (rows / rows.sum(2, keepdim=True))[:, None]

    down = weights(images.shape[2])
    across = down if images.shape[2] == images.shape[3] else weights(images.shape[3])
    if len(sigmas) == 1:  # one product for all is quicker
        return down[0, 0] @ images @ across[0, 0].T
    return down @ images @ across.mT


def bells(centres: Tensor, size: int, sigma: float) -> Tensor:
    """(len(centres), size): Gaussians with a peak of 1."""
    return _bell((torch.arange(size) - centres[:, None]).abs() / sigma)


def _bell(distance: Tensor) -> Tensor:
    return (-0.5 * distance.clamp(max=REACH).square()).exp() * (distance < REACH)


def compressed(frames: Tensor, quality: Tensor) -> Tensor:
    """Passes frames (N, 3 or 1, H, W) from 0 to 1 through JPEG, each at its own quality (N,) from 1 to 100."""
    if not reads_are_free(frames.device):
        return quantised(frames, quality)
    pictures = (255 * frames).round_().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
    decoded = [np.asarray(_saved(Image.fromarray(one), int(level))) for one, level in zip(pictures, quality.tolist())]
    return torch.from_numpy(np.stack([np.atleast_3d(one) for one in decoded])).permute(0, 3, 1, 2) / 255


def quantised(frames: Tensor, quality: Tensor) -> Tensor:
    """JPEG in torch, for a GPU: colour is halved in size, and each block's cosines are rounded to standard steps."""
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
