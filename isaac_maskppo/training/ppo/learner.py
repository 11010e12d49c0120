"""Mask PPO behind the `maskppo` command: trains through rl-games' Runner, into a `Run`."""

from __future__ import annotations

import contextlib
import copy
import io
import statistics
import tempfile
from typing import Collection, Mapping

import torch
from gymnasium import spaces
from rl_games.torch_runner import Runner
from torch import Tensor

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import UserError, counted, warn
from isaac_maskppo.contracts.observation import spaces_by_name
from isaac_maskppo.contracts.task import Task, Teachable
from isaac_maskppo.explain.evaluation import budget_of, is_scored_by_success
from isaac_maskppo.models.inputs import assign_inputs, check_actions, interface_of
from isaac_maskppo.models.settings import MaskLossSettings
from isaac_maskppo.plugins.rl_games import microbatch_size
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task, task_class
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.ppo.agent import MaskPPOAgent
from isaac_maskppo.training.ppo.imitation import BYTES_PER_KEPT_EPISODE, TeacherStages, teacher_state_of
from isaac_maskppo.training.ppo.observer import TrainingObserver
from isaac_maskppo.training.ppo.registration import FlatActions, register
from isaac_maskppo.training.ppo.settings import TeacherSettings, TrainSettings, TrueCriticSettings, checked_config
from isaac_maskppo.training.ppo.true_critic import TrueCritic
from isaac_maskppo.training.ppo.update import learning_seconds
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.ranks import Follower, Ranks
from isaac_maskppo.training.runs.run import LONG_RUN_SECONDS, Run, Score, StepWatcher, duration
from isaac_maskppo.utils.machine import check_memory, resolve_device
from isaac_maskppo.utils.tree import Tree

# For the grasping task's observation, of this many numbers.
USUAL_NUMBERS = 2 * 128 * 128 * 3
BYTES_PER_ENV = 800_000  # the latest frames and recurrent states
BYTES_PER_ROLLOUT_STEP = 110_000  # the pictures, and a share of the stored recurrent states
BYTES_PER_MICROBATCH_STEP = 3_000_000  # activations and their gradients
SUCCESS, RETURN = Score("success_rate", "success", ".1%", window=512), Score("return", "return", ".2f", window=100)
SECTIONS = {"algo": ("name",), "model": ("name",), "network": None, "config": None}  # of `params`, and their keys


class PpoLearner(TrainingObserver):
    algorithm = "ppo"

    def __init__(self, cfg: TrainingSettings, resumed: Checkpoint | None) -> None:
        self._cfg, self._resumed, self._ranks = cfg, resumed, Ranks.from_environment()
        self.score = self.score_for(task_class(cfg))
        device = resolve_device(cfg.rl_device, "rl_device")
        self._sizes = sizes = TrainSettings.of(cfg.train)
        if sizes.retry_failures and not sizes.hurry:
            raise UserError("train.retry_failures replays the layouts that train.hurry keeps. Set both, or neither.")
        envs = cfg.num_envs or cfg.task["env"]["numEnvs"] or sizes.num_envs["cuda" if device.type == "cuda" else "cpu"]
        params, cfg.num_envs = cfg.train["params"], envs
        sized = checked_config({**params["config"], "num_actors": envs, "discount_ramp": None}, sizes.minibatches)
        cfg.fix_schedule(envs * sized["horizon_length"] * self._ranks.total)
        critic = TrueCriticSettings.parse(cfg.train["true_critic"], "train.true_critic")  # its shares are steps now
        teacher = self._teacher_section()
        if params["network"].get("shape_matching") and not (teacher or resumed):
            raise UserError("The network's shape_matching is taught only beside a teacher. Use recipe=robust.")
        MaskLossSettings.parse(cfg.mask_loss, "mask_loss")
        if self.score == SUCCESS:  # a simulator is costly to build
            self._check_memory(sized, teacher, device, USUAL_NUMBERS)
        self._task = task = build_task(cfg.model_copy(update={"seed": self._ranks.seed(cfg.seed)}), envs)
        self._teachable = task if isinstance(task, Teachable) else None
        if not self._teachable and (teacher or sizes.hurry or sizes.dense_baseline or critic.enabled):
            raise UserError(
                "train.hurry, train.teacher, train.dense_baseline and train.true_critic are for grasping. "
                "Leave them out."
            )
        seen, parts = assign_inputs(params["network"], task.observation_space), spaces_by_name(task.observation_space)
        self._check_memory(sized, teacher, device, sum(map(spaces.flatdim, parts.values())))
        self._suit_network_to_task(params["network"], parts)
        if teacher and set(parts) != {"camera", "target"}:
            raise UserError("Imitation keeps only the two pictures. Leave out task.sensors, or use recipe=long.")
        cameras = [params["network"]["camera_key"], *params["network"]["other_cameras"]]
        self._steps = TrainingSteps.of(task, cfg, self._ranks.seed(cfg.seed), cameras)
        if self._steps.augmentation and resumed:
            self._steps.augmentation.steps = resumed.state.get("augmented_steps", 0)
        self._scratch = tempfile.TemporaryDirectory()  # for the folders that rl-games insists on making
        self.agent = self._create_agent(device, sized["minibatch_size"], critic)
        self._teacher_stages = None
        if teacher and self._teachable:
            self._teacher_stages = TeacherStages(cfg, self.agent, self._teachable, self._steps)
            if resumed:
                with resumed.expecting_fit():
                    self._teacher_stages.restore(resumed.state)
        self._scores: list[Tensor] = []
        self._on_step: StepWatcher | None = None
        precision = "bf16" if self.agent.masked.wants_bf16(device) else "fp32"
        environments = counted(envs, "environment")
        self.summary = f"{environments} on {task.backend}, learning on {device} in {precision} from {seen}"
        if self._ranks.total > 1:
            self.summary = f"{self._ranks.total} ranks, each with {self.summary}"

    @staticmethod
    def score_for(task_kind: type) -> Score:
        return SUCCESS if is_scored_by_success(task_kind) else RETURN

    def train(self, run: Run | Follower) -> None:
        self._run, self._on_step = run, run.on_step
        with self._scratch:
            if self._teacher_stages:
                assert isinstance(run, Run)
                run.start(self._state)
                self._teacher_stages.train(run)
            if self._sizes.hurry and self._teachable:
                self._teachable.hurry(self._sizes.retry_failures)
            self.agent.train()

    def evaluation_task(self, episodes: int) -> Task:
        if self._teachable:
            self._teachable.stop_randomising()
            return self._task  # Isaac Gym allows one simulation in a process
        self._task.close()
        return build_task(self._cfg, min(episodes, budget_of(self._task).side_by_side))

    def before_training(self, agent: MaskPPOAgent) -> None:
        self._scores.clear()  # of the rollout that calibrated BatchNorm
        if not self._teacher_stages:
            self._warn_of_a_long_run(agent)
            self._run.start(self._state)
        elif isinstance(self._run, Run) and agent.frame < agent.max_frames:
            self._run.begin_stage("PPO takes over", agent.max_frames)

    def before_env_step(self, agent: MaskPPOAgent, actions: Tensor) -> None:
        if self._on_step:
            network, both = agent.masked.agent, agent.masked.masks
            masks = (None if mask is None else network.by_camera(mask)[network.camera_key] for mask in both)
            self._on_step(self._task, Maps(*masks), network.grid)

    def process_infos(self, infos: Mapping[str, Tensor], done_indices: Tensor) -> None:
        if self.score == SUCCESS and "success" in infos:
            ended = done_indices.flatten().to(infos["success"].device)
            fair = ended[~infos["retried"][ended]] if "retried" in infos else ended  # those were picked for failing
            self._scores.append(infos["success"][fair])

    def process_returns(self, returns: Tensor) -> None:
        if self.score == RETURN:
            self._scores.append(returns)

    def after_epoch(self, agent: MaskPPOAgent, metrics: dict[str, float]) -> None:
        scores, self._scores = torch.cat(self._scores).tolist() if self._scores else [], []
        reports, scored, signals = zip(*self._ranks.gather((metrics, scores, self._run.signal)))
        if any(signals):
            self._run.stop_after_update(next(filter(None, signals)))
        means = {key: statistics.fmean(report[key] for report in reports if key in report) for key in metrics}
        if self._teachable:
            means["info/dense_weight"] = self._teachable.dense_weight
        self._run.update(agent.frame, means, [score for scores in scored for score in scores])

    def _suit_network_to_task(self, network: Tree, inputs: Collection[str]) -> None:
        if network.get("modulation", False) is None:  # it pays where the target's picture changes
            target = network.get("target_key", "target")
            network["modulation"] = target in inputs and target not in getattr(self._task, "fixed_observations", ())
        if check_actions(self._task.action_space):
            network["discrete"] = True
            if self._cfg.sigma is not None:
                raise UserError("sigma is for continuous actions. Leave it out, or change entropy_coef.")

    def _warn_of_a_long_run(self, agent: MaskPPOAgent) -> None:
        if self._cfg.recipe != "paper" or agent.rollout_seconds is None or self._ranks.own:
            return
        steps = self._cfg.last_step / self._ranks.total
        seconds = steps * agent.rollout_seconds / agent.batch_size
        if seconds > LONG_RUN_SECONDS / 100:  # or the whole cannot be long, and is not worth timing
            seconds += steps * agent.mini_epochs_num * learning_seconds(agent.masked.agent, agent.obs["obs"])
        if seconds > LONG_RUN_SECONDS:
            print(
                f"All {self._cfg.last_step:,} steps will take roughly {duration(seconds)} on this machine. "
                "recipe=quick gives a working agent in minutes.",
                flush=True,
            )

    def _teacher_section(self) -> Tree | None:
        teacher, resumed = self._cfg.train.get("teacher"), self._resumed
        if not teacher or (resumed and resumed.step >= TeacherSettings.of(teacher).imitation_until_step):
            return None  # its work is done
        if resumed and "teacher" not in resumed.state:
            raise UserError(f"{resumed.path} holds no teacher to learn from. Leave out checkpoint, or recipe=best.")
        if self._ranks.total > 1:
            raise UserError("A run with a teacher has one rank. Leave out multi_gpu, or use another recipe.")
        return teacher

    def _check_memory(self, sized: Tree, teacher: Tree | None, device: torch.device, numbers: int) -> None:
        """`numbers` is the size of an observation."""
        envs = sized["num_actors"]
        microbatch = min(sized["minibatch_size"], max(microbatch_size(device.type), sized["seq_length"]))
        needed = (
            envs * (BYTES_PER_ENV + sized["horizon_length"] * BYTES_PER_ROLLOUT_STEP)
            + microbatch * BYTES_PER_MICROBATCH_STEP
        )
        advice = "Lower num_envs or train.params.config.horizon_length."
        if teacher:
            needed += TeacherSettings.of(teacher).replay_episodes * BYTES_PER_KEPT_EPISODE
            advice = "Lower num_envs or train.teacher.replay_episodes."
        sharing = self._ranks.neighbours if device.type == "cpu" else 1
        check_memory(needed * sharing * numbers // USUAL_NUMBERS, device, advice)

    def _state(self) -> Tree:
        interface = interface_of(self._task.observation_space, self._task.action_space)
        earlier = self._resumed.state if self._resumed else {}
        taught = self._teacher_stages.state() if self._teacher_stages else teacher_state_of(earlier)
        augmented = {"augmented_steps": self._steps.augmentation.steps} if self._steps.augmentation else {}
        return {**self.agent.get_full_state_weights(), **interface, **taught, **augmented}

    def _create_agent(self, device: torch.device, minibatch: int, critic: TrueCriticSettings) -> MaskPPOAgent:
        cfg = self._cfg
        params = copy.deepcopy(cfg.train["params"])
        _warn_of_strange_sections(params)
        params.update(seed=self._ranks.seed(cfg.seed), torch_threads=torch.get_num_threads())
        params["network"].update(mask_loss=cfg.mask_loss, precision=cfg.precision, name_unused=False)
        params["config"].update(
            name="maskppo",
            env_name="maskppo",
            env_config={"vec_task": FlatActions(self._task, self._steps)},
            num_actors=cfg.num_envs,
            minibatch_size=minibatch,
            max_frames=cfg.max_steps,
            device=str(device),
            compile=cfg.compile,
            train_dir=self._scratch.name,
        )
        runner = Runner(self)
        register(runner)
        torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")
        torch.backends.cudnn.benchmark = not cfg.torch_deterministic  # the Runner has just turned it on
        with contextlib.redirect_stdout(io.StringIO()):  # rl-games prints its settings
            runner.load_config(params)
            agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
        if not self._ranks.own:
            agent.config.warn_of_unread(cfg.train["params"]["config"])
        agent.ranks = self._ranks
        if self._sizes.dense_baseline and self._teachable:
            agent.dense_reward = self._teachable.dense_reward
        if critic.enabled and self._teachable:
            agent.true_critic = TrueCritic(self._teachable.true_value(), critic, device)
        if isinstance(actions := self._task.action_space, spaces.Box):
            agent.masked.agent.start_at_rest(torch.tensor(actions.low), torch.tensor(actions.high))
        if self._resumed:
            with self._resumed.expecting_fit():
                agent.restore(self._resumed.state)
        if cfg.sigma is not None:
            agent.masked.sigma.data.fill_(cfg.sigma)
        return agent


def _warn_of_strange_sections(params: Tree) -> None:
    strange = [name for name in params if name not in SECTIONS]
    strange += [f"{name}.{key}" for name, keys in SECTIONS.items() if keys for key in params[name] if key not in keys]
    for key in strange:
        warn(f"train.params.{key} has no effect here. The settings are in train.params.network and .config.")
