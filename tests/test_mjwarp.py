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
def test_its_pictures_are_the_cpu_cameras():
    warp, plain = (isaac_maskppo.make(num_envs=4, sim=sim) for sim in ("mjwarp", "mujoco"))
    plain.reset()
    for _ in range(6):
        plain.step(torch.rand(4, 3) - 0.5)
    state = plain.sim.get_state()
    warp.sim.set_state(torch.arange(4, device=warp.device), state._make(part.to(warp.device) for part in state))
    ours, theirs = plain.sim.render(), warp.sim.render()
    assert (ours.segmentation == theirs.segmentation.cpu()).float().mean() > 0.995
    assert ((ours.rgb.int() - theirs.rgb.cpu()).abs() <= 2).float().mean() > 0.98


@needs_warp
@pytest.mark.parametrize("key", ["contacts_per_env=2", "constraints_per_env=16"])
def test_a_full_buffer_is_an_error_that_names_its_key(refused, key):
    name, size = key.split("=")
    message = refused("eval", "policy=still", "episodes=4", "sim=mjwarp", f"task.sim.mjwarp.{key}")
    assert f"task.sim.mjwarp.{name}={2 * int(size)}" in message


@pytest.mark.skipif(is_installed("mjwarp"), reason="the mjwarp extra is installed")
def test_without_it_the_message_says_how_to_install_it(refused):
    assert "pip install '.[mjwarp]'" in refused("eval", "policy=still", "sim=mjwarp")
