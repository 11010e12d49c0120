"""rl-games' PPO, with a training loop that can be stopped and resumed exactly."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Callable, Mapping, Sequence

import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Observation, each, named, replaced
from isaac_maskppo.models.sealed import SealedNetwork
from isaac_maskppo.training.ppo.observer import PlainLogging, TrainingObserver
from isaac_maskppo.training.ppo.rollout import Rollout
from isaac_maskppo.training.ppo.settings import ReadTrackingConfig, checked_config
from isaac_maskppo.training.ppo.soap import Soap
from isaac_maskppo.training.ppo.true_critic import TrueCritic
from isaac_maskppo.training.ppo.update import Update
from isaac_maskppo.training.runs.checkpoint import read_tensors
from isaac_maskppo.training.runs.ranks import Ranks
from isaac_maskppo.training.tensors import mean_figures, read_figures
from isaac_maskppo.utils.files import write_atomically
from isaac_maskppo.utils.tree import Tree

FINAL_RATE = 1e-6  # where rl-games' linear schedule ends


class MaskPPOAgent(A2CAgent):
    last_lr: float
    rollout_seconds: float | None = None  # of the one that calibrated a new network
    ranks = Ranks()
    true_critic: TrueCritic | None = None
    dense_reward: Callable[[Tensor], Tensor] | None = None  # the task's, with `train.dense_baseline`

    def __init__(self, base_name: str, params: Tree) -> None:
        params["config"] = ReadTrackingConfig(checked_config(params["config"]))
        super().__init__(base_name, params)
        self.masked = self.model.a2c_network
        if self.config["optimiser"] == "soap":
            self.optimizer = Soap(self.model.parameters(), self.last_lr, self.weight_decay)
        self.last_mean_rewards = -math.inf
        self.max_frames: int = int(self.max_frames)  # a numpy scalar would reach the checkpoint through the rate
        self._random_states: dict[str, Tensor] = {}
        self._fixed: Sequence[str] = getattr(getattr(self.vec_env, "env", None), "fixed_observations", ())
        on_gpu, wish = torch.device(self.ppo_device).type == "cuda", self.config["compile"]
        self.rollout, self.update = Rollout(self), Update(self, on_gpu if wish == "auto" else wish)

    def begin(self) -> None:
        """Resets the environments, and makes the network ready to learn."""
        self.init_tensors()
        self.obs = self.env_reset()
        self._check_observations()
        if not self.masked.agent.calibrated:
            self._calibrate()
        self.masked.prepare(self._by_name(self.obs["obs"]))
        self.ranks.copy_from_first(self.model.state_dict().values())  # BatchNorm's statistics too
        if self.ranks.own:
            torch.manual_seed(self.ranks.seed(torch.initial_seed(), self.frame))
        else:
            self.resume_randomness()

    def train(self) -> tuple[float, int]:
        observer = self.algo_observer if isinstance(self.algo_observer, TrainingObserver) else PlainLogging()
        self.begin()
        observer.before_training(self)
        while not (0 <= self.max_frames <= self.frame or 0 <= self.max_epochs <= self.epoch_num):
            self.update_epoch()
            self._follow_schedules()
            metrics = self._learn_from_one_rollout()
            self.frame += self.batch_size * self.ranks.total
            observer.after_epoch(self, metrics)
        self.writer.close()
        return self.last_mean_rewards, self.epoch_num

    def resume_randomness(self) -> None:
        states, self._random_states = self._random_states, {}
        if "random_state" in states:
            torch.set_rng_state(states["random_state"])
        if "cuda_random_state" in states and torch.device(self.ppo_device).type == "cuda":
            torch.cuda.set_rng_state(states["cuda_random_state"], self.ppo_device)

    def check_finite(self, metrics: Mapping[str, float], rate_key: str) -> None:
        weights_are_finite = torch.stack([weight.isfinite().all() for weight in self.model.parameters()]).all()
        if not (weights_are_finite and all(map(math.isfinite, metrics.values()))):
            raise UserError(
                f"Training diverged at step {self.frame:,}: the loss is no longer finite. The last checkpoint is "
                f"intact; resume it with a lower {rate_key}."
            )

    def init_tensors(self) -> None:
        """Pictures lie environment by environment, as an update reads them, so that it needs no second copy."""
        super().init_tensors()

        def by_environment(stored: Tensor) -> Tensor:
            return stored.view(self.num_actors, self.horizon_length, *stored.shape[2:]).transpose(0, 1)

        self.experience_buffer.tensor_dict["obses"] = each(by_environment, self.experience_buffer.tensor_dict["obses"])

    def play_steps_rnn(self) -> Tree:
        return self.rollout.play(self.true_critic)

    def queue_epoch(self) -> None:
        """One rollout and its updates. With a rate that is not adaptive, the host never waits for the device here."""
        self.vec_env.set_train_info(self.frame, self)
        self.set_eval()
        batch = self.play_steps_rnn()
        if self.true_critic and self.frame < self.true_critic.settings.alone_until_step:
            return
        self.set_train()
        obs = self._preproc_obs(batch["obses"])
        self.prepare_dataset({**batch, "obses": obs})
        advantages = batch["advantages"]  # rl-games would take them from the pixel critic, whichever judged
        if self.normalize_advantage:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.dataset.values_dict["advantages"] = advantages
        self.algo_observer.after_steps()
        count = len(self.dataset)
        for _ in range(self.mini_epochs_num):
            for number in range(count):
                self.calc_gradients(self.dataset[number])
                self.dataset.update_mu_sigma(self.train_result.means, self.train_result.spreads)
                if self.schedule_type == "legacy":
                    self._adapt_rate(1)
            if self.schedule_type == "standard":
                self._adapt_rate(count)
        self.dataset.update_values_dict(None)
        self.after_update(self._by_name(obs))

    def after_update(self, obs: Mapping[str, Tensor]) -> None:
        """A seal's reference moves only between rollouts, so that an update sees the policy that acted."""
        if isinstance(self.masked.agent, SealedNetwork):
            self.masked.agent.follow(obs)
            self.ranks.copy_from_first([self.masked.agent.seal.reference])

    def calc_gradients(self, input_dict: Mapping[str, Tensor]) -> None:
        self.train_result = self.update.step(input_dict, self.ranks)
        self.masked.statistics.append(self.train_result.figures)

    def env_step(self, actions: Tensor) -> tuple[dict[str, Observation], Tensor, Tensor, Mapping[str, Tensor]]:
        if isinstance(self.algo_observer, TrainingObserver) and self.masked.scheduled:
            self.algo_observer.before_env_step(self, actions)
        return super().env_step(actions)

    def get_full_state_weights(self) -> Tree:
        state = super().get_full_state_weights()
        # Plain numbers only, so that the file loads with weights_only=True.
        state.update(last_mean_rewards=float(self.last_mean_rewards), last_lr=float(self.last_lr))
        if torch.device(self.ppo_device).type == "cuda":
            state["cuda_random_state"] = torch.cuda.get_rng_state(self.ppo_device)
        if self.true_critic:
            state["true_critic"] = self.true_critic.state_dict()
        return {**state, "random_state": torch.get_rng_state()}

    def set_full_state_weights(self, weights: Tree, set_epoch: bool = True) -> None:
        stored_adam = "betas" in weights["optimizer"]["param_groups"][0]
        if stored_adam == isinstance(self.optimizer, Soap):  # one optimiser's state is of no use to the other
            weights = {**weights, "optimizer": self.optimizer.state_dict()}
        super().set_full_state_weights(weights, set_epoch)
        if not isinstance(self.last_mean_rewards, (int, float)):  # a file of rl-games' own PPO has it in numpy's form
            self.last_mean_rewards = -math.inf
        self._random_states = {key: weights[key] for key in ("random_state", "cuda_random_state") if key in weights}
        for weight, moments in self.optimizer.state.items():  # fused Adam wants them laid out as their weight is
            moments.update({key: torch.empty_like(weight).copy_(one) for key, one in moments.items() if "exp_" in key})
        if self.true_critic and "true_critic" in weights:
            self.true_critic.load_state_dict(weights["true_critic"])
        if self.is_adaptive_lr:
            self.last_lr = weights.get("last_lr", self.last_lr)

    def save(self, fn: str) -> None:
        write_atomically(f"{fn}.pth", lambda file: torch.save(self.get_full_state_weights(), file))

    def restore(self, fn: str | Path | Tree, set_epoch: bool = True) -> None:
        """`fn` is a path, or the state itself. Unlike rl-games' loader, this runs no code from a file."""
        self.set_full_state_weights(fn if isinstance(fn, dict) else read_tensors(fn), set_epoch)

    def _preproc_obs(self, obs_batch: Observation) -> Observation:
        """The network scales uint8 itself. A picture that never changes is one row, expanded, so it is encoded once."""
        parts = named(obs_batch)
        return replaced(obs_batch, {key: parts[key][:1].expand_as(parts[key]) for key in self._fixed})

    def _by_name(self, obs: Tensor | Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return obs if isinstance(obs, Mapping) else {self.masked.settings.camera_key: obs}

    def _check_observations(self) -> None:
        """rl-games stores observations in the declared type, and would silently rescale or truncate any other."""
        given, stored = self.obs["obs"], self.experience_buffer.tensor_dict["obses"]
        for key in given if isinstance(given, Mapping) else [...]:
            if (given[key].dtype == torch.uint8) != (stored[key].dtype == torch.uint8):
                raise UserError(
                    f"The environment returns {given[key].dtype} images but declares {stored[key].dtype}. "
                    "Make its observation_space match."
                )

    def _calibrate(self) -> None:
        """Sets BatchNorm's statistics once, from a rollout of the untrained policy."""
        start = time.monotonic()
        obs = self._by_name(self.play_steps_rnn()["obses"])
        self.rollout_seconds = time.monotonic() - start
        self.masked.agent.calibrate(obs)
        self.rollout.count_episodes()

    def _follow_schedules(self) -> None:
        self.masked.set_step(self.frame)
        if self.config["discount_ramp"]:
            self.gamma = self.config["discount_ramp"].gamma_at(self.frame, self.config["gamma"])
        if self.linear_lr:
            done = max(self.frame / self.max_frames, (self.epoch_num - 1) / self.max_epochs, 0.0)  # unset limits are -1
            self.last_lr = FINAL_RATE + (self.config["learning_rate"] - FINAL_RATE) * (1 - done)
        self.update_lr(self.last_lr)

    def _adapt_rate(self, minibatches: int) -> None:
        if self.is_adaptive_lr:
            kl = torch.stack([figures["info/kl"] for figures in self.masked.statistics[-minibatches:]]).mean()
            kl = self.ranks.average_(kl)  # or the ranks' rates would part
            self.last_lr, _ = self.scheduler.update(self.last_lr, self.entropy_coef, self.epoch_num, 0, kl.item())
            self.update_lr(self.last_lr)

    def _learn_from_one_rollout(self) -> dict[str, float]:
        self.queue_epoch()
        if self.normalize_value:
            self.ranks.copy_from_first(self.value_mean_std.buffers())
        metrics = read_figures({**mean_figures(self.masked.statistics), **self.rollout.figures})
        self.rollout.count_episodes()
        self.check_finite(metrics, "train.params.config.learning_rate")
        if self.game_rewards.current_size:
            metrics["rewards/step"] = float(self.game_rewards.get_mean().item())
        return {**metrics, "info/last_lr": self.last_lr, "info/gamma": self.gamma, "info/epochs": self.epoch_num}
