"""What commit 1a34378 wrote still opens and resumes. It kept no ledger, so its files are replaced only when told."""

import io
import subprocess
import sys
import tarfile

import pytest
import torch
from helpers import ROOT, logged, maskppo, read_json

pytestmark = pytest.mark.system

RELEASE = "1a34378"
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


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {RELEASE} is not in this clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for name in ("assets", "cfg", "tasks"):  # as installed, or an editable install would supply today's
        (folder / name).rename(folder / "isaac_maskppo" / name)
    script = "from isaac_maskppo.cli import main\nassert not hasattr(main, 'VERSION')\n"
    script += f"for one in {COMMANDS}: assert not main.main(one)\n"
    script += f"{FIRST_PICTURES}\ntorch.save(pictures, 'pictures.pt')"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return folder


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


@pytest.mark.parametrize(("run", "more"), [("grasp", []), ("atari", ["game_steps=10"]), ("outage", [])])
def test_its_runs_resume_with_their_own_settings(written, run, more, tmp_path):
    before = torch.load(written / run / "nn/last.pth")
    maskppo("train", f"checkpoint={written / run}", f"max_steps={2 * before['step']}", f"run_dir={tmp_path}", *more)
    after = torch.load(tmp_path / "nn/last.pth")
    assert after["step"] >= 2 * before["step"] and logged(tmp_path)[0] == logged(written / run)[0]
    assert after["model"].keys() == before["model"].keys() and after["config"]["network"] == before["config"]["network"]
    assert all((after["model"][key] - value).abs().max() < 0.1 for key, value in before["model"].items())


def test_the_benchmark_scene_looks_as_it_did(written):
    today = {}
    exec(FIRST_PICTURES, today)
    torch.testing.assert_close(today["pictures"], torch.load(written / "pictures.pt"), atol=0, rtol=0)
