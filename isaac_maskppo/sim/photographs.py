"""A user's photograph, as a camera's picture."""

from __future__ import annotations

import io

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.files import user_path

MOST_PIXELS = 80_000_000


def read_photograph(name: str, size: int) -> Tensor:
    """(size, size, 3): its middle square, the right way up, and on white where it is transparent."""
    square = ImageOps.fit(read_upright(name), (size, size), Image.Resampling.LANCZOS)
    return torch.tensor(np.array(Image.alpha_composite(Image.new("RGBA", square.size, "white"), square))[..., :3])


def read_upright(name: str) -> Image.Image:
    try:
        with Image.open(user_path(name)) as image:
            if image.width * image.height > MOST_PIXELS:
                raise OSError(f"it has over {MOST_PIXELS // 10**6} megapixels")
            return (ImageOps.exif_transpose(image) or image).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read task.target_picture={name}: {reason}. Name a JPEG or PNG picture.") from None


def pixels_as_png(image: Image.Image) -> bytes:
    """Through an array, which leaves behind its EXIF data, colour profile and comments."""
    file = io.BytesIO()
    Image.fromarray(np.array(image.convert("RGBA"))).save(file, "png")
    return file.getvalue()
