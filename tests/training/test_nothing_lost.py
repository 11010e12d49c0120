"""No command replaces a file that is not its own, hangs on a full disk, or turns one run into another."""

import errno
import json
import os
import resource
import shlex
import shutil
import signal
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import SMALL_PICTURES, TINY, forked, maskppo, read_json, wait_for

from isaac_maskppo import UserError
from isaac_maskppo.cli.main import main
from isaac_maskppo.reports.film import write_film
from isaac_maskppo.reports.tables import Table, write_tables
from isaac_maskppo.training.runs.metrics import MetricsLog, read_thinned

AGENT = "checkpoint=pretrained-ppo", "episodes=1"
OUTAGE = "task=Outage", "max_steps=60", "episodes=1"
ONE_FACTOR = "episodes=2", "factors=grey"
BRIEF = {
    "explain": ("index.html", *AGENT, "methods=mask", "video=none"),
    "audit": ("audit.json", *AGENT, "methods=mask", "checks=localisation"),
    "shortcuts": ("shortcuts.png", "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_shape", *ONE_FACTOR),
    "compare": ("curves.png", "pretrained-ppo", "episodes=1", "checks=localisation"),
}


@pytest.mark.parametrize("command", BRIEF)
def test_a_folders_foreign_file_stays_unless_told_and_own_output_is_replaced(command, tmp_path, refused):
    (name, *arguments), site = BRIEF[command], tmp_path / "site"
    site.mkdir()
    (site / name).write_text("mine")
    assert "overwrite=true" in refused(command, *arguments, "out=site")
    assert [path.name for path in site.iterdir()] == [name] and (site / name).read_text() == "mine"
    maskppo(command, *arguments, "out=site", "overwrite=true")
    (site / name).write_bytes(b"")
    maskppo(command, *arguments, "out=site")
    with (site / name).open("ab") as file:
        file.write(b"edited")
    assert name in refused(command, *arguments, "out=site")


def test_a_single_file_is_replaced_only_if_it_is_the_commands_own(tmp_path, refused):
    maskppo("train", *OUTAGE, "run_dir=run")
    for name in ("nn/best.pth", "eval.json", "config.yaml"):
        before = (tmp_path / "run" / name).read_bytes()
        assert "Choose another out" in refused("eval", "checkpoint=run", f"out=run/{name}")
        assert (tmp_path / "run" / name).read_bytes() == before
    assert "is an input" in refused("eval", "checkpoint=run", "out=run/nn/last.pth", "overwrite=true")
    long_name = "x" * 245 + ".json"
    for episodes in (1, 2):
        maskppo("eval", "checkpoint=run", f"episodes={episodes}", f"out={long_name}")
    assert len(read_json(tmp_path / long_name)["results"]) == 2
    (tmp_path / "theirs.onnx").write_text("weights")
    assert "did not write" in refused("export", "checkpoint=pretrained-ppo", "out=theirs.onnx")
    assert "did not write" in refused("bench", "out=theirs.onnx")
    (tmp_path / "quiz_a.html").write_text("mine")
    assert "did not write" in refused("quiz", "checkpoint=pretrained-ppo", "out=.")


@pytest.mark.parametrize(
    ("command", "name"),
    [(("eval", "policy=still", "episodes=1"), "a.json"), (("export", "checkpoint=pretrained-ppo"), "a.pth")],
)
def test_an_edited_or_copied_result_is_the_users(command, name, tmp_path, refused):
    maskppo(*command, f"out={name}")
    shutil.copy(name, f"copy_{name}")
    with open(name, "ab") as file:
        file.write(b" ")
    for path in (tmp_path / name, tmp_path / f"copy_{name}"):
        before = path.read_bytes()
        assert "overwrite=true" in refused(*command, f"out={path}") and path.read_bytes() == before
    maskppo(*command, f"out={name}", "overwrite=true")
    maskppo(*command, f"out={name}")


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_with_nothing_to_train_nothing_is_touched(tmp_path, refused, capsys):
    start = *TINY, SMALL_PICTURES, "episodes=2", "max_steps=24", "run_dir=run", "resume=true"
    maskppo("train", *start)
    before = snapshot(tmp_path)
    for change in ("task.randomize.target_colour=1", "train.params.config.learning_rate=0.5", "seed=3"):
        complaint = refused("train", "checkpoint=run", change)
        assert "Nothing to train" in complaint and change.partition("=")[0] in complaint and "max_steps" in complaint
    for elsewhere in (["checkpoint=run", "run_dir=branch"], ["checkpoint=run/nn/best.pth"]):
        assert "Nothing to train" in refused("train", *elsewhere)
    for repeated in (start, ["checkpoint=run"]):
        maskppo("train", *repeated)
        assert "Nothing to train" in capsys.readouterr().out
    assert snapshot(tmp_path) == before
    maskppo("train", "checkpoint=run", "task.randomize.target_colour=1", "max_steps=48", "episodes=1")
    assert [path.name for path in (tmp_path / "run/videos").iterdir()] == ["episode_0.gif"]


def test_a_run_stopped_before_its_report_gets_it_and_keeps_its_checkpoint(tmp_path, monkeypatch):
    maskppo("train", *OUTAGE, f"run_dir={tmp_path}")
    with monkeypatch.context() as patch:
        patch.setattr("isaac_maskppo.cli.run_ending.read_checkpoint", lambda path: signal.raise_signal(signal.SIGINT))
        assert main(["train", f"checkpoint={tmp_path}", "max_steps=120"]) == 130
    before = snapshot(tmp_path / "nn")
    assert read_json(tmp_path / "eval.json")["step"] == 60
    maskppo("train", f"checkpoint={tmp_path}")
    assert read_json(tmp_path / "eval.json")["step"] == 120 and snapshot(tmp_path / "nn") == before


def test_resume_refuses_another_run_and_names_what_differs(tmp_path, refused):
    maskppo("train", *OUTAGE, "run_dir=X")
    before = (tmp_path / "X/nn/last.pth").read_bytes()
    complaint = refused("train", *OUTAGE, "train=DDPG", "seed=7", "run_dir=X", "resume=true")
    assert "with train=DDPG_StateWise seed=42, and this command has train=DDPG seed=7" in complaint
    assert (tmp_path / "X/nn/last.pth").read_bytes() == before
    maskppo("train", *OUTAGE, "max_steps=120", "seed=42", "run_dir=X", "resume=true")


@pytest.mark.parametrize("rate", ["critic_rate", "actor_rate"])
def test_a_diverged_run_says_so_and_keeps_a_sound_checkpoint(rate, tmp_path, refused):
    assert "diverged" in refused(
        "train",
        *OUTAGE,
        "max_steps=600",
        f"train.{rate}=1e30",
        "train.actor_start_step=0",
        "save_seconds=0",
        "run_dir=X",
    )
    assert all(weight.isfinite().all() for weight in torch.load(tmp_path / "X/nn/last.pth")["model"].values())


@pytest.fixture
def file_size_limit():
    """Like a full disk: a write past the limit fails, in this process and in its children."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or usual[0], usual[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_tensorboards_file_on_a_full_disk_is_an_error_and_no_hang(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log = MetricsLog(tmp_path / "metrics.jsonl", 0)
    monkeypatch.setattr(log._board, "write", full)
    with pytest.raises(UserError, match=r"summaries/events.*No space left"):
        log.add(1, {"a": 1.0})
    log.close()


def test_a_failed_write_names_its_file_and_leaves_the_last_good_state(tmp_path, refused, file_size_limit):
    maskppo("train", *TINY, "max_iterations=1", "run_dir=run")
    best = torch.load(tmp_path / "run/nn/best.pth")
    torch.save({**best, "ballast": torch.zeros(2**22)}, tmp_path / "run/nn/best.pth")
    last = (tmp_path / "run/nn/last.pth").read_bytes()
    (tmp_path / "a.mp4").write_text("the earlier one")
    file_size_limit(2 * len(last))
    branching = refused("train", "checkpoint=run", "max_steps=48", "run_dir=branch")
    file_size_limit(len(last) // 2)
    going_on = refused("train", "checkpoint=run", "max_steps=48")
    with pytest.raises(UserError, match=r"Cannot write .*a\.mp4"):
        write_film(
            tmp_path / "a.mp4", np.random.default_rng(0).integers(256, size=(40, 400, 400, 3), dtype=np.uint8), 1
        )
    file_size_limit(None)
    assert "Cannot write branch/nn/best.pth: File too large" in branching
    assert [path.name for path in (tmp_path / "branch/nn").iterdir()] == ["last.pth"]
    assert "last.pth: File too large" in going_on and (tmp_path / "run/nn/last.pth").read_bytes() == last
    assert (tmp_path / "a.mp4").read_text() == "the earlier one" and not list(tmp_path.glob(".*"))


def test_sigterm_leaves_no_temporary_folder(tmp_path):
    process = forked("explain", "checkpoint=pretrained", f"out={tmp_path}")
    wait_for(lambda: list(tmp_path.rglob("*.frames")), process)
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[0] and process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_the_resume_command_is_quoted_for_a_shell(tmp_path, refused):
    maskppo("train", *OUTAGE, "run_dir=it's $HOME (1)")
    advice = refused("train", *OUTAGE, "run_dir=it's $HOME (1)").partition("Resume it with ")[2].rpartition(", or")[0]
    assert shlex.split(advice) == ["checkpoint=it's $HOME (1)/nn/last.pth"]


def test_a_long_runs_curves_take_no_more_memory_than_a_short_ones(tmp_path):
    peaks = []
    for rows in (5_000, 30_000):
        (tmp_path / "log").write_text("".join(json.dumps({"step": step, "a": 0.5}) + "\n" for step in range(rows)))
        tracemalloc.start()
        steps = [row["step"] for row in read_thinned(tmp_path / "log")]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] and (steps[0], steps[-1]) == (0, 29_999) and len(set(np.diff(steps[:-1]))) == 1


def test_a_runs_name_stays_text_in_csv_and_latex(tmp_path):
    write_tables(
        tmp_path, [Table("t", "", [{"run": "=cmd()", "gain": "-0.5 [-1.0, +0.1]"}, {"run": r"a_b&\x 5%", "gain": "-"}])]
    )
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == """'=cmd(),"-0.5 [-1.0, +0.1]\""""
    assert r"a\_b\&\textbackslash{}x 5\% & - \\" in (tmp_path / "t.tex").read_text()
