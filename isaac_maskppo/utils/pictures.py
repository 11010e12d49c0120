"""Reads users' picture files, and holds every picture to one limit on its size."""

from __future__ import annotations

import io
import math
import warnings
from pathlib import Path
from typing import IO, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.files import user_path

MOST_PIXELS = 80_000_000  # 8K video has 33 million, and a phone's photograph up to 64 million
MOST_HEIGHT = 360  # of a row of pictures


def too_large(what: str) -> UserError:
    """The error for a picture that is over the limit. `what` names the picture."""
    return UserError(f"{what} has over {MOST_PIXELS // 10**6} megapixels, which is the limit. Scale it down.")


def check_picture_size(shape: Sequence[int], what: str) -> None:
    """Refuses a picture of that shape, in any layout, if it is over the limit. A stack's frames count together."""
    pixels = math.prod(sorted(shape)[-2:])
    if max(pixels, math.prod(shape) / 4) > MOST_PIXELS:  # a pixel has four channels at most
        raise too_large(f"{what}, of shape {tuple(shape)},")


def read_picture(file: Path | IO[bytes], what: str) -> Image.Image:
    """Decodes a picture the right way up, once its header has shown that it is within the limit.

    Errors call it `what`.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is the lower limit
            with Image.open(file) as picture:
                check_picture_size((picture.height, picture.width), what)
                return ImageOps.exif_transpose(picture) or picture.copy()
    except Image.DecompressionBombError:
        raise too_large(what) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {what}: {reason}. Give a whole JPEG or PNG picture.") from None


def read_photograph(name: str, size: int) -> Tensor:
    """Reads a photograph's middle square as (size, size, 3), upright, and on white where it is transparent."""
    square = ImageOps.fit(read_upright(name), (size, size), Image.Resampling.LANCZOS)
    return torch.tensor(np.array(Image.alpha_composite(Image.new("RGBA", square.size, "white"), square))[..., :3])


def read_upright(name: str) -> Image.Image:
    return read_picture(user_path(name), f"task.target_picture={name}").convert("RGBA")


def pixels_as_png(image: Image.Image) -> bytes:
    """Encodes only a picture's pixels, which leaves behind its EXIF data, colour profile and comments."""
    file = io.BytesIO()
    Image.fromarray(np.array(image.convert("RGBA"))).save(file, "png")
    return file.getvalue()


def side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Joins pictures (H, W, 3) uint8 in a row for a page, all at the height of the first, or `MOST_HEIGHT`."""
    height = min(len(pictures[0]), MOST_HEIGHT)
    sizes = [(max(1, round(one.shape[1] * height / len(one))), height) for one in pictures]
    return np.concatenate([Image.fromarray(one).resize(size) for one, size in zip(pictures, sizes)], 1)
