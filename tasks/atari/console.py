"""One emulator, set up as the authors' is: its game, frame skip, starts and lives, and its 80x80 frames."""

from __future__ import annotations

import re

import numba
import numpy as np
import torch
from ale_py import Action, ALEInterface, LoggerMode, roms

from isaac_maskppo.contracts.errors import UserError, suggestion

TWO_PLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")  # ALE ends the process when asked to load these
FRAME_SKIP = 4
MOST_NOOPS = 30
SIZE = 80
# Top row, bottom row (exclusive), and the height that the picture is resized to on its way to SIZE.
DEFAULT_CROP = (34, 194, 80)
CROPS = {
    "ms_pacman": (2, 170, 84),
    "seaquest": (30, 190, 80),
    "space_invaders": (8, 196, 94),
    "beam_rider": (20, 180, 80),
}
DECAY = 0.9999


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
        return self._ale.game_over() or self.is_cut_short

    @property
    def is_cut_short(self) -> bool:
        return self.steps >= self._step_limit and not self._ale.game_over()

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


class Resizer:
    def __init__(self, rom: str) -> None:
        top, bottom, middle = CROPS.get(rom, DEFAULT_CROP)
        self.rows = top, bottom
        # Resizing is linear, so both stages are one matrix: what they make of the identity.
        weights = torch.eye(bottom - top)[None]
        for height in (middle, SIZE):
            weights = torch.nn.functional.interpolate(weights, height, mode="linear")
        self._weights = weights[0].T.contiguous().numpy()

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        """(rows, 160, 3) uint8 to (80, 80) grey, from 0 to 1."""
        return _shrink(screen[slice(*self.rows)].reshape(-1, SIZE, 6), self._weights)


@numba.njit(cache=True)
def _shrink(pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Resizes and greys a screen. Halving a width bilinearly averages neighbours, so a pixel is six bytes' mean."""
    result, line = np.zeros((SIZE, SIZE), np.float32), np.empty(SIZE, np.float32)
    for row in range(len(pairs)):
        for column in range(SIZE):
            total = 0
            for byte in range(6):
                total += pairs[row, column, byte]
            line[column] = total / (6 * 255)
        for target in range(SIZE):
            if weights[target, row]:
                for column in range(SIZE):
                    result[target, column] += weights[target, row] * line[column]
    return result


class Standardiser:
    """Divides by running averages of the frames' mean and standard deviation."""

    def __init__(self) -> None:
        self._mean = self._deviation = self._weight = 0.0

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        self._mean += (1 - DECAY) * (float(frame.mean()) - self._mean)
        self._deviation += (1 - DECAY) * (float(frame.std()) - self._deviation)
        self._weight += (1 - DECAY) * (1 - self._weight)  # corrects the bias of starting from zero
        return (frame - self._mean / self._weight) / (self._deviation / self._weight + 1e-8)
