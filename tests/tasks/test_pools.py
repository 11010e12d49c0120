"""`task=PandaGraspNovel`: its pools, on every simulator."""

import gc
import weakref

import numpy as np
import pytest
import torch
import trimesh
from helpers import TINY, maskppo, read_json

import isaac_maskppo
from isaac_maskppo.explain.evaluation import evaluate, play
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.sim.rotations import compose
from isaac_maskppo.tasks.grasp.pools.awkward import HELD_OUT, MOST_HULLS, TRAINED
from isaac_maskppo.tasks.grasp.pools.procedural import KINDS, draw_prop


def make(num_envs, *overrides, **options):
    return isaac_maskppo.make("PandaGraspNovel", num_envs, rl_device="cpu", overrides=overrides, **options)


def masses(task):
    return [prop.inertial.mass for props in task.objects.props_by_env for prop in props]


def shapes(task):
    return [prop.half_sizes.tobytes() for props in task.objects.props_by_env for prop in props]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four bars, as a user's files come."""
    folder = tmp_path_factory.mktemp("my meshes")
    for name, length in (("short.STL", 0.06), ("long one.obj", 0.14), ("middling.ply", 0.1)):
        trimesh.creation.box((length, 0.045, 0.04)).export(folder / name, name[-3:].lower())
    (folder / "elsewhere").mkdir()
    trimesh.creation.box((80, 50, 45)).export(folder / "elsewhere/big.stl")
    described = "\ufeffbrick: {mesh: elsewhere/big.stl, units: mm, colour: [0, 0, 1]}\r\nshort: {mass: 0.3}\r\n"
    (folder / "objects.yaml").write_bytes(described.encode())
    (folder / "._short.STL").write_bytes(b"a Mac's leavings")
    return folder


@pytest.mark.parametrize("kind", [*KINDS, *TRAINED, *HELD_OUT])
def test_procedural_objects_are_closed_graspable_and_varied(kind):
    random = np.random.default_rng(0)
    props = [draw_prop(random, kind, {**KINDS, **TRAINED, **HELD_OUT}) for _ in range(30)]
    for prop in props:
        assert len(prop.hulls) <= MOST_HULLS and prop.half_sizes[2] <= 0.06
        for visual in prop.visuals:
            assert trimesh.Trimesh(visual.vertices, visual.faces, process=False).volume > 0  # the faces look outward
            facing = (visual.texture.normals[visual.faces] * visual.face_normals[:, None]).sum(-1)
            assert facing[np.linalg.norm(visual.face_normals, axis=1) > 0.5].min() > 0.5
        assert 0.025 < np.ptp(prop.hulls[0][:, 1]) < 0.08 and 0.015 <= prop.inertial.mass <= 0.6
    assert len({prop.half_sizes.tobytes() for prop in props}) == 30
    assert len({prop.visuals[0].texture.image.tobytes() for prop in props}) == 30


def test_no_other_pool_has_the_held_out_families():
    def kinds(pool):
        task = make(32, f"task.pool={pool}")
        return {prop.kind for props in task.objects.props_by_env for prop in props}

    assert kinds("Other_Shapes") == set(HELD_OUT)
    assert set(TRAINED) < (mixed := kinds("procedural_and_dumbbell")) and not mixed & set(HELD_OUT)


def test_every_episode_has_new_objects_and_evaluation_has_its_own():
    task, seen = make(8, seed=42), []
    for _ in range(3):
        task.reset()
        seen += shapes(task)
    task.begin_evaluation(42, 8)
    task.reset()
    assert len({*seen, *shapes(task)}) == 4 * 8 * 3


def test_an_episode_does_not_depend_on_the_number_of_environments():
    varied = [f"task.randomize.{kind}=1" for kind in ("all", "textures", "camera_noise", "target_picture")]

    def last_frames(num_envs):
        task, frames = make(num_envs, *varied, "task.randomize.action_delay=0.5"), {}

        def watch(moment):
            for env, episode in enumerate(moment.episode.tolist()):
                frames[episode] = torch.cat([moment.obs["camera"][env], moment.obs["target"][env]])

        return play(task, task.scripted_policy("teacher"), 6, 3, watch), [frames[episode] for episode in range(6)]

    (results, frames), (other_results, other_frames) = last_frames(2), last_frames(6)
    assert results == other_results and all(map(torch.equal, frames, other_frames))


def test_the_picture_shows_the_target_and_the_target_is_any_of_the_three():
    task = make(48)
    obs = task.reset()["obs"]
    assert set(task.targets.tolist()) == {0, 1, 2}
    nearest = []
    for env, picture in enumerate(obs["target"].float()):
        shown = picture[(picture != picture[0, 0]).any(-1)].mean(0)
        seen = torch.stack([obs["camera"][env][task.segmentation[env] == 3 + k].float().mean(0) for k in range(3)])
        nearest.append((seen / seen.sum(1, True) - shown / shown.sum()).norm(dim=1).nan_to_num(9).argmin())
    assert (torch.stack(nearest) == task.targets).float().mean() > 0.8


def test_objects_that_have_been_seen_are_let_go():
    task = make(4)
    task.reset(), task.reset()
    earlier = [
        weakref.ref(one) for props in task.objects.props_by_env for prop in props for one in (prop, *prop.visuals)
    ]
    task.reset()
    gc.collect()
    assert not any(one() for one in earlier)


def test_a_snapshot_takes_its_objects_to_another_environment():
    task, swapped = make(2), torch.tensor([1, 0])
    first = task.reset()["obs"]
    snapshot = task.snapshot()
    task.reset()
    task.restore(snapshot.rows(swapped))
    again = task.look_again()["obs"]
    assert all(again[key].equal(first[key][swapped]) for key in first)


@pytest.mark.parametrize("sim", ["mujoco", "physx", "isaacgym"])
def test_the_teacher_lifts_them_on_every_simulator(sim, request, capsys):
    if sim == "isaacgym":
        request.getfixturevalue("gymapi")
    elif not is_installed(sim):
        pytest.skip(f"{sim} is not installed")
    task = make(12, sim=sim, sim_device="cpu")
    before = masses(task)
    assert evaluate(task, task.scripted_policy("teacher"), 12, 0)["success_rate"] >= 0.65
    assert (masses(task) == before) == ("not held out" in capsys.readouterr().err) == (sim == "isaacgym")
    camera = task.reset()["obs"]["camera"]
    poses = task.sim.body_poses()
    hand_camera = compose(poses[:, task.scene.hand_body], torch.tensor(task.scene.camera_pose))
    ours = task.views._everything.render(poses, hand_camera).rgb
    assert ((camera.int() - ours).abs() <= 8).float().mean() > 0.995


def test_a_folder_is_a_pool_with_or_without_descriptions(folder, tmp_path, capsys):
    maskppo("eval", "task=PandaGraspNovel", f"task.pool={folder}", "policy=teacher", "episodes=24", f"out={tmp_path}/e")
    result = read_json(tmp_path / "e")
    assert list(result["targets"]) == ["brick", "long one", "middling", "short"] and result["success_rate"] > 0.6
    assert "does not describe long one.obj, middling.ply" in capsys.readouterr().err
    task = make(16, f"task.pool={folder}", "task.target=SHORT")
    task.reset()
    assert all(len({prop.kind for prop in props}) == 3 for props in task.objects.props_by_env)
    assert {props[target].inertial.mass for props, target in zip(task.objects.props_by_env, task.targets)} == {0.3}


def test_it_trains_resumes_and_explains_on_a_folder(folder, tmp_path):
    small = "num_envs=2", "episodes=1", "train.teacher.replay_episodes=4", "train.teacher.batch_episodes=2"
    arguments = "task=PandaGraspNovel", f"task.pool={folder}", "recipe=best", *small, f"run_dir={tmp_path}"
    for steps in (48, 72):
        maskppo("train", *arguments, "train.teacher.imitation_until_step=48", f"max_steps={steps}", "resume=true")
    assert read_json(tmp_path / "eval.json")["randomize"] == {}
    maskppo("explain", f"checkpoint={tmp_path}", f"out={tmp_path}/x", "episodes=2", "methods=[mask]", "video=none")
    assert "as target" in (tmp_path / "x/index.html").read_text()


def test_bad_pools_get_one_line(tmp_path, folder, refused):
    novel = "eval", "task=PandaGraspNovel", "policy=still"
    assert "Give a folder, or procedural" in refused(*novel, "task.pool=absent")
    assert "has 0 meshes" in refused(*novel, f"task.pool={tmp_path}")
    for name in "abc":
        trimesh.creation.box((80, 50, 45)).export(tmp_path / f"{name}.stl")
    assert f"units: mm (0.08 m) or scale: FACTOR to a in {tmp_path}/objects.yaml" in refused(*novel, "task.pool=.")
    trimesh.creation.box((0.2, 0.2, 0.2)).export(tmp_path / "a.stl")
    assert "0.20 m high" in refused(*novel, "task.pool=.")
    assert "have no names" in refused(*novel, "task.target=can")
    assert "Put yours there" in refused(*novel, "+task.objects.it.mesh=a.stl")
    assert "goes with task=PandaGraspNovel" in refused("eval", "policy=still", "task.pool=procedural")
    assert "not a pool" in refused("train", "task=PandaGraspNovel", *TINY, "train.true_critic.enabled=true")
    assert "viewer" in refused(*novel, "headless=false")
