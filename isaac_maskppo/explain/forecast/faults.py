"""Checks a recording itself: for black, frozen and swapped cameras, and for actions that only copy the state."""

from __future__ import annotations

import itertools
from typing import Collection, Dict, Iterator, List, Mapping, NamedTuple, Sequence

import numpy as np
import torch

from isaac_maskppo.contracts.errors import counted, spans
from isaac_maskppo.contracts.observation import Camera, Observation
from isaac_maskppo.explain.forecast.sampling import Survey, evenly
from isaac_maskppo.sources.recordings.recording import Recording

CELLS = 32  # along a side. Pictures are compared by their cells' means, in which a sensor's noise cancels
ALIKE = 8  # levels of 255, between two cells that hardly differ
BLACK = 20  # levels, of the brightest cell. A video's black may be 16
MOST_EPISODES = 200
STAGES = (0, 0.5, 0.75, 1)  # at which each episode is glanced at
LEAST_FRAMES, CONFIRMING_FRAMES = 10, 16  # for which a camera must stand still, and that are read to confirm it
MOVED = 0.25  # of a usual episode's travel, by a robot that is not at rest
COPIES = 0.02  # of a joint's usual step, between an action and a state that it copies
Pictures = Dict[int, List[np.ndarray]]  # the cells of some of each episode's frames


class Faults(NamedTuple):
    cameras: list[str]  # a sentence for each fault
    actions: list[str]
    episodes: set[int]  # the places of those with a faulty camera
    checked: int  # episodes


def cells_of(camera: Camera, obs: Observation) -> np.ndarray:
    """(3, CELLS, CELLS), from 0 to 255: a small copy of the camera's picture."""
    picture = torch.as_tensor(camera.shown(obs, 0)).movedim(2, 0).float()
    return torch.nn.functional.adaptive_avg_pool2d(picture, CELLS).numpy()


def find_faults(recording: Recording, cameras: Sequence[Camera], survey: Survey, limit: int) -> Faults:
    """Looks at a few frames of many episodes, as far as step `limit`, and more closely where those are suspect."""
    lengths = {episode: min(recording.lengths[episode], limit) for episode in evenly(survey.episodes, MOST_EPISODES)}
    steps = {episode: {round(stage * (length - 1)) for stage in STAGES} for episode, length in lengths.items()}
    glances = _pictures(recording, cameras, steps)
    found: dict[str, list[int]] = {}
    for camera in cameras:
        found.update(_standing_still(recording, camera, survey, lengths, glances[camera.name]))
    for one, other in itertools.combinations(glances, 2):
        found[f"The cameras “{one}” and “{other}” are swapped"] = _swapped(glances[one], glances[other])
    sentences = []
    for fault, episodes in found.items():
        numbers = spans(recording.episode_numbers[episode] for episode in episodes)
        sentences += [f"{fault} in {counted(len(episodes), 'episode')}: {numbers}."] if episodes else []
    return Faults(sentences, list(_copied(survey)), set(itertools.chain(*found.values())), len(lengths))


def _pictures(
    recording: Recording, cameras: Sequence[Camera], steps: Mapping[int, Collection[int]]
) -> dict[str, Pictures]:
    """The cells of those steps, by camera and episode."""
    pictures: dict[str, Pictures] = {camera.name: {} for camera in cameras}
    for row, camera in ((row, camera) for row in recording.rows(steps) for camera in cameras):
        pictures[camera.name].setdefault(row.episode, []).append(cells_of(camera, row.obs))
    return pictures


def _standing_still(
    recording: Recording,
    camera: Camera,
    survey: Survey,
    lengths: Mapping[int, int],
    seen: Pictures,
) -> dict[str, list[int]]:
    """Finds the episodes in which a camera is black, or frozen while the robot moves, throughout or from halfway."""

    def are_alike(pictures: Sequence[np.ndarray]) -> bool:
        return bool(np.ptp(pictures, axis=0).max() <= ALIKE)

    starts = {one: 0 if are_alike(seen[one]) else lengths[one] // 2 for one in seen if are_alike(seen[one][-3:])}
    if sum(map(bool, starts.values())) > len(seen) / 2:  # then it is the task that ends in a still picture
        starts = {one: start for one, start in starts.items() if not start}
    suspect = {one: range(start, lengths[one]) for one, start in starts.items() if lengths[one] - start >= LEAST_FRAMES}
    closer = {one: evenly(steps, CONFIRMING_FRAMES) for one, steps in suspect.items()}
    black, frozen = [], []
    for episode, pictures in _pictures(recording, [camera], closer)[camera.name].items() if closer else ():
        if np.max(pictures) <= BLACK:
            black.append(episode)
        elif are_alike(pictures) and survey.travel(episode, suspect[episode]) > MOVED:
            frozen.append(episode)
    return {f"The camera “{camera.name}” is black": black, f"The camera “{camera.name}” is frozen": frozen}


def _swapped(one: Pictures, other: Pictures) -> list[int]:
    """The episodes in which each of two cameras looks far more like the other's usual view than like its own."""
    views = np.array([[np.mean(camera[episode], 0).flatten() for camera in (one, other)] for episode in one])
    differences = views[:, 0] - views[:, 1]
    sides = np.linalg.svd(differences, full_matrices=False)[0][:, 0] > 0  # which way round each episode has them
    usual = np.median(views[sides if sides.sum() > len(sides) / 2 else ~sides], 0)
    straight, crossed = (np.abs(pair - usual).mean(2) for pair in (views, views[:, ::-1]))
    are_swapped = (crossed < straight).all(1) & (straight.mean(1) > 1.5 * crossed.mean(1) + ALIKE)
    return [episode for episode, is_swapped in zip(one, are_swapped) if is_swapped]


def _copied(survey: Survey) -> Iterator[str]:
    """Says so if most of the joints that move each equal one number of the state, at the next step or the same."""
    if survey.actions is None or not survey.state.size:
        return
    rows = np.array(evenly(np.flatnonzero(survey.has_next).tolist(), 1000), int)
    actions = survey.actions[rows].astype(float)
    steps = np.nan_to_num(np.abs(survey.actions[rows + 1] - actions)).mean(0) if len(rows) else np.zeros(0)
    for lead, which in ((1, "next"), (0, "present")):
        state = survey.state[rows + lead]
        gaps = [np.nan_to_num(np.abs(actions[:, [joint]] - state)).mean(0).min() for joint in np.flatnonzero(steps)]
        if gaps and np.mean(gaps < COPIES * steps[steps > 0]) > 0.5:
            yield f"The recorded actions only copy the {which} state, so they are not what the robot was commanded."
            return
