"""One suite for every back end. Isaac Gym's runs over the double in `doubles/`."""

import pytest

import isaac_maskppo
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.tasks.grasp.conformance import CHECKS, teacher_grasps


@pytest.fixture(params=["mujoco", "physx", "isaacgym"])
def backend(request):
    if request.param == "isaacgym":
        request.getfixturevalue("gymapi")
    elif not is_installed(request.param):
        pytest.skip(f"{request.param} is not installed")
    return request.param


def test_back_ends_conform(backend):
    task = isaac_maskppo.make(num_envs=6, sim=backend, sim_device="cpu")
    assert task.backend == backend
    for check in CHECKS:
        if check is not teacher_grasps:
            check(task)


def test_the_teacher_grasps_on_every_back_end(backend):
    task = isaac_maskppo.make(num_envs=50, sim=backend, sim_device="cpu")
    with task.without_rendering():
        teacher_grasps(task)
