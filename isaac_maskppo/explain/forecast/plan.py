"""Plans a replay: which frames, which changes, and whose pictures stand in for the controls and for each input."""

from __future__ import annotations

import math
from typing import List, NamedTuple, Optional, Sequence

import numpy as np
import torch
from pydantic import Field, field_validator

from isaac_maskppo.contracts.agent import Chunked
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Camera, Observation, named, replaced, spaces_by_name
from isaac_maskppo.contracts.recording import instructed
from isaac_maskppo.explain.forecast.faults import ALIKE, Faults, cells_of, find_faults
from isaac_maskppo.explain.forecast.replay import Variant, replay
from isaac_maskppo.explain.forecast.sampling import STRETCHES, Stretch, Survey, evenly, stretches_of, with_those_before
from isaac_maskppo.explain.forecast.shift import CONTROL, UNCHANGED, blanked, swapped
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import EpisodeOptions, FactorOptions
from isaac_maskppo.explain.shortcuts.factors import Changes, build_factors, named_factors
from isaac_maskppo.sources.recordings.recording import Recording, Row
from isaac_maskppo.utils.validation import one_or_many
from isaac_maskppo.vision.reading import Footage

USUAL_PIXELS = 400 * 128 * 128  # in all the frames together
LEAST_FRAMES = 96
MOST_FRAMES = 400
SCOUTED = 10  # times as many frames are tried unchanged, to find rare actions where none are recorded
REMEMBERED_STEPS = 1000  # of an episode, for a policy that must see every one
MOST_DONORS = 48  # frames
LEAST_DONORS = 8
DONOR_BYTES = 50_000_000
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly from 0 to 1, and fall in with no rhythm of a recording
OTHER_TASKS = ("Open the top drawer", "Wipe the whiteboard with a sponge")  # for a recording of a single task
OTHER_TASK, NO_INSTRUCTION = "another task", "no instruction"


class ForecastOptions(FactorOptions, EpisodeOptions):
    episodes: Optional[int] = Field(None, ge=1, le=1000)
    frames: Optional[int] = Field(None, ge=3, le=10_000)
    rewordings: Optional[List[str]] = Field(None, min_length=1)

    _many_rewordings = field_validator("rewordings", mode="before")(one_or_many)


class Input(NamedTuple):
    is_constant: bool
    could_show: bool  # whether the frames that are tried, and what replaces it in them, could show a use of it


class Plan(NamedTuple):
    recording: Recording
    stretches: list[Stretch]
    changes: Changes
    inputs: dict[str, Input]
    variants: dict[str, Variant]  # the factors, the control, and each input blanked and swapped
    cut_at: int | None  # the steps that a policy with a memory is shown of an episode, if some have more
    survey: Survey
    faults: Faults
    keeps_faults: bool  # whether episodes with a faulty camera are replayed, since too few others are left
    wordings: dict[str, str]  # by variant: the texts that are tried as the instruction


def plan_replay(inspection: Inspection, options: ForecastOptions) -> Plan:
    """Surveys the recording that `inspection` is opened on, and decides what to replay."""
    recording, agent = inspection.task, inspection.steady_agent
    assert isinstance(recording, Recording)
    names = named_factors(inspection, options.factors)
    example = recording.first_row().obs
    remembers = not isinstance(agent, Chunked) and agent.respond(example, None).state is not None
    pictures = [camera.name for camera in inspection.setup.pictures]
    vectors = [name for name in spaces_by_name(recording.observation_space) if name not in pictures]

    count = options.episodes or (len(recording.lengths) if options.episode else STRETCHES)
    survey = Survey(recording, {name: named(example)[name].numel() for name in vectors}, count)
    limit = options.game_steps or (REMEMBERED_STEPS if remembers else max(recording.lengths))
    faults = find_faults(recording, inspection.setup.cameras, survey, limit)
    keeps_faults = len(faults.episodes) > faults.checked / 2
    if not keeps_faults:
        survey.episodes = [episode for episode in survey.episodes if episode not in faults.episodes]
    lengths = {episode: min(recording.lengths[episode], limit) for episode in survey.chosen_episodes(count)}
    stretches = stretches_of(lengths)
    cut_at = limit if remembers and any(recording.lengths[episode] > limit for episode in lengths) else None

    donors = Donors(recording, lengths, sum(part.nbytes for part in named(example).values()), inspection.seed)
    inspection.observe(donors.footage, names)
    changes = build_factors(inspection, names, bool(options.factors))
    if not remembers:
        pixels = sum(math.prod(camera.size) for camera in inspection.grids)
        frames = options.frames or min(MOST_FRAMES, max(LEAST_FRAMES, USUAL_PIXELS // pixels))
        if not recording.has_actions:
            scouted = survey.thinned(stretches, SCOUTED * frames)
            survey.add_actions(scouted, replay(agent, recording, scouted, {}, []).answers[UNCHANGED].actions)
        stretches = survey.thinned(stretches, frames)

    cameras = {camera.name: camera for camera in inspection.setup.cameras}
    variants = {key: change.variant() for key, change in changes.ready.items()}
    variants[CONTROL] = donors.at_the_same_stage(list(cameras))
    inputs = {}
    for name in spaces_by_name(recording.observation_space):
        values = survey.vectors[name] if name in vectors else donors.values(name)
        is_constant = all(np.array_equal(values[0], other, equal_nan=True) for other in values)
        if name in cameras:
            could_show = donors.differ(cameras[name])
        elif name in vectors:
            could_show = not is_constant and survey.covers(name, stretches)
        else:  # a stored picture is the same in use, so blanking it is a fair test
            could_show = not is_constant or bool(values[0].any())
        inputs[name] = Input(is_constant, could_show and not cut_at)
        variants[blanked(name)] = _blanking(name)
        if not is_constant:
            variants[swapped(name)] = donors.at_any_stage(name)
    wordings = _wordings(recording, donors.instructions, options.rewordings or [])
    variants.update({name: _saying(text) for name, text in wordings.items()})
    if wordings:  # which task is another depends on the frame's own
        variants[OTHER_TASK] = lambda row, time: instructed(row.obs, _another_task(recording, row.instruction or ""))
    return Plan(recording, stretches, changes, inputs, variants, cut_at, survey, faults, keeps_faults, wordings)


def _wordings(recording: Recording, own: Sequence[str], rewordings: Sequence[str]) -> dict[str, str]:
    """The texts to try in place of the frames' `own` instructions, by the names of their variants."""
    if rewordings and not own:
        raise UserError("This policy takes no instruction. Leave out rewordings.")
    if rewordings and len(own) > 1:
        raise UserError(f"A rewording is of one task, and these episodes have {len(own)}. Choose one's with episode.")
    texts = {f"rewording {text}": text for text in rewordings}
    return {OTHER_TASK: _another_task(recording, own[0]), NO_INSTRUCTION: "", **texts} if own else {}


def _another_task(recording: Recording, text: str) -> str:
    """The recording's task that shares the fewest words with `text`, since a dataset may word one task in many ways."""
    words = set(text.casefold().split())
    tasks = [one for one in recording.instructions[:1000] if one.strip()]
    others = [one for one in (tasks if len(tasks) > 1 else OTHER_TASKS) if one != text]
    return min(others, key=lambda one: len(words.intersection(one.casefold().split())) / len(one.split()))


def _saying(text: str) -> Variant:
    return lambda row, time: instructed(row.obs, text)


class Donors:
    """A few frames from every stage of the episodes, whose inputs are put in the place of other frames'."""

    def __init__(self, recording: Recording, lengths: dict[int, int], frame_bytes: int, seed: int) -> None:
        """`lengths` has the steps in use of each episode to take frames from."""
        count = int(np.clip(DONOR_BYTES // frame_bytes, LEAST_DONORS, MOST_DONORS))
        episodes = evenly(list(lengths), count)
        moments = []
        for number in range(count):
            episode = episodes[number % len(episodes)]
            moments.append(Stretch(episode, [int(number * GOLDEN % 1 * lengths[episode])]))
        wanted = {(episode, steps[0]) for episode, steps in moments}
        self._rows: list[Row] = []
        self._steps: list[tuple[Observation, Observation]] = []
        before = None
        for row in recording.rows(with_those_before(moments, 1)):
            if (row.episode, row.step) in wanted:
                self._rows.append(row)
                if before and row.step:
                    self._steps.append((before.obs, row.obs))
            before = row
        self._lengths = lengths
        self._seed = seed

    @property
    def footage(self) -> Footage:
        return Footage([row.obs for row in self._rows], self._steps)

    @property
    def instructions(self) -> list[str]:
        """Those of its frames, each once. There are none if the policy takes none."""
        return list(dict.fromkeys(row.instruction for row in self._rows if row.instruction is not None))

    def values(self, name: str) -> list[np.ndarray]:
        return [named(row.obs)[name].numpy() for row in self._rows]

    def differ(self, camera: Camera) -> bool:
        """Whether that camera's pictures differ from each other by more than noise."""
        return bool(np.ptp([cells_of(camera, row.obs) for row in self._rows], axis=0).max() > ALIKE)

    def at_the_same_stage(self, names: Sequence[str]) -> Variant:
        """Takes those inputs from about as far along another episode, or from the far half of the only one."""
        is_alone = len(self._lengths) == 1

        def variant(row: Row, time: int) -> Observation:
            stage = (self._stage(row) + 0.5 * is_alone) % 1
            others = [donor for donor in self._rows if is_alone or donor.episode != row.episode]
            nearest = min(others, key=lambda donor: abs(self._stage(donor) - stage))
            return replaced(row.obs, {name: named(nearest.obs)[name] for name in names})

        return variant

    def at_any_stage(self, name: str) -> Variant:
        """Takes that input from a frame that is drawn at random, among those in which it is different."""
        random = np.random.default_rng(self._seed)

        def variant(row: Row, time: int) -> Observation:
            own = named(row.obs)[name]
            parts = (named(self._rows[place].obs)[name] for place in random.permutation(len(self._rows)))
            return replaced(row.obs, {name: next((part for part in parts if not torch.equal(part, own)), own)})

        return variant

    def _stage(self, row: Row) -> float:
        return (row.step + 0.5) / self._lengths[row.episode]


def _blanking(name: str) -> Variant:
    return lambda row, time: replaced(row.obs, {name: torch.zeros_like(named(row.obs)[name])})
