"""Builds the paper's user study (section IV-I) as three offline pages, and an answer key that stays apart."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from isaac_maskppo.core.policy import NetworkPolicy
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.overlay import overlay
from isaac_maskppo.explain.pages import data_uri, picture_uri, write_page
from isaac_maskppo.explain.panels import as_gif
from isaac_maskppo.explain.probe import Probe
from isaac_maskppo.explain.recording import EpisodeRecorder
from isaac_maskppo.explain.saliency import maps_by
from isaac_maskppo.explain.sampling import Reservoir
from isaac_maskppo.runs.evaluation import Moment, Task, play
from isaac_maskppo.runs.files import write_json

CONDITIONS = {"none": "quiz_a.html", "greydanus": "quiz_b.html", "mask": "quiz_c.html"}  # names that give nothing away
ACTION_QUESTIONS, TARGET_PICTURES = 10, 3


def write_quiz(out: Path, name: str, task: Task, policy: NetworkPolicy, episodes: int, seed: int) -> None:
    commentary = task.commentary
    by_choice, target, openings = _collect(task, policy, episodes, seed)
    # Takes each action in turn, so that always giving the commonest answer does not pay.
    turns = [
        (rank, choice) for rank in range(ACTION_QUESTIONS) for choice in by_choice if rank < len(by_choice[choice])
    ]
    if len(turns) < ACTION_QUESTIONS:
        raise UserError(f"Only {len(turns)} frames had a clear action, of {ACTION_QUESTIONS} needed. Raise episodes.")
    questions = [
        {"kind": "action", "text": "What will the agent do now?", "choices": commentary.choices, "answer": choice}
        for _, choice in turns[:ACTION_QUESTIONS]
    ]
    shown = [[by_choice[choice][rank]] for rank, choice in turns[:ACTION_QUESTIONS]]
    order = np.random.default_rng(seed).permutation(ACTION_QUESTIONS)
    questions, shown = [questions[k] for k in order], [shown[k] for k in order]
    if target:
        text = "Which object is the robot trying to grasp?"
        questions.append({"kind": "target", "text": text, "choices": commentary.objects, "answer": target})
        shown.append(openings)

    pictures = {condition: [[_picture(condition, *one) for one in many] for many in shown] for condition in CONDITIONS}
    identity = hashlib.sha256(json.dumps(pictures["mask"]).encode()).hexdigest()[:12]
    demonstration = _demonstration(task, seed)
    for condition, file in CONDITIONS.items():
        write_page(
            out / file,
            "quiz.html",
            name=name,
            identity={"quiz": identity, "condition": condition},
            introduction=commentary.introduction,
            demonstration=demonstration,
            questions=zip(questions, pictures[condition]),
        )
    write_json(out / "key.json", {"quiz": identity, "name": name, "task": commentary.kind, "questions": questions})


def _collect(
    task: Task, policy: NetworkPolicy, episodes: int, seed: int
) -> tuple[dict[str, list[Any]], Any, list[Any]]:
    """Frames by the action taken, the first episode's target, and first frames of episodes with that target."""
    samples = {choice: Reservoir(ACTION_QUESTIONS, seed) for choice in task.commentary.choices}
    openings: dict[str | None, Reservoir] = defaultdict(lambda: Reservoir(TARGET_PICTURES, seed))

    def watch(moment: Moment) -> None:
        for env in (moment.episode >= 0).nonzero().flatten().tolist():
            choice = task.commentary.remark(env, moment.output, policy.network.grid).choice
            opening = openings[task.commentary.target_name(env)] if moment.time[env] == 0 else None
            for reservoir in filter(None, (samples.get(choice or ""), opening)):
                if reservoir.wants_next():
                    reservoir.keep((task.sight(env), Probe(policy.network, moment.obs, moment.state).rows([env])))

    play(task, policy, episodes, seed, watch)
    target = next(iter(openings))
    return {choice: reservoir.items for choice, reservoir in samples.items()}, target, openings[target].items


def _picture(condition: str, sight: Any, probe: Probe) -> list[str]:
    """The plain picture and, unless the condition is `none`, the policy's map over it."""
    pictures = [sight.backdrop]
    if condition != "none":
        found = maps_by(condition, probe).policy
        assert found is not None
        values = found[0].cpu().numpy()
        pictures.append(overlay(sight.backdrop, values / (values.max() or 1), sight.rows, probe.network.grid.shift))
    return [picture_uri(picture) for picture in pictures]


def _demonstration(task: Task, seed: int) -> str:
    """Random play, which shows the task and teaches nothing about the agent."""
    recorder = EpisodeRecorder(task, 1)
    with recorder:
        play(task, task.scripted_policy("random", seed + 1), 1, seed + 1, recorder)
    return data_uri(as_gif(recorder.episodes[0], task.step_seconds), "gif")
