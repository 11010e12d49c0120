"""Forecasts for policies whose dependence is known by construction, and the record that the calls rest on."""

import numpy as np
import pytest
from helpers import maskppo, read_json
from signals import SPOT, bright, checked, sees_light, sees_red, tinted

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.cli.main import main
from isaac_maskppo.contracts.checks import OWN_BEHAVIOUR
from isaac_maskppo.explain.forecast.calls import call_of, shipped_record, thresholds_for
from isaac_maskppo.explain.forecast.replay import UNCHANGED, Answers, Replayed
from isaac_maskppo.explain.forecast.shift import Yardstick
from isaac_maskppo.reports.film import write_film

STEPS = 6
FACTORS = ["grey", "blur", "corners"]


def signals(episodes):
    return np.random.default_rng(0).integers(2, size=episodes * STEPS)


def recorded(path, episodes=16, draw=tinted, **more):
    on = signals(episodes)
    arrays = {"camera": np.stack([draw(one) for one in on]), "action": on, "episode": np.arange(len(on)) // STEPS}
    np.savez(path / "run.npz", **{name: part for name, part in {**arrays, **more}.items() if part is not None})
    return path / "run.npz"


def calls(result):
    return {name: one["call"] for name, one in result["factors"].items()}


def steering(obs):
    """Towards red and away from green, and far off for a grey."""
    colour = obs[(slice(None), *SPOT)].mean((1, 2))
    return np.where(np.ptp(colour, axis=1) < 20, 5, np.sign(colour[:, 0] - colour[:, 1]))[:, None].astype(np.float32)


def steered(path, episodes=16):
    noise = np.random.default_rng(2).normal(0, 0.01, (episodes * STEPS, 1))
    return recorded(path, episodes, action=2 * signals(episodes)[:, None] - 1 + noise)


def test_a_planted_colour_shortcut_breaks_and_what_it_cannot_see_is_safe(tmp_path):
    result = Inspector(steering, steered(tmp_path)).forecast(factors=FACTORS)
    assert calls(result) == {"grey": "breaks", "blur": "safe", "corners": "safe"}
    assert result["factors"]["corners"]["shift"] == 0 and result["unused_inputs"] == []
    assert result["outcome"] == "fails" and "break under 1 change: grey" in result["verdict"]


def test_an_ignored_camera_is_reported_and_so_is_a_policy_that_reads_only_its_state(tmp_path):
    on = signals(16)
    path = recorded(tmp_path, wrist=np.stack([bright(one) for one in on]), state=np.stack([on, -on], 1) * 1.0)
    by_camera = Inspector(lambda obs: sees_red(obs["camera"]), path).forecast(factors="blur")
    assert by_camera["unused_inputs"] == ["wrist", "state"] and "ignores the input “wrist”" in by_camera["verdict"]
    by_state = Inspector(lambda obs: obs["state"][:, 0].astype(int), path).forecast(factors=FACTORS)
    assert by_state["unused_inputs"] == ["camera", "wrist"] and set(calls(by_state).values()) == {"safe"}
    assert "ignores every camera: the action comes from “state” alone" in by_state["verdict"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"episodes": 3}, "too short"),
        ({"action": np.random.default_rng(1).integers(2, size=16 * STEPS)}, "unlike"),
        ({"action": np.zeros((16 * STEPS, 3))}, "unlike"),
        ({"draw": lambda on: tinted(True), "action": None}, "acts alike"),
    ],
    ids=["short", "another's actions", "another robot's", "nothing happens"],
)
def test_a_recording_that_cannot_tell_gets_no_call(keys, words, tmp_path):
    result = Inspector(sees_red, recorded(tmp_path, **keys)).forecast(factors=FACTORS, fail_under=0.5)
    assert set(calls(result).values()) == {"unsure"} and result["outcome"] == "undecided" and words in result["verdict"]


def test_logits_are_read_as_choices_where_the_recording_has_those(tmp_path):
    result = Inspector(sees_light, recorded(tmp_path, draw=bright)).forecast(factors="brightness")
    assert checked(result, OWN_BEHAVIOUR)["outcome"] == "holds" and result["factors"]["brightness"]["shift"] == 0


def test_a_policy_that_samples_is_not_moved_by_its_own_noise(tmp_path):
    def noisy(obs):
        return steering(obs) + np.random.normal(0, 0.2, (len(obs), 1))

    assert Inspector(noisy, steered(tmp_path)).forecast(factors="corners")["factors"]["corners"]["shift"] == 0


def test_a_change_that_makes_the_outputs_nan_breaks_it(tmp_path):
    def dividing(obs):
        return np.where(np.ptp(obs, axis=3).max((1, 2))[:, None] > 2, steering(obs), np.nan)

    result = Inspector(dividing, steered(tmp_path)).forecast(tmp_path / "out", factors=FACTORS)
    assert calls(result) == {"grey": "breaks", "blur": "safe", "corners": "safe"}
    assert read_json(tmp_path / "out/forecast.json")["factors"]["grey"]["shift"] is None


def test_one_long_video_is_cut_into_stretches_and_its_likeness_is_only_assumed(tmp_path):
    write_film(tmp_path / "robot.mp4", [tinted(on) for on in signals(40)], 0.1)
    result = Inspector(steering, tmp_path / "robot.mp4").forecast(factors=FACTORS, frames=60)
    assert result["stretches"] == 9 and calls(result)["grey"] == "breaks"
    assert checked(result, OWN_BEHAVIOUR)["outcome"] == "assumed"


def test_a_recording_ten_times_as_long_costs_no_more_of_the_policy(tmp_path):
    rows = []

    def counting(obs):
        rows[-1] += len(obs)
        return steering(obs)

    for episodes in (20, 200):
        rows.append(0)
        Inspector(counting, steered(tmp_path, episodes)).forecast(factors="grey")
    assert rows[0] == rows[1]


def test_the_interval_of_a_shift_holds_its_true_value():
    """Two stretches' actions differ by a normal of deviation √2, whose mean size is 2 / √π."""
    random, stretch, held = np.random.default_rng(0), np.arange(64) // 4, []
    for _ in range(300):
        plain = random.normal(size=(16, 1))[stretch]
        outputs = {UNCHANGED: plain, "moved": plain + random.uniform(0, 1, (16, 1))[stretch]}
        answers = {name: Answers(part, part, part[:, 0]) for name, part in outputs.items()}
        low, high = Yardstick.of(Replayed(stretch, stretch, stretch, None, answers), None).shift("moved")["ci95"]
        held.append(low <= 0.5 / (2 / np.pi**0.5) <= high)
    assert 0.91 < np.mean(held) < 0.99


def test_thresholds_follow_the_share_that_is_asked_for():
    cases = [{"ci95": [shift - 0.01, shift + 0.01], "kept": 1 - shift} for shift in np.arange(0.05, 1, 0.1)]
    for share in (0.3, 0.8):
        thresholds = thresholds_for(cases, share)
        assert [call_of(one, thresholds) for one in cases] == [
            "safe" if one["kept"] > share else "breaks" for one in cases
        ]
        assert call_of({"ci95": [0.9 - share, 1.1 - share]}, thresholds) == "unsure"
    assert call_of({"ci95": [0.0, 0.0]}, thresholds_for(shipped_record()["cases"], 1)) == "safe"


def test_the_shipped_record_is_what_its_cases_give():
    from isaac_maskppo.bench.forecast_record import held_out

    record = shipped_record()
    assert [pytest.approx(one) for one in held_out(record["cases"])] == record["held_out"]
    assert len(record["held_out"]) == 5 and record["held_out"][-1]["policies"] >= 10


def test_the_command_has_three_exit_statuses_and_needs_a_recording(tmp_path, refused):
    assert "Give recording=" in refused("forecast", "checkpoint=pretrained", "out=out")
    given = [
        "forecast",
        "policy=test_forecast:steering",
        f"recording={steered(tmp_path)}",
        "out=out",
        "fail_under=0.75",
    ]
    assert [main([*given, more]) for more in ("factors=[blur]", "factors=[grey]", "episodes=4")] == [0, 2, 3]
    with pytest.raises(UserError, match="has 16 episodes"):
        Inspector(steering, tmp_path / "run.npz").forecast(episodes=17)


def test_the_page_of_a_shipped_grasper_has_the_record_and_the_frames(tmp_path, open_page):
    maskppo("record", "checkpoint=pretrained-ppo", "episodes=8", f"out={tmp_path / 'run.npz'}")
    given = [f"recording={tmp_path / 'run.npz'}", "factors=[hue,corners]", f"out={tmp_path}"]
    maskppo("forecast", "checkpoint=pretrained-ppo", *given)
    assert calls(read_json(tmp_path / "forecast.json")) == {"hue": "breaks", "corners": "safe"}
    page = open_page(tmp_path / "forecast.html")
    assert "No real robot is in that record" in page.inner_text("#record")
    before, after = (one.get_attribute("src") for one in page.query_selector_all("section:first-child img"))
    assert before != after and "hue, breaks" in page.inner_text("section:first-child")
