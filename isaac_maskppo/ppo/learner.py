"""Mask PPO behind the `maskppo` command: trains through rl-games' Runner, into a `Run`."""

from __future__ import annotations

import contextlib
import copy
import io
import statistics
import tempfile
from typing import Any, Callable, Mapping

import torch
from rl_games.torch_runner import Runner
from torch import Tensor

from isaac_maskppo.config.building import build_task
from isaac_maskppo.config.settings import fix_schedule
from isaac_maskppo.core.policy import PolicyOutput
from isaac_maskppo.errors import UserError
from isaac_maskppo.machine import check_memory, resolve_device
from isaac_maskppo.ppo.agent import MaskPPOAgent
from isaac_maskppo.ppo.observer import TrainingObserver, fair_scores
from isaac_maskppo.ppo.pieces import piece_size
from isaac_maskppo.ppo.registration import register
from isaac_maskppo.ppo.settings import TeacherSettings, TrainSettings, TrueCriticSettings, checked_config
from isaac_maskppo.ppo.true_critic import TrueCritic
from isaac_maskppo.ppo.tuition import BYTES_PER_KEPT_EPISODE, Tuition
from isaac_maskppo.runs.checkpoint import Checkpoint
from isaac_maskppo.runs.ranks import Follower, Ranks
from isaac_maskppo.runs.run import Run, Score
from isaac_maskppo.runs.settings import MaskLossSettings

BYTES_PER_ENV = 800_000  # the latest frames and recurrent states
BYTES_PER_ROLLOUT_STEP = 110_000  # two pictures, and a share of the stored recurrent states
BYTES_PER_PIECE_STEP = 3_000_000  # activations and their gradients


class PpoLearner(TrainingObserver):
    algorithm = "ppo"
    score = Score("success_rate", "success", ".1%", window=512)

    def __init__(self, cfg: dict[str, Any], resumed: Checkpoint | None) -> None:
        self._cfg, self._resumed, self._ranks = cfg, resumed, Ranks.from_environment()
        device = resolve_device(cfg["rl_device"], "rl_device")
        sizes = TrainSettings.of(cfg["train"])
        if sizes.retry_failures and not sizes.hurry:
            raise UserError("train.retry_failures replays the layouts that train.hurry keeps. Set both, or neither.")
        cfg["num_envs"] = (
            cfg["num_envs"]
            or cfg["task"]["env"]["numEnvs"]
            or sizes.num_envs["cuda" if device.type == "cuda" else "cpu"]
        )
        given = cfg["train"]["params"]["config"]
        sized = checked_config({**given, "num_actors": cfg["num_envs"], "discount_ramp": None}, sizes.minibatches)
        batch, minibatch = cfg["num_envs"] * sized["horizon_length"], sized["minibatch_size"]
        fix_schedule(cfg, batch * self._ranks.total)
        critic = TrueCriticSettings.parse(cfg["train"]["true_critic"], "train.true_critic")  # its shares are steps now
        piece = min(minibatch, max(piece_size(device.type), sized["seq_length"]))
        needed = cfg["num_envs"] * BYTES_PER_ENV + batch * BYTES_PER_ROLLOUT_STEP + piece * BYTES_PER_PIECE_STEP
        advice, teacher = "Lower num_envs or train.params.config.horizon_length.", cfg["train"].get("teacher")
        if teacher and resumed and resumed.step >= TeacherSettings.of(teacher).imitation_until_step:
            teacher = None  # its work is done
        if teacher and resumed and "teacher" not in resumed.state:
            raise UserError(f"{resumed.path} holds no teacher to learn from. Leave out checkpoint, or recipe=best.")
        if teacher:
            if self._ranks.total > 1:
                raise UserError("A run with a teacher has one rank. Leave out multi_gpu, or use another recipe.")
            needed += TeacherSettings.of(teacher).replay_episodes * BYTES_PER_KEPT_EPISODE
            advice = "Lower num_envs or train.teacher.replay_episodes."
        sharing = self._ranks.neighbours if device.type == "cpu" else 1
        check_memory(needed * sharing, device, advice)
        MaskLossSettings.parse(cfg["mask_loss"], "mask_loss")
        self._task = build_task({**cfg, "seed": self._ranks.seed(cfg["seed"])}, cfg["num_envs"])
        self._scratch = tempfile.TemporaryDirectory()  # for the folders that rl-games insists on making
        self.agent = self._create_agent(device, minibatch, critic)
        self._tuition = Tuition(teacher, self.agent, self._task) if teacher else None
        if self._tuition and resumed:
            with resumed.expecting_fit():
                self._tuition.restore(resumed.state)
        self._scores: list[Tensor] = []
        self._on_step: Callable[..., None] | None = None
        self._sizes = sizes
        precision = "bf16" if self.agent.masked.wants_bf16(device) else "fp32"
        self.summary = f"{cfg['num_envs']} environments on {self._task.backend}, learning on {device} in {precision}"
        if self._ranks.total > 1:
            self.summary = f"{self._ranks.total} ranks, each with {self.summary}"

    def train(self, run: Run | Follower) -> None:
        self._run, self._on_step = run, run.on_step
        with self._scratch:
            if self._tuition:
                assert isinstance(run, Run)
                run.start(self._state)
                self._tuition.give(run)  # unhurried: to a teacher, a turned layout is nothing new
            if self._sizes.hurry:
                self._task.hurry(self._sizes.retry_failures)
            self.agent.train()

    def evaluation_task(self, episodes: int) -> Any:
        self._task.stop_randomising()
        return self._task  # Isaac Gym allows one simulation in a process

    def before_training(self, agent: MaskPPOAgent) -> None:
        self._scores.clear()  # of the rollout that calibrated BatchNorm
        if not self._tuition:
            self._run.start(self._state)
        elif isinstance(self._run, Run) and agent.frame < agent.max_frames:
            self._run.begin_stage("PPO takes over", agent.max_frames)

    def before_env_step(self, agent: MaskPPOAgent, actions: Tensor) -> None:
        if self._on_step:
            self._on_step(self._task, PolicyOutput(actions, None, *agent.masked.masks), agent.masked.agent.grid.shift)

    def process_infos(self, infos: Mapping[str, Tensor], done_indices: Tensor) -> None:
        if "success" in infos:
            self._scores.append(fair_scores(infos, done_indices.flatten()))

    def after_epoch(self, agent: MaskPPOAgent, metrics: dict[str, float]) -> None:
        scores, self._scores = torch.cat(self._scores).tolist() if self._scores else [], []
        reports, scored, signals = zip(*self._ranks.gather((metrics, scores, self._run.signal)))
        if any(signals):
            self._run.stop_after_update(next(filter(None, signals)))
        means = {key: statistics.fmean(report[key] for report in reports) for key in metrics}
        means["info/dense_weight"] = self._task.dense_weight
        self._run.update(agent.frame, means, [score for scores in scored for score in scores])

    def _state(self) -> dict[str, Any]:
        shapes = {name: list(space.shape) for name, space in self._task.observation_space.spaces.items()}
        interface = {"observation_shapes": shapes, "actions": self._task.num_actions}
        return {**self.agent.get_full_state_weights(), **interface, **(self._tuition.state() if self._tuition else {})}

    def _create_agent(self, device: torch.device, minibatch: int, critic: TrueCriticSettings) -> MaskPPOAgent:
        cfg = self._cfg
        params = copy.deepcopy(cfg["train"]["params"])
        params.update(seed=self._ranks.seed(cfg["seed"]), torch_threads=torch.get_num_threads())
        params["network"].update(mask_loss=cfg["mask_loss"], precision=cfg["precision"])
        params["config"].update(
            name="maskppo",
            env_name="maskppo",
            env_config={"vec_task": self._task},
            num_actors=cfg["num_envs"],
            minibatch_size=minibatch,
            max_frames=cfg["max_steps"],
            device=str(device),
            compile=cfg["compile"],
            train_dir=self._scratch.name,
        )
        runner = Runner(self)
        register(runner)
        torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")
        torch.backends.cudnn.benchmark = not cfg["torch_deterministic"]  # the Runner has just turned it on
        with contextlib.redirect_stdout(io.StringIO()):  # rl-games prints its settings
            runner.load_config(params)
            agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
        agent.ranks = self._ranks
        if critic.enabled:
            agent.true_critic = TrueCritic(self._task.true_value(), critic, device)
        if self._resumed:
            with self._resumed.expecting_fit():
                agent.restore(self._resumed.state)
        if cfg["sigma"] is not None:
            agent.masked.sigma.data.fill_(cfg["sigma"])
        return agent
