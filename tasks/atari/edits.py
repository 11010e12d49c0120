"""Counterfactual edits: a patch is pasted into a game's frames."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Edit, EditRequest
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.pictures import read_picture

if TYPE_CHECKING:
    from isaac_maskppo.tasks.atari.task import Atari

DEFAULT_STEP = 200
# Copied from a game's first frame: in Breakout some bricks, put halfway down the screen.
DEFAULT_BOX, DEFAULT_PLACE = [56, 57, 104, 75], [56, 130]


def pasting(task: Atari, request: EditRequest) -> Edit:
    """The patch is `image`, or else `box` of the game's first frame. Only the picture changes, not the game."""
    if request.kind != "paste":
        raise UserError(f"edit.kind={request.kind} is for grasping. Here, use paste.")
    limit = task.step_limit
    step = min(DEFAULT_STEP, limit // 2) if request.step is None else request.step
    if step >= limit:
        raise UserError(f"edit.step={step} is past the {limit} steps that a game lasts here. Raise game_steps.")
    height, width, _ = task.consoles[0].screen.shape
    given = _read_patch(request.image, width, height) if request.image else None
    left, top, right, bottom = box = [0, 0, *given.size] if given else request.box or DEFAULT_BOX
    x, y = request.to or (box[:2] if request.box else DEFAULT_PLACE)
    corners = [(left, top), (right, bottom), (x, y), (x + right - left, y + bottom - top)]
    if right <= left or bottom <= top or not all(0 <= a <= width and 0 <= b <= height for a, b in corners):
        raise UserError(f"edit.box and edit.to must keep the patch on the {width}x{height} screen.")
    patches: dict[int, Image.Image] = {}

    def intervene(active: bool, obs: Observation, time: Tensor) -> Observation:
        for env, (console, now) in enumerate(zip(task.consoles, time.tolist())):
            if now == 0:
                patches[env] = given or Image.fromarray(console.screen[top:bottom, left:right]).convert("RGBA")
            if active and now >= step:
                screen = Image.fromarray(console.screen)
                screen.paste(patches[env], (x, y), patches[env])
                console.screen[:] = np.asarray(screen)
        return task.observe()["obs"] if time.max() >= step else obs

    return Edit(f"paste a patch at ({x}, {y})", step, partial(intervene, True), partial(intervene, False))


def _read_patch(name: str, width: int, height: int) -> Image.Image:
    image = read_picture(user_path(name), f"edit.image={name}")
    if image.width > width or image.height > height:
        raise UserError(f"edit.image={name} is larger than the {width}x{height} screen. Crop it.")
    return image.convert("RGBA")
