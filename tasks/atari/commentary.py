"""Describes Atari for `explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Remark

if TYPE_CHECKING:
    from isaac_maskppo.tasks.atari.task import Atari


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
