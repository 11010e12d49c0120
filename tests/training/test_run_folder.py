"""Going on with a run costs neither another process's progress nor the user's edits."""

import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock, Timeout
from helpers import maskppo, read_json

from isaac_maskppo.training.ddpg.learner import DdpgLearner
from isaac_maskppo.training.runs.folder import RunLocks
from isaac_maskppo.training.runs.metrics import read_metrics
from isaac_maskppo.utils.ledger import LEDGER

GO_ON = "train", "checkpoint=run", "max_steps=120"
NOTE = b"\n# a note of mine\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    maskppo("train", "task=Outage", "max_steps=60", "episodes=1", f"run_dir={folder}/run")
    maskppo("train", f"checkpoint={folder}/run", "max_steps=180", f"run_dir={folder}/later")
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


def annotate(name):
    with Path("run", name).open("ab") as file:
        file.write(NOTE)


def annotated():
    return {path.name for path in Path("run").rglob("*") if path.is_file() and NOTE in path.read_bytes()}


def step():
    return torch.load("run/nn/last.pth")["step"]


def save_as_the_old_process():
    shutil.copy("later/nn/last.pth", "run/nn/last.pth")


def before_each_call(monkeypatch, kind, name, action):
    method = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *arguments: (action(), method(*arguments))[1])


@pytest.mark.parametrize("resuming", [["checkpoint=run"], ["task=Outage", "run_dir=run", "resume=true"]])
def test_a_resume_reads_what_was_saved_up_to_the_lock(resuming, monkeypatch):
    before_each_call(monkeypatch, RunLocks, "take", save_as_the_old_process)
    maskppo("train", *resuming, "max_steps=120")
    assert step() == 180


def test_the_lock_is_held_while_the_learner_is_built_and_a_save_that_ignores_it_stays(monkeypatch, refused):
    def meanwhile():
        with pytest.raises(Timeout):
            FileLock("run/.lock").acquire(blocking=False)
        save_as_the_old_process()

    before_each_call(monkeypatch, DdpgLearner, "__init__", meanwhile)
    assert "just saved" in refused(*GO_ON)
    assert step() == 180


def test_a_branch_does_not_wait_for_a_run_that_is_training():
    with FileLock("run/.lock"):
        maskppo(*GO_ON, "run_dir=branch")


@pytest.mark.parametrize("name", ["config.yaml", "eval.json", "report.html", "report.csv", "report.learning.png"])
def test_an_edited_file_is_refused_before_training(name, refused):
    annotate(name)
    complaint = refused(*GO_ON)
    assert name in complaint and "overwrite=true" in complaint
    assert annotated() == {name} and step() == 60


def test_overwrite_replaces_an_edited_report(capsys):
    annotate("report.html"), annotate("config.yaml")
    maskppo(*GO_ON, "overwrite=true")
    assert step() == 120 and annotated() == {"config.yaml"} and NOTE not in Path("run/config.yaml").read_bytes()
    assert "no effect" not in capsys.readouterr().err


def test_a_report_edited_during_training_stays_and_so_does_the_training(monkeypatch, refused):
    before_each_call(monkeypatch, DdpgLearner, "train", lambda: annotate("report.html"))
    assert "report.html" in refused(*GO_ON)
    Path("run/report.html").rename("run/mine.html")
    maskppo(*GO_ON)
    assert read_json("run/eval.json")["step"] == 120 and annotated() == {"mine.html"}


def test_notes_in_the_curves_and_another_best_checkpoint_are_kept():
    annotate("metrics.jsonl")
    Path("run/nn/best.pth").write_bytes(NOTE)
    maskppo(*GO_ON)
    assert annotated() == {"metrics.jsonl", "best.pth"} and torch.load("run/nn/best.pth")["step"] > 60
    assert read_metrics(Path("run/metrics.jsonl"))[-1]["step"] == 120


def test_a_run_without_a_ledger_goes_on_and_keeps_what_may_be_edited():
    Path("run", LEDGER).unlink()
    annotate("report.html"), annotate("config.yaml")
    maskppo(*GO_ON)
    assert read_json("run/eval.json")["step"] == 120 and annotated() == {"report.html", "config.yaml"}
