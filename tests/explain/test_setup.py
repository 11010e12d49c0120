"""The setup says what each input and output is. Where two readings fit, it asks, and the printed line settles it."""

import re
import shlex

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import maskppo, read_json
from signals import SIDE, SPOT, THRUST, Detector, Signal, bright, sees_light, sees_red, tinted, two_logits

from isaac_maskppo import Augment, Inspector, UserError, make
from isaac_maskppo.cli.main import main
from isaac_maskppo.explain.evaluation import Moment
from isaac_maskppo.explain.shortcuts.inputs import InputWatcher
from isaac_maskppo.policies import formats
from isaac_maskppo.policies.format import PolicyFormat
from isaac_maskppo.policies.plain import FunctionFormat
from isaac_maskppo.training.config.compose import compose


def with_photo(name):
    """The policy looks for the lamp of a stored picture, which a darker room does not darken."""
    return lambda: Signal(lambda on: {"camera": bright(on), name: bright(True)})


def matches(obs):
    camera, stored = obs.values()
    return (np.abs(camera.astype(float) - stored).mean((1, 2, 3)) < 1).astype(int)


def test_a_stored_picture_is_not_changed_with_the_camera():
    result = Inspector(matches, with_photo("goal")).shortcuts(factors=["brightness"])
    assert result["setup"]["inputs"]["goal"]["role"] == "goal" and result["outcome"] == "fails"


def test_a_picture_that_could_be_either_is_asked_about_and_the_answer_decides():
    with pytest.raises(UserError, match=re.escape('inputs={"extra": {"role": "goal"}}')):
        Inspector(matches, with_photo("extra")).shortcuts(factors=["brightness"])
    for role, outcome in (("goal", "fails"), ("Camera", "holds")):
        inspector = Inspector(matches, with_photo("extra"), inputs={"extra": role})
        assert inspector.shortcuts(factors=["brightness"])["outcome"] == outcome
        assert inspector.setup.inputs["extra"].origin == "user"
    ignoring = Inspector(lambda obs: sees_light(obs["camera"]), with_photo("extra"))
    assert ignoring.shortcuts(factors=["brightness"])["unused_inputs"] == ["extra"]


def test_augment_changes_only_cameras():
    def draw(on):
        return {"front": tinted(on), "photo": tinted(True), "ids": np.full((SIDE, SIDE), 9 + on, np.uint8)}

    env = Augment(Signal(draw), ["brightness"], inputs={"photo": "goal"})
    seen = [env.reset(seed=seed)[0] for seed in range(12)]
    assert len({obs["front"].max() for obs in seen}) > 4
    assert {obs["photo"].max() for obs in seen} == {235} and {obs["ids"].max() for obs in seen} == {9, 10}


def test_a_flattened_picture_is_found_and_changed_in_its_own_shape():
    def draw(on):
        return (tinted(on) + np.arange(SIDE, dtype=np.uint8)[:, None, None] // 2).flatten()

    inspector = Inspector(lambda obs: sees_red(obs.reshape(-1, SIDE, SIDE, 3)), lambda: Signal(draw))
    assert "40 x 40, flattened, colour" in str(inspector.setup)
    factors = inspector.shortcuts(factors=["grey", "blur"])["factors"]
    assert (factors["grey"]["outcome"], factors["blur"]["outcome"]) == ("fails", "holds")


def test_a_recordings_range_is_found_or_asked_for_and_then_converted(tmp_path):
    path, ons = tmp_path / "a.npz", np.arange(32) % 3 == 0
    np.savez(path, image=[bright(on) for on in ons], episode=np.arange(32) // 2)
    assert Inspector(Detector(), path).setup.inputs["image"].rivals == {}
    for_fractions = Detector(prepare=lambda obs: obs.float().permute(0, 3, 1, 2))
    with pytest.raises(UserError, match=re.escape("inputs.image={range:[0,1]}")):
        Inspector(for_fractions, path).forecast(factors=["blur"])
    assert Inspector(for_fractions, path).audit(methods=["occlusion"], frames=4)["verdict"]["outcome"] == "undecided"
    told = {"image": {"range": (0, 1), "layout": "channels_first"}}
    Inspector(Detector(prepare=lambda obs: obs), path, inputs=told).explain(tmp_path, methods=["centre"], video=None)
    assert np.load(tmp_path / "episode_0.npz")["action"].argmax(1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("finish", "actions", "roles"),
    [
        (lambda level: (level[:, None], two_logits(level)), None, ["value", "action"]),
        (lambda level: ((level > 0).long(), two_logits(level), level), None, ["other", "action", "value"]),
        (lambda level: {"actions": (level < 0).long(), "action_logits": two_logits(level)}, None, ["other", "action"]),
        (lambda level: {"action_logits": -two_logits(level), "values": -level}, THRUST, ["action", "value"]),
        (lambda level: (level[:, None], -level), THRUST, ["action", "value"]),
    ],
)
def test_the_action_is_found_among_the_outputs(finish, actions, roles):
    result = Inspector(Detector(finish=finish), lambda: Signal(actions=actions)).shortcuts(factors=["blur"], episodes=8)
    assert result["baseline"] == 1 and list(result["setup"]["outputs"]["roles"].values()) == roles


def test_two_outputs_that_both_fit_are_not_played_until_one_is_named():
    policy, env = Detector(finish=lambda level: (-level[:, None], level[:, None])), Signal(actions=THRUST)
    with pytest.raises(UserError, match=re.escape("outputs=[value,action]")):
        Inspector(policy, env)
    inspector = Inspector(policy, env, outputs=("spread", "action"))
    assert inspector.shortcuts(factors=["blur"], episodes=8)["baseline"] == 1
    assert not inspector.maps(bright(True)[None], branch="value")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"inputs": {"imag": "goal"}}, "Did you mean image"),
        ({"inputs": {"image": "picture"}}, "camera"),
        ({"inputs": {"image": {"shape": (8, 8, 3)}}}, "no picture of shape"),
        ({"inputs": {"image": {"range": (1, 0)}}}, "black and then white"),
        ({"outputs": ("value", "logits")}, "the policy returns"),
        ({"outputs": ("value",)}, "with the action or logits"),
        ({"actions": "absolute"}, "this policy's action is a choice"),
        ({"success": "first"}, "last"),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused(keys, complaint):
    with pytest.raises(UserError, match=complaint):
        Inspector(sees_light, Signal, **keys)


def test_the_graspers_action_is_named_by_its_task_whoever_plays_it():
    task = make(num_envs=1, rl_device="cpu")
    for policy in ("pretrained-ppo", lambda obs: obs["camera"][:, 0, 0] / 255):
        assert "a move from where it is for forward, sideways, yaw" in str(Inspector(policy, task).setup)


def test_a_command_takes_names_with_dots_and_joins_what_is_said_of_them():
    typed = "inputs.observation.images.top=goal inputs.observation.images.top.range=[0,1] 'inputs.a/b={stack:2}'"
    values = compose([*shlex.split(typed), "actions=absolute", "actions.joints=[lift,grip]"]).values
    assert values["inputs"]["observation.images.top"]["role"] == "goal" and values["inputs"]["a/b"]["stack"] == 2
    assert values["inputs"]["observation.images.top"]["range"] == [0, 1]
    assert values["actions"] == {"kind": "absolute", "joints": ["lift", "grip"]}


def test_every_command_prints_the_setup_and_every_page_shows_it(tmp_path, capsys, open_page):
    agent = "task=Gym", "task.id=toy_envs:ToyBars-v0", "policy=toy_envs:by_shape", "inputs.spare=goal", "episodes=4"
    line = "“spare” is a stored picture (as you said)"
    maskppo("record", *agent, f"out={tmp_path}/a.npz")
    assert line in capsys.readouterr().out
    for command, page, *keys in (
        ("explain", "index", *agent, "methods=centre", "video=none"),
        ("audit", "audit", *agent, "methods=centre", "checks=[deletion]", "frames=3"),
        ("shortcuts", "shortcuts", *agent, "factors=blur"),
        ("forecast", "forecast", *agent[2:], "factors=blur", f"recording={tmp_path}/a.npz"),
    ):
        assert main([command, *keys, f"out={tmp_path}"]) == 0 and line in capsys.readouterr().out
        assert line in open_page(tmp_path / f"{page}.html").inner_text("body")
        assert read_json(tmp_path / f"{command}.json")["setup"]["inputs"]["spare"]["origins"]["role"] == "user"


class Dropped(Signal):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.time == 1}


@pytest.mark.parametrize(("success", "expected"), [(None, False), ("any", True)])
def test_success_is_read_at_the_last_step_unless_any_will_do(success, expected):
    result = Inspector(sees_light, Dropped(steps=3), success=success).explain(episodes=1, methods=["centre"])
    assert result["episodes"][0]["success"] is expected


class Joint(Signal):
    """Its state has the joint's position, and the way that it is moving."""

    def observe(self):
        position = self.np_random.uniform(-9, 9)
        return {"camera": bright(self.on), "joint": np.float32([position, 0.1 if self.on else -0.1])}

    def step(self, action):
        return super().step(action - self.shown["joint"][:1])

    def reset(self, **keys):
        self.shown, info = super().reset(**keys)
        return self.shown, info


def test_a_policy_that_repeats_its_joint_state_is_named_so_and_passes_nothing():
    def make_env():
        env = Joint(lambda on: {"camera": bright(on), "joint": np.zeros(2, "f")}, THRUST)
        env.observation_space["joint"] = spaces.Box(-10, 10, (2,))
        return env

    inspector = Inspector(lambda obs: obs["joint"].sum(1, keepdims=True), make_env)
    result = inspector.shortcuts(factors=["grey"], fail_under=0.1)
    assert result["baseline"] == 1 and result["setup"]["action"]["kind"] == "absolute" and not result["passed"]
    assert result["verdict"].startswith("This policy hardly uses its camera, and only repeats its joint state")


def test_an_input_that_matters_in_one_frame_of_hundreds_is_not_called_unused():
    class Touching(Signal):
        def observe(self):
            return {"camera": bright(self.on), "force": np.float32([self.time == 59 and self.on])}

    def policy(obs):
        return sees_light(obs["camera"])[:, 1:] + obs["force"]

    def make_env():
        return Touching(lambda on: {"camera": bright(on), "force": np.zeros(1, "f")}, THRUST, steps=60)

    force = Inspector(policy, make_env).shortcuts(factors=["delay"], episodes=6)["inputs"]["force"]
    assert not force["constant"] and not force["unused"]


def test_the_frames_that_are_kept_of_three_large_cameras_are_few():
    space = spaces.Dict({name: spaces.Box(0, 255, (720, 1280, 3), np.uint8) for name in "abc"})
    watcher = InputWatcher(space, 0)
    for step in range(60):
        obs = {name: torch.from_numpy(np.full((1, 720, 1280, 3), step, np.uint8)) for name in space}
        watcher(Moment(obs, None, torch.tensor([step // 10]), torch.tensor([step % 10]), None, {}, {}))
    kept = [*watcher.footage.frames, *(obs for step in watcher.footage.steps for obs in step)]
    kept += [obs for episode in watcher._episodes.values() for obs in episode]
    assert len(kept) <= 24 and watcher.differs_between_episodes("a")


def test_a_new_format_is_one_class_and_one_entry(tmp_path, monkeypatch):
    class Threshold(float):
        pass

    class ThresholdFormat(PolicyFormat):
        prefix = "threshold"

        def knows(self, policy):
            return isinstance(policy, Threshold)

        def load(self, file, device):
            return Threshold(file.read_text())

        def adapt(self, policy, given):
            return FunctionFormat().adapt(lambda obs: obs[(slice(None), *SPOT)].mean((1, 2, 3)) > policy, given)

    monkeypatch.setattr(formats, "FORMATS", [ThresholdFormat(), *formats.FORMATS])
    (tmp_path / "a.txt").write_text("200")
    result = Inspector(f"threshold:{tmp_path}/a.txt", Signal).shortcuts(factors=["brightness"])
    assert result["baseline"] == 1 and result["outcome"] == "fails" and result["provenance"]["sha256"]
