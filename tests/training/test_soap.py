import copy

import torch

from isaac_maskppo.training.ppo.soap import WARM_UP_STEPS, Soap


def fitted(kind, inputs, steps):
    """The loss of a linear layer that learns a random one."""
    torch.manual_seed(0)
    layer, wanted = torch.nn.Linear(16, 4, bias=False), inputs @ torch.randn(16, 4)
    optimiser = kind(layer.parameters(), 0.05)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimiser.zero_grad()
        loss = (layer(inputs) - wanted).square().mean()
        loss.backward()
        optimiser.step()
    return loss.item()


def test_it_fits_correlated_inputs_far_sooner_than_adam():
    torch.manual_seed(1)
    inputs = (torch.randn(256, 16) * torch.logspace(0, -2, 16)) @ torch.linalg.qr(torch.randn(16, 16)).Q
    assert fitted(Soap, inputs, 150) < fitted(torch.optim.Adam, inputs, 150) / 10


def test_under_a_constant_gradient_a_vector_moves_by_the_rate_after_the_warm_up():
    bias = torch.zeros(3, requires_grad=True)
    optimiser, bias.grad = Soap([bias], 0.1), torch.tensor([5.0, -0.01, 0.0])
    for _ in range(WARM_UP_STEPS + 2):
        optimiser.step()
    full_steps = (WARM_UP_STEPS + 1) / 2 + 2
    torch.testing.assert_close(bias.data, 0.1 * full_steps * torch.tensor([-1.0, 1.0, 0.0]))


def test_it_goes_on_exactly_from_its_state_and_bears_a_matrix_with_no_gradient_yet():
    torch.manual_seed(0)
    gradients = [torch.zeros(4, 2, 3, 3), *torch.randn(20, 4, 2, 3, 3)]
    whole, parts = (torch.ones(4, 2, 3, 3, requires_grad=True) for _ in range(2))
    first, second = Soap([whole], 0.1), Soap([parts], 0.1)
    for gradient in gradients:
        whole.grad = parts.grad = gradient
        stored = copy.deepcopy(second.state_dict())
        second = Soap([parts], 1.0)
        second.load_state_dict(stored)
        first.step(), second.step()
    assert whole.equal(parts) and whole.isfinite().all() and (whole != 1).all()
