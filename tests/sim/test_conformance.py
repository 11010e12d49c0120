"""One suite for every back end. Isaac Gym's runs over the double in `doubles/`."""

import pytest

import isaac_maskppo
from isaac_maskppo.sim.backends import is_installed
from isaac_maskppo.tasks.grasp.conformance import CHECKS, teacher_grasps


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("backend", ["mujoco", "physx", "isaacgym"])
def test_back_ends_conform(request, backend, check):
    if backend == "isaacgym":
        request.getfixturevalue("gymapi")
    elif not is_installed(backend):
        pytest.skip(f"{backend} is not installed")
    task = isaac_maskppo.make(num_envs=50 if check is teacher_grasps else 6, sim=backend, sim_device="cpu")
    assert task.backend == backend
    check(task)
