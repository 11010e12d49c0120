"""`recipe=fast` for Atari: the paper's masks and mask loss, trained on synchronous batches with PPO's clipped loss."""

from __future__ import annotations

import math
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.settings import uses_bf16
from isaac_maskppo.training.a3c.fast_network import FastNetwork, FastNetworkSettings
from isaac_maskppo.training.a3c.games import Games, Share, opened_games
from isaac_maskppo.training.a3c.learner import DIVERGED, AtariLearner
from isaac_maskppo.training.a3c.update import ActorCriticSettings, advantages, mask_means, sampled
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.run import Run
from isaac_maskppo.training.tensors import read_figures
from isaac_maskppo.utils.machine import check_memory, resolve_device, usable_cores
from isaac_maskppo.utils.tree import Tree

FEWEST_GAMES_PER_WORKER = 4  # by default. With fewer, the messages cost what the worker saves
BYTES_PER_LEARNED_FRAME = 600_000


class FastSettings(ActorCriticSettings):
    network: FastNetworkSettings
    games: int = Field(ge=1, le=1024)
    rollout_length: int = Field(ge=2, le=1000)
    passes: int = Field(ge=1, le=100)
    minibatches: int = Field(ge=1)
    clip: float = Field(gt=0)


class Batch(NamedTuple):
    frames: Tensor  # (B, stack, 80, 80)
    actions: Tensor  # (B,), as are the rest
    log_chances: Tensor  # of those actions, when they were played
    advantages: Tensor  # standardised
    returns: Tensor


def clipped_loss(
    logits: Tensor, values: Tensor, batch: Batch, settings: FastSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns PPO's loss, and its terms."""
    log_policy = logits.log_softmax(-1)
    ratio = (log_policy.gather(1, batch.actions[:, None])[:, 0] - batch.log_chances).exp()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    actor = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
    critic = (values - batch.returns).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(-1).mean()
    loss = actor + settings.critic_coef * critic - settings.entropy_coef * entropy
    return loss, {"losses/a_loss": actor, "losses/c_loss": critic, "losses/entropy": entropy}


class FastLearner(AtariLearner):
    algorithm = "fast_a3c"

    def __init__(self, cfg: TrainingSettings, resumed: Checkpoint | None) -> None:
        self._settings = settings = FastSettings.of_section(cfg.train, "train")
        self._games = games = cfg.num_envs or settings.games
        self._workers = settings.workers or min(usable_cores(), math.ceil(games / FEWEST_GAMES_PER_WORKER))
        steps = games * settings.rollout_length
        if self._workers > games:
            raise UserError(f"train.workers={self._workers} is more than the {games} games that they share. Lower it.")
        if settings.minibatches > steps:
            raise UserError(
                f"train.minibatches={settings.minibatches} is more than a rollout's {steps} steps. Lower it."
            )
        if not cfg.task.get("stack"):
            raise UserError("The network of recipe=fast has no memory, so it needs several frames. Set task.stack=4.")
        super().__init__(cfg, settings.network, steps)
        self._device = resolve_device(cfg.rl_device, "rl_device")
        share = Share(cfg, 1, cfg.seed)
        with closing(share.task) as task:
            frames, actions = share.step(None).frames, spaces.flatdim(task.action_space)
        needed = steps * (2 * frames.nbytes + BYTES_PER_LEARNED_FRAME // settings.minibatches)
        check_memory(needed, self._device, "Lower train.games or train.rollout_length.")
        self._interface = {"observation_shape": list(frames.shape[1:]), "actions": actions}
        self._network = FastNetwork(settings.network, frames.shape[1:], actions).to(self._device)
        self._network.bf16 = uses_bf16(cfg.precision, self._device)
        self._optimiser = torch.optim.Adam(self._network.parameters(), settings.learning_rate, eps=1e-5, fused=True)
        if resumed:
            with resumed.expecting_fit():
                self._network.load_state_dict(resumed.state["model"])
                self._optimiser.load_state_dict(resumed.state["optimizer"])
        sizes = f"{counted(games, 'game')} on {counted(self._workers, 'worker')}"
        self.summary = f"{cfg.task['game']}, {sizes}, on {self._device} in {'bf16' if self._network.bf16 else 'fp32'}"

    def train(self, run: Run) -> None:
        run.start(self._state)
        with opened_games(self._cfg, self._games, self._workers, run.step) as games:
            self._frames = self._on_device(games.step(None).frames)
            self._life_rewards = np.zeros(self._games)
            while run.step < self._cfg.last_step:
                batch, lives, scores = self._play(games, run)
                if self._network.calibrated:
                    metrics = self._learn(batch, run.step)
                else:  # which changes the policy, so this first rollout is not learned from
                    self._network.calibrate({BARE: batch.frames[torch.randperm(len(batch.frames))]})
                    metrics = {}
                if scores:
                    metrics["game_score"] = float(np.mean(scores))
                run.update(run.step + len(batch.frames), metrics, lives)

    def _on_device(self, frames: np.ndarray) -> Tensor:
        """With the stack last in memory, as the network reads it."""
        return torch.from_numpy(frames).to(self._device, memory_format=torch.channels_last)

    @torch.no_grad()
    def _play(self, games: Games, run: Run) -> tuple[Batch, list[float], list[float]]:
        """Plays a rollout. Also returns the clipped reward of each life that ended, and the score of each game."""
        settings, rows, results, lives, scores = self._settings, [], [], [], []
        for _ in range(settings.rollout_length):
            output = self._network(self._frames)
            actions = sampled(output.policy.output)
            rows.append((self._frames, actions, output.policy.output, output.value.output[:, 0]))
            if run.on_step:
                run.on_step(games.own.task, Maps(output.policy.mask, output.value.mask), self._network.grid)
            step = games.step(actions.cpu().numpy())
            self._frames = self._on_device(step.frames)
            results.append((step.rewards.clip(-1, 1), step.dones))
            self._life_rewards += results[-1][0]
            lives += self._life_rewards[step.dones > 0].tolist()
            self._life_rewards[step.dones > 0] = 0
            scores += step.game_scores[~np.isnan(step.game_scores)].tolist()
        seen, *others = zip(*rows)
        actions, logits, values = map(torch.stack, others)
        rewards, dones = torch.tensor(np.array(results), dtype=torch.float32, device=self._device).unbind(1)
        following = self._network(self._frames).value.output.T
        advantage = advantages(rewards, dones, torch.cat([values, following]), settings.gamma, settings.tau)
        log_chances = logits.log_softmax(-1).gather(2, actions[..., None])[..., 0]
        standard = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        parts = actions, log_chances, standard, values + advantage
        return Batch(torch.cat(seen), *(part.flatten() for part in parts)), lives, scores

    def _learn(self, batch: Batch, step: int) -> dict[str, float]:
        """Makes the passes over one rollout, and returns the last minibatch's metrics."""
        network, settings, mask_loss = self._network, self._settings, self._mask_loss
        self._optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - step / self._cfg.last_step)
        for _ in range(settings.passes):
            for rows in torch.randperm(len(batch.frames), device=self._device).tensor_split(settings.minibatches):
                frames = batch.frames.movedim(1, -1).index_select(0, rows).movedim(-1, 1)  # which keeps their layout
                part = Batch(frames, *(one[rows] for one in batch[1:]))
                output = network(part.frames)
                loss, terms = clipped_loss(output.policy.output, output.value.output[:, 0], part, settings)
                if mask_loss.active_at(step):
                    result = mask_attention_loss(
                        network, output, mask_loss.threshold, mask_loss.reference, mask_loss.every
                    )
                    loss = loss + mask_loss.weight * result.loss
                    terms["losses/mask_attention"] = result.loss
                    terms.update({f"mask/{name}_selected": share for name, share in result.selected_share.items()})
                self._optimiser.zero_grad()
                loss.backward()
                if settings.grad_norm:
                    torch.nn.utils.clip_grad_norm_(network.parameters(), settings.grad_norm)
                self._optimiser.step()
        if not torch.stack([weight.sum() for weight in network.parameters()]).isfinite().all():
            raise UserError(DIVERGED)
        return read_figures({**terms, **mask_means(output)})

    def _state(self) -> Tree:
        return {"model": self._network.state_dict(), "optimizer": self._optimiser.state_dict(), **self._interface}
