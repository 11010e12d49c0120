"""The tutorials' programs. The one for LeRobot is in test_lerobot.py, since it needs that library."""

import re
import runpy

import pytest
from helpers import ROOT


def example(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"]


@pytest.mark.parametrize("page", sorted((ROOT / "docs").glob("tutorial-*.md")), ids=lambda page: page.name)
def test_a_tutorial_quotes_its_program_as_it_is(page):
    text = page.read_text()
    program = (ROOT / re.search(r"examples/\w+\.py", text)[0]).read_text()
    quoted = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)).splitlines()
    assert quoted and [line for line in quoted if line.strip() not in program] == []


@pytest.mark.system
def test_a_grasper_is_trained_and_inspected(tmp_path):
    result = example("train_a_grasper")([f"--out={tmp_path}/run", "--steps=48", "--num-envs=4", "--episodes=2"])
    assert list(result["answers"]) == ["looks_at", "trust", "breaks", "next"]
    assert "mask" in result["audit"]["methods"] and "hue" in result["shortcuts"]["factors"]
    assert (tmp_path / "run/report.html").exists() and (tmp_path / "run/inspect/index.html").exists()


@pytest.mark.system
def test_a_shortcut_is_found_and_trained_away(tmp_path):
    pytest.importorskip("stable_baselines3")
    result = example("remove_a_shortcut")([f"--out={tmp_path}"])
    swapped = result["against"]["factors"]["channel_order"]
    assert swapped["trained"] == "yes" and swapped["before"] < 0.7 and swapped["after"] > 0.9
