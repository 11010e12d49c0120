"""MuJoCo Warp, on a GPU if there is one and else on Warp's CPU device. `.ci/mjwarp` installs it and runs these."""

import pytest
import torch

import isaac_maskppo
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.tasks.grasp.conformance import CHECKS, teacher_grasps

needs_warp = pytest.mark.skipif(not is_installed("mjwarp"), reason="the mjwarp extra is not installed")


@needs_warp
@pytest.mark.parametrize("check", CHECKS)
def test_it_conforms(check):
    task = isaac_maskppo.make(num_envs=100 if check is teacher_grasps else 4, sim="mjwarp")
    assert task.backend == "mjwarp"
    check(task)


@needs_warp
@pytest.mark.parametrize("strength", [0, 1])
def test_its_pictures_are_the_cpu_cameras(strength):
    varied = [f"task.randomize.all={strength}"]
    warp, plain = (isaac_maskppo.make(num_envs=4, sim=sim, overrides=varied) for sim in ("mjwarp", "mujoco"))
    warp.reset(), plain.reset()
    for _ in range(6):
        plain.step(torch.rand(4, 3) - 0.5)
    state = plain.sim.get_state()
    warp.sim.set_state(torch.arange(4, device=warp.device), state._make(part.to(warp.device) for part in state))
    ours, theirs = plain.sim.render(), warp.sim.render()
    assert (ours.segmentation == theirs.segmentation.cpu()).float().mean() > 0.995
    assert ((ours.rgb.int() - theirs.rgb.cpu()).abs() <= 2).float().mean() > 0.98


@needs_warp
def test_each_world_keeps_its_own_objects_of_a_pool_with_their_textures():
    options = {"task": "PandaGraspNovel", "num_envs": 12, "overrides": ["task.randomize.textures=1"]}
    warp, plain = (isaac_maskppo.make(sim=sim, **options) for sim in ("mjwarp", "mujoco"))
    theirs, ours = (task.reset()["obs"] for task in (warp, plain))
    assert theirs["target"].cpu().equal(ours["target"])
    assert ((theirs["camera"].cpu().int() - ours["camera"]).abs() <= 8).float().mean() > 0.97
    heights = [task.sim.get_state().object_pose[..., 2].cpu() for task in (warp, plain)]
    assert (heights[0] - heights[1]).abs().median() < 0.001
    teacher, props_by_env = warp.scripted_policy("teacher"), warp.objects.props_by_env
    assert [warp.step(teacher.act(None).action)[1] for _ in range(12)][-1].mean() >= 0.65
    assert warp.objects.props_by_env is props_by_env


@needs_warp
@pytest.mark.parametrize("key", ["contacts_per_env=2", "constraints_per_env=16"])
def test_a_full_buffer_is_an_error_that_names_its_key(refused, key):
    name, size = key.split("=")
    message = refused("eval", "policy=still", "episodes=4", "sim=mjwarp", f"task.sim.mjwarp.{key}")
    assert f"task.sim.mjwarp.{name}={2 * int(size)}" in message


@needs_warp
def test_friction_and_mass_reach_each_world_as_mujoco_derives_them():
    import warp as wp

    varied = ["task.randomize.friction=1", "task.randomize.mass=1"]
    warp, plain = (isaac_maskppo.make(num_envs=2, sim=sim, overrides=varied) for sim in ("mjwarp", "mujoco"))
    warp.reset(), plain.reset()
    for env in range(2):
        model = plain.sim._batch.get_model(env)
        for name in ("body_mass", "body_inertia", "body_invweight0", "dof_invweight0", "dof_damping"):
            assert wp.to_torch(getattr(warp.sim._model, name))[env].cpu().numpy() == pytest.approx(
                getattr(model, name), 1e-4
            )
        assert wp.to_torch(warp.sim._model.geom_friction)[env, :, 0].max() == pytest.approx(
            model.geom_friction[:, 0].max()
        )


@needs_warp
def test_every_overflow_flag_is_reported(capsys):
    import warp as wp

    from isaac_maskppo.sim.mjwarp.overflows import INEXACT, KINDS

    sim = isaac_maskppo.make(num_envs=2, sim="mjwarp").sim
    for kind, bit in KINDS.items():
        wp.to_torch(sim._data.overflow)[1] = bit
        if kind in INEXACT:
            sim._overflows.check(sim._data), sim._overflows.check(sim._data)
            assert capsys.readouterr().err.count(f"({kind})") == 1
        else:
            with pytest.raises(isaac_maskppo.UserError):
                sim._overflows.check(sim._data)


@needs_warp
def test_torch_deterministic_reaches_its_options(monkeypatch):
    import mujoco_warp as mjw

    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr("isaac_maskppo.sim.mjwarp.simulator.MjwarpSimulator._graph", lambda self, work: lambda: None)
    assert isaac_maskppo.make(num_envs=2, sim="mjwarp").sim._model.opt.deterministic == mjw.DeterminismType.ALL


@pytest.mark.skipif(is_installed("mjwarp"), reason="the mjwarp extra is installed")
def test_without_it_the_message_says_how_to_install_it(refused):
    assert "pip install '.[mjwarp]'" in refused("eval", "policy=still", "sim=mjwarp")
