"""A run's report, and what a run takes along from the one that it goes on from."""

import re
import shutil

import pytest
import torch
from helpers import TINY, logged, maskppo, read_json

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.reports.run_report import Training, _updates, write_report
from isaac_maskppo.training.loading import open_checkpoint
from isaac_maskppo.training.ppo.learner import SUCCESS
from isaac_maskppo.training.runs.differences import recipe_changes

OUTAGE = ("task=Outage", "train=DDPG", "episodes=1")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "run"
    changes = "seed=7", "train.params.config.tau=0.5", "task.randomize.target_colour=1"
    maskppo("train", *TINY, "max_steps=24", *changes, f"run_dir={folder}")
    return folder


@pytest.fixture(scope="module")
def lucky(tmp_path_factory):
    """A run whose latest returns, and best one, are far above any that the task gives."""
    folder = tmp_path_factory.mktemp("lucky") / "run"
    maskppo("train", *OUTAGE, "max_steps=30", f"run_dir={folder}")
    contents = torch.load(folder / "nn/last.pth", weights_only=True)
    contents["progress"].update(recent=[1000.0] * 90, score=1000.0)
    torch.save(contents, folder / "nn/last.pth")
    contents["progress"]["score"] = -1000.0
    torch.save(contents, folder / "nn/best.pth")
    return folder


def test_a_report_tells_trainings_settings_from_evaluations(run, open_page):
    page = open_page(run / "report.html")
    training, evaluation = page.inner_text("#training"), page.inner_text("#evaluation")
    assert "with seed 7, for 24 steps" in training and "defaults have it" not in training
    assert set(page.locator("#training code").all_inner_texts()) == {
        "task=PandaGraspDumbbell",
        "train=MaskPPO_MaskattL",
        "recipe=quick",
        "max_steps=24",
        "num_envs=2",
        "train.minibatches=1",
        "train.params.config.tau=0.5",
        "task.randomize.target_colour=1",
    }
    assert "1 held-out episode from seed 42" in evaluation and "as its defaults have it" in evaluation
    assert "trained with seed 7 and evaluated with seed 42" in page.inner_text("#provenance")
    assert "defaults" not in page.inner_text("#provenance")
    assert not re.search(r"\b1 (held-out )?(episodes|steps)", page.inner_text("body"))


def test_a_report_starts_with_its_finding_and_a_film(run, open_page):
    page = open_page(run / "report.html")
    assert page.title().startswith("Training report: Panda") and page.inner_text(".conclusion").startswith(
        "It succeeds in"
    )
    assert page.locator(".film img").first.bounding_box()["y"] < 400 and page.is_hidden("table")


@pytest.mark.parametrize(("width", "rows"), [(400, 2), (1400, 1)])
def test_both_charts_of_training_are_on_the_screen(run, open_page, width, rows):
    page = open_page(run / "report.html")
    page.set_viewport_size({"width": width, "height": 800})
    boxes = [chart.bounding_box() for chart in page.locator(".chart:visible").all()]
    assert len(boxes) == 2 and len({box["y"] for box in boxes}) == rows
    assert all(box["x"] + box["width"] <= width for box in boxes)


@pytest.mark.parametrize(
    ("recipe", "num_envs", "on_gpu", "departs"),
    [("quick", 64, False, False), ("quick", 32, False, True), ("paper", 256, True, False), ("paper", 256, False, True)],
)
def test_num_envs_departs_only_if_it_is_not_the_recipes_own_for_that_device(run, recipe, num_envs, on_gpu, departs):
    checkpoint = open_checkpoint(run)
    checkpoint.config["num_envs"], checkpoint.choices["recipe"] = num_envs, recipe
    assert ("num_envs" in recipe_changes(checkpoint, on_gpu)) == departs


@pytest.mark.parametrize("supported", [True, False, None, "no check"])
def test_the_check_of_the_mask_stands_under_the_conclusion(run, tmp_path, open_page, supported):
    summary = {key: value for key, value in read_json(run / "eval.json").items() if key != "mask_check"}
    if supported != "no check":
        summary["mask_check"] = {"supported": supported, "text": "It is <b>so</b>."}
    write_report(tmp_path, "run", Training({"train": "MaskPPO"}, {}, 0), SUCCESS, summary, [], [])
    page = open_page(tmp_path / "report.html")
    expected = {False: ["Warning: It is <b>so</b>."], "no check": []}.get(supported, ["It is <b>so</b>."])
    assert page.locator(".conclusion + #mask-check").all_inner_texts() == expected
    assert page.locator("#mask-check.warning").count() == (supported is False)
    assert ("masks" in page.inner_text(".caveat")) == (supported != "no check")


@pytest.mark.parametrize(("change", "is_same_run"), [("", True), ("seed=3", False), ("run_dir=branch", False)])
def test_only_the_same_run_keeps_its_latest_scores(lucky, tmp_path, monkeypatch, open_page, change, is_same_run):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(lucky, "run")
    maskppo("train", "checkpoint=run", "max_steps=60", *filter(None, [change]))
    folder = tmp_path / ("branch" if "branch" in change else "run")
    progress = open_checkpoint(folder).progress
    assert len(progress["recent"]) == (100 if is_same_run else 10)
    assert (logged(folder)[-1]["return"] > 100) == is_same_run
    # Ten episodes do not displace a best that was a mean of ninety, however low that was.
    assert open_checkpoint(folder / "nn/best.pth").step == (60 if is_same_run else 30)
    training = open_page(folder / "report.html").inner_text("#training")
    assert ("for 60 steps" if is_same_run else "from step 30 to step 60") in training


def test_a_curve_far_below_zero_is_still_on_its_chart_and_steps_are_whole():
    keys = "info/clip_fraction", "info/explained_variance", "info/grad_norm"
    rows = [{"step": step, **dict(zip(keys, (0.1, -5.0 - step, 1.0)))} for step in (1, 2)]
    panel = _updates(rows, 0).axes[1]
    low, high = panel.get_ylim()
    assert low < -7 and high >= -6 and all(tick == round(tick) for tick in panel.get_xticks())


def test_a_count_agrees_with_its_noun():
    assert [counted(count, "run") for count in (0, 1, 2000)] == ["0 runs", "1 run", "2,000 runs"]
