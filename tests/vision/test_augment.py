"""`augment=` and `Augment`."""

import io

import gymnasium
import gymnasium.utils.env_checker
import numpy as np
import pytest
import torch
from helpers import TINY, maskppo, read_json
from PIL import Image
from signals import Signal, bright, space_like, tinted
from toy_envs import Fruit, Sides

import isaac_maskppo
from isaac_maskppo import Augment, Inspector, UserError
from isaac_maskppo.contracts.observation import Known
from isaac_maskppo.contracts.setup_options import ObservationOptions
from isaac_maskppo.contracts.task import FINAL
from isaac_maskppo.training.augmenting import TrainingSteps
from isaac_maskppo.training.runs.checkpoint import read_checkpoint
from isaac_maskppo.vision.augmentation import Augmentation
from isaac_maskppo.vision.changes import quantised
from isaac_maskppo.vision.disturbances import DISTURBANCES, GENERAL
from isaac_maskppo.vision.scene import Scene

PICTURE = Fruit().reset(seed=0)[0]
PICTURE[:4] = 200  # so that the corners differ from the rest
FRAMES = torch.from_numpy(PICTURE).permute(2, 0, 1).expand(3, -1, -1, -1) / 255


def still(picture=PICTURE, steps=3):
    return Signal(lambda on: picture, steps=steps)


def firsts(env, count=40):
    return np.stack([env.reset(seed=None if episode else 0)[0] for episode in range(count)])


@pytest.mark.parametrize("name", DISTURBANCES)
def test_each_frame_gets_its_own_strength_and_none_changes_nothing(name):
    one = DISTURBANCES[name]
    seen = Scene(torch.arange(3) * 0, torch.ones_like(FRAMES[:, :1], dtype=bool), torch.ones(8, 8))
    mixed = one.change(FRAMES, torch.tensor([0.0, 1.0, 1.3])[:, None].expand(3, len(one.steps)), seen)
    assert torch.allclose(mixed[0], FRAMES[0], atol=1e-6) and (mixed[1] - FRAMES[1]).abs().max() > 0.02
    if name == "noise":
        assert (mixed - FRAMES).flatten(1).std(1).tolist() == pytest.approx([0, 0.04, 0.052], abs=0.002)
    else:
        assert torch.allclose(mixed[1], one.change(FRAMES[:1], None, seen.rows([0]))[0], atol=1e-5)
    assert one.trained[0] <= 1 <= one.trained[1], "training covers what is tested"


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("quality", [20, 70])
def test_jpeg_on_a_gpu_is_close_to_the_real_one(quality, channels):
    picture, file = PICTURE[:50, :, :channels], io.BytesIO()
    Image.fromarray(picture.squeeze()).save(file, "jpeg", quality=quality)
    real = np.atleast_3d(Image.open(file)).astype(float)
    ours = 255 * quantised(FRAMES[:1, :channels, :50], torch.tensor([float(quality)]))[0].permute(1, 2, 0).numpy()
    assert np.abs(ours - real).mean() < 0.4 * np.abs(picture - real).mean()


@pytest.mark.parametrize("name", DISTURBANCES)
def test_an_episode_keeps_its_strength_and_about_half_are_spared(name):
    env = Augment(still(), name)
    seen = firsts(env)
    assert seen.dtype == np.uint8 and 10 <= sum((one == PICTURE).all() for one in seen) <= 36
    for _ in range(6):
        first, second = env.reset()[0], env.step(0)[0]
        assert (first == second).all() == (name != "noise" or (first == PICTURE).all())


def test_a_seed_repeats_it_and_no_other_random_numbers_are_touched():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    one, other = (firsts(Augment(still(), GENERAL), 6) for _ in range(2))
    assert (one == other).all() and len(np.unique(one, axis=0)) == 6
    assert torch.get_rng_state().equal(before[0]) and (np.random.get_state()[1] == before[1]).all()
    gymnasium.utils.env_checker.check_env(Augment(gymnasium.make("toy_envs:ToyFruit-v0"), ["Hue", "GRAY"]))


@pytest.mark.parametrize(
    "laid_out",
    [
        lambda picture: picture.transpose(2, 0, 1),
        lambda picture: picture.astype(np.float32) / 255,
        lambda picture: np.stack([picture] * 2),
        lambda picture: np.dstack([picture, np.full((56, 56), 255, np.uint8)]),
    ],
    ids=["channels first", "floats", "stacked", "rgba"],
)
def test_any_layout_gets_the_same_change(laid_out):
    usual, other = (firsts(Augment(still(one), ["hue", "shift"]), 6) for one in (PICTURE, laid_out(PICTURE)))
    expected = np.stack([laid_out(one) for one in usual])
    assert other.dtype == expected.dtype and np.abs(other.astype(float) - expected).max() <= expected.max() / 150


def test_a_stack_of_grey_frames_is_not_taken_for_colour():
    grey = PICTURE[..., 0] + 50
    blank = np.zeros_like(grey)
    for frames, factor in (([grey] * 3, "hue"), ([blank] * 3 + [grey], "brightness")):
        with pytest.raises(UserError, match=r"inputs\.image={channels:grey}"):
            Augment(still(np.stack(frames)), factor).reset()
    stacked = gymnasium.wrappers.FrameStackObservation(still(grey), 4, padding_type="zero")
    assert len(np.unique(firsts(Augment(stacked, "brightness"), 8)[:, -1], axis=0)) > 2


def test_a_task_is_wrapped_whole_and_its_depth_stays_in_metres():
    task = isaac_maskppo.make(num_envs=8, overrides=["task.sensors.depth=true", "task.sensors.size=32"])
    plain = task.reset()["obs"]
    task.use_layouts(0)
    env = Augment(task, ["brightness", "jpeg"])
    obs = env.reset()["obs"]
    assert not obs["camera"].equal(plain["camera"]) and obs["target"].equal(plain["target"])
    assert torch.allclose(obs["depth"], plain["depth"]) and env.step(env.zero_actions())[1].shape == (8,)


def test_sixteen_bit_pictures_keep_their_type():
    seen = firsts(Augment(still(PICTURE.astype(np.uint16) * 257), ["brightness", "delay"]), 6)
    assert seen.dtype == np.uint16 and len(np.unique(seen, axis=0)) > 1


def test_nested_observations_keep_their_other_parts():
    def draw(on):
        return {"eyes": (tinted(on), bright(on)), "joints": np.ones(3, np.float32)}

    env = Augment(Signal(draw), ["brightness"])
    seen = [env.reset(seed=seed)[0] for seed in range(8)]
    assert all(env.observation_space.contains(obs) and (obs["joints"] == 1).all() for obs in seen)
    assert (
        all((obs["eyes"][0][0] == obs["eyes"][1][0]).all() for obs in seen)
        and len({o["eyes"][0].min() for o in seen}) > 2
    )
    assert Augment(Sides(), ["blur"]).reset(seed=0)[0]["note"] == "a"


def test_a_late_episode_sees_the_step_before():
    class Counting(Signal):
        def observe(self):
            return np.full((8, 8, 3), self.time, np.uint8)

    env = Augment(Counting(lambda on: np.zeros((8, 8, 3), np.uint8), steps=3), ["delay"])
    seen = {(env.reset(seed=seed)[0].max(), env.step(0)[0].max(), env.step(0)[0].max()) for seed in range(12)}
    assert seen == {(0, 1, 2), (0, 0, 1)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Augment(still(), ["hew"]), "Choose from"),
        (lambda: Augment(still(), []), "needs a factor"),
        (lambda: Augment(gymnasium.make("CartPole-v1"), ["blur"]), "has none"),
        (lambda: Augment(gymnasium.vector.SyncVectorEnv([still]), ["blur"]), "Wrap each one"),
        (lambda: Augment(still(PICTURE[..., :1]), ["hue"]).reset(), "pictures are grey"),
        (lambda: Augment(still(), ["hue"], channels={"eye": "rgb"}), "The cameras are"),
    ],
)
def test_what_would_do_nothing_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        make()


def test_an_episodes_last_picture_has_its_own_strength_and_not_the_next_ones():
    class Endless:
        obs = torch.from_numpy(PICTURE).expand(16, -1, -1, -1)

        def reset(self):
            return {"obs": self.obs}

        def step(self, actions):
            return self.reset(), None, torch.arange(16) < 8, {f"{FINAL}image": self.obs}

    steps = TrainingSteps(Endless(), Augmentation(["hue"], space_like(PICTURE), 0, ObservationOptions(), Known()))
    first = steps.reset()["obs"]
    after, _, _, info = steps.step(None)
    assert info[f"{FINAL}image"].equal(first) and after["obs"][8:].equal(first[8:]) and not after["obs"].equal(first)


def test_pictures_with_their_mean_subtracted_change_as_the_cameras_would():
    centred = (FRAMES[0] - FRAMES[0].mean((1, 2), keepdim=True)).numpy()
    env = still(centred)
    env.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, centred.shape)
    cameras = Inspector(lambda obs: np.zeros(len(obs), int), env).setup.cameras
    darker = DISTURBANCES["brightness"].on(cameras)(torch.from_numpy(centred[None]), torch.zeros(1).long())
    assert np.allclose(darker[0], 0.7 * centred, atol=1e-5)


def weights(run):
    return torch.cat([one.flatten().float() for one in read_checkpoint(run / "nn/last.pth").state["model"].values()])


def test_a_run_resumes_exactly_and_its_evaluation_is_undisturbed(tmp_path):
    keys = [*TINY, "task.sensors.size=32", "train.params.config.lr_schedule=null", "task.reward.dense_weight=0"]
    keys += ["mask_loss.weight=0", "train.params.config.discount_ramp=null", "train.hurry=false"]
    augment = "augment=[hue,noise,delay]"
    maskppo("train", *keys, augment, "max_steps=48", f"run_dir={tmp_path}/whole")
    maskppo("train", *keys, augment, "max_steps=24", f"run_dir={tmp_path}/parts")
    maskppo("train", f"checkpoint={tmp_path}/parts", "max_steps=48")
    maskppo("train", *keys, "max_steps=48", f"run_dir={tmp_path}/plain")
    assert weights(tmp_path / "whole").equal(weights(tmp_path / "parts"))
    assert not weights(tmp_path / "whole").equal(weights(tmp_path / "plain"))
    maskppo("eval", f"checkpoint={tmp_path}/whole", "episodes=1", f"out={tmp_path}/eval.json")
    assert read_json(tmp_path / "eval.json")["results"] == read_json(tmp_path / "whole/eval.json")["results"]


def test_imitation_and_a3c_learn_from_changed_pictures(tmp_path, monkeypatch, refused):
    pytest.importorskip("ale_py")
    from isaac_maskppo.cli.common import load_config
    from isaac_maskppo.training.a3c.learner import A3cLearner
    from isaac_maskppo.training.a3c.worker import Worker
    from isaac_maskppo.training.config.settings import TrainingSettings
    from isaac_maskppo.training.ppo.imitation import Imitation

    cfg = TrainingSettings.picked(
        load_config(["task=Atari", "recipe=quick", "augment=[noise,shift,blur]"]).config.values
    )
    seen = []
    for settings in (cfg, cfg.model_copy(update={"augment": []})):
        learner = A3cLearner(settings, None)
        seen.append(Worker(0, settings, learner._settings, learner._shared)._obs)
    assert not seen[0].equal(seen[1])
    assert "pictures are grey" in refused("train", "task=Atari", "augment=[hue]")
    assert "has none" in refused("train", "task=Outage", "augment=[hue]")

    learn, batches = Imitation._learn, []
    monkeypatch.setattr(Imitation, "_learn", lambda self, batch: batches.append(batch) or learn(self, batch))
    keys = ["task=PandaGraspNovel", "recipe=best", "num_envs=16", "task.sensors.size=32", "max_iterations=1"]
    maskppo("train", *keys, "train.teacher.replay_episodes=16", "augment=[grey]", "episodes=1", f"run_dir={tmp_path}")
    cameras, targets = (torch.cat([getattr(batch, part) for batch in batches]) for part in ("camera", "target"))
    is_grey = (cameras.amax(-1) - cameras.amin(-1)).flatten(1).amax(1) <= 1
    assert 0 < is_grey.sum() < len(is_grey) and (targets.amax(-1) - targets.amin(-1))[is_grey].max() > 20


class ResetsInTheSameStep(gymnasium.Wrapper):
    def __init__(self, env, key=None):
        super().__init__(env)
        self.key = key

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            obs, info = self.env.reset()[0], {self.key: obs} if self.key else {}
        return obs, reward, terminated, truncated, info


def looks(env, steps):
    """Which brightness each step shows."""
    return [int(env.step(0)[0].sum()) for _ in range(steps)]


@pytest.mark.parametrize("is_reset", [True, False])
def test_an_episode_that_begins_in_the_next_step_has_one_strength_of_its_own(is_reset):
    inner = gymnasium.wrappers.Autoreset(still())
    env = Augment(inner, ["brightness"])
    (env if is_reset else inner).reset(seed=0)
    episodes = np.reshape(looks(env, 3 + 4 * 40)[3:], (40, 4))
    assert (episodes == episodes[:, :1]).all() and len(set(episodes[:, 0])) > 5


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_an_episode_that_begins_in_the_same_step_leaves_the_last_picture_its_own_strength(key):
    env = Augment(ResetsInTheSameStep(still(), key), ["brightness"])
    first, seen = env.reset(seed=0)[0], set()
    for _ in range(30):
        assert looks(env, 2) == [first.sum()] * 2
        after, *_, info = env.step(0)
        assert (info[key] == first).all()
        first = after
        seen.add(first.sum())
    assert len(seen) > 5


def test_an_environment_that_resets_itself_without_a_sign_draws_again():
    env = Augment(ResetsInTheSameStep(still()), ["brightness"])
    env.reset(seed=0)
    assert len(set(looks(env, 90))) > 5


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_each_environment_of_a_vector_draws_again(mode):
    envs = gymnasium.vector.SyncVectorEnv([lambda: Augment(still(), ["brightness"])] * 2, autoreset_mode=mode)
    envs.reset(seed=0)
    seen = np.array([envs.step([0, 0])[0].sum((1, 2, 3)) for _ in range(100)])
    assert all(len(set(column)) > 5 for column in seen.T)


def test_a_batch_that_calls_itself_one_environment_is_refused():
    env = still()
    env.num_envs = 4
    with pytest.raises(UserError, match="Wrap each one"):
        Augment(env, ["blur"])


def test_a_tasks_own_resets_are_changed_and_draw_again():
    task = isaac_maskppo.make(num_envs=8, overrides=["task.sensors.size=32"])
    env = Augment(task, ["brightness"])

    def gains(obs):
        return obs["obs"]["camera"].float().mean((1, 2, 3)) / task.obs_buf["camera"].float().mean((1, 2, 3))

    before = gains(env.step(env.zero_actions())[0])  # it needs no reset
    assert (before != 1).any() and gains(env.reset_done()[0]).equal(before)
    env.reset_idx(torch.arange(6))
    after = gains(env.reset_done()[0])
    assert after[6:].equal(before[6:]) and (after[:6] - before[:6]).abs().max() > 0.05
