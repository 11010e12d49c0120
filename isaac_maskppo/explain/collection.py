"""Plays episodes for `maskppo record`. Their rows go to disk as they come, so memory does not grow with them."""

from __future__ import annotations

import collections
import pickle
import zlib
from pathlib import Path
from typing import Iterator, Mapping

import numpy as np

from isaac_maskppo.contracts.agent import Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import cameras_of, named, spaces_by_name
from isaac_maskppo.contracts.recording import ACTION, EPISODE, SEGMENTATION
from isaac_maskppo.contracts.task import Result, Segmented, Task
from isaac_maskppo.explain.evaluation import Moment, play
from isaac_maskppo.sources.environments.actions import as_played
from isaac_maskppo.utils.files import unwritable
from isaac_maskppo.utils.nesting import nested
from isaac_maskppo.utils.random_numbers import seeded

RECORDING_STREAM = 1  # a policy may be trained on a recording, so it must not hold the episodes that evaluation plays


class Collected:
    """Episodes with a row for each step: the observation's parts, the action as played, and any segmentation."""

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
    native_space = getattr(task, "native_space", task.observation_space)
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
