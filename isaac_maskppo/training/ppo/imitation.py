"""The stages before PPO in a run with a teacher: the teacher practises, and then the network imitates it.

Imitation is DAgger: the network plays, the teacher says what it should have done, and it learns from its latest
episodes.
"""

from __future__ import annotations

import math
from typing import Mapping

import torch
from torch import Tensor, nn

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.task import Teachable
from isaac_maskppo.models.masked_branch import BranchOutput, MaskedBranch
from isaac_maskppo.sim.host import send
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ppo.agent import MaskPPOAgent
from isaac_maskppo.training.ppo.demonstrations import Episodes, Player, Teacher, opened_workers
from isaac_maskppo.training.ppo.lessons import PointingHead, ShapeLesson
from isaac_maskppo.training.ppo.settings import TeacherSettings
from isaac_maskppo.training.runs.run import Run
from isaac_maskppo.training.tensors import mean_figures, read_figures
from isaac_maskppo.utils.tree import Tree

CLOSE_ENOUGH = 0.1  # of a full action. Past it the loss is linear, so a choice of two grasps is not averaged
FAR_OFF = 0.3  # with `decisive`, a greater miss counts ever less, so that a doubt between two objects ends in one
VALUE_WEIGHT = 1.0
FAILURE_EMPHASIS = 2.5  # a failed episode is drawn this many times as often

BYTES_PER_KEPT_EPISODE = 640_000  # 13 pictures


class Imitation:
    """Trains the PPO agent's own network with its own optimiser, so that PPO can go on from the result."""

    def __init__(
        self, agent: MaskPPOAgent, teacher: Teacher, settings: TeacherSettings, pointing: PointingHead
    ) -> None:
        self._agent, self._teacher, self._settings, self._pointing = agent, teacher, settings, pointing
        self._network = agent.masked.agent
        self._pointing_optimiser = torch.optim.Adam(pointing.parameters(), settings.learning_rate)
        self._shape_lesson = None
        if self._network.shape_matching:
            self._shape_lesson = ShapeLesson(self._network, settings.batch_episodes)
        self._capacity = max(settings.replay_episodes, agent.num_actors)
        self._replay: Episodes | None = None  # not saved: it is large, and soon refills
        self._played = 0

    def learn(self, episodes: Episodes, progress: float) -> dict[str, float]:
        """Keeps these new episodes, learns from all that are kept, and returns metrics. `progress` is 0 to 1."""
        settings, agent = self._settings, self._agent
        replay = self._remember(episodes)
        # It rises while the replay fills, after a resume too, and falls to zero over the second half.
        rate = settings.learning_rate * min(len(replay.success) / self._capacity, 2 * (1 - progress))
        agent.update_lr(rate)
        agent.masked.set_step(agent.frame)
        updates = max(1, round(settings.replays * len(episodes.success) / settings.batch_episodes))
        emphasis = _emphasis(replay.success).cpu()  # a GPU's draws with replacement are not deterministic
        drawn = emphasis.multinomial(updates * settings.batch_episodes, True).view(updates, -1)
        noted = [self._learn(replay.rows(rows)) for rows in send(drawn, replay.success.device)]
        if self._network.windows:  # or nothing needs these pictures, whose targets are copied for every step
            agent.after_update(episodes.observations())
        figures = mean_figures(noted)
        if self._shape_lesson:
            kept = replay.camera, replay.target, replay.shapes, replay.target_shape
            figures.update(self._shape_lesson.learn(*kept, len(episodes.success), rate))
        metrics = read_figures(figures)
        agent.check_finite(metrics, "train.teacher.learning_rate")
        return {**metrics, "info/last_lr": rate}

    def _remember(self, episodes: Episodes) -> Episodes:
        """Overwrites the oldest, and returns all that is kept."""
        if self._replay is None:
            self._replay = Episodes(*(part.new_empty(self._capacity, *part.shape[1:]) for part in episodes))
        rows = (self._played + torch.arange(len(episodes.success), device=episodes.success.device)) % self._capacity
        for kept, part in zip(self._replay, episodes):
            kept[rows] = part
        self._played += len(rows)
        return self._replay.rows(slice(self._played))

    def _learn(self, batch: Episodes) -> dict[str, Tensor]:
        agent, half, steps = self._agent, len(batch.success) // 2, batch.moves.shape[1]
        flipped, batch.moves[:half] = self._teacher.mirrored({"camera": batch.camera[:half]}, batch.moves[:half])
        batch.camera[:half] = flipped["camera"]
        batch.cells[:half] = batch.cells[:half].flip(-1)
        seen = self._network.perceive(batch.observations(), steps=steps)
        output = self._network.decide(seen)
        # The output before its tanh learns the whole way to the grasp. asinh asks for less precision from afar.
        moves = batch.moves.flatten(0, 1).asinh()
        way = _through_noisy_mask(self._network.policy, output.policy)
        chance = _through_noisy_mask(self._network.value, output.value)
        misses = nn.functional.smooth_l1_loss(way.asinh(), moves, reduction="none", beta=CLOSE_ENOUGH).mean(1)
        imitation = ((misses / FAR_OFF).log1p() if self._settings.decisive else misses).mean()
        errors = (chance.view(-1, steps) - batch.success[:, None]).square().mean(1)
        value = (errors / _emphasis(batch.success)).mean()  # undone, so that the value stays a true chance
        agent.masked.note_update(output)
        noted = {"losses/imitation": imitation, "losses/c_loss": value, **agent.masked.update_metrics}
        loss = imitation + VALUE_WEIGHT * value + sum((agent.masked.get_aux_loss() or {}).values())
        if self._settings.pointing_weight:
            noted["losses/pointing"] = self._pointing(seen.maps, batch.cells.flatten(0, 1))
            loss = loss + self._settings.pointing_weight * noted["losses/pointing"]
        agent.optimizer.zero_grad()
        self._pointing_optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), agent.grad_norm)
        agent.optimizer.step()
        self._pointing_optimiser.step()
        return {name: figure.detach().float() for name, figure in noted.items()}


def _emphasis(success: Tensor) -> Tensor:
    return FAILURE_EMPHASIS + (1 - FAILURE_EMPHASIS) * success


def _through_noisy_mask(branch: nn.Module, result: BranchOutput) -> Tensor:
    """The output if each cell got through with its mask's chance, in the Gaussian approximation.

    Otherwise a faint mask over large features passes as much as a bright one, and says little of what is used.
    """
    if result.mask is None or not isinstance(branch, MaskedBranch):
        return result.output
    noise = (result.mask * (1 - result.mask) + 1e-6).sqrt() * torch.randn_like(result.mask)
    beside = branch.beside_features(result.mask, result.context)
    return branch.tail(branch.first_layer(result.features, result.mask + noise, beside))


def teacher_state_of(state: Mapping[str, object]) -> dict[str, object]:
    """What `TeacherStages.state` put in a checkpoint. A run that is resumed after imitation hands it on unchanged."""
    return {key: state[key] for key in ("teacher", "pointing") if key in state}


class TeacherStages:
    def __init__(self, cfg: TrainingSettings, agent: MaskPPOAgent, task: Teachable, steps: TrainingSteps) -> None:
        self._cfg, self._steps, section = cfg, steps, cfg.train["teacher"]
        self._settings, self._agent, self._task = TeacherSettings.of(section), agent, task
        if self._settings.workers and (task.backend != "mujoco" or cfg.capture_video or not cfg.headless):
            raise UserError("train.teacher.workers needs sim=mujoco, with no viewer and no video. Leave it out.")
        self._teacher: Teacher = class_named(section["_target_"])(task)
        with torch.random.fork_rng(devices=[]):
            self._pointing = PointingHead(agent.masked.agent.depth).to(agent.ppo_device)

    def state(self) -> Tree:
        teacher = self._teacher.state_dict(self._agent.frame < self._settings.practice_until_step)
        return {"teacher": teacher, "pointing": self._pointing.state_dict()}

    def restore(self, state: Tree) -> None:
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

        if agent.frame < min(settings.imitation_until_step, agent.max_frames):
            self._imitate(run)

    def _imitate(self, run: Run) -> None:
        agent, settings, network = self._agent, self._settings, self._agent.masked.agent
        first, end = settings.practice_until_step, min(settings.imitation_until_step, agent.max_frames)
        run.begin_stage("The network imitates the teacher", end)
        if settings.hurry:
            self._task.hurry()
        player = Player(network, self._task, self._steps, self._teacher)
        agent.masked.prepare(player.obs)
        imitation = Imitation(agent, self._teacher, settings, self._pointing)
        with opened_workers(network, self._teacher, self._cfg, agent.frame) as workers:
            while agent.frame < end:
                progress = (agent.frame - first) / (settings.imitation_until_step - first)
                noise = settings.noise * (1 - progress)
                episodes = workers.play(noise) if workers else player.play(noise, run.on_step)
                metrics = imitation.learn(episodes, progress)
                agent.frame += self._task.num_envs * self._task.max_episode_length
                if settings.sigma_after and agent.frame >= settings.imitation_until_step:
                    agent.masked.sigma.data.fill_(math.log(settings.sigma_after))
                run.update(agent.frame, metrics, episodes.success.tolist())
