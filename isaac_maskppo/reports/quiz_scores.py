"""Scores saved quiz answers, as in the paper's Table 7."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Sequence, TypedDict, cast

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.reports.quiz_sheets import not_ours, read_saved, read_sheets, sheets_that_count
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.utils.wording import counted

LABELS = {"none": "no map", "greydanus": "Greydanus", "mask": "mask"}


class Question(TypedDict):
    kind: str  # action or target
    choices: Sequence[str]
    answer: str


class Key(TypedDict):
    quiz: str
    task: str  # robot or games
    questions: Sequence[Question]


def score_answers(quizzes: Path, answers: Path) -> str:
    """`quizzes` holds one or more quizzes, and `answers` is a saved file or a folder of them. Both at any depth."""
    keys = {key["quiz"]: key for key in map(_read_key, sorted(quizzes.rglob("key.json")))}
    if not keys:
        raise UserError(f"There is no key.json in {quizzes}. Give out=DIR as you did to build the quiz.")
    sheets = read_sheets(answers)
    if not sheets:
        raise UserError(f"There are no answer files (.json) in {answers}.")
    for sheet in sheets:
        if sheet.quiz not in keys:
            raise UserError(
                f"{sheet.path} answers a quiz that is not in {quizzes}. Move it, or give the folder of both."
            )
        allowed = [[*question["choices"], "unknown"] for question in keys[sheet.quiz]["questions"]]
        fits = all(answer in options for answer, options in zip(sheet.answers, allowed))
        if not fits or len(sheet.answers) != len(allowed) or sheet.condition not in LABELS:
            raise UserError(f"{sheet.path} does not match its quiz's questions. Save it again from the page.")
    sheets = sheets_that_count(sheets)
    rows = []
    for condition, label in LABELS.items():
        mine = [sheet for sheet in sheets if sheet.condition == condition]
        marks = defaultdict(list)
        for sheet in mine:
            key = keys[sheet.quiz]
            for question, answer in zip(key["questions"], sheet.answers):
                for column in (key["task"], "all") if question["kind"] == "action" else ("target named",):
                    marks[column].append(answer == question["answer"])
                if question["kind"] == "action":
                    marks["unknown"].append(answer == "unknown")
        rates = {column: _percent(marks[column]) for column in ("games", "robot", "all", "unknown", "target named")}
        rows.append({"shown": label, "files": len(mine), **rates})
    heading = f"Right answers about the agent's action, and unknowns, in percent, from {counted(len(sheets), 'file')}"
    return f"{heading}\n{text_table(rows)}"


def _percent(marks: Sequence[bool]) -> str:
    return f"{100 * sum(marks) / len(marks):.2f}" if marks else "-"


def _read_key(path: Path) -> Key:
    contents = read_saved(path, "questions", "task")
    if contents is None:
        raise not_ours(path)
    return cast(Key, contents)
