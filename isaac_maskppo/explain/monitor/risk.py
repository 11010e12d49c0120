"""Turns signals into a risk: how unlike the successful episodes this one is, at the same stage."""

from __future__ import annotations

import io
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

SUCCEEDED = "succeeded"
STAGES = 16  # of the longest successful episode, at most
LEAST_EPISODES, MOST_EPISODES, MOST_FRAMES = 3, 256, 1024  # to compare with. The frames are those of one stage
NEIGHBOURS = 5  # episodes
NEAR, LEAST_SPREAD = 0.05, 0.05  # of a signal's whole spread: what is finer than these counts as the same
LEAST_REACH = 2.0  # between thumbnails, which are about 7 long: any nearer, and the camera is as it was
SLACK, VIEW_RISK = 1.2, 40  # the reach over the farthest success's view, and the risk of one at twice the reach
MEMORY_SECONDS = 0.2  # that the risk is smoothed over
MARGIN = 10  # over the number of held-out successes, it is added to the threshold: a few say little about the rest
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
    views: np.ndarray  # (cameras, frames, WIDTH): the successes' thumbnails, from any stage
    reach: np.ndarray  # (cameras,): a little beyond the farthest that any of those is from the other successes'
    middle: np.ndarray  # (signals, WIDTH). This and `scale` give each signal a whole variance of 1
    scale: np.ndarray
    stage_steps: int
    bank: np.ndarray  # (stages, signals, WIDTH, episodes, frames): the successes that it compares with
    pictures: list[list[bytes]]  # of those, by stage and episode
    usual: np.ndarray  # (stages, 2, signals): the mean and deviation of those successes' own scores
    memory: float  # the share of the risk that is carried to the next step
    threshold: float = math.inf
    critics: StateWiseCritics | None = None  # with a group for each outcome

    def __post_init__(self) -> None:
        self._frames = self.bank.reshape(*self.bank.shape[:3], -1)
        self._squares = np.square(self._frames).sum(2, keepdims=True)
        self._is_level = np.array([name in LEVELS for name in self.names[: len(self.middle)]])
        self._view_squares = np.square(self.views).sum(2)[:, None]

    @classmethod
    def fit(
        cls, names: list[str], tracks: Sequence[Track], false_alarms: float, step_seconds: float, seed: int
    ) -> RiskModel:
        """Compares with about half of the successes, and sets the threshold on the others (split conformal)."""
        shuffled = [tracks[place] for place in np.random.default_rng(seed).permutation(len(tracks))]
        successes = [track for track in shuffled if track.outcome == SUCCEEDED]
        needed = check_enough(len(successes), false_alarms, f"{len(successes)} of {len(tracks)} succeeded")
        kept = min(MOST_EPISODES, len(successes) - needed, max(LEAST_EPISODES, len(successes) // 2))
        model = cls._of(names, successes[:MOST_EPISODES], kept, math.exp(-step_seconds / MEMORY_SECONDS))
        peaks = sorted(float(model.risks(track).max()) for track in successes[kept:])
        model.threshold = peaks[math.ceil((len(peaks) + 1) * (1 - false_alarms) - 1e-9) - 1] + MARGIN / len(peaks)
        failures = [track for track in shuffled if track.outcome != SUCCEEDED]
        if len(failures) >= LEAST_FAILURES:
            model.critics = model._fitted_critics([*successes[kept:], *failures], seed)
        return model

    @classmethod
    def _of(cls, names: list[str], successes: Sequence[Track], kept: int, memory: float) -> RiskModel:
        """The views are those of all `successes`, and the signals those of the first `kept`."""
        count = sum(not name.startswith(VIEW) for name in names)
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
        offsets = np.linspace(-slack, steps - 1 + slack, min(steps + 2 * slack, MOST_FRAMES // len(successes)))
        starts = np.arange(0, longest, steps)
        wanted = (starts[:, None] + offsets).round().astype(int)  # an episode that has ended stays at its last frame
        bank = (np.stack([track.signals.take(wanted, 0, mode="clip") for track in successes]) - middle) / scale
        pictured = [track.pictures for track in successes if track.pictures]
        pictures = [[one[min(one, key=lambda at: abs(at - step))] for one in pictured] for step in starts + steps // 2]
        usual = np.zeros((len(starts), 2, count), np.float32)
        by_stage = bank.transpose(1, 3, 4, 0, 2).copy()
        model = cls(names, views, reach, middle, scale, steps, by_stage, pictures, usual, memory)
        for stage in range(len(starts)):
            scores = np.concatenate([model._scores(own, stage, without) for without, own in enumerate(bank[:, stage])])
            usual[stage] = scores.mean(0), np.hypot(scores.std(0), LEAST_SPREAD)
        return model

    def unusual(self, signals: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(N, names): each signal's score in deviations from the successes' at that stage, and each view's risk."""
        count = len(self.middle)
        scaled, views = (signals[:, :count] - self.middle) / self.scale, signals[:, count:].transpose(1, 0, 2)
        stages = np.minimum(steps // self.stage_steps, len(self.bank) - 1)
        found = np.empty(signals.shape[:2], np.float32)
        for stage in set(stages.tolist()):
            mean, deviation = self.usual[stage]
            rows = stages == stage
            found[rows, :count] = (self._scores(scaled[rows], stage) - mean) / deviation
        squares = (self._view_squares - 2 * views @ self.views.transpose(0, 2, 1)).min(2) + np.square(views).sum(2)
        found[:, count:] = VIEW_RISK * (np.sqrt(np.abs(squares.T)) / self.reach - 1)
        return found

    def next_risk(self, risk: np.ndarray | float, unusual: np.ndarray) -> np.ndarray:
        """The risk a step later, from 0 before an episode. A view counts only if it is beyond the successes' reach."""
        count = len(self.middle)
        now = unusual[..., :count].sum(-1) / count + unusual[..., count:].max(-1, initial=0)
        return self.memory * risk + (1 - self.memory) * now

    def risks(self, track: Track) -> np.ndarray:
        """(steps,): the risk through a whole episode."""
        risks = [np.zeros(())]
        for unusual in self.unusual(track.signals, np.arange(len(track.signals))):
            risks.append(self.next_risk(risks[-1], unusual))
        return np.array(risks[1:])

    def reasons(self, signals: np.ndarray, step: int, picture: bytes | None) -> Reasons:
        """Explains one moment, from its `signals` (signals, WIDTH) and its `picture_of`."""
        unusual = self.unusual(signals[None], np.array([step]))
        ranked = dict(sorted(zip(self.names, unusual[0].tolist()), key=lambda pair: -pair[1]))
        expects = None
        if self.critics:
            chances = self.critics.predict(self._critics_state(unusual, np.array([step])), torch.zeros(1, 0))[1][0]
            expects = self.critics.names[1 + int(chances[1:].argmax())]
        if picture is None:
            return Reasons(ranked, expects)
        stage = min(step // self.stage_steps, len(self.bank) - 1)
        scaled = (signals[: len(self.middle)] - self.middle) / self.scale
        distances = self._distances(scaled[None], stage)[~self._is_level, 0]
        order = np.log(distances + NEAR**2).mean(0).argsort()[: 2 * NEIGHBOURS]
        jpegs = picture, *(self.pictures[stage][episode] for episode in order)
        now, *similar = (np.array(Image.open(io.BytesIO(one))) for one in jpegs)
        # The scale is set by a control: how new the nearest success's own parts are to the other successes.
        control = _newness(similar[0], similar[1:]).max() + 1
        unfamiliar = (_newness(now, similar) / control - 1).clip(0, 1)
        return Reasons(ranked, expects, Pictures(now, unfamiliar, similar[0]))

    def _distances(self, scaled: np.ndarray, stage: int) -> np.ndarray:
        """(signals, N, episodes): the squared distance to each episode's nearest frame."""
        own = scaled.transpose(1, 0, 2)
        squares = (-2 * own) @ self._frames[stage] + self._squares[stage]
        nearest = squares.reshape(*own.shape[:2], *self.bank.shape[3:]).min(3)
        return nearest + np.square(own).sum(2, keepdims=True)

    def _scores(self, scaled: np.ndarray, stage: int, without: int | None = None) -> np.ndarray:
        """(N, signals): a level as it is, and otherwise the log of the distance to the nearest few episodes."""
        distances = self._distances(scaled, stage)
        if without is not None:
            distances[:, :, without] = np.inf
        count = min(NEIGHBOURS, 1 + distances.shape[2] // 8)
        nearest = np.partition(distances, count - 1)[:, :, :count].sum(2).T / count
        return np.where(self._is_level, scaled[:, :, 0], np.log(np.abs(nearest) + NEAR**2) / 2)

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


def _views_of(episodes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`RiskModel.views` and `reach`, from each episode's thumbnails (steps, cameras, WIDTH)."""
    each = MOST_FRAMES // len(episodes)
    views = np.concatenate([one[np.linspace(0, len(one) - 1, each).round().astype(int)] for one in episodes])
    by_camera, owner = torch.from_numpy(views).transpose(0, 1).contiguous(), torch.arange(len(views)) // each
    distances = torch.cdist(by_camera, by_camera).masked_fill(owner[:, None] == owner, math.inf)
    return by_camera.numpy(), (SLACK * distances.amin(2).amax(1)).clamp(min=LEAST_REACH).numpy()


def _newness(picture: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """(H / PATCH, W / PATCH): each patch's distance from the most similar patch anywhere in the `others`."""
    pictures = torch.from_numpy(np.stack([picture, *others])).permute(0, 3, 1, 2).float()
    own = torch.nn.functional.unfold(pictures[:1], PATCH, stride=PATCH)[0].T
    known = torch.nn.functional.unfold(pictures[1:], PATCH, stride=PATCH // 4).transpose(1, 2).flatten(0, 1)
    return torch.cdist(own, known).amin(1).view(len(picture) // PATCH, -1).numpy()
