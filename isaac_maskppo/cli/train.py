"""`maskppo train`: trains or resumes, then evaluates and writes the report."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Mapping, Sequence

from isaac_maskppo.cli import eval as eval_command
from isaac_maskppo.cli.common import Invocation, load_config, settings_for
from isaac_maskppo.cli.run_ending import claim, conclude
from isaac_maskppo.contracts.errors import UserError, shortened, warn
from isaac_maskppo.explain.statewise.transitions import read_groups
from isaac_maskppo.reports.film import VideoCapture
from isaac_maskppo.training.config.compose import Config
from isaac_maskppo.training.config.inheritance import TO_RESUME
from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.runs.checkpoint import Checkpoint, read_checkpoint
from isaac_maskppo.training.runs.folder import RunFolder, RunLocks, home_of, is_reported, mark_launch, own_run
from isaac_maskppo.training.runs.metrics import WandbLog
from isaac_maskppo.training.runs.packing import keep_unpacked
from isaac_maskppo.training.runs.ranks import Follower, joined
from isaac_maskppo.training.runs.run import Learner, Run
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.machine import prepare_torch, subnormals_flushed
from isaac_maskppo.utils.tree import Tree, is_under, leaves

IDENTITY = ("seed", "task.game", "task.id", "task.target", "task.pool")  # with the choices, they say which run it is
OF_THE_TRAINING = [*(key for key in TO_RESUME if key != "max_steps"), "sigma", "objects", "groups", "game_steps"]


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
            run = Run(folder, settings, choices, learner, resumed)
            run.on_metrics = wandb.metrics if wandb else None
            if settings.capture_video:
                clips = settings.capture_video_freq, settings.capture_video_len
                video = VideoCapture(*clips, folder.path / "videos", wandb.video if wandb else None)
                run.on_step = stack.enter_context(closing(video))
            with subnormals_flushed():
                run.train()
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


def load_training_config(arguments: Sequence[str], ranks: int, locks: RunLocks | None = None) -> Invocation:
    """Composes the settings of `train`. With `locks`, a run that goes on in its folder is read under its lock."""
    config, resumed = _load(arguments, ranks)
    if locks is None or resumed is None or config.values["test"]:
        return Invocation(config, resumed)
    home, run_dir = home_of(resumed), config.values["run_dir"]
    stays = user_path(run_dir).resolve() == home if run_dir else not is_renamed(config.values, config.choices, resumed)
    is_finished = resumed.step >= (config.values["max_steps"] or math.inf)  # its folder may be read-only
    if home is None or not stays or is_finished:
        return Invocation(config, resumed)
    locks.take(home)
    has_moved_on = read_checkpoint(resumed.path).step != resumed.step
    return _load(arguments, ranks) if has_moved_on else Invocation(config, resumed)


def is_renamed(values: Tree, choices: Mapping[str, str], resumed: Checkpoint) -> bool:
    """Whether these settings describe another experiment than the one that they resume."""

    def identity(config: Tree) -> tuple[object, ...]:
        return config.get("experiment"), config["task"].get("game"), config["task"].get("id")

    return identity(values) != identity(resumed.config) or choices != resumed.choices


def _load(arguments: Sequence[str], ranks: int) -> Invocation:
    config, resumed = load_config(arguments, TO_RESUME)
    asked = TrainingSettings.picked(config.values)
    if asked.test:
        return Invocation(config, resumed)
    if config.choices["task"] == "IsaacLab":
        raise UserError(
            "task=IsaacLab is for inspecting. Train it with `isaaclab train`, and for masks add "
            "agent.actor.class_name=isaac_maskppo.plugins.rsl_rl:MaskedModel."
        )
    if resumed and resumed.trained_by_rl_games:
        raise UserError(
            f"{resumed.path} was written by rl-games' own PPO. Resume it there, or add test=True to play it."
        )
    if asked.resume and not asked.run_dir:
        raise UserError("resume=true needs the run's folder. Add run_dir=DIR.")
    run_dir = user_path(asked.run_dir) if asked.run_dir else None
    begun = run_dir if asked.resume else own_run(run_dir, arguments)
    if begun and (begun / "nn/last.pth").exists():
        lasting = [argument for argument in arguments if not argument.startswith(("sigma=", "seed=-1"))]
        config, resumed = load_config([*lasting, f"checkpoint={begun}/nn/last.pth", f"run_dir={begun}"], TO_RESUME)
        assert resumed is not None
        _check_same_run(config, resumed, begun)
    _check_learner(config)
    if ranks > 1 and not asked.multi_gpu:
        raise UserError(f"WORLD_SIZE says that {ranks} ranks were started. Add multi_gpu=True, or unset it.")
    if asked.multi_gpu and "WORLD_SIZE" not in os.environ:
        raise UserError("multi_gpu=True needs a launcher: torchrun --standalone --nproc_per_node=N train.py ...")
    return Invocation(config, resumed)


def training_settings(config: Config) -> TrainingSettings:
    """Checks and returns the settings of `train`, with the file that `groups` names read into them."""
    for key in ("policy", "invert_mask", "out"):
        if config.values[key]:
            raise UserError(f"{key} is for evaluation. Add test=True, or leave it out; training writes to run_dir.")
    settings = settings_for("train", TrainingSettings, config, also=["overwrite"])
    if settings.groups:
        if not settings.train.get("statewise", {}).get("enabled"):
            raise UserError("groups is for train=DDPG_StateWise. For a grasper, give it to `maskppo intent`.")
        settings.train["statewise"]["groups"] = read_groups(user_path(settings.groups))
    if settings.channels and not settings.augment:
        warn("channels has no effect here. It is for augment=.")
    _check_learner(config)
    return settings


def changed_settings(settings: TrainingSettings, config: Config, saved: Checkpoint) -> list[str]:
    """Lists the typed keys that the run was not trained with. The learner has already filled in `settings`."""
    now, then = leaves(settings.model_dump()), leaves(saved.config)
    groups = [group for group, choice in config.choices.items() if choice != saved.choices.get(group)]
    typed = [key for key in {**then, **now} if is_under(key, config.typed) and is_under(key, OF_THE_TRAINING)]
    return groups or [key for key in typed if now.get(key) != then.get(key)]


def _check_learner(config: Config) -> None:
    settings = TrainingSettings.picked(config.values)
    asks_for_ppo = settings.multi_gpu or settings.network != "paper" or settings.compile is True
    if asks_for_ppo and "params" not in settings.train:
        name = config.choices["train"]
        raise UserError(f"compile, multi_gpu and network are for PPO. Leave them out with train={name}.")
    if settings.augment and "statewise" in settings.train:
        raise UserError(f"augment changes pictures, and task={config.choices['task']} has none. Leave it out.")


def _check_same_run(config: Config, saved: Checkpoint, folder: Path) -> None:
    now, then = {**leaves(config.values), **config.choices}, {**leaves(saved.config), **saved.choices}
    differing = [key for key in (*config.choices, *IDENTITY) if key in then and now.get(key) != then[key]]
    if differing:
        theirs, ours = (" ".join(f"{key}={one.get(key)}" for key in differing) for one in (then, now))
        raise UserError(f"{folder} holds a run with {theirs}, and this command has {ours}. Choose another run_dir.")
