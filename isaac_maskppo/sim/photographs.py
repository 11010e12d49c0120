"""A user's photograph, as a camera's picture."""

from __future__ import annotations

import io

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.pictures import read_picture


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
