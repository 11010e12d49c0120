"""What commits 1a34378, a7f385c and 30ac4f4 wrote still opens and resumes.

The first kept no ledger, so its files are replaced only when told. The second had its learners in other packages.
The third has the first recordings and the first ledger.
"""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from helpers import ROOT, logged, maskppo, read_json
from PIL import Image

from isaac_maskppo.training.config.registry import class_named
from isaac_maskppo.utils.files import digest_of

pytestmark = pytest.mark.system

TINY_INTENT = "episodes=1", "num_envs=2", "intent.fit_episodes=2", "intent.check_episodes=0", "intent.branch_states=0"
COMMANDS = [
    (
        "train",
        "recipe=quick",
        "network=lite",
        "num_envs=2",
        "train.minibatches=1",
        "max_steps=24",
        "episodes=1",
        "run_dir=grasp",
    ),
    ("train", "task=Atari", "train.workers=1", "max_steps=20", "episodes=1", "game_steps=10", "run_dir=atari"),
    ("train", "task=Outage", "max_steps=60", "episodes=1", "run_dir=outage"),
    ("intent", "checkpoint=grasp", *TINY_INTENT, "out=out"),
    ("audit", "checkpoint=grasp", "episodes=1", "methods=[mask]", "checks=[randomisation]", "out=out"),
    ("compare", "outage", "episodes=1", "out=out"),
    ("eval", "checkpoint=outage", "episodes=1", "out=out/eval.json"),
]
FIRST_PICTURES = """import isaac_maskppo, torch
pictures = [
    isaac_maskppo.make("PandaGraspAny", 6, rl_device="cpu", overrides=[f"task.randomize.all={all}"]).reset()["obs"]
    for all in (0, 1)
]"""
PACKING = "export", "checkpoint=grasp", "task.target_picture=photo.png", "out=packed.pth"
ACTIONS = """import isaac_maskppo, torch
random, actions = torch.Generator().manual_seed(0), {}
seen = {name: torch.randint(256, (2, 128, 128, 3), generator=random).byte() for name in ("camera", "target")}
frames, states = torch.randn(2, 1, 80, 80, generator=random), torch.rand(2, 6, generator=random)
for name, obs in {"grasp": seen, "packed.pth": seen, "atari": frames, "outage": states}.items():
    policy = isaac_maskppo.load_policy(name, "cpu")
    actions[name] = [tuple(policy.act(obs))[:4] for _ in range(2)]  # with values and masks, and then with memory
"""
RUNS = [("grasp", []), ("atari", ["game_steps=10"]), ("outage", [])]


def run_release(release, folder, script):
    archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {release} is not in this clone")
    with tempfile.TemporaryDirectory() as source:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(source, filter="data")
        for name in ("assets", "cfg", "tasks"):  # as installed, or an editable install would supply today's
            Path(source, name).rename(Path(source, "isaac_maskppo", name))
        script = f"from isaac_maskppo.cli import main\nassert main.__file__.startswith({source!r})\n{script}"
        caches = dict.fromkeys(("XDG_CACHE_HOME", "MASKPPO_CACHE"), f"{source}/cache")  # the first knows only XDG's
        environment = {**os.environ, **caches, "PYTHONPATH": source}
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, env=environment)


@pytest.fixture(scope="module")
def outputs_of(pytestconfig, tmp_path_factory):
    """Gives a copy of what a release's commands write. A commit never changes, so pytest's cache keeps the original.

    It is made again on another machine or with other packages, since those may round differently.
    """
    packages = sorted(f"{one.name} {one.version}" for one in metadata.distributions())
    machine = platform.node(), platform.processor(), sys.version, os.environ.get("OMP_NUM_THREADS"), packages

    def copied(release, commands, afterwards=""):
        script = f"for one in {commands}: assert not main.main(one)\n{afterwards}"
        digest = hashlib.sha256(repr((release, script, machine)).encode()).hexdigest()
        kept = pytestconfig.cache.mkdir("releases") / release / digest
        with FileLock(kept.parent.with_suffix(".lock")):  # the workers of one session share it too
            if not kept.exists():
                shutil.rmtree(kept.parent, ignore_errors=True)  # what is out of date
                folder = tmp_path_factory.mktemp("writing")
                Image.new("RGB", (32, 32), "teal").save(folder / "photo.png")
                run_release(release, folder, script)
                (folder / "photo.png").unlink()
                shutil.copytree(folder, kept.with_suffix(".partial")).rename(kept)
        return shutil.copytree(kept, tmp_path_factory.mktemp("release"), dirs_exist_ok=True)

    return copied


@pytest.fixture(scope="module")
def written(outputs_of):
    return outputs_of("1a34378", COMMANDS, f"{FIRST_PICTURES}\ntorch.save(pictures, 'pictures.pt')")


@pytest.fixture(scope="module")
def before_the_move(outputs_of):
    commands = [tuple(word for word in command if word != "network=lite") for command in COMMANDS[:4]]
    return outputs_of("a7f385c", [*commands, PACKING], f"{ACTIONS}torch.save(actions, 'actions.pt')")


def test_its_critics_open_and_its_outputs_are_replaced_only_when_told(written, monkeypatch, refused):
    monkeypatch.chdir(written)
    maskppo("explain", "checkpoint=grasp", "critics=out", "episodes=1", "methods=mask", "out=again")
    assert "By final outcome" in (written / "again/index.html").read_text()
    for command in COMMANDS[3:]:
        assert "overwrite=true" in refused(*command)
        maskppo(*command, "overwrite=true")
    assert all(
        "provenance" in read_json(written / f"out/{name}.json") for name in ("intent", "audit", "compare", "eval")
    )


@pytest.mark.parametrize("release", ["written", "before_the_move"])
@pytest.mark.parametrize(("run", "more"), RUNS)
def test_its_runs_resume_with_their_own_settings(release, run, more, tmp_path, request):
    written = request.getfixturevalue(release)
    before = torch.load(written / run / "nn/last.pth")
    maskppo("train", f"checkpoint={written / run}", f"max_steps={2 * before['step']}", f"run_dir={tmp_path}", *more)
    after = torch.load(tmp_path / "nn/last.pth")
    assert after["step"] >= 2 * before["step"] and logged(tmp_path)[0] == logged(written / run)[0]
    assert after["model"].keys() == before["model"].keys() and after["config"]["network"] == before["config"]["network"]
    assert all((after["model"][key] - value).abs().max() < 0.1 for key, value in before["model"].items())
    assert class_named(yaml.safe_load((tmp_path / "config.yaml").read_text())["train"]["_target_"]).algorithm


def test_agents_from_before_the_move_play_the_same_actions(before_the_move, monkeypatch):
    monkeypatch.chdir(before_the_move)
    assert torch.load("grasp/nn/last.pth")["config"]["network"] == "fast"
    today = {}
    exec(ACTIONS, today)
    torch.testing.assert_close(today["actions"], torch.load("actions.pt"), atol=1e-6, rtol=0)


def test_critics_and_a_packed_checkpoint_from_before_the_move_open(before_the_move, monkeypatch, tmp_path):
    monkeypatch.chdir(before_the_move)
    maskppo("explain", "checkpoint=grasp", "critics=out", "episodes=1", "methods=mask", "out=out", "overwrite=true")
    assert "By final outcome" in (before_the_move / "out/index.html").read_text()
    maskppo("train", "checkpoint=packed.pth", "max_steps=48", f"run_dir={tmp_path}")
    assert logged(tmp_path)[-1]["step"] == 48 and list(tmp_path.glob("packed/*/target/photo.png"))


def test_a_recording_a_ledger_and_a_run_from_before_the_setup_open(outputs_of, monkeypatch):
    train, intent, audit = tuple(word for word in COMMANDS[0] if word != "network=lite"), *COMMANDS[3:5]
    record = "record", "checkpoint=grasp", "episodes=2", "out=out/run.npz"
    folder = outputs_of("30ac4f4", [train, intent, audit, record])
    monkeypatch.chdir(folder)
    recorded = digest_of(folder / "out/run.npz")
    maskppo(*audit)  # its files are known as its own, and need no overwrite=true
    maskppo("explain", "checkpoint=grasp", "recording=out/run.npz", "methods=mask", "video=none", "out=seen")
    assert "setup" in read_json("out/audit.json") and digest_of(folder / "out/run.npz") == recorded
    assert [one["steps"] for one in read_json("seen/explain.json")["episodes"]] == [12, 12]
    maskppo("explain", "checkpoint=grasp", "critics=out", "episodes=1", "methods=mask", "video=none", "out=again")
    assert "By final outcome" in (folder / "again/index.html").read_text()
    maskppo("train", "checkpoint=grasp", "max_steps=48")
    assert logged(folder / "grasp")[-1]["step"] == 48


def test_the_benchmark_scene_looks_as_it_did(written):
    today = {}
    exec(FIRST_PICTURES, today)
    torch.testing.assert_close(today["pictures"], torch.load(written / "pictures.pt"), atol=0, rtol=0)
