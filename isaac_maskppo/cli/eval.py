"""`maskppo eval`: scores a checkpoint, somebody's policy or a script on held-out episodes."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli.common import SCRIPTS, AnyPolicySettings, Invocation, inverted, read_command, source_of, stage_of
from isaac_maskppo.contracts.agent import Gridded, Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.files import user_path, write_json
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.player import Player
from isaac_maskppo.contracts.privacy import without_private_paths
from isaac_maskppo.contracts.task import Scripted, Task, Watchable
from isaac_maskppo.explain.evaluation import Moment, play, summarise
from isaac_maskppo.reports.outputs import output_file
from isaac_maskppo.reports.video import VideoCapture
from isaac_maskppo.staging import Source
from isaac_maskppo.training.config.settings import FilmSettings
from isaac_maskppo.training.ddpg.agent import DdpgAgent
from isaac_maskppo.training.ppo.description import how_trained

MOST_FAILURES_NAMED = 12


class EvalSettings(AnyPolicySettings, FilmSettings):
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("eval", EvalSettings, arguments, also=["test"])  # `train test=True`
    checkpoint, script = invocation.checkpoint, (settings.policy or "").lower()
    if bool(checkpoint) == bool(settings.policy):
        raise UserError("Give one of checkpoint=FILE, checkpoint=pretrained and policy=random|still|teacher|FILE.onnx.")
    if script in SCRIPTS and settings.invert_mask:
        raise UserError(f"policy={script} has no mask to invert. Give a checkpoint.")
    if not settings.out:
        _evaluate(settings, invocation, Path("videos"))
        return
    out = user_path(settings.out).resolve()
    if checkpoint and out == checkpoint.path.resolve():
        raise UserError(f"out={out} would overwrite the checkpoint. Name a .json file.")
    with output_file(settings.out, settings.overwrite) as draft:
        write_json(draft, _evaluate(settings, invocation, out.parent / "videos"))


def _evaluate(settings: EvalSettings, invocation: Invocation, videos: Path) -> Record:
    checkpoint, script = invocation.checkpoint, (settings.policy or "").lower()
    source = Source(script, script, script, None) if script in SCRIPTS else source_of(settings, invocation)
    source = inverted(source) if settings.invert_mask else source
    stage, training = stage_of(source, settings, invocation), how_trained(checkpoint) if checkpoint else None
    episodes = settings.episodes or stage.budget.evaluated
    video = VideoCapture(settings, videos) if settings.capture_video else None
    with closing(stage.open_task(settings.envs_for(episodes, stage.budget), settings.game_steps)) as task:
        if video and not isinstance(task, Watchable):
            raise UserError(f"task={invocation.task_name} has no pictures. Leave out capture_video.")
        policy = policy_on(task, source, settings.seed)
        grid = next(iter(source.policy.grids.values())) if isinstance(source.policy, Gridded) else None

        def film(moment: Moment) -> None:
            if video:
                video(task, next(iter(moment.masks.values()), None), grid)

        if training:
            print(training)
        print(f"Playing {episodes:,} held-out episodes of {stage.task_name} on {task.backend}.", flush=True)
        records = play(task, policy, episodes, settings.seed, film)
        summary = {**summarise(task, records, settings.seed), "simulator": task.backend}
        if failed := [str(number) for number, record in enumerate(records) if record.get("success") is False]:
            more = ", ..." if len(failed) > MOST_FAILURES_NAMED else ""
            print(f"Failed: {', '.join(failed[:MOST_FAILURES_NAMED])}{more}")
        print(f"{source.given}: {task.describe(summary)}")
        provenance = stage.provenance(task, settings.seed)
    if video:
        video.close()
    return {
        **summary,
        "task": invocation.task_name,
        "checkpoint": without_private_paths(settings.checkpoint),
        "policy": settings.policy and provenance["policy"],
        "invert_mask": settings.invert_mask,
        "training": training,
        "provenance": provenance,
        "results": [{"episode": number, **record} for number, record in enumerate(records)],
    }


def policy_on(task: Task, source: Source, seed: int) -> Policy:
    if isinstance(source.policy, DdpgAgent):
        return source.policy
    if not isinstance(source.policy, str):
        return Player(source.agent_for(task))
    if not isinstance(task, Scripted):
        raise UserError(f"This task has no policy={source.policy}. Give a checkpoint.")
    return task.scripted_policy(source.policy, seed)
