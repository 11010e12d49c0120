"""One emulator: finding its game by any spelling, and the frame skip, starts and lives of the authors' set-up."""

from __future__ import annotations

import re

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from isaac_maskppo.contracts.errors import UserError, suggestion

TWO_PLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")  # ALE ends the process when asked to load these
FRAME_SKIP = 4
MOST_NOOPS = 30


def rom_id(name: str | None) -> str:
    """Returns `ms_pacman` for `MsPacman`, `Ms. Pac-Man`, `MsPacmanNoFrameskip-v4` or `ALE/MsPacman-v5`."""
    if not name:
        raise UserError("The checkpoint's file name does not say which game it plays. Add task.game=NAME.")
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$", "", name.strip().casefold())
    known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    letters = re.sub(r"[\W_]", "", bare)
    if letters not in known:
        hint = suggestion(letters, (rom.title().replace("_", "") for rom in known.values()))
        raise UserError(f"There is no game {name}.{hint} ale_py.roms.get_all_rom_ids() lists them.")
    if known[letters] in TWO_PLAYER_ONLY:
        raise UserError(f"{name} needs two players, which ale-py does not offer. Choose another game.")
    return known[letters]


class Console:
    def __init__(self, rom: str, step_limit: int) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ale = ALEInterface()
        ale.setInt("random_seed", 0)
        ale.setFloat("repeat_action_probability", 0.0)
        ale.loadROM(str(roms.get_rom_path(rom)))
        self._power_on = ale.cloneState(include_rng=True)
        self.actions = ale.getMinimalActionSet()
        self._step_limit = step_limit
        self.score, self.steps, self._lives = 0.0, 0, 0
        self.screen, self._previous = ale.getScreenRGB(), ale.getScreenRGB()

    @property
    def over(self) -> bool:
        return self._ale.game_over() or self.steps >= self._step_limit

    def new_game(self, noops: int, from_power_on: bool) -> None:
        """Starts a game. A cartridge remembers a little across resets, unless it is restored `from_power_on`."""
        if from_power_on:
            self._ale.restoreState(self._power_on)
        self._ale.reset_game()
        self.score, self.steps = 0.0, 0
        for _ in range(noops):
            self.score += self._ale.act(Action.NOOP)
        self._ale.getScreenRGB(self.screen)
        self.new_life()

    def new_life(self) -> None:
        if self.actions[1] == Action.FIRE:  # some games wait for it
            self.step(1)
            self.step(2)
        self._lives = self._ale.lives()

    def step(self, action: int) -> float:
        reward = 0.0
        for frame in range(FRAME_SKIP):
            if frame == FRAME_SKIP - 1:
                self._ale.getScreenRGB(self._previous)
            reward += self._ale.act(self.actions[action])
        self._ale.getScreenRGB(self.screen)
        np.maximum(self.screen, self._previous, out=self.screen)  # sprites flicker on alternate frames
        self.score += reward
        self.steps += 1
        return reward

    def lost_a_life(self) -> bool:
        before, self._lives = self._lives, self._ale.lives()
        return 0 < self._lives < before  # at 0, some games run on for a moment before they are over
