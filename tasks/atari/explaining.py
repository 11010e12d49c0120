"""What explanations need of Atari: a remark on each step, and counterfactual edits that paste a patch into frames."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Edit, EditRequest, Remark
from isaac_maskppo.vision.pasting import Patch

if TYPE_CHECKING:
    from isaac_maskppo.tasks.atari.task import Atari

DEFAULT_STEP = 200
# Copied from a game's first frame: in Breakout some bricks, put halfway down the screen.
DEFAULT_BOX, DEFAULT_PLACE = [56, 57, 104, 75], [56, 130]


class AtariCommentary:
    kind = "games"
    objects: tuple[str, ...] = ()

    def __init__(self, task: Atari) -> None:
        self._task = task
        self.introduction = f"An agent plays {task.rom.replace('_', ' ').title()}. Say which way it moves the joystick."
        self._names = [action.name for action in task.consoles[0].actions]
        self.choices = list(dict.fromkeys(map(_direction, self._names)))

    def target_name(self, env: int) -> None:
        """A game has none."""

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark:
        name = self._names[int(output.action[env])]
        arrow = ("RIGHT" in name) - ("LEFT" in name), ("DOWN" in name) - ("UP" in name)
        return Remark(
            f"The agent plays {name}, with a score of {self._task.consoles[env].score:g}.", arrow, 0, _direction(name)
        )


def _direction(action: str) -> str:
    return "-".join(way for way in ("up", "down", "left", "right") if way.upper() in action) or "no move"


def pasting(task: Atari, request: EditRequest) -> Edit:
    """Makes the edit that pastes `image`, or else `box` of the first frame, into the picture but not the game."""
    if request.kind != "paste":
        raise UserError(f"edit.kind={request.kind} is for grasping. Here, use paste.")
    limit = task.step_limit
    step = min(DEFAULT_STEP, limit // 2) if request.step is None else request.step
    if step >= limit:
        raise UserError(f"edit.step={step} is past the {limit} steps that a game lasts here. Raise game_steps.")
    if not request.box:
        request = request._replace(box=DEFAULT_BOX, to=request.to or DEFAULT_PLACE)
    patch = Patch.of(request, *task.consoles[0].screen.shape[:2])
    patches: dict[int, Image.Image] = {}

    def intervene(active: bool, obs: Observation, time: Tensor) -> Observation:
        for env, (console, now) in enumerate(zip(task.consoles, time.tolist())):
            if now == 0:
                patches[env] = patch.image or Image.fromarray(console.screen[patch.source]).convert("RGBA")
            if active and now >= step:
                screen = Image.fromarray(console.screen)
                screen.paste(patches[env], (patch.target[1].start, patch.target[0].start), patches[env])
                console.screen[:] = np.asarray(screen)
        return task.observe()["obs"] if time.max() >= step else obs

    return Edit(patch.name, step, partial(intervene, True), partial(intervene, False))
