"""From the emulator's screen to the network's 80x80 input."""

from __future__ import annotations

import numba
import numpy as np
import torch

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
