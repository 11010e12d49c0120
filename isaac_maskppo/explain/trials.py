"""Plays two conditions against each other, a block of episodes at a time, so that play can stop when it is decided."""

from __future__ import annotations

import math
import zlib
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Callable, ContextManager, NamedTuple, Optional, Sequence, TypeVar

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import Agent, Policy, PolicyOutput
from isaac_maskppo.contracts.checks import PAIRED, Check, check
from isaac_maskppo.contracts.observation import Observation, named, replaced
from isaac_maskppo.contracts.task import Intervention, Result
from isaac_maskppo.explain.evaluation import Moment, Watcher, numbered_from
from isaac_maskppo.explain.evidence import PairedTest, Scale
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.sources.environments.opening import may_be_hardware
from isaac_maskppo.sources.environments.wrappers import Tap
from isaac_maskppo.utils.player import Player

REPLAYED_EPISODES = 4
MOST_REPLAYS = 16
REPLAY_STEPS = 2000  # for all of those together
BLOCK = 8  # episodes, and by default as many environments
UNPAIRED = "Episodes do not repeat, so the test is unpaired: of two played in turn, a coin says which gets the change."
Found = TypeVar("Found")


class Trail:
    """What a few episodes showed and what was done in them, by which to tell whether a seed repeats its episode."""

    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection
        self._actions: list[Tensor] = []
        self._sights: list[dict[int, int]] = []  # for each step: a checksum of each episode's observation
        self._scores = self._play(None, self._note)

    @property
    def distinct(self) -> int:
        """How many of its episodes differ."""
        episodes = enumerate(self._scores)
        return len({(*(step[one] for step in self._sights if one in step), score) for one, score in episodes})

    def repeats(self) -> bool:
        """Replays it, and more than once if few of its episodes differ, since one replay could then match by luck."""
        affordable = max(1, min(MOST_REPLAYS, REPLAY_STEPS // len(self._actions)))
        return all(self.repeats_once() for _ in range(1 if self.distinct == REPLAYED_EPISODES else affordable))

    def repeats_once(self) -> bool:
        sights = iter(self._sights)

        def watch(moment: Moment) -> None:
            if _checksums(moment) != next(sights, None):
                raise _Strayed

        # Old actions may not suit where a robot is now, so there the policy plays again.
        is_live = may_be_hardware(self._inspection.subject.env, self._inspection.task)
        try:
            return self._play(None if is_live else _Replay(self._actions), watch) == self._scores
        except _Strayed:
            return False

    def _play(self, policy: Policy | None, watch: Watcher) -> list[float]:
        return [record["score"] for record in self._inspection.play(REPLAYED_EPISODES, policy, watch)]

    def _note(self, moment: Moment) -> None:
        self._actions.append(moment.output.action)
        self._sights.append(_checksums(moment))


class _Replay:
    """A policy that takes a trail's actions again."""

    def __init__(self, actions: Sequence[Tensor]) -> None:
        self._actions = iter(actions)

    def act(self, obs: Observation) -> PolicyOutput:
        if (action := next(self._actions, None)) is None:
            raise _Strayed
        return PolicyOutput(action)

    def reset(self, done: Tensor | None = None) -> None:
        """It remembers nothing of an episode."""


class _Strayed(Exception):
    pass


def _checksums(moment: Moment) -> dict[int, int]:
    parts = [part.cpu().numpy() for part in named(moment.obs).values()]
    playing = ((env, episode) for env, episode in enumerate(moment.episode.tolist()) if episode >= 0)
    return {episode: zlib.crc32(b"".join(part[env].tobytes() for part in parts)) for env, episode in playing}


class Condition(NamedTuple):
    """A way to play. Two of one name are the same."""

    name: str
    policy: Callable[[], Optional[Policy]] = lambda: None  # by default the agent. A new one for each play
    edit: Callable[[], Optional[Intervention]] = lambda: None  # likewise
    setting: Callable[[], ContextManager[None]] = nullcontext

    @classmethod
    def of_agent(cls, name: str, agent: Agent) -> Condition:
        return cls(name, lambda: Player(agent))


UNDISTURBED = Condition("undisturbed")


class Pairs(NamedTuple):
    """(episodes,) each. If the change does nothing, each pair is as likely as its reverse."""

    control: np.ndarray
    changed: np.ndarray
    void: np.ndarray  # both were cut before any reward, so they show nothing


class Trials:
    """Where a seed repeats its episode, both conditions play the same ones.

    Where it does not, the environment may drift, as with lives or a curriculum. Then two episodes are played in turn,
    and a coin says which gets the change.
    """

    def __init__(self, inspection: Inspection, exactly: int | None) -> None:
        """`inspection` is opened. With `exactly`, each comparison has that many episodes, and there is one look."""
        self.inspection = inspection
        self.exactly = exactly
        self.score_range = (0.0, 0.0)  # the lowest and highest of all scores so far, and zero
        self.has_large_rewards = False  # whether any step so far has paid or cost more than 1
        self._block = exactly or max(BLOCK, inspection.task.num_envs)
        self._played: dict[tuple[str, int], list[Result]] = {}  # by condition and first episode
        self._crossed: dict[tuple[str, str], list[tuple[Result, Result]]] = {}
        self._coins = np.random.default_rng(inspection.seed)

    @cached_property
    def are_paired(self) -> bool:
        return self._trail.repeats()

    def run(self, analysis: Callable[[], Found]) -> Found:
        """A slow curriculum shows only afterwards. Then `analysis` is made again, unpaired."""
        found = analysis()
        if vars(self).get("are_paired") and not self._trail.repeats_once():
            print("The environment has changed meanwhile. Playing again, with each change given by a coin.", flush=True)
            self.are_paired = False
            self._played.clear()
            return analysis()
        return found

    def checked(self) -> list[Check]:
        if "are_paired" not in vars(self):  # nothing was compared
            return []
        repeated = f"{REPLAYED_EPISODES} episodes repeated exactly, before the comparisons and after."
        return [check(PAIRED, "holds", repeated) if self.are_paired else check(PAIRED, "repaired", UNPAIRED)]

    def looks(self, planned: Sequence[int], most: int) -> list[int]:
        """After how many episodes a comparison may stop: about `planned`, in whole blocks, and at `most`."""
        if self.exactly:
            return [min(self.exactly, most)]
        return sorted({min(most, math.ceil(count / self._block) * self._block) for count in (*planned, most)})

    def records(self, condition: Condition, episodes: int, watch: Watcher | None = None) -> list[Result]:
        """Those that were played before are not played again, unless they are to be watched."""
        found: list[Result] = []
        for first in range(0, episodes, self._block):
            count = min(self._block, episodes - first)
            if watch or len(self._played.get((condition.name, first), ())) < count:
                self._played[condition.name, first] = self._play(condition, first, count, watch)
            found += self._played[condition.name, first][:count]
        return found

    def pairs(self, control: Condition, changed: Condition, episodes: int) -> Pairs:
        if self.are_paired:
            both = list(zip(self.records(control, episodes), self.records(changed, episodes)))
        else:
            both = self._crossed.setdefault((control.name, changed.name), [])
            while len(both) < episodes:
                both += self._crossover(control, changed, len(both), episodes - len(both))
        scores = np.array([[record["score"] for record in pair] for pair in both[:episodes]])
        void = [all(one.get("at_step_limit") and not one["score"] for one in pair) for pair in both[:episodes]]
        return Pairs(scores[:, 0], scores[:, 1], np.array(void))

    def test(self, control: Condition, changed: Condition, episodes: int, scale: Scale) -> PairedTest:
        """Plays that many episodes in both conditions, and gives the test of their scores."""
        pairs = self.pairs(control, changed, episodes)
        return PairedTest(pairs.control, pairs.changed, scale)

    @cached_property
    def _trail(self) -> Trail:
        return Trail(self.inspection)

    def _play(self, condition: Condition, first: int, count: int, watch: Watcher | None = None) -> list[Result]:
        with condition.setting():
            numbered = watch and numbered_from(first, watch)
            records = self.inspection.play(count, condition.policy(), numbered, condition.edit(), first)
        scores = [*self.score_range, *(record["score"] for record in records)]
        self.score_range = min(scores), max(scores)
        self.has_large_rewards |= any("largest_reward" in record for record in records)
        return records

    def _crossover(self, control: Condition, changed: Condition, first: int, most: int) -> list[tuple[Result, Result]]:
        """One pair from each environment. Copies that ignore their seeds move in step, and then count as one."""
        num_envs = self.inspection.task.num_envs
        count = 1 if self._trail.distinct == 1 else min(most, num_envs)
        coins = self._coins.random(num_envs) < 0.5
        if count == 1 or not (changed.setting is nullcontext or isinstance(changed.setting, Tap)):  # all at once
            coins[:] = coins[0]
        plays = [self._play(self._mixed(control, changed, rows), first, count) for rows in (~coins, coins)]
        return [(one, other) if coin else (other, one) for coin, one, other in zip(coins, *plays)]

    def _mixed(self, control: Condition, changed: Condition, rows: np.ndarray) -> Condition:
        """`changed` in those environments, and `control` in the others."""
        if rows.all() or not rows.any():
            return changed if rows.all() else control
        policies = [one.policy() or Player(self.inspection.agent) for one in (control, changed)]
        edits = [one.edit() or (lambda obs, time: obs) for one in (control, changed)]
        chosen = torch.from_numpy(rows)

        def edit(obs: Observation, time: Tensor) -> Observation:
            usual, other = (named(one(obs, time)) for one in edits)
            return replaced(obs, {name: _by_row(chosen, part, other[name]) for name, part in usual.items()})

        # Only a tap can be in some rows alone. One that both conditions have stays in all.
        setting = changed.setting
        if isinstance(setting, Tap) and control.setting is nullcontext:
            setting = replace(setting, rows=rows.tolist())
        return Condition("", lambda: _TwoPolicies(policies, chosen), lambda: edit, setting)


class _TwoPolicies:
    def __init__(self, policies: Sequence[Policy], rows: Tensor) -> None:
        """The second plays in `rows`."""
        self._policies = policies
        self._rows = rows

    def act(self, obs: Observation) -> PolicyOutput:
        for policy, own in zip(self._policies, (~self._rows, self._rows)):
            if isinstance(policy, Player):
                policy.playing = own.nonzero().flatten()
        usual, other = (policy.act(obs).action for policy in self._policies)
        return PolicyOutput(_by_row(self._rows, usual, other.to(usual.device).reshape(usual.shape)))

    def reset(self, done: Tensor | None = None) -> None:
        for policy in self._policies:
            policy.reset(done)


def _by_row(rows: Tensor, usual: Tensor, other: Tensor) -> Tensor:
    return torch.stack([other[row] if is_other else usual[row] for row, is_other in enumerate(rows.tolist())])
