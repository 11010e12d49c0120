"""Tests that the same seed and the same actions give the same episodes."""

from __future__ import annotations

import collections
import zlib
from typing import NamedTuple

from torch import Tensor

from isaac_maskppo.contracts.agent import PolicyOutput
from isaac_maskppo.contracts.observation import Observation, named
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.sources.environments.opening import may_be_hardware

EPISODES = 4
MOST_REPLAYS = 16
REPLAY_STEPS = 2000  # for all of those together


class Trail(NamedTuple):
    """What some episodes showed, and what was done in them."""

    actions: list[Tensor]
    sights: list[dict[int, int]]  # for each step: a checksum of each episode's observation
    scores: list[float]

    @property
    def distinct(self) -> int:
        """How many of its episodes differ."""
        by_episode = collections.defaultdict(list)
        for step in self.sights:
            for episode, checksum in step.items():
                by_episode[episode].append(checksum)
        return len({(*by_episode[episode], score) for episode, score in enumerate(self.scores)})


class Replay:
    """A policy that takes a trail's actions again, and a watcher that stops it where the episodes stray."""

    def __init__(self, trail: Trail) -> None:
        self._actions = iter(trail.actions)
        self._sights = iter(trail.sights)

    def act(self, obs: Observation) -> PolicyOutput:
        if (action := next(self._actions, None)) is None:
            raise _Strayed
        return PolicyOutput(action)

    def reset(self, done: Tensor | None = None) -> None:
        """It remembers nothing of an episode."""

    def watch(self, moment: Moment) -> None:
        if _checksums(moment) != next(self._sights, None):
            raise _Strayed


class _Strayed(Exception):
    pass


def lay_trail(inspection: Inspection) -> Trail:
    trail = Trail([], [], [])

    def watch(moment: Moment) -> None:
        trail.actions.append(moment.output.action)
        trail.sights.append(_checksums(moment))

    trail.scores.extend(record["score"] for record in inspection.play(EPISODES, watch=watch))
    return trail


def repeats(inspection: Inspection, trail: Trail) -> bool:
    """Where there are few different episodes, one replay could match by luck."""
    replays = 1 if trail.distinct == EPISODES else max(1, min(MOST_REPLAYS, REPLAY_STEPS // len(trail.actions)))
    return all(repeats_once(inspection, trail) for _ in range(replays))


def repeats_once(inspection: Inspection, trail: Trail) -> bool:
    replay = Replay(trail)
    # Old actions may not suit where a robot is now, so there the policy plays again.
    policy = None if may_be_hardware(inspection.subject.env, inspection.task) else replay
    try:
        return [record["score"] for record in inspection.play(EPISODES, policy, replay.watch)] == trail.scores
    except _Strayed:
        return False


def _checksums(moment: Moment) -> dict[int, int]:
    parts = [part.cpu().numpy() for part in named(moment.obs).values()]
    playing = ((env, episode) for env, episode in enumerate(moment.episode.tolist()) if episode >= 0)
    return {episode: zlib.crc32(b"".join(part[env].tobytes() for part in parts)) for env, episode in playing}
