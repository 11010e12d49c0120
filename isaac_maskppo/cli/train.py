"""`maskppo train`: trains or resumes, then evaluates and writes the report."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import Any, Mapping, Sequence

from hydra.utils import get_object

from isaac_maskppo.cli import eval as eval_command
from isaac_maskppo.cli.common import episode_count, trained_policy
from isaac_maskppo.cli.training_config import load_training_config
from isaac_maskppo.config.compose import Config
from isaac_maskppo.core.policy import shift_of
from isaac_maskppo.explain.recording import EpisodeRecorder
from isaac_maskppo.explain.report import write_report
from isaac_maskppo.explain.video import VideoCapture
from isaac_maskppo.machine import prepare_torch, subnormals_flushed
from isaac_maskppo.runs import restarts
from isaac_maskppo.runs.checkpoint import Checkpoint, read_checkpoint
from isaac_maskppo.runs.evaluation import EVALUATION_SEED, evaluate, play, summarise
from isaac_maskppo.runs.files import write_json
from isaac_maskppo.runs.folder import RunFolder
from isaac_maskppo.runs.ranks import Follower, joined
from isaac_maskppo.runs.run import Learner, Run
from isaac_maskppo.runs.wandb_log import WandbLog

EPISODES_SHOWN = 4


def main(arguments: Sequence[str]) -> None:
    with joined() as ranks:
        config, resumed = ranks.from_first(lambda: load_training_config(arguments, ranks.total))
        cfg = config.values
        if cfg["test"]:
            return None if ranks.own else eval_command.main(arguments)
        cfg.update({key: ranks.device(cfg[key]) for key in ("sim_device", "rl_device")})
        prepare_torch(ranks.seed(cfg["seed"]), cfg["torch_deterministic"])
        learner = get_object(cfg["train"]["_target_"])(cfg, resumed)
        if ranks.own:
            with subnormals_flushed():
                return learner.train(Follower())
        _lead(config, learner, resumed, arguments)


def _lead(config: Config, learner: Learner, resumed: Checkpoint | None, arguments: Sequence[str]) -> None:
    cfg, choices = config
    name = cfg["experiment"] or f"{choices['task']}_{choices['train']}"
    renamed = resumed is not None and _identity(resumed.config, resumed.choices) != _identity(cfg, choices)
    folder = RunFolder(cfg["run_dir"], name, resumed, renamed)
    print(f"Training {choices['train']} with recipe={choices['recipe']}: {learner.summary}. Run folder: {folder.path}")
    if resumed:
        finished = " That is the end already: raise max_steps to go on." if resumed.step >= cfg["max_steps"] else ""
        print(f"Resuming from step {resumed.step:,}.{finished}")
    with ExitStack() as stack:
        stack.callback(folder.release)
        restarts.mark(folder.path, arguments)
        wandb = None
        if cfg["wandb_activate"]:
            wandb = stack.enter_context(closing(WandbLog(cfg, folder.path, folder.continued)))
        with closing(Run(folder, cfg, choices, learner, resumed)) as run:
            run.on_metrics = wandb.metrics if wandb else None
            if cfg["capture_video"]:
                video = VideoCapture(cfg, folder.path / "videos", wandb.video if wandb else None)
                run.on_step = stack.enter_context(closing(video))
            with subnormals_flushed():
                learner.train(run)
        _conclude(config, learner, folder, name, wandb)


def _identity(cfg: Mapping[str, Any], choices: Mapping[str, str]) -> tuple[Any, ...]:
    """If a resumed run changes any of these, it is another experiment."""
    return cfg.get("experiment"), cfg["task"].get("game"), dict(choices)


def _conclude(config: Config, learner: Learner, folder: RunFolder, name: str, wandb: WandbLog | None) -> None:
    episodes, seed = episode_count(config.values), EVALUATION_SEED
    checkpoint = read_checkpoint(folder.last)
    print(f"Playing {episodes:,} held-out episodes.", flush=True)
    with closing(learner.evaluation_task(episodes)) as task:
        policy = trained_policy(config.values, checkpoint)
        recorder = EpisodeRecorder(task, min(EPISODES_SHOWN, episodes) if task.commentary else 0, shift_of(policy))
        with recorder:
            records = play(task, policy, episodes, seed, recorder)
        summary = {**summarise(task, records, seed), "simulator": task.backend, "step": checkpoint.step}
        print(f"{config.choices['train']}: {task.describe(summary)}", flush=True)
        write_json(folder.path / "eval.json", summary)
        baselines = {name: evaluate(task, task.scripted_policy(name, seed), episodes, seed) for name in task.baselines}
    summary["baselines"] = baselines
    write_json(folder.path / "eval.json", summary)
    animations = recorder.write(folder.path / "videos")
    write_report(folder, name, config.choices, learner.score, summary, list(zip(records, animations)))
    print(f"Report: {folder.path / 'report.html'}")
    if wandb:
        wandb.evaluation(summary)
        for path in animations:
            wandb.video(path, f"masks/{path.stem}")
