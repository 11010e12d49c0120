"""`maskppo inspect` runs the analyses that suit a policy, and answers four questions on one page."""

import itertools
import time

import numpy as np
import pytest
from helpers import read_json
from signals import Detector, Signal, sees_red, tinted

from isaac_maskppo import Inspector
from isaac_maskppo.cli.main import main

FACTORS = ["grey", "blur"]


def by_red():
    return Detector(weights=(1.0, -1.0, 0.0))


def test_the_first_screen_answers_four_questions_with_pictures(tmp_path, open_page):
    result = Inspector(by_red(), lambda: Signal(tinted)).inspect(tmp_path, factors=FACTORS)
    answers = result["answers"]
    assert read_json(tmp_path / "inspect.json") == result and result["forecast"] is None
    assert answers["trust"]["answer"].startswith("Yes.") and answers["breaks"]["outcome"] == "fails"
    assert "under grey" in answers["breaks"]["answer"] and "relies on colour" in answers["breaks"]["answer"]
    page = open_page(tmp_path / "index.html")
    page.set_viewport_size({"width": 1400, "height": 900})
    assert page.title() == "Overview: Detector" and 'Augment(env, ["grey"])' in page.inner_text("body")
    for key, answer in answers.items():
        picture = page.locator(f"#{key} img").first.bounding_box()
        assert answer["answer"] in page.inner_text(f"#{key}") and picture["y"] + picture["height"] < 900
        assert (tmp_path / page.get_attribute(f"#{key} a", "href")).is_file()
    for name, title in (("audit/audit", "Audit"), ("shortcuts/shortcuts", "Shortcuts"), ("index", "Overview")):
        page = open_page(tmp_path / f"{name}.html")
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.title().startswith(title) and page.locator("img").first.bounding_box()["y"] < 600
        assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_recording_is_forecast_and_replaces_the_pages_of_play(tmp_path):
    ons = np.random.default_rng(0).random(96) < 0.5
    np.savez(tmp_path / "a.npz", image=[tinted(on) for on in ons], action=ons.astype(int), episode=np.arange(96) // 6)
    inspector = Inspector(by_red(), lambda: Signal(tinted))
    inspector.inspect(tmp_path, factors=FACTORS, episodes=8)
    result = inspector.inspect(tmp_path, recording=tmp_path / "a.npz", factors=FACTORS)
    assert result["shortcuts"] is None and result["answers"]["breaks"]["answer"].startswith("Going by the recording")
    assert (tmp_path / "forecast/forecast.html").is_file() and not (tmp_path / "shortcuts/shortcuts.html").exists()


@pytest.mark.parametrize(("seconds", "untried"), [(1, None), (40, "jpeg")])
def test_what_the_budget_leaves_open_is_undecided(seconds, untried, tmp_path, monkeypatch):
    """On this clock, eight episodes take a second."""
    ticks, real = itertools.count(), Signal.reset
    clock = [0.0]

    def reset(env, **keys):
        clock[0] = next(ticks) / 8
        return real(env, **keys)

    monkeypatch.setattr(Signal, "reset", reset)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    factors = ["blur", "noise", "shift", "contrast", "corners", "brightness", "delay", "viewpoint", "lighting", "jpeg"]
    result = Inspector(sees_red, lambda: Signal(tinted)).inspect(tmp_path, factors=factors, minutes=seconds / 60)
    breaks = result["answers"]["breaks"]
    assert breaks["outcome"] == "undecided" and "time" in breaks["answer"]
    assert result["shortcuts"] is None if untried is None else untried in result["shortcuts"]["skipped"]


def test_the_command_takes_a_gate(tmp_path):
    agent = "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_tint", "factors=[hue]", "episodes=48"
    assert main(["inspect", *agent, "fail_under=0.9", f"out={tmp_path}"]) == 2
    assert "against=toy_envs:by_tint" in read_json(tmp_path / "inspect.json")["remedy"]["compare"]


def test_before_and_after_begins_with_whether_the_shortcut_is_gone(tmp_path, open_page):
    def draw(on):
        picture = tinted(on)
        picture[:8, :8] = 240 if on else 30
        return picture

    after = Inspector(lambda obs: obs[:, 4, 4, 0] > 128, lambda: Signal(draw))
    result = after.shortcuts(tmp_path, against=sees_red, factors=["grey"], trained_on=["grey"], episodes=40)
    assert result["verdict"].startswith("Under grey (no colour), score rose from ")
    assert "to 1.00: that shortcut is gone." in result["verdict"] and "It was trained on grey." in result["verdict"]
    page = open_page(tmp_path / "shortcuts.html")
    assert page.title().startswith("Before and after") and "Both policies" in page.locator("img").first.get_attribute(
        "alt"
    )


def test_a_fault_in_the_recording_comes_before_any_forecast(tmp_path):
    ons = np.random.default_rng(0).random(144) < 0.5
    frames = np.stack([np.roll(tinted(on), step % 3, 1) for step, on in enumerate(ons)])
    frames[:18] = 0
    np.savez(tmp_path / "a.npz", image=frames, action=ons.astype(int), episode=np.arange(144) // 18)
    result = Inspector(by_red(), lambda: Signal(tinted)).inspect(tmp_path, tmp_path / "a.npz", factors=FACTORS)
    fault = result["forecast"]["faults"][0]
    assert result["answers"]["breaks"]["answer"].startswith(fault) and "black" in fault
    assert result["answers"]["next"]["answer"].startswith("Check the recording")
