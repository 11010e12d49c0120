"""The monitor, on a toy whose failures have known causes."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, maskppo, read_json

import isaac_maskppo
from isaac_maskppo import Monitor, UserError
from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.explain.monitor.risk import SLOW, SUCCEEDED, RiskModel, Track
from isaac_maskppo.explain.monitor.signals import LEAST_GAP, PLANS, WIDTH, SignalReader
from isaac_maskppo.policies.foreign_agent import ForeignAgent
from isaac_maskppo.utils.arrays import space_as_tree, space_of_tree
from isaac_maskppo.utils.intervals import auroc

STEPS, ONSET = 6, 2


class Lane(gymnasium.Env):
    """A light bar moves down a noisy picture. From step 2 of a doomed episode, a red stain lies at the top right."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, doomed=0.2, reports=True):
        self.share, self.reports = doomed, reports

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.doomed = 0, self.np_random.random() < self.share
        return self._draw(), {}

    def step(self, action):
        self.steps += 1
        ended = self.steps == STEPS
        info = {"is_success": not self.doomed} if ended and self.reports else {}
        return self._draw(), float(ended and not self.doomed), ended, False, info

    def _draw(self):
        picture = self.np_random.integers(60, 90, (24, 24, 3), np.uint8)
        picture[3 * self.steps : 3 * self.steps + 4, 2:10] = 220
        if self.doomed and self.steps >= ONSET:
            picture[2:8, 16:22] = 255, 0, 0
        return picture


gymnasium.register("ToyLane-v0", Lane)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.action = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.Linear(288, 2)

    def forward(self, obs):
        return self.action(self.conv(obs.permute(0, 3, 1, 2) / 255).relu().flatten(1)).tanh()


def black_box(obs):
    return obs[..., :2].mean((1, 2)) / 255


def episode(doomed, seed):
    """(STEPS, 1, 24, 24, 3)."""
    env = Lane(doomed)
    return np.stack([env.reset(seed=seed)[0], *(env.step(None)[0] for _ in range(STEPS - 1))])[:, None]


def through(monitor, frames):
    monitor.reset()
    return [torch.stack(part) for part in zip(*map(monitor.act, frames))]


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(1)
    network = Network()
    return network, Monitor.fit(network, Lane, false_alarms=0.05, episodes=60)


@pytest.mark.parametrize("kind", ["network", "black box"])
def test_successes_alone_teach_it_to_warn_from_the_step_at_which_things_go_wrong(kind):
    policy = Network() if kind == "network" else black_box
    monitor = Monitor.fit(policy, lambda: Lane(0), false_alarms=0.05, episodes=40)
    frames = np.concatenate([episode(doomed, seed) for seed, doomed in enumerate([0] * 8 + [1] * 8)], 1)
    actions, risks, alarms = through(monitor, frames)
    own = [policy(torch.from_numpy(obs) if kind == "network" else obs) for obs in frames]
    torch.testing.assert_close(actions, torch.stack([torch.as_tensor(one) for one in own]), check_dtype=False)
    assert risks.dtype == torch.float32 and alarms.equal(risks > monitor.threshold)
    assert alarms[ONSET:, 8:].all() and alarms[:, :8].any(0).sum() <= 1 and alarms[:ONSET, 8:].any(0).sum() <= 1


def test_an_alarm_shows_the_stain_beside_a_success_at_that_step(fitted):
    _, monitor = fitted
    through(monitor, np.concatenate([episode(0, 1), episode(1, 2)], 1)[:4])
    now, unfamiliar, nearest = monitor.explain(1).pictures
    assert unfamiliar[1:4, 8:11].min() == 1 and unfamiliar[5:].max() < 0.3 and monitor.explain(1).expects == "failed"
    assert now[20, 76, 0] > 200 > nearest[20, 76, 0] and nearest[44, 24].min() > 200  # no stain, and the bar as here
    assert monitor.explain(0).pictures.unfamiliar.max() < 0.3


def test_each_environment_has_its_own_episode(fitted):
    _, monitor = fitted
    bad, good = episode(1, 3), episode(0, 4)
    alone = through(monitor, good)[1]
    through(monitor, np.concatenate([bad, good], 1)[:3])
    monitor.reset(np.array([True, False]))
    torch.testing.assert_close(
        monitor.act(np.concatenate([good[0], good[3]])).risk, alone[[0, 3], 0], atol=1e-3, rtol=0
    )
    with pytest.raises(UserError, match="Call reset"):
        monitor.act(good[0])
    with pytest.raises(UserError, match="one for each of 2"):
        monitor.reset([True])


def test_at_most_the_stated_share_of_new_successes_raises_a_false_alarm(monkeypatch):
    monkeypatch.setattr("isaac_maskppo.explain.monitor.risk.MARGIN", 0)
    random = np.random.default_rng(0)

    def tracks(count):
        signals = np.zeros((count, 3, 1, WIDTH), np.float32)
        signals[..., :4] = random.normal(size=(count, 3, 1, 4))
        return [Track(0, one, {}, SUCCEEDED) for one in signals]

    models = [RiskModel.fit(["action"], tracks(18), 0.2, 0.1, seed) for seed in range(150)]
    passed = [model.risks(track).max() > model.threshold for model in models for track in tracks(10)]
    assert 0.1 < np.mean(passed) < 0.2  # 2 in 10 pass the second highest of 9, and 3 in 19 the third highest of 18


def test_an_odd_success_raises_the_threshold_whichever_half_it_falls_in():
    signals = np.random.default_rng(0).normal(size=(16, 3, 1, WIDTH)).astype(np.float32)
    usual, odd = (
        [RiskModel.fit(["action"], [Track(0, one, {}, SUCCEEDED) for one in all_], 0.1, 0.1, seed) for seed in range(8)]
        for all_ in (signals, [4 * signals[0], *signals[1:]])
    )
    assert all(one.threshold > 1.5 * other.threshold for one, other in zip(odd, usual))


def test_critics_name_the_failure_that_the_signals_point_to():
    random = np.random.default_rng(0)

    def track(outcome):
        signals = random.normal(size=(3, 2, WIDTH)).astype(np.float32)
        signals += 2 * np.array([[outcome == "dropped"], [outcome == "wrong object"]])
        return Track(0, signals, {}, outcome)

    tracks = [track(outcome) for outcome in [SUCCEEDED] * 20 + ["dropped"] * 15 + ["wrong object"] * 5]
    model = RiskModel.fit(["first", "second"], tracks, 0.1, 0.1, 0)
    for outcome, signal in (("dropped", "first"), ("wrong object", "second")):
        reasons = model.reasons(track(outcome).signals[1], 1, None)
        assert (reasons.expects, next(iter(reasons.signals))) == (outcome, signal)


@pytest.mark.parametrize("failing_steps", [None, 30, 2])
def test_slow_progress_is_a_risk_unless_failures_end_early(failing_steps):
    def track(distances, outcome=SUCCEEDED):
        signals = np.zeros((len(distances), 1, WIDTH), np.float32)
        signals[:, 0, 0] = distances  # to the goal, in steps
        return Track(0, signals, {}, outcome)

    tracks = [track(range(start, 0, -1)) for start in [*range(4, 13)] * 8]
    tracks += [track([8] * failing_steps, "failed")] if failing_steps else []
    model = RiskModel.fit(["distance"], tracks, 0.1, 0.1, 0)
    slow = model.reasons(track([8] * 9).signals[8], 8, None).signals.get(SLOW)
    assert slow is None if failing_steps == 2 else slow == pytest.approx(2, abs=0.4)  # 16 steps, where 8 are usual
    assert model.risks(track([8] * 9))[-1] > model.threshold > model.risks(track(range(8, 0, -1))).max()


def test_a_view_that_successes_show_only_in_passing_is_no_risk():
    signals = np.random.default_rng(0).normal(0, 0.01, (256, 9, 2, WIDTH)).astype(np.float32)
    signals[::64, 3, 1] += 1  # one frame in 576
    model = RiskModel.fit(["action", "view from door"], [Track(0, one, {}, SUCCEEDED) for one in signals], 0.1, 0.1, 0)
    assert model.unusual(signals[:1, 3], np.array([3]))[0, 1] < 0


def test_a_knock_to_the_camera_is_noticed_although_the_new_view_is_a_familiar_one(tmp_path):
    random = np.random.default_rng(0)
    scenes = random.integers(0, 200, (2, 4, 4, 3), np.uint8).repeat(6, 1).repeat(6, 2)

    def frames(views):
        return scenes[views] + random.integers(0, 20, (len(views), 24, 24, 3), np.uint8)

    episodes = np.arange(24).repeat(STEPS)
    np.savez(tmp_path / "two.npz", image=frames(episodes % 2), episode=episodes)
    monitor = Monitor.fit(black_box, tmp_path / "two.npz", inputs={"image": {"range": (0, 255)}})
    assert not through(monitor, frames([1, 1, 1])[:, None])[2].any()
    assert through(monitor, frames([0, 0, 1])[:, None])[2].flatten().tolist() == [False, False, True]
    assert next(iter(monitor.explain().signals)) == "jump in the view from image"


def test_fitted_on_a_recording_it_takes_the_recordings_names_or_the_policys(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (12, 128, 128, 3), np.uint8)
    np.savez(tmp_path / "wrist.npz", wrist=frames, episode=np.arange(6).repeat(2))
    policy, obs = "pretrained-ppo", isaac_maskppo.make(num_envs=2).reset()["obs"]
    Monitor.fit(policy, tmp_path / "wrist.npz", false_alarms=0.25).save(tmp_path / "monitor.pth")
    monitor = Monitor.load(tmp_path, policy)
    as_recorded, as_played = (through(monitor, [one]) for one in ({"wrist": obs["camera"].numpy()}, obs))
    torch.testing.assert_close(as_recorded, as_played)
    with pytest.raises(UserError, match=r"'elbow'.*no camera"):
        through(monitor, [{"elbow": obs["camera"]}])


def test_a_policy_without_a_camera_is_judged_by_its_actions():
    def balance(obs):
        lean = obs[:, 2:].sum(1, keepdims=True)
        return np.concatenate([-lean, lean], 1)

    monitor = Monitor.fit(balance, "CartPole-v1", episodes=24, game_steps=20, least_score=20)
    upright, falling = np.zeros((3, 1, 4), np.float32), np.ones((3, 1, 4), np.float32)
    assert not through(monitor, upright)[2].any() and through(monitor, falling)[2][-1]
    assert monitor.explain().pictures is None


def test_too_few_episodes_for_the_share_are_refused():
    with pytest.raises(UserError, match=r"needs 102 successful episodes.*only 30 would be played"):
        Monitor.fit(black_box, Lane, false_alarms=0.01, episodes=30)
    with pytest.raises(UserError, match=r"needs 12 successful episodes.*0 of 12 succeeded"):
        Monitor.fit(black_box, lambda: Lane(1), episodes=12)


def test_without_a_report_of_success_the_score_stands_in_and_that_is_said(capsys):
    monitor = Monitor.fit(black_box, lambda: Lane(0.4, reports=False), episodes=30)
    assert "least_score=0.5" in capsys.readouterr().err and through(monitor, episode(1, 0))[2][-1]


class Trap:
    def __reduce__(self):
        return open, ("ran", "w")


def test_its_file_gives_the_same_risks_runs_no_code_and_refuses_another_policy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (network, monitor), frames = fitted, episode(1, 5)
    monitor.save("monitor.pth")
    again = Monitor.load(tmp_path, copy.deepcopy(network))
    assert all(map(torch.equal, through(again, frames), through(monitor, frames)))
    assert again.explain().expects == "failed" and again.explain().pictures.nearest.shape == (96, 96, 3)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in network.modules())
    Monitor.fit(black_box, Lane, episodes=20).save("box.pth")
    Monitor.load("box.pth", black_box)
    for file, other in (("monitor.pth", Network()), ("monitor.pth", black_box), ("box.pth", lambda x: -black_box(x))):
        with pytest.raises(UserError, match="another policy"):
            Monitor.load(file, other)
    saved = torch.load("monitor.pth", weights_only=True)
    for contents, error in (
        ({**saved, "model": Trap()}, "Python objects"),
        ({**saved, "version": 99}, "another release"),
    ):
        torch.save(contents, "other.pth")
        with pytest.raises(UserError, match=error):
            Monitor.load("other.pth", network)
    assert not (tmp_path / "ran").exists()


def test_spaces_are_kept_as_they_were():
    parts = spaces.Discrete(2, start=5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3), spaces.Box(0, 1, ())
    space = spaces.Dict([("z", spaces.Box(0, 255, (2, 2), np.uint8)), ("a", spaces.Tuple(parts))])
    assert space_of_tree(space_as_tree(space)) == space and list(space_of_tree(space_as_tree(space))) == ["z", "a"]


class Chunking(ForeignAgent):
    """Every 2 steps it plans the next 4 as its input, and that plus 1, 2 and 3."""

    history, plays = 1, 2

    def __init__(self):
        def plan(obs, state):
            chunk = obs[:, None] + torch.arange(4.0)[:, None]
            return Response.moving(chunk)

        super().__init__(plan)

    def steps_into_chunk(self, state, count):
        return torch.zeros(count, dtype=torch.long) if state is None else state[0] % self.plays

    def remember(self, obs, state):
        raise NotImplementedError

    def respond(self, obs, state):
        steps = self.steps_into_chunk(state, len(obs))
        if (steps == 0).any():
            self.call(obs[steps == 0], None)
        return Response.moving(obs, state=(steps + 1,))


def test_a_chunked_policy_is_also_judged_by_how_its_plans_disagree():
    reader = SignalReader(Chunking(), [], torch.zeros(2, 1))
    found = []
    for inputs in ([0, 0], [1, 1], [2, 5], [3, 9]):  # the first follows its plan, and the second is 3 off at step 2
        reader.act(torch.tensor(inputs).float()[:, None])
        found.append(reader.signals[:, reader.names.index(PLANS), 0].tolist())
    np.testing.assert_allclose(LEAST_GAP * np.expm1(found), [[0, 0], [0, 0], [0, 3], [0, 3]], rtol=1e-5)


def test_auroc_matches_a_count_on_paper():
    assert auroc([1, 2, 3, 3, 0], [False, False, False, True, True])["mean"] == pytest.approx(2.5 / 6)
    assert auroc([1, 2, 3], [False, False, False]) is None


def test_the_command_tests_it_and_both_pages_show_the_risk(tmp_path, monkeypatch, open_page, refused):
    keys = f"policy={__name__}:black_box", "task=Gym", "task.id=ToyLane-v0"
    maskppo("monitor", *keys, "episodes=40", "out=fit")
    tested = read_json(tmp_path / "fit/monitor.json")["tested"]
    assert tested["caught"]["mean"] == tested["auroc"]["mean"] == 1 and tested["steps_to_go"] == STEPS - ONSET
    assert tested["caught"]["count"] + tested["false_alarms"]["count"] == 20
    page = open_page(tmp_path / "fit/monitor.html")
    assert "held-out failures" in page.inner_text(".conclusion") and "step 2: failed" in page.inner_text(".alarms")
    shown = "outcome=failed", "episodes=1", "methods=occlusion", "frames=3", "video=none"
    maskppo("explain", *keys, *shown, "monitor=fit", "out=fit")
    assert open_page(tmp_path / "fit/index.html").locator("#risk .alarm").count() == STEPS - ONSET
    assert "needs 22 successful" in refused("monitor", *keys, "episodes=10", "false_alarms=0.05", "out=x")


def test_on_a_recording_a_covered_or_turned_camera_is_the_test(tmp_path):
    frames = np.concatenate([episode(0, seed)[:, 0] for seed in range(20)])
    np.savez(tmp_path / "lane.npz", image=frames, episode=np.arange(20).repeat(STEPS))
    keys = f"policy={__name__}:black_box", f"recording={tmp_path}/lane.npz", "inputs.image={range:[0,255]}"
    maskppo("monitor", *keys, f"out={tmp_path}/out")
    result = read_json(tmp_path / "out/monitor.json")
    assert (result["episodes"], result["tested"]["false_alarms"]["count"]) == (16, 4) and "untested" in result[
        "verdict"
    ]
    assert result["faults"]["covered"]["mean"] == result["faults"]["turned"]["mean"] == 1


class Cloned(torch.nn.Module):
    """Untrained, so that no weights need be kept. It takes the real robot's camera, and gives its 26 joints."""

    def __init__(self):
        super().__init__()
        self.conv, self.action = torch.nn.Conv2d(3, 8, 8, 8), torch.nn.Linear(8 * 9 * 12, 26)

    def forward(self, obs):
        return self.action(self.conv(obs["observation.images.cam_high"].permute(0, 3, 1, 2) / 255).relu().flatten(1))


@pytest.mark.system
def test_on_a_real_recording_it_notices_a_covered_or_turned_camera(reference_data, tmp_path):
    keys = (
        f"recording={reference_data}/robot/g1_bottle_v30_96x72",
        "inputs={observation.images.cam_high:{range:[0,255]}}",
    )
    maskppo(
        "monitor", f"policy={__name__}:Cloned", *keys, "game_steps=70", f"episode={list(range(16))}", f"out={tmp_path}"
    )
    result = read_json(tmp_path / "monitor.json")
    assert result["tested"]["false_alarms"]["mean"] == 0  # after these 16, the robot was visibly moved
    assert result["faults"]["covered"]["mean"] == result["faults"]["turned"]["mean"] == 1


@pytest.mark.system
def test_the_documented_example_runs_on_a_grasper_and_reads_under_its_mask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = (ROOT / "docs/monitor.md").read_text().split("```python\n")[1].split("```")[0]
    names = {}
    exec(example.replace("false_alarms=0.1", "false_alarms=0.25, episodes=16"), names)
    monitor, policy, obs = names["monitor"], isaac_maskppo.load_policy("pretrained-ppo"), names["obs"]
    assert all(monitor.act(obs).action.equal(policy.act(obs).action) for _ in range(2))
    assert {"features under the mask", "value's hidden layer", "low value"} < set(monitor.explain().signals)
    assert [monitor.act({**obs, "camera": 0 * obs["camera"]}) for _ in range(3)][-1].alarm.all()  # covered for 0.3 s
