"""From a shortcut found to a shortcut gone."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import maskppo, read_json
from PIL import Image
from signals import Signal, sees_red, tinted
from toy_envs import Fruit

import isaac_maskppo
from isaac_maskppo import Inspector
from isaac_maskppo.assets import GRASPERS
from isaac_maskppo.cli.analyses import ShortcutSettings
from isaac_maskppo.cli.common import read_command, subject_of
from isaac_maskppo.cli.train import load_training_config, training_settings
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.shortcuts.remedy import remedy_for
from isaac_maskppo.training.lineage import lineage_of
from isaac_maskppo.training.loading import open_checkpoint


def pasted(printed):
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("    maskppo ")]


def by_colour(obs):
    redness = obs[..., 0].astype(float) - obs[..., 2]
    return (redness[:, :, 28:].sum((1, 2)) > redness[:, :, :28].sum((1, 2))).astype(int)


def by_size(obs):
    stands_out = np.abs(obs.astype(float) - obs[:, :1, :1]).max(3) > 15
    return (stands_out[:, :, 28:].sum((1, 2)) > stands_out[:, :, :28].sum((1, 2))).astype(int)


@pytest.mark.system
def test_the_printed_remedy_removes_a_planted_shortcut(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task = "task.id=toy_envs:ToyFruit-v0"
    maskppo("train", "task=Gym", task, "max_steps=4096", "episodes=2", "run_dir=my runs/it's (1)")
    before = Path("my runs/it's (1)/nn/last.pth").read_bytes()
    maskppo("shortcuts", "checkpoint=my runs/it's (1)", task, "factors=[hue,channel_order]", "out=out")
    assert read_json("out/shortcuts.json")["factors"]["channel_order"]["drop"] > 0.5
    train, compare = pasted(capsys.readouterr().out)
    maskppo(*train)
    maskppo(*compare)
    result = read_json("my runs/it's (1)-remedied/shortcuts/shortcuts.json")
    gains = result["against"]["factors"]
    assert [result["factors"][name]["outcome"] for name in ("hue", "channel_order")] == ["holds", "holds"]
    assert gains["channel_order"]["trained"] == "yes" and gains["channel_order"]["ci95"][0] > 0.4
    assert gains["jpeg"]["trained"] == "no" and result["against"]["unchanged"]["ci95"][0] > -0.1
    assert Path("my runs/it's (1)/nn/last.pth").read_bytes() == before


@pytest.mark.parametrize("name", GRASPERS)
def test_a_shipped_policy_gets_a_command_that_trains_on(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    subject = subject_of(*read_command("shortcuts", ShortcutSettings, [f"checkpoint={name}"]))
    with Inspection.opened(subject, PlayOptions(), 1) as opened:
        arguments = shlex.split(remedy_for(opened, ["light", "hue"])["train"])[2:]
    config, resumed = load_training_config(arguments, 1)
    settings = training_settings(config)
    assert "hue" in settings.augment and settings.task["randomize"]["light"] == 1
    assert settings.task["randomize"]["spared"] == 0.5, "or it would never see the plain scene"
    assert settings.max_steps == 2 * resumed.step and settings.run_dir == f"runs/{name}-remedied"
    assert "warning" not in capsys.readouterr().err


def test_a_quick_grasper_gets_far_longer_to_give_up_its_hue():
    checkpoint = open_checkpoint("pretrained-ppo")
    checkpoint = replace(checkpoint, step=64_512, progress={"seconds": 135})
    (for_hue, *_), duration = lineage_of(checkpoint).fine_tuning(["hue", "blur"])
    (for_blur, *_), _ = lineage_of(checkpoint).fine_tuning(["blur"])
    assert (for_hue, for_blur) == ("max_steps=322560", "max_steps=129024")
    assert duration.startswith("258,048 more steps, or about 9 minutes")


def test_in_python_the_command_trains_on_the_task_that_was_played(tmp_path):
    Image.new("RGB", (9, 9)).save(photo := tmp_path / "my photo.png")
    task = isaac_maskppo.make("PandaGraspWrap", 1, overrides=[f"task.target_picture={photo}", "task.sim.dt=0.01"])
    opened = Inspector("pretrained-ppo", task)._opened
    settings = training_settings(load_training_config(shlex.split(remedy_for(opened, ["hue"])["train"])[2:], 1).config)
    assert [settings.task[key] for key in ("target", "target_picture")] == ["wrap", str(photo)]
    compare = shlex.split(remedy_for(opened, ["hue"])["compare"])
    assert compare[:3] == ["maskppo", "shortcuts", "checkpoint=runs/pretrained-ppo-remedied"]
    compared, _ = read_command("shortcuts", ShortcutSettings, ["checkpoint=pretrained-ppo", *compare[3:]])
    assert (compared.task["target"], compared.task["sim"]["dt"], compared.against) == ("wrap", 0.01, "pretrained-ppo")
    opened.subject = replace(
        opened.subject, typed=[f"task.kwargs={{xml:{tmp_path}/a.xml,more:['{tmp_path}/b c.xml']}}"]
    )
    public = remedy_for(opened, ["hue"], is_public=True)
    assert str(tmp_path) not in json.dumps(public) and "task.kwargs=WITHHELD" in public["train"]


def test_other_trainers_get_the_wrappers_line_and_a_comparison_that_run():
    env = Fruit()
    remedy = Inspector(by_colour, env).shortcuts(factors=["channel_order", "blur"])["remedy"]
    names = {"isaac_maskppo": isaac_maskppo, "env": env, "plain_env": env, "before": by_colour, "after": by_size}
    exec(remedy["train"], names)
    assert isinstance(names["env"], isaac_maskppo.Augment) and remedy["factors"] == ["channel_order", "hue"]
    result = eval(remedy["compare"], names)
    gains = result["against"]["factors"]
    assert [gains[name]["trained"] for name in ("channel_order", "grey", "blur")] == ["yes", "no", "no"]
    assert gains["channel_order"]["gain"] == 1 and gains["blur"]["ci95"][0] < 0 < gains["blur"]["ci95"][1]
    assert result["verdict"].startswith("Under channel_order (BGR for RGB), success rose from 0% to 100%")
    assert "It was trained on channel_order, hue." in result["verdict"]
    alike = Inspector(by_size, env).shortcuts(against=by_colour, trained_on=["channel_order"], factors=["hue"])
    assert alike["against"]["factors"]["hue"]["trained"] == "a like one"


def test_a_loss_against_the_other_policy_is_told_with_its_size():
    result = Inspector(by_colour, Fruit()).shortcuts(against=by_size, factors=["channel_order"], episodes=16)
    assert result["verdict"].startswith("Under no change is its success clearly higher")
    assert "It fell under channel_order (from 100% to 0%)" in result["verdict"]


def test_a_second_remedy_keeps_the_first_ones_changes_and_doubts_one_that_did_not_help():
    keys = {"factors": ["channel_order"], "trained_on": ["channel_order", "blur"], "episodes": 16}
    remedy = Inspector(by_colour, Fruit()).shortcuts(against=by_colour, **keys)["remedy"]
    assert sorted(remedy["factors"]) == ["blur", "channel_order", "hue"] and '"blur"' in remedy["train"]
    assert remedy["how"].startswith("first look at the picture for channel_order, which it was trained on")


def test_other_trainers_are_told_to_train_on_delay_only_with_a_memory():
    opened = Inspector(by_colour, Fruit())._opened
    remedy = remedy_for(opened, ["hue", "delay"])
    assert remedy["factors"] == ["hue"] and "delay" not in remedy["train"] + remedy["compare"]
    assert "only if it has a memory" in remedy["how"] and "memory" not in remedy_for(opened, ["hue"])["how"]


def test_no_flag_gives_no_remedy_and_tied_scores_no_certainty():
    result = Inspector(sees_red, Signal(tinted)).shortcuts(against=sees_red, factors=["noise"], episodes=8)
    assert result["remedy"] is None and result["against"]["factors"]["noise"]["trained"] == "unknown"
    low, high = result["against"]["unchanged"]["ci95"]
    assert low < -0.1 and high > 0.1


def test_only_the_printed_remedy_has_whole_paths(tmp_path, capsys):
    maskppo(
        "train", "task=Gym", "task.id=toy_envs:ToyFruit-v0", "max_steps=1024", "episodes=1", f"run_dir={tmp_path}/run"
    )
    maskppo("shortcuts", f"checkpoint={tmp_path}/run", "factors=[channel_order]", f"out={tmp_path}/out")
    assert f"checkpoint={tmp_path}/run" in pasted(capsys.readouterr().out)[0]
    result = read_json(tmp_path / "out/shortcuts.json")
    assert "run_dir=run-remedied" in result["remedy"]["train"]
    assert str(tmp_path) not in json.dumps(result) + (tmp_path / "out/shortcuts.html").read_text()
