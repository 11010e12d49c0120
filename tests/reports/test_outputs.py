"""A command's output appears whole, whatever else writes in its folder and whenever it is killed."""

import gc
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import maskppo, read_json

from isaac_maskppo import UserError
from isaac_maskppo.cli import intent
from isaac_maskppo.explain.maps.methods import METHODS, maps_by
from isaac_maskppo.reports.outputs import Writer, output_file, output_folder
from isaac_maskppo.utils.ledger import LEDGER

FORK = multiprocessing.get_context("fork")
CHANGES = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")  # Python's audit events
EXPLAIN = Writer("explain", False)
MINE = {"notes.txt": "mine", "episode_99.png": "mine too"}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != LEDGER}


def write(folder, text, episodes=(), inputs=()):
    names = ["page", *(f"episode_{number}.png" for number in episodes)]
    with output_folder(folder, names, Writer("explain", False, inputs), ["episode_*.png"]) as draft:
        for name in names:
            (draft / name).write_text(text)
    return dict.fromkeys(names, text)


def add_my_files(folder):
    folder.mkdir(exist_ok=True)
    for name, text in MINE.items():
        (folder / name).write_text(text)


def in_a_child(work, folder, stop_at=None, stop=signal.SIGKILL):
    """Signals itself just before that access to the folder, counted from 1. Returns its status, and their number."""
    count = FORK.RawValue("i", 0)

    def watch(event, arguments):
        if event in CHANGES and str(arguments[0]).startswith(str(folder)):
            count.value += 1
            if count.value == stop_at:
                os.kill(os.getpid(), stop)

    def watched():
        gc.freeze()  # collecting an earlier test's garbage would wait for threads that a fork does not have
        sys.addaudithook(watch)
        work()

    child = FORK.Process(target=watched)
    child.start()
    child.join(300)
    child.kill()
    return child.exitcode, count.value


def test_an_earlier_runs_files_go_unless_they_are_edited_read_or_another_commands(tmp_path):
    add_my_files(tmp_path)
    write(tmp_path, "old", range(4))
    with output_file(tmp_path / "eval.json", Writer("eval", False)) as draft:
        draft.write_text("another's")
    (tmp_path / "episode_1.png").write_text("edited")
    new = write(tmp_path, "new", [0], inputs=[tmp_path / "episode_2.png"])
    kept = {"episode_1.png": "edited", "episode_2.png": "old", "eval.json": "another's"}
    assert contents(tmp_path) == {**MINE, **kept, **new}


def test_a_failure_leaves_the_earlier_output_and_names_the_real_file(tmp_path):
    old = write(tmp_path, "old", [0])
    with pytest.raises(UserError) as failure, output_folder(tmp_path, list(old), EXPLAIN) as draft:
        (draft / "page").write_text("new")
        raise UserError(f"Cannot write {draft / 'episode_0.png'}")
    assert contents(tmp_path) == old and str(failure.value) == f"Cannot write {tmp_path / 'episode_0.png'}"


def test_a_file_edited_meanwhile_stays_and_so_do_the_results(tmp_path):
    write(tmp_path, "old")
    with pytest.raises(UserError, match="results are in"), output_folder(tmp_path, ["page"], EXPLAIN) as draft:
        (draft / "page").write_text("new")
        (tmp_path / "page").write_text("edited")
    (results,) = tmp_path.glob("results_*")
    assert (tmp_path / "page").read_text() == "edited" and contents(results) == {"page": "new"}


def test_a_second_writer_of_the_same_output_is_refused_and_harms_nothing(tmp_path, refused):
    with output_folder(tmp_path, ["index.html"], EXPLAIN) as draft:
        (draft / "index.html").write_text("first")
        assert "Another command is writing" in refused("explain", "checkpoint=pretrained-ppo", "episodes=1", "out=.")
    assert contents(tmp_path) == {"index.html": "first"}


def test_writers_of_different_files_share_a_folder_and_its_ledger(tmp_path):
    def write_one(name):
        with output_file(tmp_path / name, EXPLAIN) as draft:
            draft.write_text(name)

    names = [f"{number}.json" for number in range(24)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write_one, names))
    assert set(read_json(tmp_path / LEDGER)) == set(contents(tmp_path)) == set(names)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_stopped_at_any_moment_a_folder_never_mixes_two_runs(tmp_path, stop):
    def rewrite():
        write(folder, "new", [0])

    def start_afresh():
        shutil.rmtree(folder, ignore_errors=True)
        add_my_files(folder)
        return write(folder, "old", [0, 1])

    folder = tmp_path / "out"
    old = start_afresh()
    moments = in_a_child(rewrite, folder)[1]
    new = {"page": "new", "episode_0.png": "new"}
    assert moments > 10
    for moment in range(1, moments + 1):
        start_afresh()
        assert in_a_child(rewrite, folder, moment, stop)[0] != 0
        left = {path.name: path.read_text() for path in folder.glob("[!.]*") if path.name not in MINE}
        assert left in (old, new) or (stop == signal.SIGKILL and "page" not in left and len(set(left.values())) < 2)
        assert {**MINE, **write(folder, "third")} == contents(folder)


AGENT = "checkpoint=pretrained-ppo"
INTENT = "num_envs=2", "intent.fit_episodes=2", "intent.check_episodes=0", "intent.branch_states=0", "video=none"
TOY = "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_shape"
# Where it writes, its arguments, and those that made an earlier run in the same place differ.
COMMANDS = {
    "train": ("run_dir={}", ["task=Outage", "max_steps=120", "episodes=1", "resume=true"], ["max_steps=60"]),
    "eval": ("out={}/a.json", ["policy=still", "episodes=1"], ["seed=1"]),
    "export": ("out={}/a.pth", [AGENT], ["checkpoint=pretrained-robust"]),
    "bench": ("out={}/a.json", [], ["seed=1"]),
    "explain": ("out={}", [AGENT, "episodes=1", "methods=mask"], ["episodes=2", "video=gif"]),
    "audit": ("out={}", [AGENT, "episodes=1", "methods=mask", "checks=localisation"], ["checks=randomisation"]),
    "shortcuts": ("out={}", [*TOY, "episodes=2", "factors=[grey]"], ["seed=1"]),
    "compare": ("out={}", ["pretrained-ppo", "episodes=1", "checks=localisation"], ["seed=1"]),
    "intent": ("out={}", [AGENT, "episodes=1", *INTENT], ["episodes=2"]),
    "quiz": ("out={}", [AGENT, "episodes=12"], []),  # another quiz is never replaced
}


def results_in(folder):
    """Every file's name, and what the JSON files say apart from times, which a checkpoint's digest covers too."""

    def timeless(fields):
        return {key: value for key, value in fields.items() if "seconds" not in key and key != "sha256"}

    paths = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "summaries"]
    found = dict.fromkeys(str(path.relative_to(folder)) for path in paths)
    for path in folder.glob("[!.]*.json"):
        found[path.name] = json.loads(path.read_text(), object_hook=timeless)
    return found


@pytest.mark.system
@pytest.mark.parametrize("command", COMMANDS)
def test_a_killed_command_runs_again_and_leaves_one_runs_results(command, tmp_path, monkeypatch):
    def run(folder, changes=()):
        by_key = {argument.partition("=")[0]: argument for argument in (*arguments, *changes)}
        maskppo(command, *by_key.values(), place.format(folder))

    def fit_once(*inputs, fit=intent._fit):
        critics[:] = critics or [fit(*inputs)]
        return critics[0]

    critics = []
    monkeypatch.setattr(intent, "_fit", fit_once)
    monkeypatch.setattr("isaac_maskppo.bench.stages._measure", lambda cfg, section: {"seed": cfg.seed})  # a minute
    monkeypatch.setattr("isaac_maskppo.reports.quiz.maps_by", masks_for_every_method)
    place, arguments, earlier = COMMANDS[command]
    used, clean = tmp_path / "used/out", tmp_path / "clean/out"
    run(used, earlier)
    add_my_files(used)
    status, moments = in_a_child(lambda: run(clean), clean)
    assert status == 0
    dice = random.Random(command)
    first = dice.randint(1, moments)
    assert in_a_child(lambda: run(used), used, first)[0] == -signal.SIGKILL
    assert in_a_child(lambda: run(used), used, dice.randint(1, moments))[0] in (0, -signal.SIGKILL)  # less is left
    run(used)
    assert results_in(used) == {**results_in(clean), **dict.fromkeys(MINE)}
    assert {name: (used / name).read_text() for name in MINE} == MINE
    assert not [path for path in used.glob(".*") if path.is_dir()]


def masks_for_every_method(method, probe):
    """Greydanus maps take most of a quiz's time."""
    return maps_by(METHODS["mask"], probe)
