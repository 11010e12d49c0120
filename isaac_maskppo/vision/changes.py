"""Changes to pictures. Each takes frames (N, 3 or 1, H, W) from 0 to 1, and a strength (N,) for each frame.

Strength 0 changes nothing, and 1 is what `shortcuts` tries.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from isaac_maskppo.utils.machine import median_along
from isaac_maskppo.vision.jpeg import compressed

HUE_TURN, BRIGHTNESS, CONTRAST, NOISE, JPEG_QUALITY = math.radians(90), 0.7, 0.6, 0.04, 30
BLUR, SHIFT, CORNER = 0.01, 0.03, 0.15  # of the picture's side
NOISE_STRIDE = 1009  # a prime, so that no two frames' noise lines up by row or channel
LEAST_SIGMA = 0.01  # pixels, which blurs nothing
REACH = 4  # in sigmas. The far tails are cut, since denormal floats are slow


def grey(frames: Tensor, strength: Tensor) -> Tensor:
    red, green, blue = frames.split(1, 1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return torch.lerp(frames, luma, _by_frame(strength))


def hue(frames: Tensor, strength: Tensor) -> Tensor:
    """A turn about the grey axis, by Rodrigues' formula."""
    same, angle = torch.eye(3, device=frames.device), HUE_TURN * strength[:, None, None]
    cross = (same.roll(1, 0) - same.roll(-1, 0)) / math.sqrt(3)
    turn = same + angle.sin() * cross + (1 - angle.cos()) * cross @ cross
    return (turn @ frames.flatten(2)).view(frames.shape)


def channel_order(frames: Tensor, strength: Tensor) -> Tensor:
    return torch.where(_by_frame(strength) > 0, frames.flip(1), frames)


def brightness(frames: Tensor, strength: Tensor) -> Tensor:
    return frames * BRIGHTNESS ** _by_frame(strength)


def contrast(frames: Tensor, strength: Tensor) -> Tensor:
    return torch.lerp(frames.mean((1, 2, 3), keepdim=True), frames, CONTRAST ** _by_frame(strength))


def blur(frames: Tensor, strength: Tensor) -> Tensor:
    return blurred(frames, BLUR * max(frames.shape[2:]) * strength)


def noise(frames: Tensor, strength: Tensor) -> Tensor:
    """Random numbers are slow to draw, so the frames get overlapping stretches of one series."""
    size = frames[0].numel()
    series = torch.randn(size + NOISE_STRIDE * (len(frames) - 1), device=frames.device)
    return torch.addcmul(frames, series.unfold(0, size, NOISE_STRIDE).view(frames.shape), NOISE * _by_frame(strength))


def jpeg(frames: Tensor, strength: Tensor) -> Tensor:
    changed = compressed(frames, (100 * (JPEG_QUALITY / 100) ** strength).round())
    return torch.where(_by_frame(strength) > 0, changed, frames)


def shift_down(frames: Tensor, strength: Tensor) -> Tensor:
    return frames.gather(2, _sources(frames.shape[2], strength)[:, None, :, None].expand(frames.shape))


def shift_right(frames: Tensor, strength: Tensor) -> Tensor:
    return frames.gather(3, _sources(frames.shape[3], strength)[:, None, None].expand(frames.shape))


def corners(frames: Tensor, strength: Tensor) -> Tensor:
    def outer(side: int) -> Tensor:
        return (torch.arange(side, device=frames.device) - (side - 1) / 2).abs() > (
            0.5 - CORNER * strength[:, None]
        ) * side

    rows, columns = map(outer, frames.shape[2:])
    usual = median_along(frames[:, :, ::4, ::4].flatten(2), 2)[..., None, None]
    return torch.where(rows[:, None, :, None] & columns[:, None, None], usual, frames)


def _by_frame(strength: Tensor) -> Tensor:
    return strength[:, None, None, None]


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
