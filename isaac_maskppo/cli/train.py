"""`maskppo train`: trains or resumes, then evaluates and writes the report."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli import eval as eval_command
from isaac_maskppo.cli.run_ending import claim, conclude
from isaac_maskppo.cli.training_config import changed_settings, is_renamed, load_training_config, training_settings
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.reports.film import VideoCapture
from isaac_maskppo.training.config.compose import Config
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.folder import RunFolder, RunLocks, home_of, is_reported, mark_launch
from isaac_maskppo.training.runs.metrics import WandbLog
from isaac_maskppo.training.runs.ranks import Follower, joined
from isaac_maskppo.training.runs.run import Learner, Run
from isaac_maskppo.training.runs.unpacking import keep_unpacked
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed


def main(arguments: Sequence[str]) -> None:
    with joined() as ranks, closing(RunLocks()) as locks:
        config, resumed = ranks.from_first(lambda: load_training_config(arguments, ranks.total, locks))
        if config.values["test"]:
            return None if ranks.own else eval_command.main(arguments)
        settings = ranks.from_first(lambda: training_settings(config))
        settings.sim_device, settings.rl_device = ranks.device(settings.sim_device), ranks.device(settings.rl_device)
        prepare_torch(ranks.seed(settings.seed), settings.torch_deterministic)
        learner = class_named(settings.train["_target_"])(settings, resumed)
        is_finished = resumed is not None and resumed.step >= settings.last_step
        if ranks.own == 0:
            _lead(settings, config, learner, resumed, arguments, locks)
        elif not is_finished:
            with subnormals_flushed():
                learner.train(Follower())


def _lead(
    settings: TrainingSettings,
    config: Config,
    learner: Learner,
    resumed: Checkpoint | None,
    arguments: Sequence[str],
    locks: RunLocks,
) -> None:
    """Does the first rank's part: it takes the run's folder, trains whatever is left, and writes the report."""
    trains = resumed is None or resumed.step < settings.last_step
    if resumed and not trains and is_reported(_home_of_finished(settings, config, resumed)):
        return
    choices = config.choices
    name = settings.experiment or f"{choices['task']}_{choices['train']}"
    renamed = trains and resumed is not None and is_renamed(dict(settings), choices, resumed)
    folder = RunFolder(locks, settings.run_dir, name, resumed, renamed)
    writer = claim(folder, settings, config, trains)
    with ExitStack() as stack:
        mark_launch(folder.path, arguments)
        keep_unpacked(settings.task, folder.path)
        stack.enter_context(folder.until_reported())
        wandb = None
        if settings.wandb_activate:
            wandb = stack.enter_context(closing(WandbLog(settings, folder.path, folder.continued)))
        if trains:  # or else it was stopped between its last update and its report
            recipe = f"{choices['train']} with recipe={choices['recipe']}"
            print(f"Training {recipe}: {learner.summary}. Run folder: {folder.path}")
            if resumed:
                print(f"Resuming from step {resumed.step:,}.")
            with closing(Run(folder, settings, choices, learner, resumed)) as run, subnormals_flushed():
                run.on_metrics = wandb.metrics if wandb else None
                if settings.capture_video:
                    clips = settings.capture_video_freq, settings.capture_video_len
                    video = VideoCapture(*clips, folder.path / "videos", wandb.video if wandb else None)
                    run.on_step = stack.enter_context(closing(video))
                learner.train(run)
        conclude(settings, choices, learner, folder, name, wandb, writer)


def _home_of_finished(settings: TrainingSettings, config: Config, resumed: Checkpoint) -> Path:
    """Says that nothing is left to train, and returns the run's folder.

    Batch scripts repeat a finished run's command, so that is no error. Asking for anything else is.
    """
    nothing = f"Nothing to train: {resumed.path} is at step {resumed.step:,}, and the end is {settings.last_step:,}."
    advice = f"To train on, raise max_steps above {resumed.step}."
    if changed := changed_settings(settings, config, resumed):
        raise UserError(f"{nothing} So {shortened(', '.join(changed), 200)} would have no effect. {advice}")
    home = home_of(resumed)
    if home is None or (settings.run_dir and user_path(settings.run_dir).resolve() != home):
        raise UserError(f"{nothing} {advice} To score it, use `maskppo eval`.")
    print(f"{nothing} {advice}")
    return home
