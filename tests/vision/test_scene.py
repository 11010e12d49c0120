"""Changes of the scene paint only the surface, stay the same through an episode, and can be the user's own."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from helpers import maskppo, read_json
from PIL import Image
from signals import SIDE, SPOT, Signal, bright, sees_light

from isaac_maskppo import Augment, Factor, Inspector, UserError
from isaac_maskppo.cli.train import load_training_config
from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.vision import scene
from isaac_maskppo.vision.disturbances import DISTURBANCES, OF_THE_SCENE, light_of
from isaac_maskppo.vision.surface import find_surface

CAMERA = Camera("image", (64, 64, 3))
FINGER = np.s_[52:, 24:40]


def tabletop(seed):
    """A noisy, unevenly lit table, with a block on it and a finger of the table's own colour inside a dark outline."""
    random = np.random.default_rng(seed)
    picture = random.normal((150, 120, 90), 2, (64, 64, 3)) + np.linspace(-15, 15, 64)[:, None, None]
    top, left = random.integers(4, 34), random.integers(4, 46)
    things = np.zeros((64, 64), bool)
    things[top : top + 14, left : left + 14] = True
    picture[things] = 30, 90, 200
    picture[FINGER], things[FINGER] = 20, True
    picture[55:, 27:37] = 160, 130, 100
    return torch.tensor(picture.astype(np.uint8))[None], torch.tensor(things)


def surface_of(seen, told=None, labels=()):
    return find_surface(CAMERA, [light_of(CAMERA, obs) for obs in seen], seen, told, labels)


@pytest.mark.parametrize("name", ["surface", "distractor"])
def test_only_the_table_is_painted(name):
    surfaces = {"image": surface_of([tabletop(seed)[0] for seed in range(24)])}
    for look in range(8):
        obs, things = tabletop(100 + look)
        painted = (DISTURBANCES[name].on([CAMERA], surfaces=surfaces)(obs, torch.tensor([look])) != obs).any(3)[0]
        assert not painted[things].any() and painted[~things].float().mean() > (0.9 if name == "surface" else 0.005)


def test_class_numbers_and_the_users_regions_come_before_colour(tmp_path):
    random = np.random.default_rng(0)
    ids = torch.full((1, 64, 64), 7, dtype=torch.uint8)
    ids[:, :20, :20] = 2
    seen = [{"image": torch.tensor(random.integers(0, 255, (1, 64, 64, 3), np.uint8)), "ids": ids} for _ in range(4)]
    assert surface_of(seen) is None, "a busy cloth has no smooth region"
    Image.fromarray(np.uint8(255 * (ids[0, ::2, ::2] == 7))).save(tmp_path / "my table.png")
    for found in (surface_of(seen, labels=[Camera("ids", (64, 64))]), surface_of(seen, str(tmp_path / "my table.png"))):
        assert torch.equal(found.in_frames(light_of(CAMERA, seen[0]), seen[0]), ids == 7)
    with pytest.raises(UserError, match="Return booleans"):
        surface_of(seen, lambda frames: frames)


def test_the_camera_turns_by_no_more_than_it_says():
    dot = torch.zeros(64, 1, 201, 201)
    dot[..., 99:102, 99:102] = 1
    moved = scene.viewpoint(dot, torch.ones(64), scene.Scene(torch.arange(64)))[:, 0]
    offsets = [(moved.sum(axis) @ torch.arange(-100.0, 101)) / moved.sum((1, 2)) for axis in (1, 2)]
    degrees = torch.rad2deg(torch.atan(torch.hypot(*offsets) / (100.5 / np.tan(np.radians(30)))))
    assert 4.7 < degrees.max() < 5.3 and degrees.min() < 3


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("name", OF_THE_SCENE)
def test_a_change_lasts_for_an_episode_and_differs_between_them(name, is_wrapped):
    seen = []

    def policy(obs):
        seen.append(obs[0].tobytes())
        return np.zeros(len(obs), int)

    env = Signal(lambda on: bright(True), steps=3)
    env = gymnasium.wrappers.GrayscaleObservation(env, keep_dim=True) if is_wrapped else env
    Inspector(policy, env).shortcuts(factors=[name], episodes=4)
    runs = [seen[at] for at in range(len(seen) - 2) if seen[at] == seen[at + 1] == seen[at + 2]]
    assert len(set(runs)) == 6, "unchanged, blank, and one for each episode"


def by_contrast(obs):
    """It compares the spot with one pixel of the table."""
    return (np.abs(obs[(slice(None), *SPOT)].mean((1, 2)) - obs[:, 4, 30]).max(1) > 60).astype(int)


def lit(on):
    picture = bright(False)
    picture[23:33, 3:13] = 120
    picture[SPOT] = 240 if on else 70
    return picture


def test_a_policy_that_leans_on_the_table_is_found_with_how_much_it_tolerates(tmp_path, open_page):
    result = Inspector(by_contrast, lambda: Signal(lit)).shortcuts(tmp_path, factors=["surface"])
    found = result["factors"]["surface"]
    assert found["flagged"] and found["tolerates"] == "a pattern at 50% of its contrast"
    assert result["remedy"]["train"] == 'env = isaac_maskppo.Augment(env, ["surface"])'
    page = open_page(tmp_path / "shortcuts.html")
    assert page.locator(".region img").count() == 1 and "in which it did worse" in page.inner_text(".pictures")
    assert Inspector(sees_light, lambda: Signal(lit)).shortcuts(factors=["surface"])["passed"]


def test_a_surface_that_cannot_be_found_gets_no_call():
    def busy(on):
        picture = np.random.default_rng(0).integers(0, 255, (SIDE, SIDE, 3), np.uint8)
        picture[SPOT] = 240 if on else 30
        return picture

    result = Inspector(sees_light, lambda: Signal(busy)).shortcuts(factors=["surface", "blur"], fail_under=0.5)
    assert "no surface is found reliably" in result["skipped"]["surface"] and result["outcome"] == "undecided"


def test_cameras_are_bumped_one_at_a_time_and_the_worst_is_reported():
    def thin(on):
        picture = bright(False)
        picture[28, 8] = 240 if on else 30
        return {"top_cam": bright(on), "wrist_cam": picture}

    result = Inspector(lambda obs: obs["wrist_cam"][:, 28, 8, 0] > 200, lambda: Signal(thin)).shortcuts(
        factors="viewpoint"
    )
    assert list(result["factors"]) == ["viewpoint"] and result["factors"]["viewpoint"]["flagged"]
    assert result["factors"]["viewpoint"]["description"] == "5° of camera rotation, in “wrist_cam”"


def fog(frames, strength):
    return torch.lerp(frames, torch.full_like(frames, 0.9), 0.6 * strength[:, None, None, None])


def test_the_users_own_function_or_environment_is_a_factor(tmp_path):
    night = Factor("night", env=lambda: Signal(lambda on: bright(on) // 3))
    factors = [Factor("fog", change=fog), night, Factor("same", env=Signal)]
    result = Inspector(sees_light, Signal).shortcuts(tmp_path, factors=factors)
    assert {name: one["outcome"] for name, one in result["factors"].items()} == {
        "fog": "fails",
        "night": "fails",
        "same": "holds",
    }
    assert result["factors"]["fog"]["tolerates"] == "strength 0.5" and json.dumps(result)
    env = Augment(Signal(lambda on: bright(False)), [fog])
    assert len({env.reset(seed=seed)[0].max() for seed in range(12)}) > 3
    with pytest.raises(UserError, match="only `shortcuts` can play"):
        Augment(Signal(), [night])


def test_a_command_takes_a_function_by_its_name_and_trains_on_it_only_on_the_users_word(tmp_path):
    task, run = ("task=Gym", "task.id=toy_envs:ToyBars-v0"), tmp_path / "run"
    maskppo("shortcuts", *task, "policy=toy_envs:by_tint", "factors=[vision.test_scene:erased]", f"out={tmp_path}")
    assert read_json(tmp_path / "shortcuts.json")["remedy"]["factors"] == ["vision.test_scene:erased"]
    short = "train=PPO", "num_envs=2", "episodes=1"
    maskppo("train", *task, *short, "max_steps=32", "augment=[vision.test_scene:erased,surface]", f"run_dir={run}")
    with pytest.raises(UserError, match="not imported on a file's word"):
        load_training_config([*task, f"checkpoint={run}", "max_steps=64"], 1)


def erased(frames, strength):
    return frames * (1 - strength[:, None, None, None])


@pytest.mark.parametrize(
    ("factor", "complaint"),
    [
        (lambda: Factor("fog"), "either change="),
        (lambda: Factor("hue", change=fog), "One of our factors"),
        (lambda: Factor("bytes", change=lambda frames, strength: 255 * frames), "from 0 to 1"),
        (lambda: Factor("small", change=lambda frames, strength: frames[..., :4]), "Return floats"),
        (lambda: Factor("one", change=lambda frames: frames), "fails on frames"),
        (lambda: "signals:SIDE", "neither a Factor nor a function"),
    ],
)
def test_a_factor_that_cannot_work_is_refused(factor, complaint):
    with pytest.raises(UserError, match=complaint):
        Inspector(sees_light, Signal).shortcuts(factors=[factor()], episodes=2)


def test_large_pictures_are_changed_a_few_at_a_time_with_the_same_result(monkeypatch):
    obs, sizes = torch.randint(256, (5, *CAMERA.shape), dtype=torch.uint8), []
    lighting = DISTURBANCES["lighting"]
    whole = lighting.on([CAMERA])(obs, torch.arange(5))
    counting = lighting._replace(steps=[*lighting.steps, lambda frames, *_: sizes.append(len(frames)) or frames])
    monkeypatch.setattr("isaac_maskppo.vision.disturbances.MOST_NUMBERS", 2 * obs[0].numel())
    assert torch.equal(counting.on([CAMERA])(obs, torch.arange(5)), whole) and sizes == [2, 2, 1]
