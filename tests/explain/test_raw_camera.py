"""A change happens at the camera: beneath a user's wrappers, in play and on a recording."""

import collections
from contextlib import contextmanager
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from PIL import Image
from signals import Signal

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts.observation import named
from isaac_maskppo.contracts.task import EditRequest
from isaac_maskppo.explain.camera import RawCamera, requested_edit
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.options import PlayOptions
from isaac_maskppo.explain.subject import Subject
from isaac_maskppo.explain.trials import Condition
from isaac_maskppo.vision.disturbances import DISTURBANCES

vec = pytest.importorskip("stable_baselines3.common.vec_env")
PICTURE = spaces.Box(0, 255, (24, 24, 3), np.uint8)
STEPS = 6


class Scene(gymnasium.Env):
    """Its pictures follow from the seed. With `swapped`, its camera really gives blue for red."""

    observation_space, action_space = PICTURE, spaces.Discrete(2)

    def __init__(self, swapped=False):
        self.swapped = swapped

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        self.time += 1
        return self.draw(), 1.0, self.time >= STEPS, False, {}

    def draw(self):
        self.picture = (self.np_random.random(PICTURE.shape) * (250, 120, 40)).astype(np.uint8)
        return self.picture[..., ::-1].copy() if self.swapped else self.picture


class OwnStack(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gymnasium.vector.utils.batch_space(env.observation_space, 2)

    def reset(self, **keys):
        obs, info = self.env.reset(**keys)
        self.frames = collections.deque([obs] * 2, 2)
        return np.stack(self.frames), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        self.frames.append(obs)
        return np.stack(self.frames), *rest


class Redrawn(gymnasium.ObservationWrapper):
    """Like MiniGrid's and Atari's, it takes its picture from the environment, and not from the observation."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(0, 255, (24, 24), np.uint8)

    def observation(self, obs):
        return self.unwrapped.picture[..., 0]


def small_and_grey(env):
    return wrappers.ResizeObservation(wrappers.GrayscaleObservation(env, keep_dim=True), (16, 16))


def trained(normaliser, mean=90.0, variance=400.0):
    """With statistics that differ from pixel to pixel."""
    statistics, random = normaliser.obs_rms, np.random.default_rng(0)
    statistics.mean = mean + random.normal(0, 5, statistics.mean.shape)
    statistics.var, statistics.count = np.full(statistics.var.shape, variance), 1000
    return normaliser


def sb3(scene):
    # As in CleanRL, only the first has a wrapper of its own.
    makers = [lambda: wrappers.GrayscaleObservation(wrappers.TimeLimit(scene(), 99), keep_dim=True)]
    makers.append(lambda: wrappers.GrayscaleObservation(scene(), keep_dim=True))
    return trained(vec.VecNormalize(vec.VecTransposeImage(vec.VecFrameStack(vec.DummyVecEnv(makers), 3))))


WRAPPED = {
    "grey, resized and stacked": lambda scene: wrappers.FrameStackObservation(
        wrappers.GrayscaleObservation(wrappers.ResizeObservation(scene(), (16, 16))), 4, padding_type="zero"
    ),
    "normalised": lambda scene: trained(wrappers.NormalizeObservation(scene())),
    "same space": lambda scene: wrappers.TransformObservation(scene(), lambda obs: obs // np.uint8([1, 2, 4]), PICTURE),
    "VecEnv": sb3,
    "vector": lambda scene: wrappers.vector.GrayscaleObservation(gymnasium.vector.SyncVectorEnv([scene] * 2)),
    "own stack": lambda scene: OwnStack(wrappers.GrayscaleObservation(scene())),
}


def still(obs):
    return np.zeros(len(next(iter(named(obs).values()))), int)


@contextmanager
def opened(env, recording=None):
    subject = replace(Subject.of(still), env=env)
    with Inspection.opened(subject, PlayOptions(), 1) as inspection:
        if not recording:
            yield inspection
            return
    with Inspection.opened(subject.watching(recording, inspection.played), PlayOptions(), 1) as watching:
        yield watching


def first_episode(inspection, condition=None):
    seen = []
    with condition.setting() if condition else torch.no_grad():
        inspection.play(1, watch=lambda moment: seen.append(moment.obs[0]), edit=condition and condition.edit())
    return torch.stack(seen)


def attributes_of(env):
    inner = vars(env).get("envs") or [vars(env)[name] for name in ("env", "venv") if name in vars(env)]
    return [set(vars(env)), *map(attributes_of, inner)]


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_change_in_play_is_what_a_changed_camera_gives_and_leaves_no_trace(kind):
    with opened(WRAPPED[kind](lambda: Scene(swapped=True))) as inspection:
        really_swapped = first_episode(inspection)
    with opened(env := WRAPPED[kind](Scene)) as inspection:
        usual = first_episode(inspection)
        before = attributes_of(env)
        raw = RawCamera.of(inspection)
        condition = raw.condition("swap", DISTURBANCES["channel_order"].on(raw.cameras))
        assert torch.equal(first_episode(inspection, condition), really_swapped)
        assert torch.equal(first_episode(inspection), usual) and not torch.equal(usual, really_swapped)
        assert attributes_of(env) == before


def test_a_tap_changes_only_the_chosen_environments_and_gives_each_one_look_for_an_episode():
    with opened(WRAPPED["VecEnv"](Scene)) as inspection:
        usual, looks = first_episode(inspection), []

        def blank(obs, look):
            looks.append(int(look[0]))
            return torch.zeros_like(obs)

        condition = RawCamera.of(inspection).condition("blank", blank)
        for rows in ([True, False], [False, True]):
            seen = first_episode(inspection, condition._replace(setting=replace(condition.setting, rows=rows)))
            assert torch.equal(seen, usual) == rows[1]
        assert looks[:6] == looks[:2] * 3 and looks[0] != looks[1]


def log_of(kind, path):
    """The raw frames of an episode, as a robot would log them, and what the policy got."""
    frames = []

    class Logged(Scene):
        def draw(self):
            frames.append((self, picture := super().draw()))
            return picture

    with opened(WRAPPED[kind](Logged)) as inspection:
        frames.clear()
        given = first_episode(inspection)
    np.savez(path, image=[picture for scene, picture in frames if scene is frames[0][0]][:STEPS])
    return given


@pytest.mark.parametrize("kind", [kind for kind in WRAPPED if kind != "own stack"])
def test_a_raw_recording_passes_through_the_wrappers_and_a_wrapped_one_does_not(kind, tmp_path):
    given = log_of(kind, tmp_path / "raw.npz")
    with opened(WRAPPED[kind](lambda: Scene(swapped=True))) as inspection:
        really_swapped = first_episode(inspection)
    with opened(WRAPPED[kind](Scene), tmp_path / "raw.npz") as inspection:
        raw = RawCamera.of(inspection)
        change = DISTURBANCES["channel_order"].on(raw.cameras)
        for row in inspection.task.rows({0: [0, 1, 5]}):
            assert torch.allclose(row.obs[0], given[row.step])
            assert torch.allclose(raw.seen(row, change)[0], really_swapped[row.step])
    np.savez(tmp_path / "wrapped.npz", image=given)
    with opened(WRAPPED[kind](Scene), tmp_path / "wrapped.npz") as inspection:
        assert all(torch.equal(row.obs[0], given[row.step]) for row in inspection.task.rows({0: range(STEPS)}))


def test_a_recording_never_runs_a_users_own_step_and_is_refused_if_it_would_miss_a_normaliser(tmp_path):
    np.savez(tmp_path / "raw.npz", image=[Scene().reset(seed=seed)[0] for seed in range(4)])
    inspector = Inspector(still, OwnStack(WRAPPED["normalised"](Scene)))
    with pytest.raises(UserError, match="has not been through NormalizeObservation and OwnStack"):
        inspector.forecast(recording=tmp_path / "raw.npz")


def test_a_model_that_was_trained_behind_a_normaliser_never_gets_raw_numbers(tmp_path):
    def make():
        space = spaces.Dict(image=spaces.Box(0, 255, (36, 36, 3), np.uint8), q=spaces.Box(0, 1000, (2,)))
        env = wrappers.ResizeObservation(Scene(), (36, 36))
        env.action_space = spaces.Box(-1, 1, (1,))
        return wrappers.TransformObservation(
            env, lambda obs: {"image": obs, "q": np.float32(400 + 1.0 * obs[0, :2, 0])}, space
        )

    env = vec.VecNormalize(vec.DummyVecEnv([make]), norm_obs_keys=["q"])
    model = pytest.importorskip("stable_baselines3").PPO("MultiInputPolicy", env, n_steps=16, batch_size=16, n_epochs=1)
    model.learn(16)
    rows = [make().reset(seed=seed)[0] for seed in range(4)]
    log = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    right = model.predict(env.normalize_obs(log), deterministic=True)[0]
    for name, arrays in {"raw": log, "scaled": env.normalize_obs(log)}.items():
        np.savez(tmp_path / f"{name}.npz", **arrays)
        Inspector(model, tmp_path / f"{name}.npz").explain(tmp_path / name, methods=["centre"], video=None)
        assert np.allclose(np.load(tmp_path / name / "episode_0.npz")["action"], right, atol=1e-6)
    with pytest.raises(UserError, match="trained behind VecNormalize"):
        Inspector(model, make)


def test_pictures_in_another_range_are_not_taken_to_be_normalised(tmp_path):
    np.savez(tmp_path / "unit.npz", image=[Scene().reset(seed=seed)[0] / 255 for seed in range(4)])
    with pytest.raises(UserError, match="takes uint8 from 0 to 255"):
        Inspector(still, WRAPPED["normalised"](Scene)).forecast(recording=tmp_path / "unit.npz")


def test_where_episodes_do_not_repeat_a_colour_shortcut_behind_a_grey_wrapper_is_found():
    class Unseeded(Signal):
        coin = np.random.default_rng(0)

        def toss(self):
            return bool(self.coin.integers(2))

    def lamp(on):
        return np.full((16, 16, 3), (250, 0, 0) if on else (0, 0, 250), np.uint8)

    inspector = Inspector(lambda obs: obs[:, 8, 8] > 50, lambda: wrappers.GrayscaleObservation(Unseeded(lamp)))
    result = inspector.shortcuts(factors=["channel_order", "blur"], episodes=24, num_envs=8)
    assert not result["paired"] and result["baseline"] == 1
    assert {name: one["score"] for name, one in result["factors"].items()} == {"channel_order": 0, "blur": 1}


def test_a_forecast_sees_a_colour_shortcut_behind_a_grey_wrapper(tmp_path):
    lit = np.random.default_rng(0).random(192) < 0.5
    frames = np.where(lit[:, None, None, None], (250, 0, 0), (0, 0, 250)) + np.zeros(PICTURE.shape)
    np.savez(tmp_path / "raw.npz", image=frames.astype(np.uint8), action=lit.astype(int), episode=np.arange(192) // 12)
    inspector = Inspector(lambda obs: (obs[:, 8, 8] > 35).astype(int), wrappers.GrayscaleObservation(Scene()))
    factors = inspector.forecast(recording=tmp_path / "raw.npz", factors=["channel_order", "blur"])["factors"]
    assert {name: one["call"] for name, one in factors.items()} == {"channel_order": "breaks", "blur": "safe"}


def test_colour_footage_is_changed_before_it_is_made_grey_for_the_policy(tmp_path):
    for step in range(3):
        Image.new("RGB", (24, 24), (200, 0, 10 * step)).save(tmp_path / f"{step}.png")
    with opened(OwnStack(Redrawn(Scene())), tmp_path) as inspection:
        raw = RawCamera.of(inspection)
        (row,) = inspection.task.rows({0: [2]})
        swapped = raw.seen(row, DISTURBANCES["channel_order"].on(raw.cameras))
        assert row.obs[0, :, 0, 0].tolist() == [61, 62] and swapped[0, :, 0, 0].tolist() == [26, 29]


@pytest.mark.parametrize(
    ("make", "untried", "reason"),
    [
        (lambda: Redrawn(Scene()), "hue", "rawest pictures in reach are grey"),
        (lambda: gymnasium.vector.AsyncVectorEnv([lambda: small_and_grey(Scene())]), "hue", "in reach are grey"),
        (lambda: gymnasium.vector.AsyncVectorEnv([lambda: WRAPPED["normalised"](Scene)]), "brightness", "normalised"),
    ],
)
def test_a_change_that_cannot_reach_the_raw_picture_is_named_and_not_tried(make, untried, reason):
    env = make()
    result = Inspector(still, env).shortcuts(factors=[untried, "blur"], episodes=2)
    env.close()
    assert list(result["factors"]) == ["blur"] and reason in result["skipped"][untried]


@pytest.mark.parametrize("on_a_recording", [False, True])
def test_a_box_of_the_first_frame_is_pasted_from_the_chosen_step(on_a_recording, tmp_path):
    def views(**edit):
        keys = {"methods": ["centre"], "episodes": 1, "video": None, "overwrite": True}
        Inspector(still, tmp_path / "log.npz" if on_a_recording else Scene()).explain(tmp_path / "o", edit=edit, **keys)
        return np.load(tmp_path / "o/episode_0.npz")["view"]

    np.savez(tmp_path / "log.npz", image=[Scene().reset(seed=seed)[0] for seed in range(STEPS)])
    expected = views()
    expected[2:, 10:14, 16:22] = expected[0, 1:5, 2:8]
    assert np.array_equal(views(kind="paste", box=[2, 1, 8, 5], to=[16, 10], step=2), expected)


def test_a_picture_is_pasted_into_a_stacks_newer_frames_and_audited(tmp_path):
    patch = Image.new("RGBA", (4, 2), (255, 0, 0, 255))
    patch.putpixel((0, 0), (0, 0, 0, 0))
    patch.save(tmp_path / "patch.png")
    edit = {"kind": "paste", "image": str(tmp_path / "patch.png"), "to": [3, 5], "step": 1}
    with opened(env := OwnStack(wrappers.GrayscaleObservation(Scene()))) as inspection:
        expected = first_episode(inspection)
        pasted = requested_edit(inspection, EditRequest(**edit)).apply
        for frames in (expected[1:, 1], expected[2:, 0]):
            frames[:, 5, 4:7] = frames[:, 6, 3:7] = 76
        assert torch.equal(first_episode(inspection, Condition("pasted", edit=lambda: pasted)), expected)
    result = Inspector(still, env).audit(methods=["centre"], checks=["counterfactual"], episodes=2, edit=edit)
    assert [one["edit"] for one in result["counterfactual"]] == ["paste a patch at (3, 5)"]
