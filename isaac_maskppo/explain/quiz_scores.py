"""Scores saved quiz answers, as in the paper's Table 7."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Sequence

from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.tables import text_table

LABELS = {"none": "no map", "greydanus": "Greydanus", "mask": "mask"}
MOST_BYTES = 1_000_000


def score_answers(quizzes: Path, answers: Path) -> str:
    """`quizzes` holds one or more quizzes, and `answers` is a saved file or a folder of them. Both at any depth."""
    keys = {key["quiz"]: key for key in (_read(path, "questions") for path in sorted(quizzes.rglob("key.json")))}
    if not keys:
        raise UserError(f"There is no key.json in {quizzes}. Give out=DIR as you did to build the quiz.")
    files = [answers] if answers.is_file() else sorted(answers.rglob("*.[jJ][sS][oO][nN]"))
    sheets = {}
    for path in (path for path in files if path.name != "key.json" and not path.name.startswith(".")):
        sheet = _read(path, "condition", "sitting", "answers")
        if sheet["quiz"] not in keys:
            raise UserError(f"{path} answers a quiz that is not in {quizzes}. Move it, or give the folder of both.")
        allowed = [[*question["choices"], "unknown"] for question in keys[sheet["quiz"]]["questions"]]
        given = sheet["answers"] if isinstance(sheet["answers"], list) else []
        fits = len(given) == len(allowed) and all(answer in options for answer, options in zip(given, allowed))
        if not fits or sheet["condition"] not in tuple(LABELS):
            raise UserError(f"{path} does not match its quiz's questions. Save it again from the page.")
        sheets[str(sheet["sitting"])] = sheet  # a file saved twice counts once
    if not sheets:
        raise UserError(f"There are no answer files (.json) in {answers}.")
    rows = []
    for condition, label in LABELS.items():
        mine = [sheet for sheet in sheets.values() if sheet["condition"] == condition]
        marks = defaultdict(list)
        for sheet in mine:
            key = keys[sheet["quiz"]]
            for question, answer in zip(key["questions"], sheet["answers"]):
                for column in (key["task"], "all") if question["kind"] == "action" else ("target named",):
                    marks[column].append(answer == question["answer"])
                if question["kind"] == "action":
                    marks["unknown"].append(answer == "unknown")
        rates = {column: _percent(marks[column]) for column in ("games", "robot", "all", "unknown", "target named")}
        rows.append({"shown": label, "files": len(mine), **rates})
    return (
        f"Right answers about the agent's action, and unknowns, in percent, from {len(sheets)} sittings\n"
        + text_table(rows)
    )


def _percent(marks: Sequence[bool]) -> str:
    return f"{100 * sum(marks) / len(marks):.2f}" if marks else "-"


def _read(path: Path, *fields: str) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes()) if path.stat().st_size <= MOST_BYTES else None
    except (OSError, ValueError):
        contents = None
    if not (isinstance(contents, dict) and isinstance(contents.get("quiz"), str) and set(fields) <= set(contents)):
        raise UserError(f"{path} is not a file that the quiz saved (they are JSON, under 1 MB). Move it elsewhere.")
    return contents
