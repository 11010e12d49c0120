"""Plays the episodes that a monitor is fitted on, and tests it on others."""

from __future__ import annotations

from collections import defaultdict
from typing import Dict, List, NamedTuple, Optional, Sequence, TypedDict

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.contracts.observation import Observation, named, observation_rows
from isaac_maskppo.contracts.task import CUT_SHORT, Budget, Intervention, Result, step_seconds_of
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.monitor.risk import SUCCEEDED, Reasons, RiskModel, Track, check_enough, picture_of
from isaac_maskppo.explain.monitor.signals import VALUE, SignalReader
from isaac_maskppo.explain.options import EpisodeOptions, PlayOptions
from isaac_maskppo.explain.setup import SetupRecord
from isaac_maskppo.explain.subject import Provenance
from isaac_maskppo.policies.introspection.trial_frames import batch_of
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.intervals import Estimate, auroc, estimate
from isaac_maskppo.vision.disturbances import changed
from isaac_maskppo.vision.reading import Footage

EPISODES, STEP_LIMIT = 256, 1000  # unless the user says otherwise
EXAMPLES, EXAMPLE_NUMBERS = 16, 8_000_000  # at most: the frames on which a policy is recognised
FAULTY_EPISODES = 8
FAULTS = {"covered": torch.zeros_like, "turned": lambda frames: frames.roll(frames.shape[3] // 4, 3)}


class MonitorOptions(PlayOptions, EpisodeOptions):
    false_alarms: float = Field(0.1, gt=0, lt=1)
    least_score: Optional[float] = None

    def sizes(self, budget: Budget, tested: bool) -> tuple[int, int]:
        """How many episodes are fitted on, and how many others it is `tested` on."""
        total = budget.distinct or 2 * (self.episodes or EPISODES)
        fitted = self.episodes or min(EPISODES, total - (max(1, total // 5) if tested else 0))
        check_enough(fitted, self.false_alarms, f"only {fitted} would be played")
        return fitted, min(total - fitted, fitted // 2) if tested else 0


class Fitted(NamedTuple):
    reader: SignalReader
    model: RiskModel
    example: Observation  # a few of the frames
    tracks: list[Track]
    least_score: float | None  # of a success, where that goes by the score


class Tested(TypedDict):
    """The shares are of held-out episodes. An AUROC is None unless some succeeded and some failed."""

    false_alarms: Estimate  # of the successes
    caught: Estimate  # of the failures
    steps_to_go: Optional[float]  # the median, at the first alarm of a failure that was caught
    halfway: int  # the step that is halfway through a usual success
    auroc: Optional[Estimate]  # of the risk at that step, among the episodes that are still going on
    auroc_of_value: Optional[Estimate]
    named: Estimate  # of the failures that were caught, those whose kind it expected at that first alarm
    commonest: Estimate  # and those of the kind that was commonest in fitting


class MonitorResult(TypedDict):
    """What `monitor.json` holds."""

    false_alarms: float
    threshold: float
    signals: List[str]
    episodes: int  # that it was fitted on
    successes: int
    least_score: Optional[float]
    tested: Tested
    faults: Dict[str, Estimate]  # on a recording, the share of episodes in which each raised the alarm within a second
    setup: SetupRecord
    checked: List[Check]
    provenance: Provenance


class Watched(NamedTuple):
    """A held-out episode."""

    number: int
    outcome: str
    risks: np.ndarray
    step: int | None  # of its first alarm
    reasons: Reasons | None  # for that


def fit_monitor(
    inspection: Inspection, options: MonitorOptions, episodes: int, kind: type[SignalReader] = SignalReader
) -> Fitted:
    """Plays other episodes than those of evaluation, or reads the first of a recording."""
    task = inspection.task
    if isinstance(task, Recording):
        inspection.observe(Footage.of([[obs for obs, _ in episode] for episode in task.beginnings()]), ())
    reader = kind(inspection.agent, inspection.setup.cameras, inspection.given.example)
    played, example = _play(inspection, reader, episodes, first=0 if inspection.subject.budget.distinct else 1)
    least = options.least_score
    if least is None and not isinstance(task, Recording) and not any("success" in record for _, record in played):
        good = float(np.quantile([record["score"] for _, record in played], 0.9))
        least = good - abs(good) / 2
    tracks = _with_outcomes(played, least)
    model = RiskModel.fit(reader.names, tracks, options.false_alarms, step_seconds_of(task), options.seed)
    return Fitted(reader, model, example, tracks, least)


def read_tracks(
    inspection: Inspection, fitted: Fitted, episodes: int, first: int = 0, edit: Intervention | None = None
) -> list[Track]:
    """Plays further episodes, as `Inspection.play` does."""
    return _with_outcomes(_play(inspection, fitted.reader, episodes, first, edit)[0], fitted.least_score)


def check_monitor(
    inspection: Inspection, options: MonitorOptions, fitted: Fitted, first: int, episodes: int
) -> tuple[MonitorResult, list[Watched]]:
    """Tests a monitor on `episodes` that it has not seen, from number `first` on."""
    tested, watched = summarise(fitted, read_tracks(inspection, fitted, episodes, first))
    has_faults = isinstance(inspection.task, Recording) and inspection.setup.cameras  # for it has no failures
    faulty, start = min(episodes, FAULTY_EPISODES), tested["halfway"]
    result = MonitorResult(
        false_alarms=options.false_alarms,
        threshold=fitted.model.threshold,
        signals=fitted.model.reasons_given,
        episodes=len(fitted.tracks),
        successes=sum(track.outcome == SUCCEEDED for track in fitted.tracks),
        least_score=fitted.least_score,
        tested=tested,
        faults={name: _noticed(inspection, fitted, name, first, faulty, start) for name in FAULTS if has_faults},
        setup=inspection.setup.as_record(),
        checked=inspection.checked(),
        provenance=inspection.provenance,
    )
    return result, watched


def summarise(fitted: Fitted, tracks: Sequence[Track]) -> tuple[Tested, list[Watched]]:
    """How a monitor does on held-out `tracks`."""
    model, watched = fitted.model, [_watched(fitted.model, track) for track in tracks]
    halfway = int(np.median([len(track.signals) for track in fitted.tracks if track.outcome == SUCCEEDED])) // 2
    going_on = [place for place, track in enumerate(tracks) if len(track.signals) > halfway]  # the rest are decided
    failed = [tracks[place].outcome != SUCCEEDED for place in going_on]
    caught = [one for one in watched if one.outcome != SUCCEEDED and one.step is not None]
    named = [(one.outcome, one.reasons.expects) for one in caught if one.reasons and one.reasons.expects]
    failures = [track.outcome for track in fitted.tracks if track.outcome != SUCCEEDED]
    commonest = max(sorted(set(failures)), key=failures.count, default=None)
    value = [model.names.index(VALUE)] if VALUE in model.names else []
    values = [tracks[place].signals[halfway, signal, 0] for signal in value for place in going_on]
    tested = Tested(
        false_alarms=estimate([one.step is not None for one in watched if one.outcome == SUCCEEDED], binary=True),
        caught=estimate([one.step is not None for one in watched if one.outcome != SUCCEEDED], binary=True),
        steps_to_go=float(np.median([len(one.risks[one.step :]) for one in caught])) if caught else None,
        halfway=halfway,
        auroc=auroc([watched[place].risks[halfway] for place in going_on], failed),
        auroc_of_value=auroc(values, failed) if values else None,
        named=estimate([outcome == expected for outcome, expected in named], binary=True),
        commonest=estimate([outcome == commonest for outcome, _ in named], binary=True),
    )
    return tested, watched


def _watched(model: RiskModel, track: Track) -> Watched:
    risks = model.risks(track)
    if risks.max() <= model.threshold:
        return Watched(track.number, track.outcome, risks, None, None)
    step = int((risks > model.threshold).argmax())
    shown = min(track.pictures, key=lambda pictured: (pictured < step, abs(pictured - step)), default=step)
    reasons = model.reasons(track.signals[shown], shown, track.pictures.get(shown))
    return Watched(track.number, track.outcome, risks, step, reasons)


def _noticed(inspection: Inspection, fitted: Fitted, fault: str, first: int, episodes: int, start: int) -> Estimate:
    """The share of episodes, quiet until the cameras fail at step `start`, whose alarm comes within a second."""

    def with_fault(obs: Observation, time: Tensor) -> Observation:
        for camera in inspection.setup.cameras if time[0] >= start else ():
            obs = changed(obs, camera, FAULTS[fault], FAULTS[fault])
        return obs

    second, model = max(1, round(1 / step_seconds_of(inspection.task))), fitted.model
    alarms = [
        model.risks(track) > model.threshold for track in read_tracks(inspection, fitted, episodes, first, with_fault)
    ]
    quiet = [one for one in alarms if len(one) > start and not one[start - 1 : start].any()]
    return estimate([bool(one[start : start + second].any()) for one in quiet], binary=True)


def _play(
    inspection: Inspection, reader: SignalReader, episodes: int, first: int, edit: Intervention | None = None
) -> tuple[list[tuple[Track, Result]], Observation]:
    """Returns each episode with its result, and the first frames of a few. Each of a game's lives is a track."""
    signals: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)  # by episode, and the time of its start
    pictures: dict[tuple[int, int], dict[int, bytes]] = defaultdict(dict)
    examples: list[Observation] = []
    numbers_in_a_frame = sum(part[0].numel() for part in named(inspection.given.example).values())
    most = max(2, min(EXAMPLES, EXAMPLE_NUMBERS // numbers_in_a_frame))

    def watch(moment: Moment) -> None:
        for row, (episode, step) in enumerate(zip(moment.episode.tolist(), reader.steps.tolist())):
            if episode < 0:
                continue
            key = episode, int(moment.time[row]) - step
            signals[key].append(reader.signals[row].copy())
            if reader.cameras and step % (1 + step // 32) == 0:
                pictures[key][step] = picture_of(moment.obs, row, reader.cameras)
            if step == 0 and len(examples) < most:
                examples.append(observation_rows(moment.obs, [row]))

    records = inspection.play(episodes, reader, watch, edit, first)
    numbers = inspection.task.episode_numbers if isinstance(inspection.task, Recording) else range(first + episodes)
    tracks = {key: Track(numbers[first + key[0]], np.stack(signals[key]), pictures[key], SUCCEEDED) for key in signals}
    return [(tracks[key], records[key[0]]) for key in sorted(tracks)], batch_of(examples)


def _with_outcomes(played: Sequence[tuple[Track, Result]], least_score: float | None) -> list[Track]:
    """A recording's episodes all count as successes. One that was stopped before its outcome was known is left out."""
    if least_score is not None:
        return [track if one["score"] >= least_score else track._replace(outcome="failed") for track, one in played]
    known = [(track, one) for track, one in played if one.get("outcome") != CUT_SHORT]
    return [
        track if one.get("success", True) else track._replace(outcome=one.get("outcome", "failed").replace("_", " "))
        for track, one in known
    ]
