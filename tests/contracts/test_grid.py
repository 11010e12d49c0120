"""Each network's grid, against where its cells really look."""

import numpy as np
import pytest
import torch

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.explain.audit.survey import localisation
from isaac_maskppo.models.network import GraspNetwork, NetworkSettings
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.training.a3c import network as atari


def grasper(size):
    network = GraspNetwork(NetworkSettings(size=size), {"camera": (64, 64, 3)}, 3)
    return network, lambda lit: {"camera": lit[..., None].expand(-1, -1, -1, 3)}


def player():
    settings = atari.NetworkSettings(policy_mask=True, value_mask=True)
    return atari.AtariNetwork(settings, (1, 64, 64), 4), lambda lit: lit[:, None].contiguous()


@pytest.mark.parametrize("build", [lambda: grasper("paper"), lambda: grasper("fast"), player])
@torch.no_grad()
def test_a_cell_is_centred_on_the_pixels_that_reach_it(build):
    network, as_obs = build()
    for weight in network.parameters():
        weight.fill_(0.1 if weight.dim() > 1 else 0.0)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.fill_(1)
    one_row_lit = torch.eye(64)[:, :, None].expand(-1, -1, 64)
    for lit in (one_row_lit, one_row_lit.transpose(1, 2)):
        reaching = network.encode(as_obs(lit))[0][:, 0, 4, 4].nonzero()
        assert (reaching.min() + reaching.max()) / 2 == network.grid.offset + 4 * network.grid.stride


@pytest.mark.parametrize("offset", [0.0, 3.5])
def test_a_cell_is_drawn_scored_and_deleted_where_it_lies(offset):
    grid, mask = Grid((16, 16), 8, offset), torch.zeros(1, 16, 16)
    mask[0, 5, 9] = 1
    centre = [offset + 40, offset + 72]
    drawn = overlay(np.zeros((128, 128, 3)), mask[0].numpy(), (0, 128), grid).sum(2)
    assert np.argwhere(drawn > drawn.max() / 2).mean(0) == pytest.approx(centre, abs=0.1)
    pixels = grid.spread(mask, (128, 128))
    assert pixels[0].nonzero().float().mean(0).tolist() == pytest.approx(centre, abs=0.5)
    assert grid.pool(pixels).equal(mask)


def test_strict_pointing_allows_no_slack():
    cover, beside = torch.zeros(2, 1, 5, 5)
    cover[0, 2, 2] = beside[0, 2, 3] = 1
    assert [localisation(beside, cover)[key].item() for key in ("pointing", "strict_pointing")] == [1, 0]
    assert localisation(cover, cover)["strict_pointing"] == 1
