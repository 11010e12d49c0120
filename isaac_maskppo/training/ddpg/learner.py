"""DDPG behind the `maskppo` command, with state-wise critics trained alongside if the configuration names them."""

from __future__ import annotations

import math
import statistics

import torch
from gymnasium import spaces
from pydantic import Field

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, named
from isaac_maskppo.contracts.task import Planning, Task
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.run import Run, Score
from isaac_maskppo.utils.tree import Tree
from isaac_maskppo.utils.validation import Settings

EPISODES_PER_ITERATION = 10  # between logs, and between the state-wise critics' looks at the replay
MOST_STEPS = 1_000_000  # the replay keeps them all
TRANSITION = ("state", "action", "reward", "next_state", "done")
DIVERGED = "Training diverged. The last checkpoint is intact; resume it with a lower train.critic_rate or actor_rate."


class DdpgSettings(Settings):
    hidden: int = Field(ge=1, le=4096)
    batch_size: int = Field(ge=1, le=65536)
    gamma: float = Field(gt=0, le=1)
    critic_rate: float = Field(gt=0)
    actor_rate: float = Field(gt=0)
    target_rate: float = Field(gt=0, le=1)
    decay_start_step: int = Field(ge=0)
    actor_start_step: int = Field(ge=0)
    noise: float = Field(ge=0)
    uniform_share: float = Field(ge=0, le=1)
    actor_smoothing: float = Field(ge=0)
    action_penalty: float = Field(ge=0)
    statewise: Tree


class DdpgLearner:
    algorithm = "ddpg"
    score = Score("return", "return", ".2f", window=100)
    summary = "one environment, on the CPU"

    def __init__(self, cfg: TrainingSettings, resumed: Checkpoint | None) -> None:
        if cfg.num_envs not in (None, 1) or cfg.capture_video or cfg.sigma is not None:
            raise UserError(
                "DDPG plays one environment, with no pictures. Leave out num_envs, capture_video and sigma."
            )
        task = build_task(cfg, 1)
        assert isinstance(task, Planning)
        self._cfg, self._task = cfg, task
        self._iteration = EPISODES_PER_ITERATION * task.max_episode_length
        cfg.fix_schedule(self._iteration)
        if cfg.last_step > MOST_STEPS:
            raise UserError(f"DDPG keeps every transition, so max_steps is limited to {MOST_STEPS:,}.")
        self._settings = settings = DdpgSettings.of_section(cfg.train, "train")
        self._agent = agent = DdpgAgent(
            spaces.flatdim(task.observation_space), spaces.flatdim(task.action_space), settings.hidden
        )
        self._optimisers = {
            name: torch.optim.Adam(getattr(agent, name).parameters(), fused=True) for name in ("actor", "critic")
        }
        self._step = resumed.step if resumed else 0
        rows = max(self._step, cfg.last_step) + self._iteration
        widths = {"state": [agent.state_size], "action": [agent.action_size], "next_state": [agent.state_size]}
        self._replay = {name: torch.zeros(rows, *widths.get(name, [])) for name in (*TRANSITION, *task.info_fields)}
        if resumed:
            with resumed.expecting_fit():
                self._restore(resumed.state)
        self._statewise = None
        if settings.statewise["enabled"]:
            saved = resumed and resumed.state["statewise"]
            self._statewise = class_named(settings.statewise["_target_"])(
                settings.statewise, agent, task, cfg.seed, saved
            )

    @staticmethod
    def score_for(task_kind: type) -> Score:
        return DdpgLearner.score

    def evaluation_task(self, episodes: int) -> Task:
        return build_task(self._cfg, min(episodes, 1000))

    def train(self, run: Run) -> None:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # more only get in one another's way
        try:
            run.start(self._state)
            while self._step < self._cfg.last_step:
                self._iterate(run)
        finally:
            torch.set_num_threads(threads)

    def _iterate(self, run: Run) -> None:
        task, settings, statewise = self._task, self._settings, self._statewise
        task.use_episodes(self._cfg.seed, first=self._step // task.max_episode_length)
        state, returns, losses = named(task.reset()["obs"])[BARE], [], []
        learning = self._step > 0
        if statewise and learning:
            statewise.observe(self._stored())
        for _ in range(self._iteration):
            action = self._explore(state)
            if not action.isfinite().all():
                raise UserError(DIVERGED)
            result, reward, done, info = task.step(action)
            following = named(result["obs"])[BARE]
            row = {**dict(zip(TRANSITION, (state, action, reward, following, done))), **info}
            for name, column in self._replay.items():
                column[self._step] = row[name][0]
            state, self._step = following, self._step + 1
            returns += info["return"][done.bool()].tolist()
            if learning:
                left = (self._cfg.last_step - self._step) / max(1, self._cfg.last_step - settings.decay_start_step)
                fade = min(1.0, max(0.0, left))
                losses.append(self._learn(fade))
                if statewise:
                    statewise.update(self._step, settings.gamma, fade * settings.critic_rate, settings.target_rate)
        metrics = {"losses/c_loss": statistics.fmean(losses)} if learning else {}
        if statewise and learning:
            metrics.update(statewise.metrics())
        weights_are_finite = all(weight.isfinite().all() for weight in self._agent.parameters())
        if not (weights_are_finite and all(map(math.isfinite, metrics.values()))):
            raise UserError(DIVERGED)
        run.update(self._step, metrics, returns)

    def _explore(self, state: torch.Tensor) -> torch.Tensor:
        """Chooses a noisy or a uniform action. With noise alone, critics would know nothing of the alternatives."""
        if torch.rand(()) < self._settings.uniform_share:
            return 2 * torch.rand(1, self._agent.action_size) - 1
        action = self._agent.act(state).action
        return (action + self._settings.noise * torch.randn_like(action)).clamp(-1, 1)

    def _learn(self, fade: float) -> float:
        agent, settings = self._agent, self._settings
        rows = torch.randint(self._step, (settings.batch_size,))
        state, action, reward, next_state, done = (self._replay[name][rows] for name in TRANSITION)
        target = reward + settings.gamma * (1 - done) * agent.next_value(next_state)
        critic_loss = (agent.q(state, action) - target).square().mean()
        self._descend("critic", critic_loss, fade * settings.critic_rate)
        if self._step >= settings.actor_start_step:
            chosen = agent.actor(state)
            nearby = (chosen + settings.actor_smoothing * torch.randn_like(chosen)).clamp(-1, 1)
            actor_loss = settings.action_penalty * chosen.square().mean() - agent.q(state, nearby).mean()
            self._descend("actor", actor_loss, settings.actor_rate)
        for target_network, network in ((agent.target_actor, agent.actor), (agent.target_critic, agent.critic)):
            for old, new in zip(target_network.parameters(), network.parameters()):
                old.lerp_(new.detach(), settings.target_rate)
        return critic_loss.item()

    def _descend(self, name: str, loss: torch.Tensor, rate: float) -> None:
        optimiser = self._optimisers[name]
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward(inputs=optimiser.param_groups[0]["params"])
        optimiser.step()

    def _stored(self) -> Tree:
        columns = {name: column[: self._step] for name, column in self._replay.items()}
        info = {name: columns.pop(name) for name in self._task.info_fields}
        return {**columns, "info": info}

    def _state(self) -> Tree:
        return {
            "model": self._agent.state_dict(),
            "optimizer": {name: optimiser.state_dict() for name, optimiser in self._optimisers.items()},
            "replay": {name: column[: self._step].clone() for name, column in self._replay.items()},
            "random_state": torch.get_rng_state(),
            "statewise": self._statewise and self._statewise.state_dict(),
            "observation_shape": [self._agent.state_size],
            "actions": self._agent.action_size,
        }

    def _restore(self, state: Tree) -> None:
        self._agent.load_state_dict(state["model"])
        for name, optimiser in self._optimisers.items():
            optimiser.load_state_dict(state["optimizer"][name])
        for name, column in self._replay.items():
            column[: self._step] = state["replay"][name]
        torch.set_rng_state(state["random_state"])
