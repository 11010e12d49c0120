"""`Recording`: episodes that a policy can be shown, and that its actions cannot change."""

from __future__ import annotations

import collections
import itertools
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from typing import Callable, Collection, Generator, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.checks import AS_IN_PLAY, check
from isaac_maskppo.contracts.observation import BARE, Observation, cameras_of, named, replaced
from isaac_maskppo.contracts.recording import ACTION, Store, instructed
from isaac_maskppo.contracts.setup_options import Fit
from isaac_maskppo.contracts.task import USUAL_STEP_SECONDS, Budget
from isaac_maskppo.sources.environments.wrappers import Layer
from isaac_maskppo.sources.recordings.fitting import Input, Source, Sources, box, inputs_in
from isaac_maskppo.sources.recordings.wrapping import wrappers_for
from isaac_maskppo.utils.arrays import as_tensor
from isaac_maskppo.utils.tree import space_like
from isaac_maskppo.vision.disturbances import CameraChange

USUAL_FRAMES = 1000  # of an episode, and of all that are shown unless told
AUDITED_FRAMES = 4000
MOST_SHOWN = 16  # episodes, likewise
FIRST_EPISODES, FIRST_FRAMES, FIRST_NUMBERS = 8, 32, 50_000_000  # at most, in its `beginnings`


class Row(NamedTuple):
    episode: int  # its place in the recording. `episode_numbers` has what users call it
    step: int
    obs: Observation  # a batch of one
    raw: Sequence[Observation]  # the latest frames that it is made from, as they are before any wrapper
    action: np.ndarray | None  # as it was recorded
    labels: Tensor | None  # (1, H, W): the first camera's segmentation
    instruction: str | None  # in `obs` too, if the policy takes one


class UnopenedRecording(NamedTuple):
    """A recording's files, and how they are to be fitted to a policy. No frame is held."""

    store: Store
    wanted: Mapping[str, Input]  # the policy's inputs, or none if they are not known
    fixed: Callable[[], Mapping[str, Tensor]] = dict  # gives inputs that the recording may lack
    fit: Fit | None = None
    layers: Sequence[Layer] = ()  # of the policy's environment, whose wrappers raw frames pass through

    @property
    def budget(self) -> Budget:
        """How many of its episodes a command uses unless it is told."""
        ends = np.cumsum([min(len(one), USUAL_FRAMES) for one in self.store.episodes or [range(1)]])
        shown, audited = (max(1, int((ends <= frames).sum())) for frames in (USUAL_FRAMES, AUDITED_FRAMES))
        return Budget(len(ends), min(shown, MOST_SHOWN), audited, len(ends), watched_steps=None, is_recorded=True)


class Recording:
    """Gives any frames of a recording as a policy's observations. They are read afresh, and one at a time."""

    num_envs = 1  # the rows of each observation
    backend = "a recording"
    _labels: Tensor | None = None  # of the latest row of `episode`

    def __init__(self, unopened: UnopenedRecording, steps: int | None = None) -> None:
        """`steps` is the most frames of an episode that are used."""
        store, wanted, layers, fixed = unopened.store, unopened.wanted, unopened.layers, unopened.fixed()
        self.source = str(store.path)
        self.step_seconds = 1 / store.fps if store.fps else USUAL_STEP_SECONDS
        self.most_steps = steps or USUAL_FRAMES
        self.joints, self.episode_numbers, self.instructions = store.joints, store.episode_numbers, store.instructions
        self._store = store
        self._limit_is_known = steps is not None
        self._wrappers, doubt = wrappers_for(store, layers) if len(layers) > 1 else (None, None)
        if self._wrappers:
            wanted = _raw_inputs(self._wrappers.layers[0].space, wanted)
        self._sources = Sources(store, wanted, fixed, unopened.fit)
        if doubt:
            self._sources.note(doubt, is_guess=True)
        self.checks = self._sources.checks
        self.guesses = self._sources.guesses  # of how it reaches the policy, which could make any result wrong
        self.stored_as = self._sources.stored_as  # its own name for each of the policy's inputs
        self.fixed = {name: part[None] for name, part in fixed.items() if name not in self._sources.inputs}
        boxes = {name: source.space for name, source in self._sources.inputs.items()}
        boxes.update({name: box(part.shape[1:], part.numpy().dtype) for name, part in self.fixed.items()})
        nesting = None if wanted else store.nesting
        is_bare = list(boxes) == [BARE] and not nesting
        self._is_bare = is_bare and not (self._wrappers and isinstance(self._wrappers.layers[0].space, spaces.Dict))
        self.observation_space = self._joined(boxes)
        colours = {name: _in_colour(one) for name, one in self._sources.inputs.items() if one.greying}
        self.raw_space = self._joined({**boxes, **colours}) if colours or self._wrappers else None
        if self._wrappers:
            self.observation_space = layers[-1].space
            names = " and ".join(type(layer.wrapper).__name__ for layer in self._wrappers.layers[:-1])
            self.checks.append(check(AS_IN_PLAY, "repaired", f"It is passed through {names}."))
        self.native_space = space_like(nesting, boxes) if nesting else self.observation_space
        if layers:
            self.native_space = layers[-1].native_space
        # An observation may hold the previous action under such a name.
        self._actions = store.columns[store.action] if store.action and store.action not in boxes else None
        self.has_actions = self._actions is not None
        if self._sources.labels:
            self.segment = self._segment
        self._instructions_at: Callable[[Sequence[int]], Sequence[str | None]] = lambda frames: [None] * len(frames)

    @cached_property
    def lengths(self) -> list[int]:
        """The number of frames in each episode. A video is read to count them, as far as `most_steps`."""
        if self._store.episodes is not None:
            return [len(frames) for frames in self._store.episodes]
        count = sum(1 for _ in self._store.columns[BARE].read(range(self.most_steps + 1)))
        if count > self.most_steps:
            self._note_the_limit()
        return [min(count, self.most_steps)]

    def give_instructions(self, text: str | None = None) -> None:
        """From now on, each frame's instruction is a part of its observation. `text` replaces the recording's own."""
        own = self._store.instructions_at
        self._instructions_at = own if own and text is None else lambda frames: [text] * len(frames)

    def rows(self, steps: Mapping[int, Collection[int]]) -> Generator[Row, None, None]:
        """Those steps of those episodes, in order. Each file is passed through once at most."""
        sources = [*self._sources.inputs.values(), *filter(None, [self._sources.labels])]
        history = self._wrappers.history if self._wrappers else 1
        stack = max(source.stack for source in sources) + history - 1
        runs = [(episode, run) for episode in sorted(steps) for run in _runs(steps[episode], stack)]
        bounds = self._store.episodes
        indices = [(bounds[episode].start if bounds else 0) + step for episode, run in runs for step in run]
        with ExitStack() as files:
            streams = [files.enter_context(closing(source.read(indices))) for source in sources]
            column = self._actions
            actions = files.enter_context(closing(column.read(indices))) if column else itertools.repeat(None)
            texts = iter(self._instructions_at(indices))
            for episode, run in runs:
                parts = [one.convert(itertools.islice(stream, len(run))) for one, stream in zip(sources, streams)]
                raw: collections.deque[Observation] = collections.deque(maxlen=history)
                for step, action, text, *row in zip(run, actions, texts, *parts):
                    labels = row.pop() if self._sources.labels else None
                    frame = {**dict(zip(self._sources.inputs, row)), **self.fixed}
                    raw.append(frame[BARE] if self._is_bare else frame)
                    if step in steps[episode]:
                        yield Row(episode, step, self._observation(raw, text), list(raw), action, labels, text)

    def first_row(self) -> Row:
        """The first step of the first episode."""
        with closing(self.rows({0: [0]})) as rows:
            return next(rows)

    def changed(self, row: Row, change: CameraChange) -> Observation:
        """The row's observation, had `change` been made to its raw frames."""
        return self._observation([change(raw, torch.tensor([row.episode])) for raw in row.raw], row.instruction)

    def beginnings(self) -> list[list[tuple[Observation, Tensor | None]]]:
        """The first frames of its first episodes, each with any recorded action. Large pictures make them fewer."""
        frames = min(FIRST_FRAMES, max(2, FIRST_NUMBERS // spaces.flatdim(self.observation_space)))
        bounds = (self._store.episodes or [range(frames)])[: min(FIRST_EPISODES, frames // 2)]
        rows = self.rows({number: range(min(len(one), frames // len(bounds))) for number, one in enumerate(bounds)})
        return [
            [(row.obs, None if row.action is None else as_tensor(row.action)) for row in episode]
            for _, episode in itertools.groupby(rows, lambda row: row.episode)
        ]

    def numbers(self, name: str, episodes: Sequence[int]) -> np.ndarray:
        """(frames, width): every row of one vector input, or of `ACTION`, in those episodes. No picture is decoded."""
        assert self._store.episodes is not None, "footage has only pictures"
        source = self._actions if name == ACTION and self._actions else self._sources.inputs[name]
        frames = [frame for episode in episodes for frame in self._store.episodes[episode]]
        return np.array([row.flatten() for row in source.read(frames)])

    def episode(self, number: int) -> Generator[Row, None, None]:
        """The rows of one episode, as far as `most_steps`. One more is read, to see whether there is one."""
        length = len(self._store.episodes[number]) if self._store.episodes else self.most_steps + 1
        with closing(self.rows({number: range(min(length, self.most_steps + 1))})) as rows:
            for row in rows:
                if row.step < self.most_steps:
                    self._labels = row.labels
                    yield row
                else:
                    self._note_the_limit()

    def _note_the_limit(self) -> None:
        if not self._limit_is_known:
            self._limit_is_known = True
            frames = "frames of an episode" if len(self._store.episodes or ()) > 1 else "frames"
            self._sources.note(f"Only the first {self.most_steps:,} {frames} are used. game_steps sets how many.")

    def _observation(self, raw: Sequence[Observation], instruction: str | None) -> Observation:
        frames = [self._greyed(frame) for frame in raw]
        obs = self._wrappers(frames) if self._wrappers else frames[-1]
        return obs if instruction is None else instructed(obs, instruction)

    def _greyed(self, frame: Observation) -> Observation:
        for name, source in self._sources.inputs.items():
            if source.greying:
                *_, full_stack = source.greying.observations(named(frame)[name][0].numpy())
                frame = replaced(frame, {name: full_stack})
        return frame

    def _joined(self, boxes: Mapping[str, spaces.Box]) -> spaces.Space:
        return boxes[BARE] if self._is_bare else spaces.Dict(list(boxes.items()))

    def _segment(self) -> dict[str, Tensor]:
        """The first camera's labels for the latest row, resized as a wrapper may have resized its picture."""
        camera, labels = cameras_of(self.observation_space)[0], self._labels
        assert labels is not None
        return {camera.name: torch.nn.functional.interpolate(labels[None].float(), camera.size)[0] > 0}


def _raw_inputs(space: spaces.Space, wanted: Mapping[str, Input]) -> Mapping[str, Input]:
    """The inputs of a wrapper that takes `space`. Its pictures have blue first if the policy's do."""
    is_bgr = any(one.camera and one.camera.kind == "bgr" for one in wanted.values())
    cameras = [replace(one, known_channels="bgr") if is_bgr and one.kind == "rgb" else one for one in cameras_of(space)]
    return inputs_in(space, cameras)


def _in_colour(source: Source) -> spaces.Box:
    assert source.greying is not None
    return box((source.stack, *source.greying.camera.size, 3), np.dtype(np.uint8))


def _runs(steps: Collection[int], stack: int) -> Iterator[list[int]]:
    """Steps that follow each other, with those before them that fill a stack of frames."""
    needed = sorted({step - back for step in steps for back in range(min(stack, step + 1))})
    for _, run in itertools.groupby(enumerate(needed), lambda pair: pair[1] - pair[0]):
        yield [step for _, step in run]
