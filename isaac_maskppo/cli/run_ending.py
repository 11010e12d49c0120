"""What ends a training run: held-out episodes, the test of its mask, and the report."""

from __future__ import annotations

import shlex
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import torch

from isaac_maskppo.cli.common import policy_on
from isaac_maskppo.contracts.agent import Gridded, Masked
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Scripted, Task, Watchable
from isaac_maskppo.explain.audit.deletion import MaskCheck, check_mask
from isaac_maskppo.explain.evaluation import EVALUATION_SEED, budget_of, evaluate, play, summarise
from isaac_maskppo.explain.evidence import LEAST_TO_JUDGE
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.reports.film import EpisodeRecorder
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.reports.run_report import FILES, Training, write_report
from isaac_maskppo.training.config.building import build_task, task_class
from isaac_maskppo.training.config.compose import Config
from isaac_maskppo.training.config.settings import TrainingSettings
from isaac_maskppo.training.inspecting import checkpoint_subject, departures_of
from isaac_maskppo.training.runs.checkpoint import read_checkpoint
from isaac_maskppo.training.runs.differences import recipe_changes
from isaac_maskppo.training.runs.folder import CONFIG, TRAIN, RunFolder
from isaac_maskppo.training.runs.metrics import WandbLog, read_thinned
from isaac_maskppo.training.runs.run import Learner
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.ledger import Ledger
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.privacy import without_private_paths
from isaac_maskppo.utils.validation import Settings

EPISODES_SHOWN = 4
CHECKED_EPISODES = 128  # of each condition of the mask's test
CHECKED_STEPS = 8000  # likewise, where episodes have no fixed length
CHECKED_EPISODE_STEPS = 300
FILMS = [f"videos/episode_{number}.gif" for number in range(EPISODES_SHOWN)]
RESULTS = ["eval.json", *FILES, *FILMS]


class Permission(Settings):
    overwrite: bool


def claim(folder: RunFolder, settings: TrainingSettings, config: Config, trains: bool) -> Writer:
    """Returns the run's writer. It refuses now, and not after training, to replace a file that the user edited."""
    writer = Writer(TRAIN, Permission.picked(config.values).overwrite, settings, advice="Move it")
    names, ledger = [*([CONFIG] if trains else []), *RESULTS], Ledger(folder.path)
    if CONFIG not in ledger.entries:  # an earlier release's run, in which an edit cannot be told
        folder.set_aside(name for name in names if not ledger.writer_of(name))
    elif trains and (folder.path / CONFIG).is_file() and not (writer.overwrite or writer.owns(ledger, CONFIG)):
        raise UserError(
            f"{folder.path / CONFIG} has been edited, but a run takes its settings from its checkpoint. Type the "
            "changes as key=value, and move that file or add overwrite=true."
        )
    writer.check(folder.path, names)
    return writer


def conclude(
    settings: TrainingSettings,
    choices: dict[str, str],
    learner: Learner,
    folder: RunFolder,
    name: str,
    wandb: WandbLog | None,
    writer: Writer,
) -> None:
    episodes, seed = settings.episodes or budget_of(task_class(settings)).evaluated, EVALUATION_SEED
    checkpoint = read_checkpoint(folder.last)
    given = f"{folder.path.name}/nn/last.pth"
    subject = checkpoint_subject(checkpoint, given, settings.rl_device, needs_pictures=False)
    grid = next(iter(subject.policy.grids.values())) if isinstance(subject.policy, Gridded) else None
    print(f"Playing {counted(episodes, 'held-out episode')}.", flush=True)
    with closing(learner.evaluation_task(episodes)) as task:
        policy = policy_on(task, subject, seed)
        recorder = EpisodeRecorder(task, min(EPISODES_SHOWN, episodes), grid) if isinstance(task, Watchable) else None
        with recorder or nullcontext():
            records = play(task, policy, episodes, seed, recorder)
        summary = {**summarise(task, records, seed), "simulator": task.backend, "step": checkpoint.step}
        print(f"{choices['train']}: {task.describe(summary)}", flush=True)
        if isinstance(subject.policy, Masked) and subject.policy.masked_branches:
            summary["mask_check"] = checked = _check_mask(settings, task, subject, episodes)
            print(checked["text"], flush=True)
        departures = departures_of(settings.task, choices["task"])
        evaluated = {key: value for key, value in departures.items() if not key.startswith("task.randomize")}
        own = {"task": choices["task"], "training_seed": settings.seed, "departures_in_training": departures}
        details = {"provenance": {**subject.provenance(task, seed), "departures": evaluated, **own}}
        listed = {"results": [{"episode": number, **record} for number, record in enumerate(records)]}
        with output_folder(folder.path, ["eval.json"], writer) as draft:  # the baselines may take long
            write_json(draft / "eval.json", {**summary, **details, **listed})
        summary["baselines"] = _baselines(task, episodes, seed)
    on_gpu = resolve_device(settings.rl_device, "rl_device").type == "cuda"
    training = Training(choices, recipe_changes(checkpoint, on_gpu), checkpoint.progress.get("first_step", 0))
    with output_folder(folder.path, RESULTS, writer) as draft:
        write_json(draft / "eval.json", {**summary, **details, **listed})
        filmed = list(zip(records, recorder.write(draft / "videos") if recorder else []))
        rows = read_thinned(folder.metrics)
        write_report(draft, without_private_paths(name), training, learner.score, {**summary, **details}, filmed, rows)
    print(f"Report: {folder.path / 'report.html'}")
    if isinstance(subject.policy, Gridded):
        command = shlex.join(["maskppo", "inspect", f"checkpoint={folder.path}", f"out={folder.path / 'inspect'}"])
        print(f"Next, see what it looks at and what will break it: {command}")
    if wandb:
        wandb.evaluation(summary)
        for film in FILMS[: len(filmed)]:
            wandb.video(folder.path / film, f"masks/{Path(film).stem}")


def _baselines(task: Task, episodes: int, seed: int) -> Record:
    if not isinstance(task, Scripted):
        return {}
    scripts = {name: task.scripted_policy(name, seed) for name in task.baselines}
    return {name: evaluate(task, script, episodes, seed) for name, script in scripts.items()}


def _check_mask(settings: TrainingSettings, task: Task, subject: Subject, episodes: int) -> MaskCheck:
    episodes = min(episodes, CHECKED_EPISODES, budget_of(task).distinct or episodes)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        if "step_limit" not in settings.task:
            return check_mask(Inspection(subject, task, EVALUATION_SEED), episodes)
        limit = min(settings.game_steps or settings.task["step_limit"], CHECKED_EPISODE_STEPS)
        shortened_task = build_task(settings.model_copy(update={"game_steps": limit}), min(episodes, task.num_envs))
        inspection = Inspection(subject, stack.enter_context(closing(shortened_task)), EVALUATION_SEED)
        if episodes * limit > CHECKED_STEPS:
            episodes = inspection.episodes_within(CHECKED_STEPS, LEAST_TO_JUDGE, episodes)
        return check_mask(inspection, episodes)
