import pytest
import torch
from scipy.ndimage import gaussian_filter

from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.explain.maps import saliency
from isaac_maskppo.explain.maps.methods import METHODS, maps_by
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings
from isaac_maskppo.models.policy import NetworkPolicy
from isaac_maskppo.utils.random_numbers import Reservoir
from isaac_maskppo.vision.changes import blurred


def probe_of(masks=True, side=32):
    network = GraspNetwork(
        NetworkSettings(size="lite", masks=masks), dict.fromkeys(("camera", "target"), (side, side, 3)), 3
    )
    network.policy.output_layer.weight.data *= 30
    earlier, now = (
        {key: torch.randint(256, (2, side, side, 3), dtype=torch.uint8) for key in ("camera", "target")} for _ in "ab"
    )
    with torch.no_grad():
        return Probe(
            NetworkPolicy(network), now, network(earlier).state, Camera("camera", (side, side, 3)), network.grid
        )


@torch.no_grad()
def test_batched_greydanus_equals_one_perturbation_at_a_time_with_the_same_memory():
    one = probe_of(side=128).rows([1])
    found, network = saliency.greydanus(one), one.agent.network
    image, plain = one.image, network(one.obs, one.state)
    for row, column in ((0, 0), (3, 11), (15, 6)):
        down, across = (torch.arange(128.0) - 8 * index for index in (row, column))  # on its grid
        spot = torch.exp(-(down[:, None] ** 2 + across**2) / (2 * 8**2))
        changed = (image * (1 - spot) + blurred(image, 4.8) * spot).permute(0, 2, 3, 1).round().byte()
        output = network({**one.obs, "camera": changed}, one.state)
        policy = 0.5 * (output.policy.output.tanh() - plain.policy.output.tanh()).square().sum()
        value = 0.5 * (output.value.output - plain.value.output).square().sum()
        ours = found.policy[0, row, column], found.value[0, row, column]
        torch.testing.assert_close(ours, (policy, value), rtol=0.02, atol=0)
    assert not torch.allclose(saliency.greydanus(one._replace(state=None)).policy, found.policy, rtol=0.1, atol=0)


def test_the_blur_is_scipys_away_from_the_edges():
    image = torch.rand(1, 1, 40, 40)
    expected = torch.from_numpy(gaussian_filter(image[0, 0].numpy(), 3))
    torch.testing.assert_close(blurred(image, 3)[0, 0, 13:-13, 13:-13], expected[13:-13, 13:-13], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "method", ["greydanus", "occlusion", "gradcam", "gradient_x_activation", "integrated_gradients"]
)
def test_other_methods_need_no_mask_and_treat_rows_apart(method):
    probe = probe_of(masks=False)
    both, second = maps_by(METHODS[method], probe), maps_by(METHODS[method], probe.rows([1]))
    assert both.policy.shape == both.value.shape == (2, 4, 4) and both.policy.min() >= 0 and both.policy.max() > 0
    torch.testing.assert_close(both.value[1:], second.value, rtol=1e-3, atol=1e-7)


def test_a_reservoir_samples_evenly():
    kept = []
    for seed in range(300):
        reservoir = Reservoir(5, seed)
        for item in range(50):
            if reservoir.wants_next():
                reservoir.keep(item)
        assert len(set(reservoir.items)) == 5
        kept += reservoir.items
    assert torch.bincount(torch.tensor(kept) // 10).tolist() == pytest.approx([300] * 5, rel=0.2)
