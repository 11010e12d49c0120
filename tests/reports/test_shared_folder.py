"""Commands that write into one folder never cost each other a file, and never their own inputs."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import maskppo, read_json
from PIL import Image
from toy_envs import by_shape

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.assets import ASSET_ROOT
from isaac_maskppo.cli.main import main
from isaac_maskppo.reports.outputs import Writer, output_file, output_folder, output_tree
from isaac_maskppo.utils.ledger import LEDGER, Ledger

POLICY = "policy=toy_envs:by_shape"
TOY = "task=Gym", "task.id=toy_envs:ToyBars-v0", POLICY
BRIEF = "methods=[centre]", "video=none"
PASTE = "task=Atari", "policy=own_policy:still", "edit.kind=paste", "edit.image=episode_0.png", "edit.to=[0,0]"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


def random_command(dice, recordings):
    """Its arguments, and the name of the file that it reads, if any."""
    out = dice.choice(["data", "link", "data/../data", Path("data").absolute()])
    arrays = f"episode_{dice.randrange(3)}.npz"
    results = [f"{command}.json" for command in ("explain", "shortcuts", "forecast", "audit", "eval")]
    anything = dice.choice([arrays, "index.html", "episode_1.png", "config.yaml", *results])
    read = dice.choice(recordings)
    recording = f"recording={dice.choice(['data', 'link'])}/{read}"
    return dice.choice(
        [
            (["record", *TOY, "episodes=2", f"out={out}/{arrays}"], None),
            (["eval", *TOY, "episodes=2", f"out={out}/{anything}"], None),
            (["explain", *TOY, *BRIEF, f"episodes={dice.randint(1, 2)}", f"out={out}"], None),
            (["explain", POLICY, *BRIEF, recording, f"episodes={dice.randint(1, 2)}", f"out={out}"], read),
            (["forecast", POLICY, recording, "factors=[grey]", f"out={out}"], read),
            (["audit", *TOY, "episodes=2", "methods=[centre]", "checks=[deletion]", f"out={out}"], None),
            (["train", "task=Outage", "max_steps=30", "episodes=1", "resume=true", f"run_dir={out}"], None),
            (["shortcuts", *TOY, "episodes=2", "factors=[grey]", f"out={out}"], None),
        ]
    )


@pytest.mark.parametrize("seed", [0, 7])
def test_random_commands_in_one_folder_lose_no_input_and_no_other_commands_output(seed):
    dice = random.Random(seed)
    maskppo("record", *TOY, "episodes=2", "out=data/episode_2.npz")
    os.symlink("data", "link")
    writers, statuses = {"episode_2.npz": "record"}, set()
    for step in range(14):
        arguments, read = random_command(dice, sorted(name for name in writers if name.endswith(".npz")) or ["none"])
        command, overwrite = arguments[0], dice.random() < 0.3
        before = files_in("data")
        status = main([*arguments, f"seed={step}", f"overwrite={overwrite}"])
        after = files_in("data")
        statuses.add(status)
        assert status == 0 or after == before, arguments
        for name, contents in before.items():
            may_go = name != read and writers[name] == command
            may_change = may_go or (name != read and overwrite)
            assert (name in after or may_go) and (after.get(name) == contents or may_change), (arguments, name)
        writers = {name: writers[name] if before.get(name) == one else command for name, one in after.items()}
    assert statuses == {0, 1} and len(set(writers.values())) > 1


def test_explaining_one_recording_into_its_folder_leaves_the_others(refused):
    for number in (1, 2):
        maskppo("record", *TOY, "episodes=2", f"out=data/episode_{number}.npz")
    recorded = files_in("data")
    explain = "explain", POLICY, *BRIEF, "recording=data/episode_1.npz", "out=data"
    maskppo(*explain, "episodes=1")
    assert "is an input" in refused(*explain, "episodes=2", "overwrite=true")
    assert "`record` wrote it" in refused("explain", *TOY, *BRIEF, "episodes=2", "out=data")
    with pytest.raises(UserError, match="is an input"):
        Inspector(by_shape, "data/episode_1.npz").explain("data", episodes=2, methods=["centre"], overwrite=True)
    assert recorded.items() <= files_in("data").items()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["export", "checkpoint=mine.pth", "out=link.pth"], "mine.pth"),
        (["eval", "checkpoint=link.pth", "out=./mine.pth"], "mine.pth"),
        (["eval", "checkpoint=run", "out=run/nn/last.pth"], "run/nn/last.pth"),
        (["eval", "policy=still", "objects=objects.yaml", "out=objects.yaml"], "objects.yaml"),
        (["eval", *TOY[:2], "policy=own_policy:by_shape", "out=own_policy.py"], "own_policy.py"),
        (["record", *TOY, "task.kwargs.levels=levels.npz", "out=levels.npz"], "levels.npz"),
        (["explain", *BRIEF, *PASTE, "out=."], "episode_0.png"),
        (["compare", "compare.json", "out=."], "compare.json"),
        (["shortcuts", "checkpoint=mine.pth", "against=shortcuts.json", "out=."], "shortcuts.json"),
        (["bench", "target_swap", "mine.pth", "link.pth"], "mine.pth"),
    ],
)
def test_overwrite_spares_every_kind_of_input(arguments, name, refused, monkeypatch, tmp_path):
    Path("run/nn").mkdir(parents=True)
    for copy in ("mine.pth", "run/nn/last.pth", "compare.json", "shortcuts.json"):
        shutil.copy(ASSET_ROOT / "policies/pretrained-ppo.pth", copy)
    os.symlink("mine.pth", "link.pth")
    Path("objects.yaml").write_text("wrap: null")
    Path("own_policy.py").write_text(
        "from toy_envs import by_shape\ndef still(obs): return 0 * obs.reshape(len(obs), -1)[:, 0].astype(int)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    np.savez("levels.npz", level=1)
    Image.new("RGB", (8, 8)).save("episode_0.png")
    before = Path(name).read_bytes()
    assert "is an input" in refused(*arguments, "overwrite=true")
    assert Path(name).read_bytes() == before


def test_a_folder_that_is_read_keeps_all_but_the_commands_own_output():
    def write(name):
        with output_file(f"dataset/{name}", Writer("eval", True, "lerobot:dataset")) as draft:
            draft.write_text("new")

    Path("dataset/meta").mkdir(parents=True)
    Path("dataset/meta/info.json").write_text("old")
    write("eval.json"), write("eval.json")
    with pytest.raises(UserError, match="is an input"):
        write("meta/info.json")


@pytest.mark.parametrize("held", ["data/mine.npz", f"meta/{LEDGER}", "meta/policy.onnx"])
def test_a_dataset_replaces_no_folder_with_other_work_in_it(held):
    Path("out", held).parent.mkdir(parents=True)
    Path("out", held).write_text("mine")
    writer = Writer("record", True, "out/meta/policy.onnx")
    with pytest.raises(UserError, match="Name a new folder"), output_tree("out", ["meta", "data"], writer):
        pass


def test_a_ledger_that_names_no_commands_still_tells_them_apart():
    maskppo("explain", *TOY, *BRIEF, "episodes=2", "out=data")
    maskppo("shortcuts", *TOY, "episodes=2", "factors=[grey]", "out=data")
    maskppo("record", *TOY, "episodes=2", "out=data/episode_1.npz", "overwrite=true")
    maskppo("eval", *TOY, "episodes=1", "out=data/shortcuts_eval.json")
    maskppo("export", "checkpoint=pretrained-ppo", "out=data/episode_7.pth")
    entries = {name: entry.split(":") for name, entry in read_json(f"data/{LEDGER}").items()}
    Path("data", LEDGER).write_text(json.dumps({name: digest for name, (_, digest) in entries.items()}))
    ledger = Ledger(Path("data"))
    assert {name: ledger.writer_of(name) for name in entries} == {name: one[0] for name, one in entries.items()}
    before = files_in("data")
    with output_folder("data", ["index.html"], Writer("explain", False), ["episode_*"]) as draft:
        (draft / "index.html").write_text("new")
    assert set(before) - set(files_in("data")) == {
        name for name in before if name.startswith("episode") and entries[name][0] == "explain"
    }
