"""Records episodes with their maps. Frames go to disk as they come, so memory does not grow with an episode."""

from __future__ import annotations

import pickle
import zlib
from pathlib import Path
from typing import Callable, Collection, Iterator, Mapping, NamedTuple, Protocol, Sequence

import numpy as np
import torch

from isaac_maskppo.contracts.agent import Chunked, Maps, steps_into_chunk
from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Method, Probe
from isaac_maskppo.contracts.observation import Record, named
from isaac_maskppo.contracts.recording import ACTION, INSTRUCTION, text_of
from isaac_maskppo.contracts.task import CUT_SHORT, Intervention, Narrated, Remark, Result, Sight, Watchable
from isaac_maskppo.explain.audit.survey import Sample
from isaac_maskppo.explain.evaluation import Moment, Watcher, episodes_of, numbered_from
from isaac_maskppo.explain.forecast.sampling import STRETCHES, evenly
from isaac_maskppo.explain.forecast.shift import MOST_CHOICES, clipped_like
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.maps.methods import maps_by
from isaac_maskppo.sources.environments.actions import as_played
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.files import unwritable
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.random_numbers import seeded

BRANCHES = ("policy", "value")
LEAST_SLOW_FRAMES = 12  # of an episode that gets any
SEAL_FRAMES = 24
PARTED = 0.25  # of a joint's range, between an action and the one recorded
MOST_NAMED = 8  # joints, in a sentence
Intent = Callable[[Probe, int], Record]  # what the agent expects, given the step's number too


class Following(Protocol):
    """A monitor, beside an agent that is being played."""

    @property
    def threshold(self) -> float: ...

    def follow(self, moment: Moment) -> torch.Tensor:
        """The risk, (N,)."""


class MapKey(NamedTuple):
    method: str
    branch: str
    camera: str


class Frame(NamedTuple):
    sights: dict[str, Sight]  # by camera
    action: np.ndarray  # as the task played it
    value: float | None
    maps: dict[MapKey, np.ndarray]
    remark: Remark
    intent: Record | None = None
    shown: Mapping[str, np.ndarray] = {}  # by camera, bool (H, W): the pixels that a sealed agent read
    risk: float | None = None  # a monitor's
    since_plan: int = 0  # steps, for a policy that plays on without looking. The maps are then its plan's
    instruction: str | None = None
    empty: Mapping[MapKey, np.ndarray] = {}  # the maps that are zero in every frame, and so are not drawn

    def windows(self, camera: str) -> np.ndarray:
        """What a sealed agent got of that camera's picture: it is black but for the windows."""
        return self.sights[camera].view * self.shown[camera][..., None]


class Episode:
    """Iterating reads its frames back."""

    def __init__(self, number: int, grids: Mapping[str, Grid], path: Path) -> None:
        self.number, self.grids, self.length, self._path = number, grids, 0, path
        self.record: Result = {}
        self.ending: np.ndarray | None = None  # the outside view after the last step, where the task shows one
        self.complete_maps: list[MapKey] = []  # those that every frame has
        self.lit: set[tuple[str, str]] = set()  # the method and branch of each map that is above zero somewhere
        self.last: Frame | None = None
        self.actions: list[np.ndarray] = []
        self.tracking: Tracking | None = None  # on a recording
        self.goals: dict[str, np.ndarray] = {}  # by name, (H, W, 3): other pictures that a sealed agent reads
        self.samples: list[Sample] = []  # of a sealed agent's frames, to test its seal on
        self._shown: Collection[tuple[str, str]] | None = None

    def append(self, frame: Frame) -> None:
        try:
            with self._path.open("ab") as file:
                pickle.dump(zlib.compress(pickle.dumps(frame), 1), file)
        except OSError as error:
            raise unwritable(self._path, error) from None
        self.length, self.complete_maps, self.last = self.length + 1, list(frame.maps), frame
        self.actions.append(frame.action)
        self.lit.update((key.method, key.branch) for key, values in frame.maps.items() if values.any())

    def keep_only(self, shown: Collection[tuple[str, str]]) -> None:
        """Sets aside all maps but those of these methods and branches."""
        self._shown = shown
        self.complete_maps = [key for key in self.complete_maps if key[:2] in shown]

    def __iter__(self) -> Iterator[Frame]:
        with self._path.open("rb") as file:
            for _ in range(self.length):
                frame: Frame = pickle.loads(zlib.decompress(pickle.load(file)))
                maps = {key: one for key, one in frame.maps.items() if self._shown is None or key[:2] in self._shown}
                yield frame._replace(maps=maps, empty={key: one for key, one in frame.maps.items() if key not in maps})


class EpisodePlan(NamedTuple):
    numbers: Sequence[int]  # the episodes to record
    among: int  # how many are played. The batch decides a network's rounding, so it must be as in evaluation
    methods: Sequence[Method]
    slow_frames: int  # the slow methods get this many, from the starts of episodes
    edit: Intervention | None = None
    intent: Intent | None = None
    skipped: Mapping[str, str] = {}  # why, by method
    notes: Sequence[str] = ()  # for a reader, on how the episodes were chosen
    were_sought: bool = False  # by their numbers or outcomes, in an earlier play
    monitor: Following | None = None


def succeeded(record: Result) -> bool | None:
    """None where the task does not say, or the episode was stopped before it could."""
    return None if record.get("outcome") == CUT_SHORT else record.get("success")


def record_episodes(inspection: Inspection, plan: EpisodePlan, scratch: Path) -> list[Episode]:
    """Plays an opened `inspection`, and returns the episodes of `plan`, whose frames go in the folder `scratch`."""
    task, grids = inspection.task, {camera.name: grid for camera, grid in inspection.grids.items()}
    episodes = {number: Episode(number, grids, scratch / f"{number}.frames") for number in plan.numbers}
    each = max(LEAST_SLOW_FRAMES, plan.slow_frames // len(episodes))
    slow_frames = {number: min(each, plan.slow_frames - place * each) for place, number in enumerate(episodes)}
    plays = inspection.agent.plays if isinstance(inspection.agent, Chunked) else 1  # steps for each look
    live: dict[int, Episode] = {}

    def watch(moment: Moment) -> None:
        risks = plan.monitor.follow(moment).tolist() if plan.monitor else [None] * len(moment.time)
        live.clear()
        live.update({env: episodes[number] for env, number in enumerate(moment.episode.tolist()) if number in episodes})
        for env, episode in live.items():
            in_budget = episode.length < plays * slow_frames[episode.number]
            methods = [method for method in plan.methods if in_budget or not method.slow]
            probes = [probe.rows([env]) for probe in inspection.probes(moment.obs, moment.state)]
            if moment.shown and not episode.length:
                others = [one for one in inspection.setup.pictures if one.name not in grids]
                episode.goals = {one.name: one.shown(moment.obs, env) for one in others}
            if moment.shown and sum(len(one.samples) for one in episodes.values()) < SEAL_FRAMES:
                episode.samples.append(Sample(probes, {}, episode.number))
            frame = _frame(inspection, moment, env, probes, methods, episode.last)
            intent = plan.intent(probes[0], int(moment.time[env])) if plan.intent else None
            episode.append(frame._replace(intent=intent, risk=risks[env]))

    def see_ending() -> None:
        assert isinstance(task, Watchable)
        for env, episode in live.items():
            episode.ending = task.sight(env).outside

    if isinstance(task, Watchable):
        task.on_ending = see_ending
    try:
        with seeded(inspection.seed):
            for number, record in _played(inspection, plan, watch):
                if number in episodes:
                    episodes[number].record = record
                    if all(episode.record for episode in episodes.values()):
                        break
    finally:
        if isinstance(task, Watchable):
            task.on_ending = None
    lit = {one for episode in episodes.values() for one in episode.lit}
    for episode in episodes.values():
        episode.keep_only(lit)  # a map that is zero throughout would pass for one that finds nothing important
    played = list(episodes.values())
    for episode, tracking in zip(played, tracking_of(task, played) if isinstance(task, Recording) else ()):
        episode.tracking = tracking
    return played


def _played(inspection: Inspection, plan: EpisodePlan, watch: Watcher) -> Iterator[tuple[int, Result]]:
    """Of a recording, only the episodes that are wanted."""
    if not isinstance(inspection.task, Recording):
        yield from episodes_of(inspection.task, Player(inspection.agent), plan.among, inspection.seed, watch, plan.edit)
        return
    for number in plan.numbers:
        place = inspection.task.episode_numbers.index(number)
        yield number, inspection.play(1, watch=numbered_from(number, watch), edit=plan.edit, first=place)[0]


def _frame(
    inspection: Inspection,
    moment: Moment,
    env: int,
    probes: Sequence[Probe],
    methods: Sequence[Method],
    before: Frame | None,
) -> Frame:
    """Records what the environment `env` shows. `probes` are of its row, and `before` is its episode's last frame."""
    task, output = inspection.task, moment.output
    into_chunk = int(steps_into_chunk(inspection.agent, probes[0].state, 1))
    sights, maps = {}, dict(before.maps) if before and into_chunk else {}
    for probe in probes:
        camera = probe.camera.name
        if probe is probes[0] and isinstance(task, Watchable) and isinstance(task, Narrated):
            sights[camera] = task.sight(env)
        else:
            view = probe.camera.shown(probe.obs, 0)
            sights[camera] = Sight(None, view, view, (0, len(view)))
        for method in () if into_chunk else methods:
            if method.name == "mask":  # the ones that acted
                found = Maps(*(None if mask is None else mask[[env]] for mask in moment.masks[camera]))
            else:
                found = maps_by(method, probe)
            for branch, values in zip(BRANCHES, found):
                if values is not None:
                    maps[MapKey(method.name, branch, camera)] = values[0].float().cpu().numpy()
    action = output.action[env].cpu().numpy()
    action = action if isinstance(task, Recording) else as_played(action, task.action_space)
    if isinstance(task, Narrated):
        remark = task.commentary.remark(env, output, probes[0].grid)
    else:
        remark = _plain(action, inspection.setup.action.joints, is_plotted=isinstance(task, Recording))
    if into_chunk:
        planned = f"It planned that {counted(into_chunk, 'step')} ago, and this picture did not decide it."
        remark = remark._replace(sentence=f"{remark.sentence} {planned}")
    return Frame(
        sights=sights,
        action=action,
        value=None if output.value is None else float(output.value[env]),
        maps=maps,
        remark=remark,
        shown={camera: pixels[env].cpu().numpy() for camera, pixels in moment.shown.items()},
        since_plan=into_chunk,
        instruction=text_of(parts[INSTRUCTION][env]) if INSTRUCTION in (parts := named(moment.obs)) else None,
    )


def _plain(action: np.ndarray, joints: Sequence[str], is_plotted: bool) -> Remark:
    """States the action, with its joints' names if they have real ones."""
    if is_plotted and len(joints) > MOST_NAMED:
        return Remark(f"The agent's action has {len(joints)} joints, which are plotted below.")
    parts = [f"{round(one, 2) + 0.0:.2f}" if isinstance(one, float) else str(one) for one in action.flatten().tolist()]
    if len(joints) == len(parts) and joints[0] != "joint 0":
        parts = [f"{joint} {part}" for joint, part in zip(joints, parts)]
    return Remark(f"The agent's action is {', '.join(parts)}.")


class Tracking(NamedTuple):
    """A policy's actions beside those of one recorded episode. Each is (steps, joints)."""

    own: np.ndarray
    recorded: np.ndarray | None  # None if it has none of that shape
    apart: np.ndarray  # whether the two are further apart than `PARTED` allows


def tracking_of(recording: Recording, episodes: Sequence[Episode]) -> list[Tracking]:
    """Sets each episode's actions beside those recorded. Each joint is judged by its range over the recording.

    A joint that hardly moves gets half the usual joint's range, or its jitter would count. A choice must be the same.
    """
    owns = [np.array(episode.actions).reshape(episode.length, -1) for episode in episodes]
    surveyed = evenly(range(len(recording.lengths)), STRETCHES)
    usual = recording.numbers(ACTION, surveyed) if recording.has_actions else None
    if usual is None or usual.shape[1] != owns[0].shape[1]:
        return [Tracking(own, None, np.zeros(own.shape, bool)) for own in owns]
    ranges = np.ma.masked_invalid(usual.astype(float)).ptp(0).filled(0)
    limit = PARTED * np.maximum(ranges, np.median(ranges) / 2) + 1e-6
    if owns[0].dtype.kind != "f" and len(np.unique(usual)) <= MOST_CHOICES:
        limit = np.zeros_like(limit)
    found = []
    for own, episode in zip(owns, episodes):
        recorded = recording.numbers(ACTION, [recording.episode_numbers.index(episode.number)])[: len(own)]
        found.append(Tracking(own, recorded, np.abs(clipped_like(own.astype(float), usual) - recorded) > limit))
    return found
