"""`maskppo quiz`: builds a user study, or with `answers=` scores one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Optional, Sequence

from isaac_maskppo.cli.common import PlaySettings, read_command, settings_for, subject_of
from isaac_maskppo.contracts.agent import has_policy_mask
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.observation import Record
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.reports.outputs import Writer, output_folder
from isaac_maskppo.reports.quiz import CONDITIONS, write_quiz
from isaac_maskppo.reports.quiz_scores import score_answers
from isaac_maskppo.training.config.compose import compose
from isaac_maskppo.training.config.overrides import read_overrides
from isaac_maskppo.utils.files import user_path
from isaac_maskppo.utils.validation import Settings

GAME_STEPS, EPISODES_FOR_EACH_EXPLAINED = 600, 3
TITLE = "What will the agent do?"  # a run's name would give its target away


class QuizSettings(PlaySettings):
    experiment: Optional[str]  # the pages' title
    invert_mask: bool


class ScoringSettings(Settings):
    answers: str
    out: Optional[str]


def main(arguments: Sequence[str]) -> None:
    if read_overrides(arguments).texts.get("answers"):
        scoring = settings_for("quiz answers=", ScoringSettings, compose(arguments))
        print(score_answers(user_path(scoring.out or scoring.answers), user_path(scoring.answers)))
        return
    settings, invocation = read_command("quiz", QuizSettings, arguments)
    if settings.invert_mask:
        raise UserError("The quiz shows the agent as it was trained. Leave out invert_mask.")
    subject = subject_of(settings, invocation)
    episodes = settings.episodes or EPISODES_FOR_EACH_EXPLAINED * subject.budget.explained
    folder = output_folder(
        settings.out, ["key.json", *CONDITIONS.values()], Writer("quiz", settings.overwrite, settings)
    )
    with folder as out, Inspection.opened(subject, settings, episodes, GAME_STEPS) as opened:
        if not has_policy_mask(opened.agent):
            raise UserError("The quiz shows the policy mask, and this agent has none. Give a masked one.")
        provenance = subject.provenance(opened.task, opened.seed)
        _spare_another_quiz(settings, {"provenance": provenance})  # most are told apart now, without playing
        print(f"Playing {counted(episodes, 'held-out episode')} on {opened.task.backend}.", flush=True)
        write_quiz(out, settings.experiment or TITLE, opened, episodes, provenance)
        _spare_another_quiz(settings, _key_in(out))
    pages = ", ".join(f"{page} ({condition})" for condition, page in CONDITIONS.items())
    print(f"Give each participant one page from {settings.out}: {pages}. Keep key.json to yourself.")
    print("Score the files that they save with: maskppo quiz answers=FOLDER out=DIR")


def _spare_another_quiz(settings: QuizSettings, key: Record) -> None:
    """Refuses to replace a different quiz. The same one may be built again, since its answers still fit."""
    earlier = {} if settings.overwrite else _key_in(user_path(str(settings.out)))
    if earlier and any(earlier.get(field) != value for field, value in key.items()):
        raise UserError(
            f"{settings.out} holds a quiz already, and answers to it need its key.json. Choose another out."
        )


def _key_in(folder: Path) -> Record:
    path = folder / "key.json"
    return json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size else {}
