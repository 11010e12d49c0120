"""Where gradients or cells cannot be right, their methods are left out, and the result says why."""

import copy

import numpy as np
import pytest
import torch
from signals import Detector, Signal, bright, checked, lies_on, one_row, unit

from isaac_maskppo import Inspector, UserError
from isaac_maskppo.contracts import checks

PERTURBATIONS = ["greydanus", "occlusion"]


def two_cameras(on):
    return {"left": bright(on), "right": bright(False)}


def explained(policy, env):
    return Inspector(policy, env).explain(episodes=1)


def test_cameras_that_are_mixed_in_every_cell_get_no_map_of_a_layer():
    policy = Detector(lambda obs: unit(torch.cat([obs["left"], obs["right"]], 3)), weights=(0.2,) * 6)
    result = explained(policy, Signal(two_cameras))
    assert result["methods"] == [*PERTURBATIONS, "integrated_gradients"]
    assert "apart from other pictures" in checked(result, checks.PLACED)["detail"]


def through_numpy(obs):
    return torch.from_numpy(np.array(unit(obs).tolist(), np.float32))


@pytest.mark.parametrize(
    ("prepare", "reason"),
    [
        (lambda obs: through_numpy(obs) + 0 * unit(obs), "has no gradient"),
        (lambda obs: 0.9 * through_numpy(obs) + 0.1 * unit(obs), "not what a small change to it really does"),
        (lambda obs: unit(obs >> 1 << 1), "given as floats"),
    ],
)
def test_gradients_that_miss_a_way_from_the_picture_are_not_used(prepare, reason):
    result = explained(Detector(prepare), Signal)
    assert result["methods"] == PERTURBATIONS and reason in checked(result, checks.GRADIENTS)["detail"]
    with pytest.raises(UserError, match=reason):
        Inspector(Detector(prepare), Signal).maps(bright(True)[None], ["gradcam"])


def stretched(obs):
    """To full contrast, however faint the picture is."""
    images = unit(obs) - unit(obs).amin((1, 2, 3), True)
    return images / (images.amax((1, 2, 3), True) + 1e-7)


def test_integrated_gradients_that_miss_a_sharp_step_on_their_way_are_left_out():
    policy = Detector(stretched)
    result = explained(policy, Signal)
    assert "do not add up" in result["skipped"]["integrated_gradients"] and "do not add up" in str(result["checked"])


@pytest.mark.parametrize(("shade", "ground"), [(0, 255), (255, 0), (128, 0)])
def test_integrated_gradients_find_an_object_of_any_shade(shade, ground):
    def draw(on):
        return np.where(bright(on) > 100, shade, ground).astype(np.uint8)

    policy = Detector(lambda obs: (unit(obs) - ground / 255).abs())
    maps = Inspector(policy, Signal(draw)).maps(one_row(draw(True)), "integrated_gradients")
    assert lies_on(maps["integrated_gradients"]["image"][0])


class Encoded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv2d(3, 4, 4, 2), torch.nn.ELU(), torch.nn.Conv2d(4, 4, 3, 2), torch.nn.ReLU(inplace=True)
        self.encoder = torch.nn.Sequential(*layers, torch.nn.Flatten())
        self.head = torch.nn.Linear(324, 2)

    def forward(self, obs):
        return self.head(self.encoder(obs.permute(0, 3, 1, 2) / 255))


@pytest.mark.parametrize("form", ["a scripted encoder", "scripted", "traced"])
def test_torchscript_gets_the_maps_and_the_randomisation_of_the_module_that_it_came_from(form):
    torch.manual_seed(0)
    plain, batch = Encoded(), one_row(bright(True))
    scripted = copy.deepcopy(plain)
    if form == "a scripted encoder":
        scripted.encoder = torch.jit.script(scripted.encoder)
    else:
        scripted = torch.jit.script(scripted) if form == "scripted" else torch.jit.trace(scripted, torch.tensor(batch))
    methods = ["gradcam", "gradient_x_activation"]
    inspectors = [Inspector(policy, Signal) for policy in (plain, scripted)]
    expected, found = (one.maps(batch, methods) for one in inspectors)
    for method in methods:
        slack = 0.1 * expected[method]["image"].max()  # the cells' places are measured, through shut gates in a script
        np.testing.assert_allclose(found[method]["image"], expected[method]["image"], atol=slack)
    assert expected["gradient_x_activation"]["image"].any()
    audits = [one.audit(methods=methods[1:], checks="randomisation", episodes=2)["randomisation"] for one in inspectors]
    expected, found = ({layer["layer"]: layer["mean"] for layer in one["gradient_x_activation"]} for one in audits)
    assert list(found) == ["head", "encoder.2", "encoder.0"] and found == pytest.approx(expected, abs=0.1)


def scaled_if_bytes(obs):
    images = obs.permute(0, 3, 1, 2)
    return (images / 255 if images.dtype == torch.uint8 else images).clamp(max=1).detach()


def test_a_module_that_scales_only_bytes_and_detaches_them_has_all_its_maps():
    maps = Inspector(Detector(scaled_if_bytes), Signal).maps(one_row(bright(True)))
    assert len(maps) == 5 and all(lies_on(one["image"][0]) for one in maps.values())


def test_what_a_policy_crops_away_is_dark_on_its_map():
    policy = Detector(lambda obs: unit(obs)[:, :, 20:, :16])
    (heat,) = Inspector(policy, Signal).maps(np.full((1, 40, 40, 3), 200, np.uint8), "gradcam")["gradcam"]["image"]
    assert heat[20:, :16].min() > 0 and heat[:20].max() == heat[:, 16:].max() == 0


def test_random_weights_are_tried_on_a_twin_that_shares_the_modules_layers():
    policy = Detector()
    weight = policy.cells.weight
    before = weight.clone()
    result = Inspector(policy, Signal).audit(episodes=8, methods=["gradcam"], checks=["randomisation"], frames=8)
    assert result["randomisation"]["gradcam"][-1]["layer"] == "cells"
    assert policy.cells.weight is weight and torch.equal(weight, before)


def test_every_page_lists_what_was_checked(tmp_path, open_page):
    inspector = Inspector(Detector(), Signal)
    results = {
        "index.html": inspector.explain(tmp_path, episodes=1, methods=["gradcam"], video="none"),
        "shortcuts.html": inspector.shortcuts(tmp_path, episodes=2, factors=["blur"]),
        "audit.html": inspector.audit(tmp_path, episodes=2, methods=["gradcam"], checks=["deletion"]),
    }
    assert open_page(tmp_path / "audit.html").locator("a[href='shortcuts.html']").count() == 1
    for page, result in results.items():
        text = open_page(tmp_path / page).text_content("#checked ul")
        assert len(result["checked"]) >= 5 and all(one["detail"] in text for one in result["checked"])


def test_a_last_layer_too_coarse_to_show_anything_is_passed_over():
    class Coarse(Detector):
        def __init__(self):
            super().__init__()
            self.last = torch.nn.Conv2d(1, 1, 5, 5, bias=False)  # 2 x 2 cells
            self.last.weight.data.fill_(1)

        def level(self, images):
            return self.last(self.cells(images).relu()).flatten(1).sum(1) - 0.5

    maps = Inspector(Coarse(), Signal).maps(bright(True)[None], ["gradcam", "gradient_x_activation"])
    assert all(lies_on(one["image"][0]) for one in maps.values())
