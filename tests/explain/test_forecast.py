"""Forecasts for policies whose dependence is known by construction, and the record that the calls rest on."""

import json

import numpy as np
import pytest
from helpers import maskppo, read_json
from signals import SPOT, bright, checked, sees_light, sees_red, tinted

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.cli.main import main
from isaac_maskppo.contracts.checks import OWN_BEHAVIOUR
from isaac_maskppo.explain.forecast.calls import (
    SCENE_RECORD,
    Case,
    call_of,
    held_out,
    shipped_record,
    sizes_of,
    thresholds_for,
)
from isaac_maskppo.explain.forecast.shift import CONTROL, UNCHANGED, Answers, Replayed, Yardstick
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
    assert by_state["unused_inputs"] == ["camera", "wrist"] and set(calls(by_state).values()) == {"unsure"}
    assert "hardly uses its camera" in by_state["verdict"].partition(".")[0]


def reaching(path, policy, actions=None, steps=20):
    """An arm that goes up while the signal is red, and else down. Its actions are the policy's, unless given."""
    random = np.random.default_rng(0)
    on = random.integers(2, size=(16, steps))
    state = random.uniform(-1, 1, (16, 1)) + 0.012 * (np.cumsum(2 * on - 1, 1) - (2 * on - 1))
    obs = {"camera": np.stack([tinted(one) for one in on.flat]), "state": state.reshape(-1, 1).astype("f")}
    np.savez(path / "arm.npz", **obs, action=(actions or policy)(obs), episode=np.arange(on.size) // steps)
    return Inspector(policy, path / "arm.npz")


def step_of(obs):
    return 0.012 * (2 * sees_red(obs["camera"])[:, None] - 1).astype("f")


def target_of(obs):
    return obs["state"] + step_of(obs)


def test_units_and_absolute_targets_drop_out(tmp_path):
    forms = [step_of, target_of, lambda obs: np.c_[1000 * target_of(obs) + 90, 300 * obs["state"]]]
    plain, *others = (reaching(tmp_path, form).forecast(factors=FACTORS[:2], frames=96) for form in forms)
    assert calls(plain) == {"grey": "breaks", "blur": "safe"}
    for other in others:
        assert calls(other) == calls(plain) and "camera" not in other["unused_inputs"]
        for key in ("shift", "peak"):
            assert other["factors"]["grey"][key] == pytest.approx(plain["factors"]["grey"][key], abs=0.01)


@pytest.mark.parametrize(
    ("share", "recorded_by"), [(0, target_of), (0.02, target_of), (0.001, None)], ids=["none", "slight", "its own"]
)
def test_a_policy_that_repeats_its_joint_state_is_called_that_and_passes_nothing(share, recorded_by, tmp_path):
    inspector = reaching(tmp_path, lambda obs: obs["state"] + share * step_of(obs), recorded_by)
    result = inspector.forecast(factors="blur", fail_under=0, frames=96)
    assert result["verdict"].startswith("This policy only repeats its joint state") and not result["passed"]


def test_a_scale_that_the_user_gives_says_what_move_is_too_small_to_count(tmp_path):
    reaching(tmp_path, step_of)
    for scale, registers in ((0.012, True), (1, False)):
        inspector = Inspector(step_of, tmp_path / "arm.npz", actions={"scale": [scale]})
        assert inspector.forecast(factors="blur", frames=48)["control"]["registers"] == registers


def test_one_decisive_frame_is_not_averaged_away_by_those_in_which_the_camera_only_steers(tmp_path):
    """It steers by a lamp's brightness throughout. At one step, the same joint goes by the signal's colour."""

    def policy(obs):
        light = obs["camera"][:, :8, 16:24].mean((1, 2, 3)) / 255
        return np.where(obs["clock"][:, 0] == 29, sees_red(obs["camera"]), light)[:, None].astype("f")

    random, clock = np.random.default_rng(0), np.arange(16 * 30) % 30
    obs = {"camera": np.stack([tinted(True)] * len(clock)), "clock": clock[:, None].astype("f")}
    obs["camera"][:, :8, 16:24] = random.integers(256, size=(len(clock), 1, 1, 1))
    np.savez(tmp_path / "run.npz", **obs, action=policy(obs), episode=np.arange(len(clock)) // 30)
    grey = Inspector(policy, tmp_path / "run.npz").forecast(factors="grey")["factors"]["grey"]
    assert grey["shift"] < 0.3 < 1 <= grey["peak"] and grey["call"] != "safe"


def test_an_input_is_unused_only_where_the_frames_could_have_shown_a_use(tmp_path):
    """The force fires in one frame of the whole recording, and the alarm never does."""
    force = (np.arange(40 * STEPS) == 25 * STEPS + 2)[:, None].astype("f")
    spare = np.random.default_rng(1).random((len(force), 2), "f")
    path = recorded(tmp_path, 40, action=None, force=force, alarm=0.1 + 0 * force, spare=spare)
    inspector = Inspector(lambda obs: np.c_[steering(obs["camera"]), obs["force"], obs["alarm"] > 1].astype("f"), path)
    result = inspector.forecast(factors="blur", frames=48)
    assert result["unused_inputs"] == ["spare"] and not result["inputs"]["alarm"]["tested"]


def test_a_memory_whose_episodes_were_cut_says_so_and_gets_no_all_clear(tmp_path, monkeypatch):
    monkeypatch.setattr("isaac_maskppo.explain.forecast.plan.REMEMBERED_STEPS", 4)
    inspector = Inspector(lambda obs, state=None: (steering(obs), np.zeros((len(obs), 2), "f")), steered(tmp_path))
    result = inspector.forecast(factors=FACTORS[:2])
    assert calls(result) == {"grey": "breaks", "blur": "unsure"} and "first 4 steps" in result["verdict"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"episodes": 3}, "too short"),
        ({"action": np.random.default_rng(1).integers(2, size=16 * STEPS)}, "unlike"),
        ({"action": np.zeros((16 * STEPS, 3))}, "unlike"),
        ({"draw": lambda on: tinted(True), "action": None}, "cannot tell"),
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
    """The change moves each stretch by up to 1, evenly, and the control by a standard normal."""
    random, stretch, held = np.random.default_rng(0), np.arange(64) // 4, []
    for _ in range(200):
        plain, by_control = random.normal(size=(2, 16, 1))[:, stretch]
        actions = {UNCHANGED: plain, CONTROL: plain + by_control, "moved": plain + random.random((16, 1))[stretch]}
        nothing = np.empty((64, 0))
        answers = {name: Answers(one, nothing, nothing, nothing) for name, one in actions.items()}
        replayed = Replayed(stretch, stretch, stretch, None, answers, False)
        low, high = Yardstick(replayed).shift("moved")["ci95"]
        held.append(low <= 0.5 / (2 / np.pi) ** 0.5 <= high)
    assert 0.91 < np.mean(held) < 0.99


def test_thresholds_follow_the_share_that_is_asked_for():
    shifts = np.arange(0.025, 0.5, 0.05)
    cases = [Case("", "", "", "", 1 - 2 * shift, shift, shift - 0.01, shift + 0.01, 0) for shift in shifts]
    for share in (0.3, 0.8):
        thresholds = thresholds_for(cases, share)
        expected = ["safe" if one.kept > share else "breaks" for one in cases]
        assert [call_of(one.shift, one.low, one.high, thresholds) for one in cases] == expected
        assert call_of(0.5 - share / 2, 0.45 - share / 2, 0.55 - share / 2, thresholds) == "unsure"
    assert call_of(0, 0, 0, thresholds_for(shipped_record(), 1)) == "safe"
    assert call_of(1, 1, 1, thresholds_for(shipped_record(), 0)) != "safe", "that is what a wholly wrong picture does"


def test_the_record_calls_most_cases_and_is_seldom_wrongly_safe():
    total = held_out(shipped_record())[-1]
    assert total["policies"] >= 10 and total["called"] >= 0.6 * total["cases"]
    assert total["wrongly_safe"] <= 0.03 * total["safe"]


def test_a_change_of_the_scene_comes_with_how_often_it_was_right_about_real_ones(tmp_path, capsys):
    result = Inspector(steering, steered(tmp_path)).forecast(factors=["lighting"])
    record = result["factors"]["lighting"]["record"]
    real = [one for one in shipped_record(SCENE_RECORD) if one.factor == "lighting"]
    assert {one.family for one in real} == {"our graspers", "Meta-World"}
    assert 0 < record["breaks_right"] <= sum(one.kept < 0.75 for one in real) < record["breaks"] <= len(real)
    assert "breaks was right {breaks_right} of {breaks} times".format(**record) in capsys.readouterr().out


def test_a_call_that_the_record_has_mostly_wrong_is_not_made(tmp_path):
    def by_level(obs):
        return obs.mean((1, 2, 3))[:, None].astype(np.float32)

    recording = recorded(tmp_path, draw=bright, action=None)
    found = Inspector(by_level, recording).forecast(factors=["lighting", "brightness"])
    assert {call_of(*sizes_of(one), found["thresholds"]) for one in found["factors"].values()} == {"breaks"}
    assert calls(found) == {"lighting": "unsure", "brightness": "breaks"}


def test_a_policys_rows_of_the_record_are_what_a_forecast_gives_today(tmp_path):
    """Its true scores are taken from the record, since they take minutes to play."""
    from isaac_maskppo.bench.forecast_record import cases_of

    stored = [one for one in shipped_record() if one.policy == "pretrained-sealed"]
    scores = {"undisturbed": 1, **{one.factor: one.kept for one in stored}}
    (tmp_path / "pretrained-sealed.json").write_text(json.dumps(scores))
    fresh = cases_of(tmp_path, "pretrained-sealed")
    assert [one[:5] for one in fresh] == [one[:5] for one in stored] and len(stored) == 11
    # Another processor rounds differently, and its episodes then part ways a little.
    np.testing.assert_allclose([one[5:] for one in fresh], [one[5:] for one in stored], rtol=0.15, atol=0.03)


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
    maskppo("record", "checkpoint=pretrained-sealed", "episodes=8", f"out={tmp_path / 'run.npz'}")
    given = [f"recording={tmp_path / 'run.npz'}", "factors=[hue,corners]", f"out={tmp_path}"]
    maskppo("forecast", "checkpoint=pretrained-sealed", *given)
    assert calls(read_json(tmp_path / "forecast.json")) == {"hue": "breaks", "corners": "safe"}
    page = open_page(tmp_path / "forecast.html")
    assert "No real robot is in that record" in page.inner_text("#record")
    before, after = (one.get_attribute("src") for one in page.query_selector_all(".changes figure:first-child img"))
    assert before != after and "hue: hues turned by 90°. Expect it to break" in page.inner_text(".changes figure")
