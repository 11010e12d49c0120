"""The PhysX back end, beyond the conformance suite."""

import sys

import pytest
import torch
import trimesh
from helpers import TINY, maskppo, read_json

import isaac_maskppo
from isaac_maskppo.explain.evaluation import evaluate
from isaac_maskppo.tasks.grasp.conformance import _arrange
from isaac_maskppo.tasks.grasp.scene import FINGER_FORCE, GRASP_HEIGHT


def make(num_envs, *overrides):
    return isaac_maskppo.make(num_envs=num_envs, sim="physx", rl_device="cpu", overrides=overrides)


def finish(task):
    teacher = task.scripted_policy("teacher")
    with task.replaying():
        while not task.step(teacher.act(None).action)[2].all():
            pass
    return task.sim.body_poses()


def test_an_episode_depends_on_its_state_alone():
    task = make(4)
    task.reset()
    start = task.snapshot()
    first = finish(task)
    task.restore(start.rows([3, 2, 1, 0]))
    assert finish(task).flip(0).equal(first)


def test_the_fingers_squeeze_with_the_scenes_force_and_friction():
    task = make(1)
    _arrange(task, (0.0, 0.0))
    for opening, seconds in ((0.04, 1.5), (0.0, 0.6)):
        task.arm.move(torch.tensor([[0.0, 0.0, GRASP_HEIGHT, 0.0]]), opening, seconds)
    stage = task.sim._worlds[0]._stage
    (contact,) = (
        one for one in stage.get_contacts() if {body.name for body in one.bodies} == {"panda_leftfinger", "dumbbell"}
        and any(point.impulse.any() for point in one.points)
    )  # fmt: skip
    assert abs(sum(point.impulse[1] for point in contact.points)) / stage.timestep == pytest.approx(FINGER_FORCE, 0.1)
    assert sum(shape.physical_material.static_friction for shape in contact.shapes) / 2 == 1.5


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["random", "still"])
def test_chance_seldom_grasps(policy):
    task = make(50)
    with task.without_rendering():
        assert evaluate(task, task.scripted_policy(policy), 200, 42)["success_rate"] <= 0.08


def test_the_hand_does_not_sink_into_what_lies_in_its_way():
    """A box lies under both fingers. A solver that lets them through makes every covered target easy."""
    task = make(1)
    _arrange(task, (0.15, 0.15))
    poses = task.sim.get_state().object_pose
    poses[0, 1] = torch.tensor([0, 0, 0.024, 0, 0, 0.5**0.5, 0.5**0.5])
    task.place_objects(torch.arange(1), poses)
    task.arm.move(torch.tensor([[0.0, 0.0, GRASP_HEIGHT, 0.0]]), 0.04, 1.8)
    assert task.arm.fingertips()[0, 2] > 0.04


def test_friction_and_mass_are_each_environments_own():
    task, plain = make(3, "task.randomize.all=1"), make(3)
    assert not task.reset()["obs"]["camera"].equal(plain.reset()["obs"]["camera"])
    drawn = task.sim.get_variation()
    for world, friction, masses in zip(task.sim._worlds, drawn.friction, drawn.masses):
        dumbbell = world._bodies[0]
        assert dumbbell.mass == pytest.approx(0.5 * masses[0].item())
        assert dumbbell.collision_shapes[0].physical_material.dynamic_friction == pytest.approx(friction.item())


def test_it_trains_explains_and_audits(tmp_path):
    maskppo("train", *TINY, "sim=physx", "max_iterations=2", f"run_dir={tmp_path}/run")
    assert read_json(tmp_path / "run/eval.json")["simulator"] == "physx"
    few = f"checkpoint={tmp_path}/run", "sim=physx", "episodes=1", "methods=[mask]"
    maskppo("explain", *few, "edit.kind=remove", "video=null", f"out={tmp_path}/explain")
    maskppo("audit", *few, "checks=[localisation,counterfactual]", f"out={tmp_path}/audit")
    assert read_json(tmp_path / "audit/audit.json")["methods"]["mask"]["pointing"] is not None


def test_it_lifts_a_users_mesh(tmp_path):
    trimesh.creation.box((0.12, 0.04, 0.04)).export(tmp_path / "my bar.stl")
    task = make(8, f"+task.objects.bar.mesh={tmp_path}/my bar.stl", "task.target=bar")
    assert evaluate(task, task.scripted_policy("teacher"), 8, 42)["success_rate"] >= 0.5


def test_settings_act_warn_or_are_refused(refused, capsys):
    world = make(1, "task.sim.physx.num_position_iterations=11", "task.sim.physx.num_threads=9").sim._worlds[0]
    assert world._robot.solver_position_iterations == world._bodies[0].solver_position_iterations == 11
    assert "num_threads is for Isaac Gym" in capsys.readouterr().err
    assert "task.sim.physx.iterations" in refused("eval", "policy=still", "sim=physx", "+task.sim.physx.iterations=3")
    assert "capture_video" in refused("eval", "policy=still", "sim=physx", "headless=False")


def test_without_the_extra_the_message_says_what_to_install(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "sapien", None)
    assert "pip install '.[physx]'" in refused("eval", "policy=still", "sim=physx")
