"""Runs a policy over episodes: plays those of a task, shows it those of a recording, or collects them to record."""

from __future__ import annotations

import collections
import pickle
import zlib
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from isaac_maskppo.contracts.agent import Maps, Policy, PolicyOutput
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory, Observation, Record, cameras_of, named, spaces_by_name
from isaac_maskppo.contracts.recording import ACTION, EPISODE, SEGMENTATION
from isaac_maskppo.contracts.task import Branchable, Budget, Intervention, Pausing, Rendering, Result, Segmented, Task
from isaac_maskppo.sources.environments.actions import as_played
from isaac_maskppo.sources.environments.task import EnvironmentTask
from isaac_maskppo.sources.recordings.recording import Recording
from isaac_maskppo.utils.files import unwritable
from isaac_maskppo.utils.player import Player
from isaac_maskppo.utils.random_numbers import seeded
from isaac_maskppo.utils.tree import nested

EVALUATION_SEED = 42  # at the end of training, whatever the run's own seed, so that runs can be compared
RECORDING_STREAM = 1  # a policy may be trained on a recording, so it must not hold the episodes that evaluation plays


class Moment(NamedTuple):
    """The policy has chosen, and the task has not yet moved."""

    obs: Observation
    output: PolicyOutput
    episode: Tensor  # (N,): the number of each environment's episode, or -1 where it does not count
    time: Tensor  # (N,): steps since that episode began
    state: Memory | None  # what the agent remembered before this observation
    masks: Mapping[str, Maps]  # by camera
    shown: Mapping[str, Tensor]  # by camera, if the agent is sealed


Watcher = Callable[[Moment], None]


def numbered_from(first: int, watch: Watcher) -> Watcher:
    """For play that goes on after that many episodes."""
    return lambda moment: watch(moment._replace(episode=moment.episode + first * (moment.episode >= 0)))


def episodes_of(
    task: Task, policy: Policy, episodes: int, seed: int, watch: Watcher | None = None, edit: Intervention | None = None
) -> Iterator[tuple[int, Result]]:
    """Each episode's number and result, as it ends. Every environment owes its share: the first to end are short ones.

    `edit` gets the observation before the policy does.
    """
    task.begin_evaluation(seed, episodes)
    obs = task.reset()["obs"]
    policy.reset()
    player = policy if isinstance(policy, Player) else None
    episode, time = torch.arange(task.num_envs), torch.zeros(task.num_envs, dtype=torch.long)
    waiting = torch.zeros(task.num_envs, dtype=torch.bool)
    largest_reward = torch.zeros(task.num_envs)
    # Laying out episodes that nobody will play would take a good part of a short comparison's time.
    last_round = task.replaying if episodes <= task.num_envs and isinstance(task, Branchable) else nullcontext
    # Elsewhere every environment moves at every step, and may be a robot, so the policy chooses for all of them.
    ignores_idle_rows = isinstance(task, Pausing) and task.pauses
    while episode.min() < episodes:
        counted = (episode < episodes) & ~waiting
        if player and ignores_idle_rows:  # one long game should not cost a hundred
            player.playing = None if counted.all() else counted.nonzero().flatten()
        output = _act(policy, obs, episode.where(counted, -1), time.clone(), watch, edit)
        with last_round():
            result, reward, done, info = task.step(output.action)
        obs = result["obs"]
        policy.reset(done)
        time += ~waiting
        largest_reward = largest_reward.maximum(reward.abs().float().cpu())
        waiting = info.get("waiting", waiting)
        for env in done.nonzero().flatten().tolist():
            record = task.episode_record(info, env)
            if record is not None:
                if largest_reward[env] > 1:  # then nothing says how far a score can go
                    record = {**record, "largest_reward": float(largest_reward[env])}
                if episode[env] < episodes:
                    yield int(episode[env]), record
                episode[env] += task.num_envs
                time[env] = 0
                largest_reward[env] = 0
    policy.reset()


def play(
    task: Task, policy: Policy, episodes: int, seed: int, watch: Watcher | None = None, edit: Intervention | None = None
) -> list[Result]:
    """One result for each episode, in order."""
    is_unseen = getattr(policy, "is_blind", False) and not watch and not edit
    with task.without_rendering() if is_unseen and isinstance(task, Rendering) else nullcontext():
        ended = episodes_of(task, policy, episodes, seed, watch, edit)
        records = dict(tqdm(ended, total=episodes, unit=" episodes", disable=None, delay=5, leave=False))
    return [records[number] for number in range(episodes)]


def show(
    recording: Recording, policy: Policy, numbers: Iterable[int], watch: Watcher | None, edit: Intervention | None
) -> list[Result]:
    """Shows `policy` those episodes of a recording. `watch` sees them numbered from 0, and none has a score."""
    results: list[Result] = []
    for place, number in enumerate(numbers):
        policy.reset()
        with closing(recording.episode(number)) as rows:
            for row in rows:
                _act(policy, row.obs, torch.tensor([place]), torch.tensor([row.step]), watch, edit)
        results.append({"score": 0.0, "outcome": "recorded"})
    return results


def _act(
    policy: Policy, obs: Observation, episode: Tensor, time: Tensor, watch: Watcher | None, edit: Intervention | None
) -> PolicyOutput:
    """Lets `edit` change the observation, the policy choose, and `watch` see all that."""
    obs = edit(obs, time) if edit else obs
    player = policy if isinstance(policy, Player) else None
    state = player.state if player else None
    output = policy.act(obs)
    if watch:
        watch(Moment(obs, output, episode, time, state, player.masks if player else {}, player.shown if player else {}))
    return output


def budget_of(task: object) -> Budget:
    """Of a task, or of its class."""
    return getattr(task, "budget", Budget())


def is_scored_by_success(task: object) -> bool:
    """Of a task, or of its class."""
    return getattr(task, "scored_by_success", False)


def are_successes(records: Sequence[Result]) -> bool:
    """Whether the scores say just that, and so their mean is a rate."""
    return all("success" in record and record["score"] == record["success"] for record in records)


def summarise(task: Task, records: Sequence[Result], seed: int) -> Record:
    return {"episodes": len(records), "seed": seed, **task.summarise(records)}


def evaluate(task: Task, policy: Policy, episodes: int, seed: int) -> Record:
    return summarise(task, play(task, policy, episodes, seed), seed)


class Collected:
    """Episodes for `maskppo record`, with a row for each step: the observation's parts, the action and any labels.

    Rows go to disk as they come, so memory does not grow with them.
    """

    def __init__(self, scratch: Path, nesting: object) -> None:
        self.nesting = nesting  # as in a `Store`
        self.records: list[Result] = []
        self.first_row: Mapping[str, np.ndarray] = {}
        self.lengths: dict[int, int] = collections.Counter()
        self._scratch = scratch

    def append(self, episode: int, row: Mapping[str, np.ndarray]) -> None:
        self.first_row = self.first_row or row
        self.lengths[episode] += 1
        for name, array in row.items():
            path = self._path(episode, name)
            try:
                with path.open("ab") as file:
                    pickle.dump(zlib.compress(array.tobytes(), 1), file)
            except OSError as error:
                raise unwritable(path, error) from None

    def rows(self, episode: int, name: str) -> Iterator[np.ndarray]:
        like = self.first_row[name]
        with self._path(episode, name).open("rb") as file:
            for _ in range(self.lengths[episode]):
                yield np.frombuffer(zlib.decompress(pickle.load(file)), like.dtype).reshape(like.shape)

    def _path(self, episode: int, name: str) -> Path:
        return self._scratch / f"{episode}.{list(self.first_row).index(name)}"


def collect(task: Task, policy: Policy, episodes: int, seed: int, scratch: Path) -> Collected:
    """Their rows are kept in the empty folder `scratch`, and can be read for as long as that lasts."""
    inputs = spaces_by_name(task.observation_space)
    if taken := inputs.keys() & {ACTION, EPISODE, SEGMENTATION}:
        raise UserError(f"A recording needs the name “{taken.pop()}” for itself. Rename that part of the observation.")
    cameras = cameras_of(task.observation_space)
    native_space = task.native_space if isinstance(task, EnvironmentTask) else task.observation_space
    collected = Collected(scratch, nested({name: name for name in inputs}, native_space))

    def watch(moment: Moment) -> None:
        parts = {name: named(moment.obs)[name].cpu().numpy() for name in inputs}
        if cameras and isinstance(task, Segmented) and (pixels := task.segment().get(cameras[0].name)) is not None:
            parts[SEGMENTATION] = pixels.cpu().numpy()
        actions = moment.output.action.cpu().numpy()
        for env, episode in enumerate(moment.episode.tolist()):
            if episode >= 0:
                row = {name: np.asarray(part[env]) for name, part in parts.items()}
                collected.append(episode, {**row, ACTION: np.asarray(as_played(actions[env], task.action_space))})

    own_seed = int(np.random.SeedSequence([seed, RECORDING_STREAM]).generate_state(1)[0])
    with seeded(own_seed):
        collected.records = play(task, policy, episodes, own_seed, watch)
    return collected
