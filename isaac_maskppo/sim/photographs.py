"""A user's photograph, as a camera's picture."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from isaac_maskppo.errors import UserError
from isaac_maskppo.files import user_path

MOST_PIXELS = 80_000_000


def read_photograph(name: str, size: int) -> Tensor:
    """(size, size, 3): its middle square, the right way up, and on white where it is transparent."""
    try:
        with Image.open(user_path(name)) as image:
            if image.width * image.height > MOST_PIXELS:
                raise OSError(f"it has over {MOST_PIXELS // 10**6} megapixels")
            upright = (ImageOps.exif_transpose(image) or image).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read task.target_picture={name}: {reason}. Name a JPEG or PNG picture.") from None
    square = ImageOps.fit(upright, (size, size), Image.Resampling.LANCZOS)
    return torch.tensor(np.array(Image.alpha_composite(Image.new("RGBA", square.size, "white"), square))[..., :3])
