"""Describes Atari for `explain`, and pastes patches into its frames."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from torch import Tensor

from isaac_maskppo.config.settings import EditSettings
from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.errors import UserError
from isaac_maskppo.runs.commentary import Edit, Remark

if TYPE_CHECKING:
    from isaac_maskppo.tasks.atari.task import Atari

DEFAULT_STEP = 200
# Copied from a game's first frame: in Breakout some bricks, put halfway down the screen.
DEFAULT_BOX, DEFAULT_PLACE = [56, 57, 104, 75], [56, 130]


class AtariCommentary:
    kind = "games"
    objects: tuple[str, ...] = ()
    has_target = False
    default_edits = (EditSettings(kind="paste"),)

    def __init__(self, task: Atari) -> None:
        self._task = task
        self.introduction = f"An agent plays {task.rom.replace('_', ' ').title()}. Say which way it moves the joystick."
        self._names = [action.name for action in task.consoles[0].actions]
        self.choices = list(dict.fromkeys(map(_direction, self._names)))

    def target_name(self, env: int) -> None:
        """A game has none."""

    def target_pixels(self) -> None:
        """The emulator gives no segmentation."""

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark:
        name = self._names[int(output.action[env])]
        arrow = ("RIGHT" in name) - ("LEFT" in name), ("DOWN" in name) - ("UP" in name)
        return Remark(
            f"The agent plays {name}, with a score of {self._task.consoles[env].score:g}.", arrow, 0, _direction(name)
        )

    def edit(self, settings: EditSettings) -> Edit:
        """The patch is `image`, or else `box` of the game's first frame. Only the picture changes, not the game."""
        if settings.kind != "paste":
            raise UserError(f"edit.kind={settings.kind} is for grasping. Here, use paste.")
        limit = self._task.step_limit
        step = min(DEFAULT_STEP, limit // 2) if settings.step is None else settings.step
        if step >= limit:
            raise UserError(f"edit.step={step} is past the {limit} steps that a game lasts here. Raise game_steps.")
        height, width, _ = self._task.consoles[0].screen.shape
        given = _read_patch(settings.image, width, height) if settings.image else None
        left, top, right, bottom = box = [0, 0, *given.size] if given else settings.box or DEFAULT_BOX
        x, y = settings.to or (box[:2] if settings.box else DEFAULT_PLACE)
        corners = [(left, top), (right, bottom), (x, y), (x + right - left, y + bottom - top)]
        if right <= left or bottom <= top or not all(0 <= a <= width and 0 <= b <= height for a, b in corners):
            raise UserError(f"edit.box and edit.to must keep the patch on the {width}x{height} screen.")
        patches: dict[int, Image.Image] = {}

        def intervene(active: bool, obs: Any, time: Tensor) -> Any:
            for env, (console, now) in enumerate(zip(self._task.consoles, time.tolist())):
                if now == 0:
                    patches[env] = given or Image.fromarray(console.screen[top:bottom, left:right]).convert("RGBA")
                if active and now >= step:
                    screen = Image.fromarray(console.screen)
                    screen.paste(patches[env], (x, y), patches[env])
                    console.screen[:] = np.asarray(screen)
            return self._task.observe()["obs"] if time.max() >= step else obs

        return Edit(f"paste a patch at ({x}, {y})", step, partial(intervene, True), partial(intervene, False))


def _direction(action: str) -> str:
    return "-".join(way for way in ("up", "down", "left", "right") if way.upper() in action) or "no move"


def _read_patch(name: str, width: int, height: int) -> Image.Image:
    try:
        with Image.open(Path(name).expanduser()) as image:
            if image.width > width or image.height > height:
                raise UserError(f"edit.image={name} is larger than the {width}x{height} screen. Crop it.")
            return image.convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read edit.image={name}: {error}. Give a small PNG file.") from None
