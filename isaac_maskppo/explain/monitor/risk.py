"""Turns signals into a risk: how unlike the successful episodes this one is, at the same stage."""

from __future__ import annotations

import io
import itertools
import math
from dataclasses import dataclass
from typing import Mapping, NamedTuple, Sequence

import numpy as np
import torch
from PIL import Image

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation
from isaac_maskppo.explain.monitor.signals import LEVELS, VIEW
from isaac_maskppo.explain.statewise import StateWiseCritics, Transitions

SUCCEEDED, SLOW = "succeeded", "slow progress"
STAGES, STAGE_FRAMES = 16, 16  # at most: of the longest successful episode, and of each episode in a stage
LEAST_EPISODES, MOST_EPISODES, MOST_FRAMES = 3, 256, 1024  # to compare with. The frames are those of one stage
NEIGHBOURS, SIMILAR = 5, 10  # the nearest successes that a signal is compared with, and that a picture is
PRIOR_EPISODES = 8  # that the variance over all stages counts for, in that of one
LEAST_SPREAD = 0.05  # of a signal's whole spread: what is finer counts as the same
RIDGE = 0.01  # the penalty in fitting the steps to go
VIEW_FRAMES = 512  # the thumbnails that are kept of each camera
LEAST_REACH = 2.0  # between thumbnails, which are about 7 long: any nearer, and the camera is as it was
SLACK = 1.35  # the reach over the farthest success's view
VIEW_RISK, DOUBLING_RISK = 40, 2  # of a view at twice the reach, and of heading for twice the usual length
MEMORY_SECONDS = 0.2  # that the risk is smoothed over
MARGIN = 10  # over the number of held-out successes, it is the share added to the threshold: a few say little
LEAST_FAILURES = 5  # for critics to learn from
HEIGHT, PATCH = 96, 8  # pixels, of the pictures that are kept


class Track(NamedTuple):
    """One episode."""

    number: int
    signals: np.ndarray  # (steps, signals, WIDTH)
    pictures: Mapping[int, bytes]  # JPEG, by step. A long episode has them for some steps only
    outcome: str  # SUCCEEDED, or the way in which it failed


class Pictures(NamedTuple):
    now: np.ndarray  # (H, W, 3) uint8: the cameras side by side
    unfamiliar: np.ndarray  # (H / 8, W / 8), from 0 to 1: the parts of that which no similar success shows
    nearest: np.ndarray  # (H, W, 3) uint8: the nearest successful moment


class Reasons(NamedTuple):
    """Why the risk is what it is."""

    signals: dict[str, float]  # how unusual each is, in deviations of the successful episodes, the highest first
    expects: str | None  # the likeliest failure, if the monitor has seen enough failures
    pictures: Pictures | None = None  # None without a camera


def picture_of(obs: Observation, row: int, cameras: Sequence[Camera]) -> bytes:
    """A small JPEG of the cameras side by side."""
    parts = []
    for camera in cameras:
        width = PATCH * max(1, round(HEIGHT * camera.size[1] / camera.size[0] / PATCH))
        parts.append(np.asarray(Image.fromarray(camera.shown(obs, row)).resize((width, HEIGHT))))
    file = io.BytesIO()
    Image.fromarray(np.hstack(parts)).save(file, "jpeg", quality=85)
    return file.getvalue()


def check_enough(successes: int, false_alarms: float, found: str) -> int:
    """Returns the fewest held-out successes that can set a threshold. `found` words the error if there are too few."""
    held_out = math.ceil(1 / false_alarms - 1e-9) - 1
    if successes < held_out + LEAST_EPISODES:
        raise UserError(
            f"false_alarms={false_alarms:g} needs {held_out + LEAST_EPISODES} successful episodes to fit on, and "
            f"{found}. That is too few: give more episodes, or allow more false alarms."
        )
    return held_out


@dataclass
class RiskModel:
    names: list[str]  # of the signals, and then of the cameras' views. Below, "signals" are without those views
    views: np.ndarray  # (views, WIDTH, frames): the successes' thumbnails and their jumps, from any stage
    reach: np.ndarray  # (views,): somewhat beyond the farthest that any of those is from the other successes'
    middle: np.ndarray  # (signals, WIDTH). This and `scale` give each signal a whole variance of 1
    scale: np.ndarray
    stage_steps: int
    bank: np.ndarray  # (stages, signals, WIDTH, frames, episodes): the successes that it compares with
    pictures: list[list[bytes]]  # of those, by stage and episode
    usual: np.ndarray  # (stages, 2, signals): the mean and deviation of those successes' own scores
    memory: float  # the share of the risk that is carried to the next step
    to_go: np.ndarray  # (signals * WIDTH + 1,): weights and a bias that foretell the steps to go
    length: float = 0.0  # of a usual success, or 0 where being slow is no risk
    threshold: float = math.inf
    critics: StateWiseCritics | None = None  # with a group for each outcome

    def __post_init__(self) -> None:
        self._frames = self.bank.reshape(*self.bank.shape[:3], -1)
        self._halves = np.square(self._frames).sum(2, keepdims=True) / 2
        self._view_halves = np.square(self.views).sum(1, keepdims=True) / 2
        self._is_level = [name in LEVELS for name in self.names[: len(self.middle)]]

    @property
    def reasons_given(self) -> list[str]:
        """The names of all that goes into the risk."""
        return [*self.names, SLOW] if self.length else self.names

    @classmethod
    def fit(
        cls, names: list[str], tracks: Sequence[Track], false_alarms: float, step_seconds: float, seed: int
    ) -> RiskModel:
        """Compares with about half of the successes, and sets the threshold on the others (split conformal)."""
        shuffled = [tracks[place] for place in np.random.default_rng(seed).permutation(len(tracks))]
        successes = [track for track in shuffled if track.outcome == SUCCEEDED]
        failures = [track for track in shuffled if track.outcome != SUCCEEDED]
        needed = check_enough(len(successes), false_alarms, f"{len(successes)} of {len(tracks)} succeeded")
        kept = min(MOST_EPISODES, len(successes) - needed, max(LEAST_EPISODES, len(successes) // 2))
        model = cls._of(names, successes[:MOST_EPISODES], kept, math.exp(-step_seconds / MEMORY_SECONDS))
        lengths = [len(track.signals) for track in successes[:kept]]
        # Being slow means nothing where all successes are equally long, or where failing ends an episode early.
        if np.ptp(lengths) and (not failures or np.median([len(one.signals) for one in failures]) > np.median(lengths)):
            model.to_go, model.length = model._fitted_to_go(successes[:kept]), float(np.median(lengths))
        peaks = [float(model.risks(track).max()) for track in successes[kept:]]
        # The compared ones can only raise it. Otherwise it would hang on which half an odd success falls in.
        own = [float(model.risks(track, without).max()) for without, track in enumerate(successes[:kept])]
        passed = max(_passed_by(peaks, false_alarms), _passed_by([*peaks, *own], false_alarms))
        model.threshold = passed + max(1, passed) * MARGIN / len(peaks)
        if len(failures) >= LEAST_FAILURES:
            model.critics = model._fitted_critics([*successes[kept:], *failures], seed)
        return model

    @classmethod
    def _of(cls, names: list[str], successes: Sequence[Track], kept: int, memory: float) -> RiskModel:
        """The views are those of all `successes`, and the signals those of the first `kept`."""
        count = sum(VIEW not in name for name in names)
        views, reach = _views_of([track.signals[:, count:] for track in successes])
        successes = [track._replace(signals=track.signals[:, :count]) for track in successes[:kept]]
        frames = np.concatenate([track.signals for track in successes]).astype(float)
        middle, deviation = frames.mean(0), frames.std(0)
        used = np.maximum(1, frames.any(0).sum(1, keepdims=True))
        floor = (0.1 * deviation + 1e-3 * np.abs(middle)).sum(1, keepdims=True) / used + 1e-9
        middle, scale = middle.astype(np.float32), ((deviation + floor) * np.sqrt(used)).astype(np.float32)
        longest = max(len(track.signals) for track in successes)
        steps = math.ceil(longest / STAGES)
        slack = steps if steps > 1 else 0  # a long episode may be a stage ahead or behind
        samples = min(steps + 2 * slack, STAGE_FRAMES, MOST_FRAMES // len(successes))
        starts = np.arange(0, longest, steps)
        wanted = (starts[:, None] + np.linspace(-slack, steps - 1 + slack, samples)).round().astype(int)
        # An episode that has ended stays at its last frame.
        bank = (np.stack([track.signals.take(wanted, 0, mode="clip") for track in successes]) - middle) / scale
        pictured = [track.pictures for track in successes if track.pictures]
        pictures = [[one[min(one, key=lambda at: abs(at - step))] for one in pictured] for step in starts + steps // 2]
        usual, to_go = np.zeros((len(starts), 2, count), np.float32), np.zeros(middle.size + 1, np.float32)
        by_stage = bank.transpose(1, 3, 4, 2, 0).copy()
        model = cls(names, views, reach, middle, scale, steps, by_stage, pictures, usual, memory, to_go)
        for stage in range(len(starts)):
            scores = [row for without, own in enumerate(bank[:, stage]) for row in model._scores(own, stage, without)]
            usual[stage] = np.mean(scores, 0), np.var(scores, 0)
        # A few episodes may happen to agree at one stage, so its variance leans on that of the others.
        variance = (kept * usual[:, 1] + PRIOR_EPISODES * usual[:, 1].mean(0)) / (kept + PRIOR_EPISODES)
        usual[:, 1] = np.sqrt(variance + LEAST_SPREAD**2)
        return model

    def unusual(self, signals: np.ndarray, steps: np.ndarray, without: int | None = None) -> np.ndarray:
        """(N, names + 1): each signal's deviations from the successes at that stage, and the views' and SLOW's risk.

        `without` is the place in the bank of a success that is not to be compared with.
        """
        count, times = len(self.middle), steps.tolist()
        scaled, views = (signals[:, :count] - self.middle) / self.scale, signals[:, count:].transpose(1, 0, 2)
        stages = [min(step // self.stage_steps, len(self.bank) - 1) for step in times]
        found = np.zeros((len(signals), len(self.names) + 1), np.float32)
        for stage in (distinct := set(stages)):
            rows = np.equal(stages, stage) if len(distinct) > 1 else slice(None)
            scores = self._scores(scaled[rows], stage, without)
            found[rows, :count] = (scores - self.usual[stage, 0]) / self.usual[stage, 1]
        squares = 2 * (self._view_halves - views @ self.views).min(2) + (views * views).sum(2)
        found[:, count:-1] = VIEW_RISK * (np.sqrt(np.abs(squares.T)) / self.reach - 1)
        if self.length:
            to_go, bias = scaled.reshape(len(steps), -1).dot(self.to_go[:-1]).tolist(), float(self.to_go[-1])
            lengths = [step + max(left + bias, 1) for step, left in zip(times, to_go)]
            found[:, -1] = [DOUBLING_RISK * math.log2(one / self.length) for one in lengths]
        return found

    def next_risk(self, risk: float, unusual: Sequence[float]) -> float:
        """The risk a step later, from 0 before an episode. One usual signal does not make up for an unusual one."""
        count, excess = len(self.middle), [0 if one < 0 else one for one in unusual]  # NaN stays NaN
        now = math.hypot(*excess[:count]) / math.sqrt(count) + sum(excess[count:])
        return self.memory * risk + (1 - self.memory) * now

    def risks(self, track: Track, without: int | None = None) -> np.ndarray:
        """(steps,): the risk through a whole episode."""
        unusual = self.unusual(track.signals, np.arange(len(track.signals)), without).tolist()
        return np.array(list(itertools.accumulate(unusual, self.next_risk, initial=0.0))[1:], np.float32)

    def reasons(self, signals: np.ndarray, step: int, picture: bytes | None) -> Reasons:
        """Explains one moment, from its `signals` (signals, WIDTH) and its `picture_of`."""
        unusual = self.unusual(signals[None], np.array([step]))
        ranked = dict(sorted(zip(self.reasons_given, unusual[0].tolist()), key=lambda pair: -pair[1]))
        expects = None
        if self.critics:
            chances = self.critics.predict(self._critics_state(unusual, np.array([step])), torch.zeros(1, 0))[1][0]
            expects = self.critics.names[1 + int(chances[1:].argmax())]
        if picture is None:
            return Reasons(ranked, expects)
        stage = min(step // self.stage_steps, len(self.bank) - 1)
        scaled = (signals[: len(self.middle)] - self.middle) / self.scale
        squares = self._distances(scaled[None], stage)[np.logical_not(self._is_level), 0]
        order = np.log(squares + LEAST_SPREAD**2).mean(0).argsort()[:SIMILAR]
        jpegs = picture, *(self.pictures[stage][episode] for episode in order)
        now, *similar = (np.array(Image.open(io.BytesIO(one))) for one in jpegs)
        # The scale is set by a control: how new the nearest success's own parts are to the other successes.
        control = _newness(similar[0], similar[1:]).max() + 1
        unfamiliar = (_newness(now, similar) / control - 1).clip(0, 1)
        return Reasons(ranked, expects, Pictures(now, unfamiliar, similar[0]))

    def _distances(self, scaled: np.ndarray, stage: int) -> np.ndarray:
        """(signals, N, episodes): the squared distance to each episode's nearest frame."""
        own = scaled.transpose(1, 0, 2)
        halves = self._halves[stage] - own @ self._frames[stage]
        return 2 * halves.reshape(*own.shape[:2], *self.bank.shape[3:]).min(2) + (own * own).sum(2, keepdims=True)

    def _scores(self, scaled: np.ndarray, stage: int, without: int | None) -> np.ndarray:
        """(N, signals): a level as it is, and otherwise the distance to the nearest few episodes."""
        squares = self._distances(scaled, stage)
        if without is not None:
            squares[:, :, without] = np.inf
        count = min(NEIGHBOURS, 1 + squares.shape[2] // 8)
        squares.sort()
        return np.where(self._is_level, scaled[:, :, 0], np.sqrt(np.abs(squares[:, :, :count].sum(2).T) / count))

    def _fitted_to_go(self, successes: Sequence[Track]) -> np.ndarray:
        """Ridge regression of the steps to go on the signals: a critic that needs no reward and no failure."""
        signals = np.concatenate([track.signals[:, : len(self.middle)] for track in successes])
        inputs = ((signals - self.middle) / self.scale).reshape(len(signals), -1)
        to_go = np.concatenate([np.arange(len(track.signals), 0, -1, dtype=np.float32) for track in successes])
        penalty = RIDGE * len(inputs) * np.eye(inputs.shape[1])
        weights = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ (to_go - to_go.mean()))
        return np.append(weights, to_go.mean()).astype(np.float32)

    def _critics_state(self, unusual: np.ndarray, steps: np.ndarray) -> torch.Tensor:
        progress = np.minimum(1, steps / (self.stage_steps * len(self.bank)))
        return torch.from_numpy(np.column_stack([np.arcsinh(unusual), progress])).float()

    def _fitted_critics(self, tracks: Sequence[Track], seed: int) -> StateWiseCritics:
        """State-wise critics whose groups are the outcomes, with success first."""
        outcomes = [SUCCEEDED, *sorted({track.outcome for track in tracks} - {SUCCEEDED})]
        steps = np.concatenate([np.arange(len(track.signals)) for track in tracks])
        state = self._critics_state(self.unusual(np.concatenate([track.signals for track in tracks]), steps), steps)
        outcome = torch.cat([torch.full((len(track.signals),), outcomes.index(track.outcome)) for track in tracks])
        ended = torch.ones(len(state))
        data = Transitions(state, state[:, :0], (outcome == 0).float(), state, ended, {"outcome": outcome})
        groups = {name: {"outcome": number} for number, name in enumerate(outcomes)}
        return StateWiseCritics(groups, state.shape[1], 0, 16, seed).fit(data, lambda last: last[:, 0], 0, 300, 0.01)


def _passed_by(peaks: Sequence[float], share: float) -> float:
    """The lowest of the `peaks` that at most that `share` of further episodes would pass."""
    return sorted(peaks)[math.ceil((len(peaks) + 1) * (1 - share) - 1e-9) - 1]


def _views_of(episodes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`RiskModel.views` and `reach`, from each episode's views (steps, views, WIDTH)."""
    frames = np.concatenate(episodes)
    owners = np.repeat(np.arange(len(episodes)), [len(one) for one in episodes])
    kept = np.random.default_rng(0).permutation(len(frames))[:VIEW_FRAMES]
    known = torch.from_numpy(frames[kept]).transpose(0, 1)
    farthest = [  # of every frame, since the odd ones are seldom among those kept
        torch.cdist(torch.from_numpy(one).transpose(0, 1), known[:, owners[kept] != number]).amin(2).amax(1).numpy()
        for number, one in enumerate(episodes)
        if (owners[kept] != number).any()
    ]
    return known.mT.contiguous().numpy(), np.maximum(SLACK * np.max(farthest, 0), LEAST_REACH)


def _newness(picture: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """(H / PATCH, W / PATCH): each patch's distance from the most similar patch anywhere in the `others`."""
    pictures = torch.from_numpy(np.stack([picture, *others])).permute(0, 3, 1, 2).float()
    own = torch.nn.functional.unfold(pictures[:1], PATCH, stride=PATCH)[0].T
    known = torch.nn.functional.unfold(pictures[1:], PATCH, stride=PATCH // 4).transpose(1, 2).flatten(0, 1)
    return torch.cdist(own, known).amin(1).view(len(picture) // PATCH, -1).numpy()
