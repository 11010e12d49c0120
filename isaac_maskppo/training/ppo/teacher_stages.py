"""The stages before PPO in a run with a teacher: the teacher practises, and then the network imitates it."""

from __future__ import annotations

import math
from typing import Any, Mapping

import torch

from isaac_maskppo.contracts.task import Teachable
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.ppo.agent import MaskPPOAgent
from isaac_maskppo.training.ppo.imitation import Imitation, Teacher
from isaac_maskppo.training.ppo.pointing import PointingHead
from isaac_maskppo.training.ppo.settings import TeacherSettings
from isaac_maskppo.training.runs.run import Run

BYTES_PER_KEPT_EPISODE = 640_000  # 13 pictures


def teacher_state_of(state: Mapping[str, object]) -> dict[str, object]:
    """What `TeacherStages.state` put in a checkpoint. A run that is resumed after imitation hands it on unchanged."""
    return {key: state[key] for key in ("teacher", "pointing") if key in state}


class TeacherStages:
    def __init__(self, section: Mapping[str, Any], agent: MaskPPOAgent, task: Teachable, steps: TrainingSteps) -> None:
        self._steps = steps
        self._settings, self._agent, self._task = TeacherSettings.of(section), agent, task
        self._teacher: Teacher = class_named(section["_target_"])(task)
        with torch.random.fork_rng(devices=[]):
            self._pointing = PointingHead(agent.masked.agent.depth).to(agent.ppo_device)

    def state(self) -> dict[str, Any]:
        teacher = self._teacher.state_dict(self._agent.frame < self._settings.practice_until_step)
        return {"teacher": teacher, "pointing": self._pointing.state_dict()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._teacher.load_state_dict(state["teacher"])
        if "pointing" in state:
            self._pointing.load_state_dict(state["pointing"])

    def train(self, run: Run) -> None:
        agent, settings = self._agent, self._settings
        agent.resume_randomness()
        first, end = settings.practice_until_step, min(settings.practice_until_step, agent.max_frames)
        if agent.frame < end:
            run.begin_stage("The teacher practises", end)
        while agent.frame < end:
            steps, metrics = self._teacher.practise(agent.frame / first)
            agent.frame += steps
            run.update(agent.frame, metrics, [], f"teacher's success {metrics['teacher/success_rate']:.0%}")

        end = min(settings.imitation_until_step, agent.max_frames)
        if agent.frame < end:
            run.begin_stage("The network imitates the teacher", end)
            imitation = Imitation(agent, self._task, self._steps, self._teacher, settings, self._pointing)
        while agent.frame < end:
            progress = (agent.frame - first) / (settings.imitation_until_step - first)
            metrics, scores = imitation.round(progress, run.on_step)
            agent.frame += self._task.num_envs * self._task.max_episode_length
            if settings.sigma_after and agent.frame >= settings.imitation_until_step:
                agent.masked.sigma.data.fill_(math.log(settings.sigma_after))
            run.update(agent.frame, metrics, scores)
