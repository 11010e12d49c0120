"""Reads the files that a quiz's participants saved, and scores those that count, as in the paper's Table 7."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence, TypedDict, cast

from isaac_maskppo.contracts.errors import UserError, counted, warn
from isaac_maskppo.reports.tables import text_table
from isaac_maskppo.utils.ledger import LEDGER, LEDGER_LOCK

MOST_BYTES = 1_000_000
SHEET_FIELDS = ("condition", "sitting", "answers")
LABELS = {"none": "no map", "greydanus": "Greydanus", "mask": "mask"}


class Sheet(NamedTuple):
    """One saved file."""

    path: Path
    quiz: str
    condition: str
    sitting: str  # the same in every file that a page saves until it is cleared
    participant: str  # may be empty
    answers: Sequence[object]
    saved_ms: float | None  # since 1970, by the participant's clock

    @property
    def person(self) -> str:
        return " ".join(self.participant.casefold().split())


def read_saved(path: Path, *fields: str) -> Mapping[str, object] | None:
    """None unless it is a file of the quiz's, with those fields."""
    try:
        contents = json.loads(path.read_bytes()) if path.stat().st_size <= MOST_BYTES else None
    except (OSError, ValueError):
        return None
    is_ours = isinstance(contents, dict) and isinstance(contents.get("quiz"), str) and set(fields) <= set(contents)
    return contents if is_ours else None


def not_ours(path: Path) -> UserError:
    return UserError(f"{path} is not a file that the quiz saved (they are JSON, under 1 MB). Move it elsewhere.")


def read_sheets(answers: Path) -> list[Sheet]:
    """From a file, or a folder at any depth. A sheet is known by its contents, since mail and browsers rename files."""
    sheets, unread = [], []
    for path in [answers] if answers.is_file() else _files_in(answers):
        if contents := read_saved(path, *SHEET_FIELDS):
            sheets.append(_sheet(path, contents))
        elif _is_the_quiz(path):
            continue
        elif path == answers or (path.suffix.lower() == ".json" and not path.name.startswith(".")):
            raise not_ours(path)
        else:
            unread.append(str(path))
    if unread:
        warn(f"Not saved by the quiz, so not counted: {', '.join(unread)}.")
    return sheets


def _files_in(folder: Path) -> list[Path]:
    """Lists hidden files too, and those of linked folders. Each folder is read once."""
    files, visited = [], set()
    for root, folders, names in os.walk(folder, onerror=lambda error: warn(f"Not counted: {error}."), followlinks=True):
        if os.path.realpath(root) in visited:
            folders.clear()
        else:
            visited.add(os.path.realpath(root))
            files += [Path(root, name) for name in names]
    return sorted(files)


def _is_the_quiz(path: Path) -> bool:
    """Whether `maskppo quiz` wrote it. The quiz may be in the same folder as its answers."""
    return (
        path.name in (LEDGER, LEDGER_LOCK)
        or path.match("quiz_[abc].html")
        or bool(read_saved(path, "questions", "task"))
    )


def sheets_that_count(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Each person's last of a sitting. Warns of every file that is left out, and of people who may count twice."""
    sittings = defaultdict(list)
    for sheet in sheets:
        sittings[sheet.quiz, sheet.condition, sheet.sitting].append(sheet)
    kept = [sheet for files in sittings.values() for sheet in _of_one_sitting(files)]
    by_person = defaultdict(list)
    for sheet in (sheet for sheet in kept if sheet.person):
        by_person[sheet.quiz, sheet.person].append(sheet)
    for repeats in (files for files in by_person.values() if len(files) > 1):
        warn(
            f"“{repeats[0].participant}” took one quiz more than once, and each counts: {_paths(repeats)}. "
            "If that is one person, move all but one away."
        )
    return kept


def _of_one_sitting(files: Sequence[Sheet]) -> list[Sheet]:
    timed = all(sheet.saved_ms is not None for sheet in files)
    in_order = sorted(files, key=lambda sheet: (sheet.saved_ms if timed else 0, sheet.path.stat().st_mtime_ns))
    # A file without a name belongs to whoever is named before it, or else first: people add a name and save again.
    person = next((sheet.person for sheet in in_order if sheet.person), "")
    versions = defaultdict(list)
    for sheet in in_order:
        person = sheet.person or person
        versions[person].append(sheet)
    for *earlier, last in versions.values():
        for sheet in earlier:
            if sheet.answers == last.answers:
                warn(f"{sheet.path} is not counted: {last.path} is the same sitting, with the same answers.")
            else:
                when = "was saved later" if timed and sheet.saved_ms != last.saved_ms else "has the later file date"
                warn(
                    f"{sheet.path} is not counted: {last.path} is the same sitting with other answers, and {when}. "
                    "If they are two people's, give each its own participant."
                )
    kept = [sheets[-1] for sheets in versions.values()]
    if len(kept) > 1:
        warn(f"One sitting has several names, and each counts: {_paths(kept)}. If that is one person, keep only one.")
    return kept


def _sheet(path: Path, contents: Mapping[str, object]) -> Sheet:
    answers = contents["answers"]
    saved_ms = contents.get("saved_ms")
    return Sheet(
        path=path,
        quiz=str(contents["quiz"]),
        condition=str(contents["condition"]),
        sitting=str(contents["sitting"]),
        participant=str(contents.get("participant") or "").strip(),
        answers=answers if isinstance(answers, list) else [],
        saved_ms=saved_ms if isinstance(saved_ms, (int, float)) else None,
    )


def _paths(sheets: Sequence[Sheet]) -> str:
    return ", ".join(str(sheet.path) for sheet in sheets)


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
