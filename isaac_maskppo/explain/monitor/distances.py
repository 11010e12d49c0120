"""The monitor's inner loops. They are compiled, since dozens of small NumPy calls would slow a quick policy down."""

from __future__ import annotations

import math

import numba
import numpy as np

NEIGHBOURS = 5  # episodes
VIEW_RISK, DOUBLING_RISK = 40, 2  # of a view at twice the successes' reach, and of heading for twice their length
_compiled = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})  # NaN stays NaN


@_compiled
def to_episodes(point: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(episodes,): the squared distance from `point` (W,) to each one's nearest frame in (episodes, frames, W)."""
    nearest = np.full(len(known), np.inf, np.float32)
    for episode in range(len(known)):
        for frame in range(known.shape[1]):
            square = np.float32(0)
            for axis in range(len(point)):
                square += (known[episode, frame, axis] - point[axis]) ** 2
            nearest[episode] = min(nearest[episode], square)
    return nearest


@_compiled
def score(point: np.ndarray, known: np.ndarray, is_level: bool, without: int) -> float:
    """A level as it is, and otherwise the distance to the nearest few episodes, `without` one unless that is -1."""
    if is_level:
        return point[0]
    squares, total, count = to_episodes(point, known), 0.0, min(NEIGHBOURS, 1 + len(known) // 8)
    if without >= 0:
        squares[without] = np.inf
    for _ in range(count):
        nearest = squares.argmin()
        total += squares[nearest]
        squares[nearest] = np.inf
    return math.sqrt(total / count)


@_compiled
def unusual(
    signals: np.ndarray,
    steps: np.ndarray,
    without: int,
    middle: np.ndarray,
    scale: np.ndarray,
    is_level: np.ndarray,
    stage_steps: int,
    bank: np.ndarray,
    usual: np.ndarray,
    views: np.ndarray,
    reach: np.ndarray,
    to_go: np.ndarray,
    length: float,
) -> np.ndarray:
    """`RiskModel.unusual`, whose fields the arguments from `middle` on are."""
    count, width = middle.shape
    found, point = np.zeros((len(signals), signals.shape[1] + 1), np.float32), np.empty(width, np.float32)
    for row in range(len(signals)):
        stage, left = min(steps[row] // stage_steps, len(bank) - 1), to_go[-1]
        for signal in range(count):
            for axis in range(width):
                point[axis] = (signals[row, signal, axis] - middle[signal, axis]) / scale[signal, axis]
                left += point[axis] * to_go[signal * width + axis]
            own = score(point, bank[stage, signal], is_level[signal], without)
            found[row, signal] = (own - usual[stage, 0, signal]) / usual[stage, 1, signal]
        for view in range(len(views)):
            distance = math.sqrt(to_episodes(signals[row, count + view], views[view])[0])
            found[row, count + view] = VIEW_RISK * (distance / reach[view] - 1)
        if length:
            found[row, -1] = DOUBLING_RISK * math.log((steps[row] + max(left, 1)) / length) / math.log(2)
    return found


@_compiled
def risk_now(parts: np.ndarray, count: int) -> np.ndarray:
    """(N,), from `unusual`. Its first `count` parts join as a root mean square, and the rest add up.

    None counts below 0, so a usual signal does not make up for an unusual one.
    """
    found = np.zeros(len(parts), np.float32)
    for row in range(len(parts)):
        squares = others = 0.0
        for place in range(parts.shape[1]):
            excess = 0.0 if parts[row, place] < 0 else parts[row, place]
            squares += excess**2 if place < count else 0.0
            others += 0.0 if place < count else excess
        found[row] = math.sqrt(squares / count) + others
    return found


@_compiled
def thumbnails(pictures: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """(N, cells + 1): the layout of flat `pictures` whatever their brightness, and the log of their contrast.

    `samples` (cells, pixels) says which pixels each cell is the mean of. One that is not finite counts as 0.
    """
    cells = len(samples)
    found = np.zeros((len(pictures), cells + 1), np.float32)
    for row in range(len(pictures)):
        for cell in range(cells):
            total = np.float32(0)
            for sample in range(samples.shape[1]):
                pixel = np.float32(pictures[row, samples[cell, sample]])
                total += pixel if math.isfinite(pixel) else np.float32(0)
            found[row, cell] = total / samples.shape[1]
        mean, deviation = found[row, :cells].mean(), found[row, :cells].std() + 1e-3
        for cell in range(cells):
            found[row, cell] = (found[row, cell] - mean) / deviation
        found[row, cells] = 2 * math.log(deviation)
    return found
