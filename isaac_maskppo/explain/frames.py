"""Records episodes with their maps. Frames go to disk as they come, so memory does not grow with an episode."""

from __future__ import annotations

import pickle
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.core.grid import Grid
from isaac_maskppo.core.policy import NetworkPolicy
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.explain.saliency import SLOW, maps_by
from isaac_maskppo.runs.commentary import Remark
from isaac_maskppo.runs.evaluation import Moment, Sight, Task, play

BRANCHES = ("policy", "value")


class Frame(NamedTuple):
    sight: Sight
    action: np.ndarray
    value: float
    maps: dict[tuple[str, str], np.ndarray]  # by method and branch
    remark: Remark
    intent: dict[str, Any] | None
    grid: Grid


class Episode:
    """Iterating reads its frames back."""

    def __init__(self, number: int, scratch: Path) -> None:
        self.number, self.length = number, 0
        self.record: dict[str, Any] = {}
        self.ending: np.ndarray | None = None  # the outside view after the last step, where the task shows one
        self._path = scratch / f"{number}.frames"

    def append(self, frame: Frame) -> None:
        with self._path.open("ab") as file:
            pickle.dump(zlib.compress(pickle.dumps(frame), 1), file)
        self.length += 1

    def __iter__(self) -> Iterator[Frame]:
        with self._path.open("rb") as file:
            for _ in range(self.length):
                yield pickle.loads(zlib.decompress(pickle.load(file)))


def record_episodes(
    task: Task,
    policy: NetworkPolicy,
    count: int,
    seed: int,
    scratch: Path,
    methods: Sequence[str],
    slow_frames: int,
    edit: Callable[..., Any] | None = None,
    intent: Callable[[Probe, int], dict[str, Any]] | None = None,
) -> list[Episode]:
    """The slow methods get the first `slow_frames` frames, shared among the episodes, and 12 or more of each."""
    episodes = [Episode(number, scratch) for number in range(count)]
    slow_each = max(12, slow_frames // count)
    live: dict[int, Episode] = {}

    def watch(moment: Moment) -> None:
        live.clear()
        live.update({env: episodes[number] for env, number in enumerate(moment.episode.tolist()) if number >= 0})
        for env, episode in live.items():
            probe, output = Probe(policy.network, moment.obs, moment.state).rows([env]), moment.output
            in_budget = episode.length < slow_each and episode.number * slow_each + episode.length < slow_frames
            maps = {}
            for method in (method for method in methods if in_budget or method not in SLOW):
                if method == "mask":  # the ones that acted
                    found = [None if mask is None else mask[env] for mask in (output.policy_mask, output.value_mask)]
                else:
                    found = [None if one is None else one[0] for one in maps_by(method, probe)]
                maps.update({(method, b): one.cpu().numpy() for b, one in zip(BRANCHES, found) if one is not None})
            assert output.value is not None
            action, value = output.action[env].cpu().numpy(), float(output.value[env])
            expected = intent(probe, episode.length) if intent else None
            remark = task.commentary.remark(env, output, policy.network.grid)
            episode.append(Frame(task.sight(env), action, value, maps, remark, expected, policy.network.grid))

    def see_ending() -> None:
        for env, episode in live.items():
            episode.ending = task.sight(env).outside

    task.on_ending = see_ending
    try:
        for episode, record in zip(episodes, play(task, policy, count, seed, watch, edit)):
            episode.record = record
    finally:
        task.on_ending = None
    return episodes
