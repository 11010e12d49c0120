"""`maskppo eval`: scores a checkpoint, somebody's policy or a script on held-out episodes."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from isaac_maskppo.cli.common import (
    SCRIPTS,
    AnyPolicySettings,
    Invocation,
    inverted,
    player_or_script,
    policy_on,
    read_command,
)
from isaac_maskppo.contracts.agent import Gridded
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.contracts.task import Watchable
from isaac_maskppo.explain.evaluation import Moment, play, summarise
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.reports.film import VideoCapture
from isaac_maskppo.reports.outputs import Writer, output_file
from isaac_maskppo.training.config.settings import FilmSettings
from isaac_maskppo.training.ppo.policy import how_trained
from isaac_maskppo.utils.files import user_path, write_json
from isaac_maskppo.utils.privacy import public_value
from isaac_maskppo.utils.random_numbers import seeded

MOST_FAILURES_NAMED = 12


class EvalSettings(AnyPolicySettings, FilmSettings):
    invert_mask: bool


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("eval", EvalSettings, arguments, also=["test"])  # `train test=True`
    if (script := (settings.policy or "").lower()) in SCRIPTS and settings.invert_mask:
        raise UserError(f"policy={script} has no mask to invert. Give a checkpoint.")
    subject = player_or_script(settings, invocation)
    if not settings.out:
        _evaluate(settings, invocation, subject, Path("videos"))
        return
    writer = Writer("eval", settings.overwrite, settings, invocation.checkpoint and invocation.checkpoint.path)
    videos = user_path(settings.out).resolve().parent / "videos"
    with output_file(settings.out, writer) as draft:
        write_json(draft, _evaluate(settings, invocation, subject, videos))


def _evaluate(settings: EvalSettings, invocation: Invocation, subject: Subject, videos: Path) -> Record:
    checkpoint = invocation.checkpoint
    if settings.invert_mask:
        subject = inverted(subject)
    training = how_trained(checkpoint) if checkpoint else None
    episodes = settings.episodes or subject.budget.evaluated
    video = None
    if settings.capture_video:
        video = VideoCapture(settings.capture_video_freq, settings.capture_video_len, videos)
    with subject.built_task(settings, episodes) as task:
        if video and not isinstance(task, Watchable):
            raise UserError(f"task={invocation.task_name} has no pictures. Leave out capture_video.")
        policy = policy_on(task, subject, settings.seed)
        grid = next(iter(subject.policy.grids.values())) if isinstance(subject.policy, Gridded) else None

        def film(moment: Moment) -> None:
            if video:
                video(task, next(iter(moment.masks.values()), None), grid)

        if training:
            print(training)
        played = f"{counted(episodes, 'held-out episode')} of {subject.task_name}"
        print(f"Playing {played} on {task.backend}.", flush=True)
        with seeded(settings.seed):  # for a policy that samples
            records = play(task, policy, episodes, settings.seed, film)
        summary = {**summarise(task, records, settings.seed), "simulator": task.backend}
        if failed := [str(number) for number, record in enumerate(records) if record.get("success") is False]:
            more = ", ..." if len(failed) > MOST_FAILURES_NAMED else ""
            print(f"Failed: {', '.join(failed[:MOST_FAILURES_NAMED])}{more}")
        print(f"{subject.given}: {task.describe(summary)}")
        provenance = subject.provenance(task, settings.seed)
    if video:
        video.close()
    return {
        **summary,
        "task": invocation.task_name,
        "checkpoint": public_value("checkpoint", settings.checkpoint),
        "policy": settings.policy and provenance["policy"],
        "invert_mask": settings.invert_mask,
        "training": training,
        "provenance": provenance,
        "results": [{"episode": number, **record} for number, record in enumerate(records)],
    }
