"""Faults that are planted in a recording or a policy, each beside its clean twin."""

import numpy as np
import pytest
from datasets_on_disk import write_dataset

from isaac_maskppo import Inspector, UserError

EPISODES, STEPS = 8, 24
TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"


def episodes():
    """An arm that lags behind its commands follows a lamp's brightness. Each camera shows the lamp on its own scene."""
    random = np.random.default_rng(0)
    scenes = random.integers(30, 200, (2, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    made = []
    for _ in range(EPISODES):
        pictures = (scenes[:, None] + random.integers(-3, 4, (2, STEPS, 32, 32, 3))).astype(np.uint8)
        pictures[:, :, :8, :8] = random.integers(256, size=(STEPS, 1, 1, 1))
        moves = move_for(pictures[0])
        state = random.uniform(-1, 1, 2) + 0.6 * (np.cumsum(moves, 0) - moves)
        made.append({TOP: pictures[0], WRIST: pictures[1], STATE: state, "action": state + moves})
    return made


def move_for(top):
    return (top[:, 1:7, 1:7].mean((1, 2, 3))[:, None] / 255 - 0.4) * np.array([0.1, -0.1])


def follows(obs):
    return (obs[STATE] + move_for(obs[TOP])).astype("f")


def forecast(root, made, policy=follows, **keys):
    told = {name: {"role": "camera", "range": (0, 255)} for name in (TOP, WRIST)}
    inspector = Inspector(policy, write_dataset(root / "data", made, "v2.1"), inputs=told)
    return inspector.forecast(factors="blur", frames=48, **keys)


def test_a_sound_recording_raises_no_alarm_and_the_motion_is_traced_to_its_camera(tmp_path):
    result = forecast(tmp_path, episodes())
    motion = result["motion"]
    assert result["faults"] == [] and result["verdict"].startswith(("Expect", "The forecast is unsure"))
    assert motion["are_targets"] and max(one["ci95"][1] for one in motion["of"].values()) < 0.2
    shares = {name: one["mean"] for name, one in motion["depends_on"].items()}
    assert shares[TOP] > 0.6 and shares[WRIST] == 0 and shares[STATE] < 1e-6
    assert f"{shares[TOP]:.0%} on “{TOP}”" in result["verdict"]


def test_a_policy_that_replays_its_state_has_the_error_of_holding_still(tmp_path):
    result = forecast(tmp_path, episodes(), lambda obs: obs[STATE].astype("f"))
    assert result["verdict"].startswith("This policy only repeats its joint state")
    assert "no better than holding still" in result["verdict"]
    assert result["motion"]["of"]["still"]["mean"] == pytest.approx(1)


def test_a_policy_that_moves_the_wrong_way_is_called_worse_than_holding_still(tmp_path):
    result = forecast(tmp_path, episodes(), lambda obs: (obs[STATE] - move_for(obs[TOP])).astype("f"))
    assert "worse than holding still" in result["verdict"] and "no better" not in result["verdict"]


def test_continuing_the_last_motion_is_exact_for_an_arm_at_a_steady_speed(tmp_path):
    made = episodes()
    for number, one in enumerate(made):
        one[STATE] = number + 0.01 * np.arange(STEPS)[:, None] * np.array([1, 2])
        one["action"] = one[STATE] + [0.01, 0.02]
    result = forecast(tmp_path, made)
    errors = {name: one["mean"] for name, one in result["motion"]["errors"].items()}
    assert errors["continuing"] < 0.2 * errors["still"], "only an episode's first frame has no last motion"
    assert len(result["faults"]) == 1 and "actions only copy the next state" in result["verdict"]


def black(one):
    one[WRIST][:] = 0


def frozen(one):
    one[WRIST][:] = one[WRIST][0]


def frozen_later(one):
    one[WRIST][9:] = one[WRIST][9]


def swapped(one):
    one[TOP], one[WRIST] = one[WRIST], one[TOP]


@pytest.mark.parametrize("plant", [black, frozen, frozen_later, swapped])
def test_a_faulty_camera_leads_the_verdict_and_its_episodes_are_left_out(plant, tmp_path):
    made = episodes() + episodes()[:2]
    for number in (0, 5):
        plant(made[number])
    result = forecast(tmp_path, made)
    assert len(result["faults"]) == 2 and result["verdict"].startswith(result["faults"][0])
    assert result["faults"][0].endswith(f"{plant.__name__.partition('_')[0]} in 2 episodes: 0, 5.")
    assert WRIST in result["faults"][0] and result["episodes"] == 8


def test_a_camera_that_is_always_black_lets_nothing_pass(tmp_path):
    made = episodes()
    for one in made:
        black(one)
    result = forecast(tmp_path, made, fail_under=0.5)
    assert "black in 8 episodes" in result["verdict"] and result["outcome"] == "undecided"


def test_a_still_picture_of_a_robot_at_rest_is_not_frozen(tmp_path):
    made = episodes()
    made[3] = {name: np.stack([array[0]] * STEPS) for name, array in made[3].items()}
    assert forecast(tmp_path, made)["faults"] == []


def test_rewordings_are_refused_for_a_policy_that_takes_no_instruction(tmp_path):
    with pytest.raises(UserError, match="Leave out rewordings"):
        forecast(tmp_path, episodes(), rewordings="Lift it")
