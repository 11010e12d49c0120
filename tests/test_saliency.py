import pytest
import torch
from scipy.ndimage import gaussian_filter

from isaac_maskppo.explain import saliency
from isaac_maskppo.explain.probe import Probe, blurred
from isaac_maskppo.explain.sampling import Reservoir
from isaac_maskppo.ppo.network import GraspNetwork, NetworkSettings


def probe_of(masks=True):
    network = GraspNetwork(NetworkSettings(masks=masks), {"camera": (32, 32, 3), "target": (32, 32, 3)}, 3)
    network.policy.output_layer.weight.data *= 30
    earlier, now = (
        {key: torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8) for key in ("camera", "target")} for _ in "ab"
    )
    with torch.no_grad():
        return Probe(network, now, network(earlier).state)


@torch.no_grad()
def test_batched_greydanus_equals_one_perturbation_at_a_time_with_the_same_memory():
    probe = probe_of()
    found, one = saliency.greydanus(probe), probe.rows([1])
    image, plain = one.image, probe.network(one.obs, one.state)
    for row, column in ((0, 0), (3, 11), (15, 6)):
        down, across = (torch.arange(32.0) - (2 * index + 0.5 - 3.5) for index in (row, column))  # on its grid
        spot = torch.exp(-(down[:, None] ** 2 + across**2) / (2 * 2**2))
        changed = (image * (1 - spot) + blurred(image, 1.2) * spot).permute(0, 2, 3, 1)
        output = probe.network({**one.obs, "camera": changed}, one.state)
        policy = 0.5 * (output.policy.output.tanh() - plain.policy.output.tanh()).square().sum()
        value = 0.5 * (output.value.output - plain.value.output).square().sum()
        ours = found.policy[1, row, column], found.value[1, row, column]
        torch.testing.assert_close(ours, (policy, value), rtol=0.02, atol=0)
    assert not torch.allclose(saliency.greydanus(probe._replace(state=None)).policy, found.policy, rtol=0.1, atol=0)


def test_the_blur_is_scipys_away_from_the_edges():
    image = torch.rand(1, 1, 40, 40)
    expected = torch.from_numpy(gaussian_filter(image[0, 0].numpy(), 3))
    torch.testing.assert_close(blurred(image, 3)[0, 0, 13:-13, 13:-13], expected[13:-13, 13:-13], atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["greydanus", "gradcam", "integrated_gradients"])
def test_other_methods_need_no_mask_and_treat_rows_apart(method):
    probe = probe_of(masks=False)
    both, second = saliency.maps_by(method, probe), saliency.maps_by(method, probe.rows([1]))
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
