"""`maskppo record`: writes the episodes of any policy or script as an `.npz`, or as a LeRobot dataset."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Literal, Optional, Sequence

from pydantic import field_validator

from isaac_maskppo.cli.common import AnyPolicySettings, player_or_script, policy_on, read_command
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.explain.evaluation import collect, summarise
from isaac_maskppo.reports.outputs import Writer, output_file, output_tree
from isaac_maskppo.reports.recording_files import LEROBOT_FOLDERS, lerobot_layout, write_lerobot, write_npz
from isaac_maskppo.utils.importing import require
from isaac_maskppo.utils.validation import any_case

USUAL_EPISODES = 16  # as many as a forecast uses


class RecordSettings(AnyPolicySettings):
    format: Optional[Literal["npz", "lerobot"]]

    _lower_format = field_validator("format", mode="before")(any_case)


def main(arguments: Sequence[str]) -> None:
    settings, invocation = read_command("record", RecordSettings, arguments)
    out = settings.out
    if not out:
        raise UserError("Say where to write: out=FILE.npz, or out=DIR format=lerobot.")
    is_npz = out.lower().endswith(".npz")
    if settings.format == ("lerobot" if is_npz else "npz"):
        raise UserError(f"out={out} does not suit format={settings.format}. Give FILE.npz, or a folder for lerobot.")
    if not is_npz:
        require("lerobot")
    subject = player_or_script(settings, invocation)
    episodes = settings.episodes or USUAL_EPISODES
    subject.check_distinct(episodes)
    writer = Writer("record", settings.overwrite, settings)
    claim = output_file(out, writer) if is_npz else output_tree(out, LEROBOT_FOLDERS, writer)
    with claim as draft, subject.built_task(settings, episodes) as task:
        if not is_npz:
            print(f"Features: {', '.join(lerobot_layout(task))}.")
        policy = policy_on(task, subject, settings.seed)
        print(f"Playing {counted(episodes, 'episode')} of {subject.task_name} on {task.backend}.", flush=True)
        with tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
            collected = collect(task, policy, episodes, settings.seed, Path(scratch))
            print(f"{subject.given}: {task.describe(summarise(task, collected.records, settings.seed))}", flush=True)
            if is_npz:
                write_npz(draft, collected)
            else:
                write_lerobot(draft, collected, task)
    print(f"Wrote {counted(sum(collected.lengths.values()), 'frame')} to {out}")
