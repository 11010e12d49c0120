import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.utils.flop_counter import FlopCounterMode

from isaac_maskppo.models.mask_loss import mask_attention_loss
from isaac_maskppo.models.memory import ConvLSTM, GatedMemory
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings, distinct_rows
from isaac_maskppo.models.policy import NetworkPolicy


def small_network(discrete=False, **settings):
    network = GraspNetwork(NetworkSettings(**settings), {"camera": (32, 32, 3), "target": (32, 32, 3)}, 3, discrete)
    network.policy.output_layer.weight.data *= 100  # so that cells matter
    return network


def pictures(count, size=32):
    return {key: torch.randint(256, (count, size, size, 3), dtype=torch.uint8) for key in ("camera", "target")}


def test_conv_lstm_on_one_pixel_is_torchs_lstm():
    ours, theirs = ConvLSTM(3, 4), torch.nn.LSTM(3, 4, batch_first=True)
    order = [0, 1, 3, 2]  # torch's gates are input, forget, candidate, output
    weight = ours.conv.weight[:, :, 1, 1].unflatten(0, (4, 4))[order].flatten(0, 1).detach()
    theirs.weight_ih_l0.data, theirs.weight_hh_l0.data = weight[:, :3].clone(), weight[:, 3:].clone()
    theirs.bias_ih_l0.data = ours.conv.bias.view(4, 4)[order].flatten().detach()
    theirs.bias_hh_l0.data.zero_()
    inputs = torch.randn(2, 5, 3)
    torch.testing.assert_close(ours(inputs[..., None, None], None)[0][..., 0, 0], theirs(inputs)[0])


@pytest.mark.parametrize("build", [lambda: ConvLSTM(4, 4), lambda: GatedMemory(4)])
def test_memory_forgets_at_an_episodes_start(build):
    memory, inputs = build(), torch.randn(2, 4, 4, 5, 5)
    hidden, _ = memory(inputs, None, torch.tensor([[0, 0, 1, 0], [0, 0, 0, 0]]))
    fresh, _ = memory(inputs[:, 2:], None)
    torch.testing.assert_close(hidden[0, 2:], fresh[0])
    assert not torch.allclose(hidden[1, 2:], fresh[1], atol=1e-3)


@pytest.mark.parametrize("reference", ["ones", "learned"])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("size", "moments"), [("paper", False), ("fast", False), ("fast", True)])
def test_mask_loss_equals_the_papers_literal_loop(size, moments, discrete, reference):
    network = small_network(discrete, size=size, moments=moments).double()
    obs = {key: torch.rand(3, 32, 32, 3).double() for key in pictures(1)}
    features, context = network.encode(obs)
    hidden, context = network.memory(features[:, None], None)[0][:, 0], context.double()
    results = [branch(hidden, context) for branch in (network.policy, network.value)]

    def distribution(output):
        return Categorical(logits=output) if discrete else Normal(output.tanh(), network.head.log_sigma.exp())

    def differences(branch, result):
        columns = []
        for cell in range(16):
            pseudo = (torch.ones_like(result.mask) if reference == "ones" else result.mask).detach().clone()
            pseudo.view(3, 16)[:, cell] = 0
            other = branch(hidden, context, lambda _, pseudo=pseudo: pseudo).output
            if branch is network.value:
                columns.append((result.output - other).abs()[:, 0])
            else:
                columns.append(kl_divergence(distribution(result.output), distribution(other)).view(3, -1).sum(1))
        return torch.stack(columns, 1)

    gaps = [differences(branch, result) for branch, result in zip((network.policy, network.value), results)]
    for threshold in (gap.quantile(0.5).item() for gap in gaps):  # splits one branch's cells, then the other's
        expected = sum(
            result.mask.flatten(1)[state][gap[state] < threshold].mean() / 3
            for gap, result in zip(gaps, results)
            for state in range(3)
            if (gap[state] < threshold).any()
        )
        output = type("Output", (), {"policy": results[0], "value": results[1]})
        loss = mask_attention_loss(network, output, threshold, reference)
        torch.testing.assert_close(loss.loss, expected)
        assert 0.5 in [share.item() for share in loss.selected_share.values()]
        weight = network.policy.attention.weight
        ours, literal = (
            torch.autograd.grad(total + 0 * weight.sum(), weight, retain_graph=True) for total in (loss.loss, expected)
        )
        torch.testing.assert_close(ours, literal)


def test_mask_loss_is_zero_when_no_cell_is_selected():
    network = small_network()
    assert mask_attention_loss(network, network(pictures(2)), 1e-30, "ones").loss == 0


def test_grasping_masks_are_16_by_16_and_absent_from_plain_ppo():
    shapes = {"camera": (128, 128, 3), "target": (128, 128, 3)}
    output = NetworkPolicy(GraspNetwork(NetworkSettings(), shapes, 3)).act(pictures(2, 128))
    assert [tuple(part.shape) for part in output] == [(2, 3), (2,), (2, 16, 16), (2, 16, 16)]
    assert NetworkPolicy(small_network(masks=False)).act(pictures(2))[2:] == (None, None)


def test_a_branch_of_moments_reads_nothing_outside_its_mask():
    branch, mask = small_network(size="fast", moments=True).policy, torch.zeros(2, 4, 4)
    mask[:, 1:3, :2] = 1
    maps, context = torch.rand(2, 16, 4, 4), torch.zeros(2, 32)
    same, outside, inside = (
        branch(one, context, lambda _: mask).output for one in (maps, maps + (1 - mask[:, None]), maps + mask[:, None])
    )
    assert same.equal(outside) and not torch.allclose(same, inside, atol=1e-3)


@pytest.mark.parametrize("side", [8, 40, 128])
def test_coarse_layers_show_a_cell_what_lies_far_off_in_a_picture_of_any_size(side):
    network = GraspNetwork(NetworkSettings(size="fast", coarse_layers=3), {"camera": (side, side, 3)}, 3)
    picture = torch.rand(1, side, side, 3, requires_grad=True)
    features, _ = network.encode({"camera": picture})
    features[:, :, 0, 0].sum().backward()
    reach = min(side, 60) - 1
    assert features.shape[2:] == network.mask_shape and picture.grad[0, reach, reach].any()


def test_the_target_extractor_runs_once_for_each_distinct_picture():
    network, obs, seen = small_network(), pictures(6), []
    obs["target"] = obs["target"][[0, 1, 0, 0, 1, 0]]
    network.target_extractor.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    together = network(obs).value.output
    assert seen == [2]
    apart = torch.cat([network({key: batch[[row]] for key, batch in obs.items()}).value.output for row in range(6)])
    torch.testing.assert_close(together, apart)


@pytest.mark.parametrize("kinds", [1, 3, 20])
def test_distinct_rows_rebuild_the_batch(kinds):
    batch = torch.randint(256, (kinds, 5, 3), dtype=torch.uint8)[torch.randint(kinds, (40,))]
    rows, which = distinct_rows(batch)
    assert torch.equal(rows[which], batch)


def test_policy_reset_clears_only_where_done():
    policy, obs = NetworkPolicy(small_network()), pictures(2)
    first = policy.act(obs).action
    policy.reset(torch.tensor([1, 0]))
    second = policy.act(obs).action
    assert torch.allclose(first[0], second[0]) and not torch.allclose(first[1], second[1])
    policy.reset()
    assert torch.equal(policy.act(obs).action, first)


def test_the_fast_network_has_a_tenth_of_the_arithmetic_and_the_same_masks():
    obs, flops = pictures(1, 128), {}
    for size in ("paper", "fast"):
        network = GraspNetwork(NetworkSettings(size=size), {"camera": (128, 128, 3)}, 3)
        with FlopCounterMode(display=False) as counter:
            assert network(obs).policy.mask.shape == (1, 16, 16)
        flops[size] = counter.get_total_flops()
    assert flops["fast"] < flops["paper"] / 10


def test_the_mask_loss_on_a_sample_is_the_loss_of_those_frames():
    network, obs = small_network(size="fast"), pictures(7)
    sampled = mask_attention_loss(network, network(obs), 0.01, "learned", every=3).loss
    alone = mask_attention_loss(network, network({key: one[::3] for key, one in obs.items()}), 0.01, "learned").loss
    assert sampled > 0 and sampled.item() == pytest.approx(alone.item(), rel=1e-4)


@pytest.mark.parametrize("size", ["paper", "fast"])
def test_every_gradient_has_its_weights_strides_as_fused_adam_on_cuda_demands(size):
    network = small_network(size=size, surround_layers=1)
    output = network(pictures(4), steps=2)
    (output.policy.output.sum() + output.value.output.sum() + network.head.log_sigma.sum()).backward()
    assert [name for name, weight in network.named_parameters() if weight.stride() != weight.grad.stride()] == []


def stack_network(foreground):
    return GraspNetwork(NetworkSettings(size="fast", foreground=foreground), {"camera": (4, 32, 32)}, 3)


def test_weights_stored_without_a_background_answer_as_they_did():
    old, new, obs = stack_network(False), stack_network(True), {"camera": torch.rand(8, 4, 32, 32)}
    for network in (old, new):
        network.calibrate(obs)
    new.load_state_dict(old.state_dict())
    torch.testing.assert_close(new(obs).value.output, old(obs).value.output)


def test_first_frames_that_are_all_alike_do_not_make_later_ones_deafening():
    network, later = stack_network(True), {"camera": torch.rand(8, 4, 32, 32)}
    network.calibrate({"camera": torch.rand(1, 4, 32, 32).expand(8, -1, -1, -1)})
    assert network.encode(later)[0].std() < 100
