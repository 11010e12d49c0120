"""Which saved files count, and what is said of the rest."""

import json
import os

import pytest

from isaac_maskppo.reports.quiz_scores import score_answers


@pytest.fixture
def scored(tmp_path, capsys):
    """Saves sheets for one question, whose answer is left. Gives the files counted, their score and the warnings."""
    question = {"kind": "action", "choices": ["left", "right"], "answer": "left"}
    (tmp_path / "key.json").write_text(json.dumps({"quiz": "q", "task": "robot", "questions": [question]}))

    def score(sheets):
        for order, (name, (answer, fields)) in enumerate(sheets.items()):
            sheet = {"quiz": "q", "condition": "mask", "sitting": "1", "answers": [answer], **fields}
            (tmp_path / name).write_text(json.dumps(sheet))
            os.utime(tmp_path / name, (1000 + order, 1000 + order))
        cells = score_answers(tmp_path, tmp_path).splitlines()[-1].replace("|", "").split()
        return int(cells[1]), float(cells[4]), capsys.readouterr().err

    return score


def test_a_corrected_file_counts_whatever_its_name_and_date(scored):
    files, right, said = scored({"a (1).json": ("left", {"saved_ms": 2}), "a.json": ("right", {"saved_ms": 1})})
    assert (files, right) == (1, 100)
    assert "a.json is not counted" in said and "a (1).json is the same sitting with other answers" in said


def test_files_that_do_not_say_when_they_were_saved_go_by_their_dates(scored):
    files, right, said = scored({"a.json": ("right", {}), "a (1).json": ("left", {})})
    assert (files, right) == (1, 100) and "later file date" in said


def test_a_second_person_at_a_page_that_was_not_cleared_counts(scored):
    files, right, said = scored(
        {"a.json": ("right", {"participant": "Ann"}), "b.json": ("left", {"participant": "Bo"})}
    )
    assert (files, right) == (2, 50) and "several names" in said


def test_adding_or_retyping_a_name_makes_no_second_person(scored):
    names = {"a.json": "", "b.json": "Ann Lee", "c.json": " ann  lee"}
    files, _, said = scored({file: ("left", {"participant": name}) for file, name in names.items()})
    assert files == 1 and said.count("with the same answers") == 2


def test_a_second_sitting_under_one_name_counts_and_is_pointed_out(scored):
    files, _, said = scored({f"{n}.json": ("left", {"participant": "Ann", "sitting": n}) for n in "12"})
    assert files == 2 and "“Ann” took one quiz more than once" in said


def test_a_renamed_file_counts_and_any_other_is_named(scored, tmp_path):
    (tmp_path / "more.zip").write_bytes(b"PK\xff")
    files, _, said = scored({"a.json.txt": ("left", {})})
    assert files == 1 and "more.zip" in said and "key.json" not in said


def test_no_file_is_passed_over_in_silence(scored, tmp_path, tmp_path_factory):
    (tmp_path / "linked").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    (tmp_path / "loop").symlink_to(tmp_path)
    others = [".DS_Store", "._a.json", "quiz_d.html", *(f"note{number}.txt" for number in range(6))]
    for name in others:
        (tmp_path / name).write_text("something else")
    files, _, said = scored({name: ("left", {"sitting": name}) for name in (".hidden.json", "linked/b.json")})
    assert files == 2 and [name for name in others if name not in said] == []
