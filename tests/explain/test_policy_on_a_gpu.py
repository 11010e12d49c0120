"""The inspector on a policy whose weights are on a GPU. The GPU is only claimed, so this finds mixed devices alone."""

import numpy as np
import pytest
import torch
from claimed_gpu import claimed_gpu, is_claimed
from signals import Detector, Signal, bright, lies_on, one_row
from wrapped_policies import ALL

from isaac_maskppo import Inspector


@pytest.fixture
def policy():
    with claimed_gpu():
        module = Detector().to("cuda")
        assert is_claimed(module.cells.weight)
        yield module


def test_a_gradient_goes_back_to_the_device_that_its_tensor_came_from():
    with claimed_gpu():
        on_cpu = torch.ones(2, requires_grad=True)
        (gradient,) = torch.autograd.grad((3 * on_cpu).cuda().square().sum(), on_cpu)
        assert gradient.numpy().tolist() == [18, 18]


def test_every_method_maps_it(policy):
    maps = Inspector(policy, Signal).maps(one_row(bright(True)))
    assert list(maps) == ALL and all(lies_on(found["image"][0]) for found in maps.values())


def test_it_is_explained_and_audited(policy):
    inspector = Inspector(policy, Signal)
    assert inspector.explain(episodes=1)["methods"] == ALL
    result = inspector.audit(methods=["gradcam"], episodes=8)
    assert result["checks"] == ["deletion", "randomisation"] and result["undisturbed"]["mean"] == 1


def test_its_shortcuts_are_found_and_forecast(policy, tmp_path):
    on = np.random.default_rng(0).integers(2, size=16)
    np.savez(tmp_path / "run.npz", image=np.stack([bright(one) for one in on]), action=on, episode=np.arange(16))
    inspector = Inspector(policy, Signal)
    assert inspector.shortcuts(episodes=2)["baseline"] == 1
    assert inspector.forecast(recording=tmp_path / "run.npz")["factors"]["corners"]["shift"] == 0
