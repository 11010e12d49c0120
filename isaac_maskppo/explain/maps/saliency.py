"""The built-in saliency methods. Each gives a policy map and, if the agent has a value, a value map."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from isaac_maskppo.contracts.agent import PATH_STEPS, Attending, Differentiable, Layered, Maps, mean_colour
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.method import Probe
from isaac_maskppo.contracts.observation import count_of
from isaac_maskppo.vision.changes import bells, blurred

# Greydanus et al. blur a spot of radius 5 every 5 pixels of 80, with sigma 3. Here that is scaled to the picture.
SPOTS, BLUR = 16, 3 / 5
CPU_PIXELS, GPU_PIXELS = 32 * 128 * 128, 256 * 128 * 128  # in a batch. On a CPU, more fall out of the cache


def mask(probe: Probe) -> Maps:
    return probe.respond().masks[probe.camera.name]


def attention(probe: Probe) -> Maps:
    """Its cells are spread evenly over the picture, as viewers of attention draw them."""
    assert isinstance(probe.agent, Attending)
    return Maps(probe.agent.attention(probe.obs, probe.state, probe.camera.name))


def greydanus(probe: Probe) -> Maps:
    """Half the squared change in the outputs when one spot is blurred, with the memory of the real frames before."""
    return _perturbed(probe, lambda image, stride: blurred(image, BLUR * stride), bells)


def occlusion(probe: Probe) -> Maps:
    """The same when a square, two spots wide, takes the picture's mean colour."""

    def boxes(centres: Tensor, size: int, reach: float) -> Tensor:
        return ((torch.arange(size) - centres[:, None]).abs() < reach).float()

    return _perturbed(probe, lambda image, stride: mean_colour(image), boxes)


def gradcam(probe: Probe) -> Maps:
    return _at_layer(probe, lambda features, slope: (features * slope.mean((2, 3), keepdim=True)).sum(1).relu())


def gradient_x_activation(probe: Probe) -> Maps:
    """Unlike Grad-CAM, it keeps each cell's own gradient."""
    return _at_layer(probe, lambda features, slope: (features * slope).sum(1).abs())


def integrated_gradients(probe: Probe) -> Maps:
    """Integrates from the picture's mean colour, and sums the size of the attributions over channels."""
    from captum.attr import IntegratedGradients

    agent, camera = probe.agent, probe.camera
    assert isinstance(agent, Differentiable)

    def of_one(one: Probe) -> list[Tensor]:
        plain, floats = one.respond(), one._replace(obs=agent.as_floats(one.obs))

        def scores(images: Tensor) -> Tensor:
            wide = floats.repeated(len(images))
            response = agent.differentiate(camera.write(wide.obs, images), wide.state)
            outputs = torch.stack(response._replace(direction=plain.direction).explained(), 1)
            return outputs + 0 * images.sum().to(outputs.device)  # a camera that it ignores has a gradient too

        attribute, blank = IntegratedGradients(scores).attribute, mean_colour(floats.image)
        targets = range(1 if probe.policy_only else len(plain.explained()))
        found = (attribute(floats.image, blank, target=target, n_steps=PATH_STEPS) for target in targets)
        return [attribution.detach()[0].abs().sum(0).float() for attribution in found]

    return _row_by_row(probe, of_one)


def random(probe: Probe) -> Maps:
    return Maps(*torch.rand(2, count_of(probe.obs), *probe.grid.shape))


def centre(probe: Probe) -> Maps:
    down, across = (
        (-0.5 * ((probe.grid.centres(axis) - (size - 1) / 2) / (size / 4)).square()).exp()
        for axis, size in enumerate(probe.camera.size)
    )
    return Maps(*torch.outer(down, across).expand(2, count_of(probe.obs), -1, -1))


def _perturbed(
    probe: Probe, replacement: Callable[[Tensor, float], Tensor], window: Callable[[Tensor, int, float], Tensor]
) -> Maps:
    """Blends each spot in turn towards `replacement`. `window` gives the spots' weights along an axis."""
    height, width = size = probe.camera.size
    spots = probe.grid if max(probe.grid.shape) == SPOTS else Grid.over(size, SPOTS)
    columns, count = spots.shape[1], spots.shape[0] * spots.shape[1]

    def of_one(one: Probe) -> list[Tensor]:
        image, plain = one.image, one.respond()
        down, across = (window(spots.centres(axis), size[axis], spots.stride).to(image.device) for axis in (0, 1))
        change = replacement(image, spots.stride) - image
        batch, changes = max(1, (GPU_PIXELS if image.is_cuda else CPU_PIXELS) // (height * width)), []
        for some in torch.arange(count).split(batch):
            weights = down[some // columns, None, :, None] * across[some % columns, None, None, :]
            response = one.respond(torch.addcmul(image, change, weights))
            squares = [(response.scores - plain.scores).square().sum(1)]
            if response.value is not None and plain.value is not None:
                squares.append((response.value - plain.value).square())
            changes.append(0.5 * torch.stack(squares))
        maps = torch.cat(changes, 1).unflatten(1, spots.shape)
        return list(maps if spots == probe.grid else spots.smooth(maps))

    return _row_by_row(probe, of_one)


def _at_layer(probe: Probe, combine: Callable[[Tensor, Tensor], Tensor]) -> Maps:
    assert isinstance(probe.agent, Layered)
    layers = probe.agent.at_layer(probe.obs, probe.state, probe.camera.name)
    return Maps(*(layer and layer.placed(combine(layer.features, layer.slope).float()) for layer in layers))


def _row_by_row(probe: Probe, of_one: Callable[[Probe], list[Tensor]]) -> Maps:
    rows = [of_one(probe.rows([row])) for row in range(count_of(probe.obs))]
    return Maps(*map(torch.stack, zip(*rows)))
