"""One A3C worker: it copies the shared weights, plays a rollout in its games, and applies its gradient to them."""

from __future__ import annotations

import math
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory
from isaac_maskppo.contracts.task import Sight, Watchable
from isaac_maskppo.models.actor_critic import NetworkOutput
from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.settings import MaskLossSettings, uses_bf16
from isaac_maskppo.training.a3c.network import AtariNetwork
from isaac_maskppo.training.a3c.update import A3cSettings, SharedState, a3c_loss, mask_means, sampled
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.tensors import flattened, mean_figures, read_figures
from isaac_maskppo.utils.machine import resolve_device, subnormals_flushed


class VideoFrame(NamedTuple):
    """One step of the first game, for `capture_video`. It stands in for the task, which the parent does not have."""

    picture: Sight
    masks: list[np.ndarray | None]
    step_seconds: float
    on_ending: None = None

    def sight(self, env: int) -> Sight:
        return self.picture


class WorkerReport(NamedTuple):
    steps: int
    metrics: dict[str, float]
    life_rewards: list[float]  # clipped
    game_scores: list[float]
    video_frames: list[VideoFrame]


class Worker:
    def __init__(self, number: int, cfg: TrainingSettings, settings: A3cSettings, shared: SharedState) -> None:
        seed = int(np.random.SeedSequence([cfg.seed, number, int(shared.step)]).generate_state(1)[0])
        torch.manual_seed(seed)
        self._settings, self._shared, self._adam = settings, shared, shared.optimiser(settings)
        self._mask_loss = MaskLossSettings.parse(cfg.mask_loss)
        self._task = task = build_task(cfg.model_copy(update={"seed": seed}), settings.games_per_worker)
        self._device = resolve_device(cfg.rl_device, "rl_device")
        shape, actions = task.observation_space.shape or (), spaces.flatdim(task.action_space)
        self._network = AtariNetwork(settings.network, shape, actions)
        self._network.to(self._device).bf16 = uses_bf16(cfg.precision, self._device)
        self._films = cfg.capture_video and number == 0
        self._steps = TrainingSteps.of(task, cfg, seed)
        self._obs = self._steps.reset()["obs"]
        self._done = torch.ones(task.num_envs, device=self._device)
        self._life_reward = np.zeros(task.num_envs)
        self._state: Memory | None = None

    def learn(self) -> WorkerReport:
        network, settings, mask_loss = self._network, self._settings, self._mask_loss
        report = WorkerReport(settings.rollout_length * self._task.num_envs, {}, [], [], [])
        self._shared.copy_to(network)
        rows, outputs = [], []
        # The rollout's own graph is differentiated, so there is no second pass. Autocast converts the weights once.
        with torch.autocast(self._device.type, torch.bfloat16, enabled=network.bf16):
            for _ in range(settings.rollout_length):
                outputs.append(network(self._obs, self._state, starts=self._done))
                self._state = outputs[-1].state
                rows.append(self._act(outputs[-1], report))
            with torch.no_grad():
                after = network(self._obs, self._state, starts=self._done)
        self._state = outputs[-1].state[0].detach(), outputs[-1].state[1].detach()

        actions, rewards, dones = map(torch.stack, zip(*rows))
        logits = torch.stack([output.policy.output for output in outputs])
        values = torch.stack([output.value.output[:, 0] for output in (*outputs, after)])
        loss, terms = a3c_loss(logits, values, actions, rewards, dones, settings)
        if mask_loss.active_at(int(self._shared.step)):
            chosen = outputs[:: mask_loss.every]
            results = [mask_attention_loss(network, out, mask_loss.threshold, mask_loss.reference) for out in chosen]
            terms["losses/mask_attention"] = torch.stack([result.loss for result in results]).mean()
            loss = loss + len(outputs) * mask_loss.weight * terms["losses/mask_attention"]
            selected = mean_figures([result.selected_share for result in results])
            terms.update({f"mask/{name}_selected": share for name, share in selected.items()})
        self._apply(flattened(torch.autograd.grad(loss, list(network.parameters()))).cpu())
        report.metrics.update(read_figures({**terms, **mask_means(after)}))
        return report

    def _act(self, output: NetworkOutput, report: WorkerReport) -> tuple[torch.Tensor, ...]:
        actions = sampled(output.policy.output.detach())
        if self._films and isinstance(self._task, Watchable):
            both = output.policy.mask, output.value.mask
            masks = [None if mask is None else mask[:1].detach().cpu().numpy() for mask in both]
            report.video_frames.append(VideoFrame(self._task.sight(0), masks, self._task.step_seconds))
        result, reward, self._done, info = self._steps.step(actions)
        self._obs = result["obs"]
        self._life_reward += reward.cpu().numpy().clip(-1, 1)
        for env in self._done.nonzero().flatten().tolist():
            report.life_rewards.append(float(self._life_reward[env]))
            self._life_reward[env] = 0
        report.game_scores.extend(score for score in info["game_score"].tolist() if not math.isnan(score))
        return actions, reward, self._done

    def _apply(self, gradient: torch.Tensor) -> None:
        norm = float(gradient.norm())
        if not math.isfinite(norm):
            raise UserError("training diverged, and the loss is no longer finite. Lower train.learning_rate")
        self._shared.weights.grad = gradient * min(1.0, (self._settings.grad_norm or math.inf) / (norm + 1e-12))
        self._adam.step()


def work(learner: Connection, number: int, cfg: TrainingSettings, settings: A3cSettings, shared: SharedState) -> None:
    """Sends the learner a `WorkerReport` for each update."""
    worker = Worker(number, cfg, settings, shared)
    with subnormals_flushed():
        while True:
            learner.send(worker.learn())
