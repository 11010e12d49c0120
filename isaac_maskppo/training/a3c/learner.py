"""A3C behind the `maskppo` command: starts the workers, gathers their reports into a `Run`, and ends them."""

from __future__ import annotations

import statistics
import time
from contextlib import closing
from multiprocessing.connection import wait

import torch
from gymnasium import spaces

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.task import Task
from isaac_maskppo.models.settings import MaskLossSettings, uses_bf16
from isaac_maskppo.training.a3c.network import AtariNetwork, NetworkSettings
from isaac_maskppo.training.a3c.update import A3cSettings, SharedState
from isaac_maskppo.training.a3c.worker import WorkerReport, work
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.config.building import build_task
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.run import Run, Score
from isaac_maskppo.training.workers import WorkerProcess, WorkerStopped, started_workers
from isaac_maskppo.utils.machine import check_memory, resolve_device, usable_cores
from isaac_maskppo.utils.tree import Tree

SECONDS_BETWEEN_LOGS = 2
BYTES_PER_WORKER, BYTES_PER_ROLLOUT_STEP = 200_000_000, 3_000_000
MOST_GAMES_TO_EVALUATE = 100  # side by side
DIVERGED = "Training diverged. The last checkpoint is intact; resume it with a lower learning rate."


class AtariLearner:
    """What the learners of all Atari recipes share."""

    score = Score("reward_per_life", "clipped reward per life", ".2f", window=200)

    def __init__(self, cfg: TrainingSettings, network: NetworkSettings, steps_per_update: int) -> None:
        self._cfg = cfg
        cfg.fix_schedule(steps_per_update)
        self._mask_loss = MaskLossSettings.parse(cfg.mask_loss, "mask_loss")
        if self._mask_loss.weight and not (network.policy_mask or network.value_mask):
            raise UserError("mask_loss.weight is set, but this network has no masks. Use train=MaskA3C_MaskattL.")
        if cfg.sigma is not None:
            raise UserError("sigma is for continuous actions. Leave it out, or change train.entropy_coef.")

    @staticmethod
    def score_for(task_kind: type) -> Score:
        return AtariLearner.score

    def evaluation_task(self, episodes: int) -> Task:
        return build_task(self._cfg, min(episodes, MOST_GAMES_TO_EVALUATE))


class A3cLearner(AtariLearner):
    algorithm = "a3c"

    def __init__(self, cfg: TrainingSettings, resumed: Checkpoint | None) -> None:
        settings = A3cSettings.of_section(cfg.train, "train")
        if cfg.task.get("stack"):
            raise UserError("task.stack is for recipe=fast. The paper's network has a memory instead. Leave it out.")
        self._workers = workers = settings.workers or min(usable_cores(), cfg.num_envs or usable_cores())
        games, spare = divmod(cfg.num_envs or workers * settings.games_per_worker, workers)
        if spare:
            raise UserError(f"num_envs={cfg.num_envs} must be a multiple of train.workers={workers}.")
        self._settings = settings.model_copy(update={"games_per_worker": games})
        super().__init__(cfg, settings.network, games * settings.rollout_length)
        device = resolve_device(cfg.rl_device, "rl_device")
        needed = workers * (BYTES_PER_WORKER + games * settings.rollout_length * BYTES_PER_ROLLOUT_STEP)
        check_memory(needed, device, "Lower train.workers or train.games_per_worker.")
        with closing(build_task(cfg, 1)) as task:
            shape, actions = list(task.observation_space.shape or ()), spaces.flatdim(task.action_space)
            TrainingSteps.of(task, cfg, cfg.seed).reset()  # so that a change that does not suit it is refused now
        self._interface = {"observation_shape": shape, "actions": actions}
        self._network = AtariNetwork(settings.network, shape, actions)
        if resumed:
            with resumed.expecting_fit():
                self._network.load_state_dict(resumed.state["model"])
                self._shared = SharedState(self._network, resumed.step, resumed.state.get("optimizer"))
        else:
            self._shared = SharedState(self._network, 0)
        precision = "bf16" if uses_bf16(cfg.precision, device) else "fp32"
        sizes = f"{counted(workers, 'worker')} with {counted(games, 'game')} each"
        self.summary = f"{cfg.task['game']}, {sizes}, on {device} in {precision}"

    def train(self, run: Run) -> None:
        run.start(self._state)
        if run.step >= self._cfg.last_step:
            return
        jobs = [(number, self._cfg, self._settings, self._shared) for number in range(self._workers)]
        with started_workers(work, jobs) as workers:
            self._follow(workers, run)

    def _follow(self, workers: list[WorkerProcess[WorkerReport]], run: Run) -> None:
        reports: list[WorkerReport] = []
        logged = time.monotonic()
        while run.step < self._cfg.last_step:
            ready = wait([worker.pipe for worker in workers], timeout=1)
            try:
                for worker in workers:
                    if worker.pipe in ready:
                        reports.append(self._next_report(worker, run))
            except WorkerStopped:
                if reports:  # the weights that are about to be saved have learned from those steps
                    self._log(reports, run)
                raise
            due = run.stopping or self._shared.step >= self._cfg.last_step
            if reports and (due or time.monotonic() - logged > SECONDS_BETWEEN_LOGS):
                self._log(reports, run)
                reports, logged = [], time.monotonic()
            elif not reports:
                run.stop_if_asked()

    def _next_report(self, worker: WorkerProcess[WorkerReport], run: Run) -> WorkerReport:
        """Receives a report, counts its steps and films its frames."""
        report = worker.receive()
        self._shared.step += report.steps
        for frame in report.video_frames:
            assert run.on_step is not None
            masks = (None if mask is None else torch.from_numpy(mask) for mask in frame.masks)
            run.on_step(frame, Maps(*masks), self._network.grid)
        return report

    def _log(self, reports: list[WorkerReport], run: Run) -> None:
        series: dict[str, list[float]] = {"game_score": [score for one in reports for score in one.game_scores]}
        for report in reports:
            for name, value in report.metrics.items():
                series.setdefault(name, []).append(value)
        metrics = {name: statistics.fmean(values) for name, values in series.items() if values}
        run.update(int(self._shared.step), metrics, [reward for one in reports for reward in one.life_rewards])

    def _state(self) -> Tree:
        self._shared.copy_to(self._network)
        if not self._shared.weights.isfinite().all():
            raise UserError(DIVERGED)
        adam = {name: tensor.clone() for name, tensor in self._shared.adam.items()}
        return {"model": self._network.state_dict(), "optimizer": adam, **self._interface}
