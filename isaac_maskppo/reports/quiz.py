"""Builds the paper's user study (section IV-I) as three offline pages, and an answer key that stays apart."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Narrated, Scripted, Sight, Watchable
from isaac_maskppo.explain.evaluation import Moment, play
from isaac_maskppo.explain.inspection import Inspection, Provenance
from isaac_maskppo.explain.maps.methods import METHODS, maps_by
from isaac_maskppo.reports.film import EpisodeRecorder
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.reports.pages import data_uri, picture_uri, write_page
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.random_numbers import Reservoir

CONDITIONS = {"none": "quiz_a.html", "greydanus": "quiz_b.html", "mask": "quiz_c.html"}  # names that give nothing away
ACTION_QUESTIONS, TARGET_PICTURES = 10, 3


class QuizFrame(NamedTuple):
    sight: Sight
    probe: Probe
    digest: bytes  # of the picture. Two episodes can pass through the same moment, as Atari's games do


def write_quiz(out: Path, title: str, inspection: Inspection, episodes: int, provenance: Provenance) -> None:
    """The pages say nothing of the agent: its task's name would give the target away. The key does."""
    if not isinstance(inspection.task, Narrated):
        raise UserError("The quiz asks about actions by name, which only grasping and Atari have.")
    commentary, seed = inspection.task.commentary, inspection.seed
    by_choice, target, openings = _collect(inspection, episodes)
    # Takes each action in turn, so that always giving the commonest answer does not pay.
    turns = [
        (rank, choice) for rank in range(ACTION_QUESTIONS) for choice in by_choice if rank < len(by_choice[choice])
    ]
    if len(turns) < ACTION_QUESTIONS:
        raise UserError(
            f"Only {counted(len(turns), 'frame')} had a clear action, of {ACTION_QUESTIONS} needed. Raise episodes."
        )
    asked = [turns[place] for place in np.random.default_rng(seed).permutation(ACTION_QUESTIONS)]
    questions: list[Record] = [
        {"kind": "action", "text": "What will the agent do now?", "choices": commentary.choices, "answer": choice}
        for _, choice in asked
    ]
    shown = [[by_choice[choice][rank]] for rank, choice in asked]
    if openings:
        text = "Which object is the robot trying to grasp?"
        # It comes first, and the page then puts it away: in the other frames the hand is closing in on the target.
        questions.insert(0, {"kind": "target", "text": text, "choices": commentary.objects, "answer": target})
        shown.insert(0, openings)

    pictures = {condition: [[_picture(condition, one) for one in many] for many in shown] for condition in CONDITIONS}
    identity = hashlib.sha256(json.dumps(pictures["mask"]).encode()).hexdigest()[:12]
    demonstration = _demonstration(inspection)
    for condition, file in CONDITIONS.items():
        write_page(
            out / file,
            "quiz.html",
            title,
            {},
            identity={"quiz": identity, "condition": condition},
            introduction=commentary.introduction,
            demonstration=demonstration,
            asks_target=questions[0]["kind"] == "target",
            questions=zip(questions, pictures[condition]),
        )
    write_json(
        out / "key.json",
        {"quiz": identity, "name": title, "task": commentary.kind, "questions": questions, "provenance": provenance},
    )


def _collect(inspection: Inspection, episodes: int) -> tuple[dict[str, list[QuizFrame]], str | None, list[QuizFrame]]:
    """Returns frames by the action taken, the first episode's target, and first frames of episodes with that target.

    No two of them show the same picture.
    """
    task, seed = inspection.task, inspection.seed
    assert isinstance(task, Narrated) and isinstance(task, Watchable)
    samples: dict[str, Reservoir[QuizFrame]] = {
        choice: Reservoir(ACTION_QUESTIONS, seed) for choice in task.commentary.choices
    }
    openings: dict[str | None, Reservoir[QuizFrame]] = defaultdict(lambda: Reservoir(TARGET_PICTURES, seed))
    seen: set[bytes] = set()

    def watch(moment: Moment) -> None:
        probe = inspection.probes(moment.obs, moment.state)[0]
        for env in (moment.episode >= 0).nonzero().flatten().tolist():
            digest = hashlib.sha256(probe.image[env].cpu().numpy().tobytes()).digest()
            if digest in seen:
                continue
            seen.add(digest)
            choice = task.commentary.remark(env, moment.output, probe.grid).choice
            opening = openings[task.commentary.target_name(env)] if moment.time[env] == 0 else None
            for reservoir in filter(None, (samples.get(choice or ""), opening)):
                if reservoir.wants_next():
                    reservoir.keep(QuizFrame(task.sight(env), probe.rows([env]), digest))

    inspection.play(episodes, watch=watch)
    target = next(iter(openings))
    first_frames = openings[target].items if target in task.commentary.objects else []  # a pool has no list of them
    taken = {frame.digest for frame in first_frames}
    by_choice = {choice: [one for one in kept.items if one.digest not in taken] for choice, kept in samples.items()}
    return by_choice, target, first_frames


def _picture(condition: str, frame: QuizFrame) -> list[str]:
    """The plain picture and, unless the condition is `none`, the policy's map over it."""
    sight, pictures = frame.sight, [frame.sight.backdrop]
    if condition != "none":
        found = maps_by(METHODS[condition], frame.probe).policy
        assert found is not None
        values = found[0].numpy()
        pictures.append(overlay(sight.backdrop, values / (values.max() or 1), sight.rows, frame.probe.grid))
    return [picture_uri(picture) for picture in pictures]


def _demonstration(inspection: Inspection) -> str:
    """Random play, which shows the task and teaches nothing about the agent."""
    task, seed = inspection.playable, inspection.seed + 1
    assert isinstance(task, Scripted) and isinstance(task, Watchable)
    with EpisodeRecorder(task, 1) as recorder, tempfile.TemporaryDirectory() as folder:
        play(task, task.scripted_policy("random", seed), 1, seed, recorder)
        return data_uri(recorder.write(Path(folder))[0].read_bytes(), "gif")
