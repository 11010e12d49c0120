import pytest
import torch
from helpers import TINY, maskppo, read_json

import isaac_maskppo
from isaac_maskppo.sim.scene import FIXTURE, ROBOT
from isaac_maskppo.tasks.grasp.layouts import LayoutIds
from isaac_maskppo.tasks.grasp.randomisation import draw_variation
from isaac_maskppo.tasks.grasp.settings import RandomizeSettings
from isaac_maskppo.training.runs.checkpoint import read_checkpoint


def started(*strengths, num_envs=4):
    task = isaac_maskppo.make(num_envs=num_envs, rl_device="cpu", overrides=[f"task.randomize.{s}" for s in strengths])
    return task, task.reset()["obs"]


@pytest.fixture(scope="module")
def plain():
    return started()


@pytest.mark.parametrize("kind", ["target_colour", "clutter_colour"])
def test_a_colour_changes_its_own_pixels_and_nothing_else(kind, plain):
    (task, obs), (_, usual) = started(f"{kind}=1"), plain
    changed, on_target = (obs["camera"] != usual["camera"]).any(-1), task.target_pixels()
    expected = on_target if kind == "target_colour" else ~on_target & (task.segmentation > ROBOT)
    assert not changed[~expected].any() and changed[expected].float().mean() > 0.99
    assert obs["target"].equal(usual["target"]) and task.sim.body_poses().equal(plain[0].sim.body_poses())


@pytest.mark.parametrize(("kind", "moves_outlines"), [("light", False), ("camera", True)])
def test_light_and_camera_change_every_picture_but_no_pose(kind, moves_outlines, plain):
    task, obs = started(f"{kind}=1")
    assert (obs["camera"] != plain[1]["camera"]).flatten(1).any(1).all()
    assert task.segmentation.equal(plain[0].segmentation) != moves_outlines
    assert task.sim.body_poses().equal(plain[0].sim.body_poses())


def test_the_further_factors_stay_outside_all():
    assert not {"textures", "camera_noise", "action_delay", "target_picture"} & set(
        started("all=1")[0].settings.randomize.active
    )


def test_same_colour_paints_the_objects_and_the_targets_picture_alike(plain):
    task, obs = started("same_colour=1")
    changed, on_objects = (obs["camera"] != plain[1]["camera"]).any(-1), task.segmentation > FIXTURE
    assert not changed[~on_objects].any() and not task.fixed_observations
    shown = (obs["target"] != obs["target"][:, :1, :1]).any(-1)
    hues = []
    for camera, target, objects, subject in zip(obs["camera"], obs["target"], on_objects, shown):
        pixels = torch.nn.functional.normalize(torch.cat([camera[objects], target[subject]]).float())
        assert (pixels - pixels[0]).abs().max() < 0.05, "they differ only by their shading"
        hues.append(pixels[0])
    assert torch.stack(hues).std(0).max() > 0.1


def test_textures_cover_the_tray_and_table_and_nothing_else(plain):
    task, obs = started("textures=1")
    changed, fixture = (obs["camera"] != plain[1]["camera"]).any(-1), task.segmentation == FIXTURE
    assert not changed[~fixture].any() and changed[fixture].float().mean() > 0.99


def test_camera_noise_is_unbiased_and_new_at_each_look(plain):
    task, obs = started("camera_noise=1")
    noise = obs["camera"].float() - plain[1]["camera"]
    assert noise.mean().abs() < 0.2 and 0 < noise.flatten(1).std(1).min() < noise.flatten(1).std(1).max() <= 15
    later = task.step(task.zero_actions())[0]["obs"]["camera"].float() - task.sim.render().rgb
    assert torch.cosine_similarity(noise.flatten(), later.flatten(), 0).abs() < 0.02


def test_a_delayed_action_arrives_one_step_late():
    task, _ = started("action_delay=1")
    reached = [task.step(torch.full((4, 3), push)) and task.arm.goal[0, 3].item() for push in (1.0, 0.0, 0.0)]
    assert reached == pytest.approx([0, 0.3, 0.3])


def test_friction_and_mass_reach_the_physics_of_each_environment(plain):
    task, _ = started("friction=1", "mass=1")
    drawn, usual = task.sim.get_variation(), plain[0].sim._batch.get_model(0)
    assert len(set(drawn.friction.tolist())) == 4 and drawn.masses.log2().abs().max() <= 1
    for env in range(4):
        model = task.sim._batch.get_model(env)
        assert model.geom_friction[:, 0] == pytest.approx(usual.geom_friction[:, 0] * float(drawn.friction[env]))
        assert model.body_mass[-3:] == pytest.approx(usual.body_mass[-3:] * drawn.masses[env].numpy())
        assert model.body_subtreemass[-3:] == pytest.approx(model.body_mass[-3:])
    assert not task.sim.body_poses().equal(plain[0].sim.body_poses())


def test_an_episode_is_the_same_in_any_environment_and_a_snapshot_carries_it():
    (task, obs), (single, _) = started("all=1"), started("all=1", num_envs=1)
    assert single.reset()["obs"]["camera"][0].equal(obs["camera"][1])
    task.restore(task.snapshot().rows([2, 2, 2, 2]))
    assert task.look_again()["obs"]["camera"].equal(obs["camera"][[2, 2, 2, 2]])


def test_stopping_gives_back_the_benchmark_scene(plain):
    task, _ = started("all=1")
    task.stop_randomising()
    task.use_layouts(0)
    assert task.reset()["obs"]["camera"].equal(plain[1]["camera"])


def test_an_agent_trained_with_it_is_judged_without_it_unless_asked(tmp_path):
    maskppo("train", *TINY, "max_iterations=1", "task.randomize.all=0.5", f"run_dir={tmp_path}")
    maskppo("train", f"checkpoint={tmp_path}", "max_steps=48")
    assert read_checkpoint(tmp_path / "nn/last.pth").config["task"]["randomize"]["all"] == 0.5
    assert read_json(tmp_path / "eval.json")["randomize"] == {}
    for asked, expected in (([], {}), (["task.randomize.light=1"], {"light": 1})):
        maskppo("eval", f"checkpoint={tmp_path}", "episodes=1", f"out={tmp_path}/again.json", *asked)
        assert read_json(tmp_path / "again.json")["randomize"] == expected


def test_a_recipes_randomisation_is_for_training_too(tmp_path):
    maskppo("train", "recipe=robust", "num_envs=2", "max_steps=48", "episodes=1", f"run_dir={tmp_path}")
    maskppo("eval", f"checkpoint={tmp_path}", "episodes=1", f"out={tmp_path}/again.json")
    assert read_json(tmp_path / "again.json")["randomize"] == {}


def test_refusals(refused, gymapi):
    assert "does not work on Isaac Gym" in refused("eval", "policy=still", "task.randomize.mass=1", "sim=isaacgym")
    assert "task.randomize.all=2" in refused("eval", "policy=still", "task.randomize.all=2", "sim=mujoco")


def test_each_factor_is_spared_its_own_share_of_episodes_and_is_otherwise_as_it_was(plain):
    scene, layouts, targets = plain[0].scene, LayoutIds(range(400), 0, False), torch.zeros(400, dtype=torch.long)
    full, some = (draw_variation(RandomizeSettings(all=1, spared=one), scene, targets, layouts) for one in (0, 0.3))
    same_friction, same_masses = some.friction == 1, (some.masses == 1).all(1)
    assert same_friction.float().mean() == pytest.approx(0.3, abs=0.06)
    assert (same_friction & same_masses).float().mean() == pytest.approx(0.09, abs=0.04)
    assert some.friction[~same_friction].equal(full.friction[~same_friction]) and (full.friction != 1).all()
