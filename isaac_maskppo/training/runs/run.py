"""A training run, as a learner sees it: it reports each update, and the run logs, saves and stops."""

from __future__ import annotations

import math
import signal
import statistics
import sys
import time
from collections import deque
from contextlib import ExitStack, closing
from typing import Callable, Mapping, Optional, Protocol, Sequence

import yaml
from tqdm import tqdm

from isaac_maskppo.contracts.agent import Maps
from isaac_maskppo.contracts.errors import Stopped, UserError
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.task import Score, Task
from isaac_maskppo.training.config.inheritance import as_argument, code_arguments
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.folder import BEST, CONFIG, RunFolder, readable
from isaac_maskppo.training.runs.metrics import MetricsLog
from isaac_maskppo.training.workers import WorkerStopped
from isaac_maskppo.utils.files import handling_signals
from isaac_maskppo.utils.tree import Tree, is_under, leaves

SECONDS_BEFORE_ESTIMATE = 5
SECONDS_BETWEEN_LINES = 15
LONG_RUN_SECONDS = 2 * 3600
# A resumed run that changes one of these is no longer the training that its latest scores came from.
SHAPES_TRAINING = ("task", "train", "mask_loss", "seed", "num_envs")
OF_THE_MACHINE = ("task.sim.backend", "task.sim.num_threads", "task.sim.use_gpu_pipeline")
StepWatcher = Callable[[object, Optional[Maps], Grid], None]  # given the task, and the first camera's masks


class Progress:
    """What the user sees while training: a bar on a terminal, and a line now and then in a log."""

    def __init__(self, step: int, total: int, recipe: str) -> None:
        self._first, self._total, self._recipe = (step, 0.0), total, recipe
        self._bar = tqdm(
            total=total,
            initial=step,
            unit=" steps",
            unit_scale=True,
            smoothing=0.05,
            disable=not sys.stderr.isatty(),
            bar_format="{percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_noinv_fmt}, {remaining} left",
        )
        self._started, self._next_line, self._estimated = time.monotonic(), 0.0, False

    def update(self, step: int, score: str) -> None:
        elapsed = time.monotonic() - self._started
        first_step, first_time = self._first  # leaves out the start-up, once there is something after it
        rate = (step - first_step) / (elapsed - first_time)
        if not first_time:
            self._first = step, elapsed
        left = max(0, self._total - step) / rate
        if not self._estimated and first_time and elapsed - first_time > SECONDS_BEFORE_ESTIMATE:
            self._estimated = True
            slow = left > LONG_RUN_SECONDS and self._recipe == "paper"
            advice = " recipe=quick gives a working agent far sooner." if slow else ""
            self.say(f"Expected duration: {duration(elapsed + left)}, at {rate:,.0f} steps/s.{advice}")
        if not self._bar.disable:
            self._bar.set_postfix_str(score, refresh=False)
            self._bar.update(min(step, self._total) - self._bar.n)
        elif elapsed >= self._next_line or step >= self._total:
            self._next_line = elapsed + SECONDS_BETWEEN_LINES
            self.say(f"step {step:,} of {self._total:,}, {score}, {rate:,.0f} steps/s, {duration(left)} left")

    def say(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


class Learner(Protocol):
    """An algorithm behind `maskppo train`. Its constructor takes the settings and any checkpoint to resume.

    It fills in what the settings leave to the machine, and refuses what cannot work, before anything is written.
    """

    algorithm: str
    score: Score
    summary: str  # one line: where and at what size it runs

    @staticmethod
    def score_for(task_kind: type) -> Score: ...

    def train(self, run: Run) -> None: ...

    def evaluation_task(self, episodes: int) -> Task: ...


class Run:
    def __init__(
        self,
        folder: RunFolder,
        cfg: TrainingSettings,
        choices: dict[str, str],
        learner: Learner,
        resumed: Checkpoint | None,
    ) -> None:
        self.folder, self.cfg, self._choices, self._learner = folder, cfg, choices, learner
        self.step = resumed.step if resumed else 0
        self.on_step: StepWatcher | None = None  # for a learner to show one environment's steps to
        self.on_metrics: Callable[[int, Mapping[str, float]], None] | None = None
        earlier = resumed.progress if resumed else {}
        is_same_run = resumed is not None and folder.continued and _terms(resumed.config) == _terms(cfg.model_dump())
        self._recent = deque(earlier.get("recent", ()) if is_same_run else (), learner.score.window)
        self._first_step = earlier.get("first_step", 0) if is_same_run else self.step
        self._earlier_seconds = earlier.get("seconds", 0.0)
        self._best = -math.inf
        self._best_episodes = 0  # that the best score is a mean of
        self.signal: int | None = None
        self._open = ExitStack()

    def train(self) -> None:
        """Has the learner train to the end. If it loses a worker, what it has learned is saved."""
        with self._open:
            try:
                self._learner.train(self)
            except WorkerStopped as error:
                self.save()
                raise UserError(f"{error} Step {self.step:,} is saved; resume with {self.resuming}") from None

    def start(self, state: Callable[[], Tree]) -> None:
        """Saves the first checkpoint and opens the logs. `state` gives what the learner needs to go on."""
        self._state, self._started = state, time.monotonic()
        self._open.enter_context(handling_signals(self._ask_to_stop))
        self.save()  # before any other file, so that a folder with a run in it can always be resumed
        self.folder.inherit(self.step)
        if best := readable(self.folder.best):
            self._best = best.progress["score"]
            self._best_episodes = len(best.progress.get("recent", ()))
        self.folder.write(CONFIG, yaml.safe_dump(self.cfg.model_dump(), sort_keys=False, allow_unicode=True).encode())
        self._log = self._open.enter_context(closing(MetricsLog(self.folder.metrics, self.step)))
        self._progress = self._open.enter_context(closing(Progress(self.step, self.cfg.last_step, self.cfg.recipe)))
        self._updated = time.monotonic()

    def begin_stage(self, name: str, last_step: int) -> None:
        """Starts a new progress bar and estimate, since the stages of a run go at different speeds."""
        self._progress.close()
        print(f"{name}, until step {last_step:,}.", flush=True)
        self._progress = self._open.enter_context(closing(Progress(self.step, last_step, self.cfg.recipe)))

    def update(self, step: int, metrics: Mapping[str, float], episode_scores: Sequence[float], shown: str = "") -> None:
        """Logs an update, and saves if due. `shown` replaces the score on screen. Raises `Stopped` if asked to."""
        now, score = time.monotonic(), self._learner.score
        row = {"seconds": self._seconds(), "steps_per_second": (step - self.step) / (now - self._updated), **metrics}
        self.step, self._updated = step, now
        self._recent.extend(episode_scores)
        if self._recent:
            row[score.key] = self._score()
        self._log.add(step, row)
        if self.on_metrics:
            self.on_metrics(step, row)
        latest = format(self._score(), score.format) if self._recent else "not yet known"
        self._progress.update(step, shown or f"{score.label} {latest}")
        finished = step >= self.cfg.last_step
        # A run may end before its window is full, but a few lucky episodes must not displace a mean of many.
        is_enough = len(self._recent) == score.window or (finished and len(self._recent) >= self._best_episodes)
        if is_enough and self._score() > self._best:
            self._best = self._score()
            self._best_episodes = len(self._recent)
            self.folder.write(BEST, self._checkpoint().as_bytes())
        self.stop_if_asked()
        if finished or now - self._saved >= self.cfg.save_seconds:
            self.save()

    def stop_after_update(self, number: int) -> None:
        """Stops after this update, for a signal that reached another rank."""
        self.signal = number

    def stop_if_asked(self) -> None:
        if self.signal:
            self.save()
            raise Stopped(self.signal, f"Stopped at step {self.step:,}. Resume with {self.resuming}")

    @property
    def resuming(self) -> str:
        """The arguments that go on from here, for a shell."""
        own_code = code_arguments(self.cfg.model_dump(), self._choices["task"])
        return " ".join([as_argument("checkpoint", self.folder.last), *own_code])

    @property
    def stopping(self) -> bool:
        return self.signal is not None

    def save(self) -> None:
        self._checkpoint().write()
        self._saved = time.monotonic()

    def _checkpoint(self) -> Checkpoint:
        progress = {
            "recent": list(self._recent),
            "score": self._score(),
            "seconds": self._seconds(),
            "first_step": self._first_step,
        }
        path, config = self.folder.last, self.cfg.model_dump()
        return Checkpoint(path, self._learner.algorithm, self._choices, config, self.step, progress, self._state())

    def _score(self) -> float:
        return statistics.fmean(self._recent) if self._recent else -math.inf

    def _seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def _ask_to_stop(self, number: int, frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the update
        self.signal = number


def _terms(config: Tree) -> Tree:
    shaping = {key: value for key, value in leaves(config).items() if is_under(key, SHAPES_TRAINING)}
    return {key: value for key, value in shaping.items() if key not in OF_THE_MACHINE}
