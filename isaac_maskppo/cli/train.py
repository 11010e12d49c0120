"""`maskppo train`: trains or resumes, then evaluates and writes the report."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import Mapping, Sequence

from isaac_maskppo.cli import eval as eval_command
from isaac_maskppo.cli.run_ending import claim, conclude
from isaac_maskppo.cli.training_config import changed_settings, is_renamed, load_training_config, training_settings
from isaac_maskppo.contracts.errors import UserError, shortened
from isaac_maskppo.reports.film import VideoCapture
from isaac_maskppo.training.config.compose import Config
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs import restarts
from isaac_maskppo.training.runs.checkpoint import Checkpoint
from isaac_maskppo.training.runs.folder import RunFolder, RunLocks, home_of, is_reported
from isaac_maskppo.training.runs.ranks import Follower, joined
from isaac_maskppo.training.runs.run import Learner, Run
from isaac_maskppo.training.runs.unpacking import keep_unpacked
from isaac_maskppo.training.runs.wandb_log import WandbLog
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
        if resumed and resumed.step >= settings.last_step:
            return None if ranks.own else _end_untrained(settings, config, learner, resumed, locks)
        if ranks.own:
            with subnormals_flushed():
                return learner.train(Follower())
        _lead(settings, config, learner, resumed, arguments, locks)


def _lead(
    settings: TrainingSettings,
    config: Config,
    learner: Learner,
    resumed: Checkpoint | None,
    arguments: Sequence[str],
    locks: RunLocks,
) -> None:
    choices = config.choices
    name = _name(settings, choices)
    renamed = resumed is not None and is_renamed(dict(settings), choices, resumed)
    folder = RunFolder(locks, settings.run_dir, name, resumed, renamed)
    writer = claim(folder, settings, config, trains=True)
    print(f"Training {choices['train']} with recipe={choices['recipe']}: {learner.summary}. Run folder: {folder.path}")
    if resumed:
        print(f"Resuming from step {resumed.step:,}.")
    with ExitStack() as stack:
        restarts.mark(folder.path, arguments)
        keep_unpacked(settings.task, folder.path)
        stack.enter_context(folder.until_reported())
        wandb = None
        if settings.wandb_activate:
            wandb = stack.enter_context(closing(WandbLog(settings, folder.path, folder.continued)))
        with closing(Run(folder, settings, choices, learner, resumed)) as run:
            run.on_metrics = wandb.metrics if wandb else None
            if settings.capture_video:
                clips = settings.capture_video_freq, settings.capture_video_len
                video = VideoCapture(*clips, folder.path / "videos", wandb.video if wandb else None)
                run.on_step = stack.enter_context(closing(video))
            with subnormals_flushed():
                learner.train(run)
        conclude(settings, choices, learner, folder, name, wandb, writer)


def _end_untrained(
    settings: TrainingSettings, config: Config, learner: Learner, resumed: Checkpoint, locks: RunLocks
) -> None:
    """Batch scripts repeat a finished run's command, so that is no error. Asking for anything else is."""
    nothing = f"Nothing to train: {resumed.path} is at step {resumed.step:,}, and the end is {settings.last_step:,}."
    advice = f"To train on, raise max_steps above {resumed.step}."
    if changed := changed_settings(settings, config, resumed):
        raise UserError(f"{nothing} So {shortened(', '.join(changed), 200)} would have no effect. {advice}")
    home = home_of(resumed)
    if home is None or (settings.run_dir and user_path(settings.run_dir).resolve() != home):
        raise UserError(f"{nothing} {advice} To score it, use `maskppo eval`.")
    print(f"{nothing} {advice}")
    if not is_reported(home):  # it was stopped after its last update
        name = _name(settings, config.choices)
        folder = RunFolder(locks, settings.run_dir, name, resumed)
        writer = claim(folder, settings, config, trains=False)
        with ExitStack() as stack:
            stack.enter_context(folder.until_reported())
            wandb = None
            if settings.wandb_activate:
                wandb = stack.enter_context(closing(WandbLog(settings, folder.path, folder.continued)))
            conclude(settings, config.choices, learner, folder, name, wandb, writer)


def _name(settings: TrainingSettings, choices: Mapping[str, str]) -> str:
    return settings.experiment or f"{choices['task']}_{choices['train']}"
