import numpy as np
import pytest
import torch
import toy_envs
from helpers import read_json

import isaac_maskppo
from isaac_maskppo.cli.main import main
from isaac_maskppo.utils.intervals import estimate, paired_difference
from isaac_maskppo.vision.disturbances import Delay


def shortcuts(policy, out, **keys):
    result = isaac_maskppo.Inspector(policy, toy_envs.Bars).shortcuts(out, episodes=64, **keys)
    return result, {name for name, factor in result["factors"].items() if factor["flagged"]}


def test_a_corner_marker_is_found(tmp_path):
    result, flagged = shortcuts(toy_envs.by_marker, tmp_path)
    assert flagged == {"corners"} and next(iter(result["factors"])) == "corners" and "corners (0." in result["verdict"]
    assert result["factors"]["corners"]["ci95"][0] > 0.25 and result["baseline"] == 1


def test_a_background_tint_is_found_and_shown(tmp_path, open_page):
    result, flagged = shortcuts(toy_envs.by_tint, tmp_path)
    assert flagged == {"grey", "hue", "channel_order", "surface"}
    page = open_page(tmp_path / "shortcuts.html")
    assert page.inner_text(".conclusion") == result["verdict"] and page.locator(".pictures .warning").count() == 4
    assert result["remedy"]["train"] == 'env = isaac_maskppo.Augment(env, ["surface", "channel_order", "hue", "grey"])'
    assert result["remedy"]["train"] in page.inner_text("body")
    assert "hue,hues turned by 90°,0." in (tmp_path / "shortcuts_factors.csv").read_text()


def test_a_sound_policy_raises_no_alarm_but_its_ignored_camera_is_named(tmp_path):
    result, flagged = shortcuts(toy_envs.by_shape, tmp_path, fail_under=0.9)
    assert not flagged and result["passed"] and result["verdict"].startswith("No shortcut was found")
    assert result["unused_inputs"] == ["spare"] and result["inputs"]["main"]["swap"]["flagged"]


def test_an_input_that_a_useless_policy_reacts_to_is_not_called_unused(tmp_path):
    result, _ = shortcuts(lambda obs: obs["spare"][:, 44, 24, 1] % 2, tmp_path, factors=["blur"])
    assert result["unused_inputs"] == ["main"] and not result["control"]["registers"] and not result["passed"]


@pytest.mark.parametrize(("share", "status"), [(0.9, 2), (0.5, 3), (0.2, 0)])
def test_fail_under_sets_the_exit_status(share, status, tmp_path):
    task = "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_marker", "factors=[corners,Gray]"
    assert main(["shortcuts", *task, "episodes=48", f"fail_under={share}", f"out={tmp_path}"]) == status


def test_a_tasks_own_factor_is_tried_at_several_strengths_and_undone(tmp_path):
    chosen = "checkpoint=pretrained-ppo", "episodes=24", "factors=[target_colour]"
    assert main(["shortcuts", *chosen, f"out={tmp_path}"]) == 0
    result = read_json(tmp_path / "shortcuts.json")
    colour = result["factors"]["target_colour"]
    assert colour["flagged"] and colour["advice"] == "task.randomize.target_colour=1"
    assert [level["strength"] for level in colour["strengths"]] == [0.25, 0.5, 1] and colour["strengths"][0][
        "drop"
    ] < colour["drop"]
    assert result["inputs"]["target"]["constant"] and result["inputs"]["camera"]["blank"]["flagged"]


def test_the_paired_interval_is_newcombes_and_none_leaves_its_range():
    def interval(both, first, second, neither):
        pairs = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [both, first, second, neither], 0)
        return paired_difference(*pairs.T, binary=True)["ci95"]

    assert interval(36, 12, 2, 0) == pytest.approx([0.0569, 0.3404], abs=1e-4)  # his method 10
    assert interval(20, 12, 2, 16) == pytest.approx([0.0562, 0.3292], abs=1e-4)
    assert interval(0, 3, 0, 0)[1] == 1 and interval(5, 0, 0, 0)[0] < -0.3
    assert estimate([0.2, 1.0], within=(-1, 1))["ci95"] == [-1, 1]


def test_a_delay_never_reaches_back_into_the_episode_before():
    delay = Delay()
    seen = [
        delay(torch.full((2, 1), step), torch.tensor(time)).flatten().tolist()
        for step, time in enumerate([[0, 0], [1, 1], [2, 0]])
    ]
    assert seen == [[0, 0], [0, 0], [1, 2]]
