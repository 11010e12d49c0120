"""Maps of where a network looks, by each method. Every one gives a policy map and a value map (N, h, w)."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor, nn

from isaac_maskppo.core.actor_critic import MaskedActorCritic
from isaac_maskppo.errors import UserError
from isaac_maskppo.explain.probe import Probe, bells, blurred

# Greydanus et al. blur a spot of radius 5 every 5 pixels of 80, with sigma 3. Here that is scaled to the picture.
GRID, BLUR = 16, 3 / 5
CPU_BATCH = 32  # a larger one falls out of the cache
PATH_STEPS = 32


class Maps(NamedTuple):
    policy: Tensor | None
    value: Tensor | None


@torch.no_grad()
def mask(probe: Probe) -> Maps:
    output = probe.network(probe.obs, probe.state)
    return Maps(output.policy.mask, output.value.mask)


@torch.no_grad()
def greydanus(probe: Probe, batch: int | None = None) -> Maps:
    """Half the squared change in the outputs when one spot is blurred, with the memory of the real frames before."""

    def of_one(one: Probe) -> list[Tensor]:
        image, nudge = one.image, one.network.grid.shift * one.network.grid.stride  # puts the spots on the cells
        down, across = (
            bells((torch.arange(GRID) + 0.5) * n / GRID - 0.5 + nudge, n, n / GRID) for n in image.shape[2:]
        )
        down, across = down.to(image.device), across.to(image.device)
        change = (blurred(image, BLUR * image.shape[2] / GRID) - image).permute(0, 2, 3, 1).contiguous()
        plain, scores = one.outputs_with(image), []
        for spots in torch.arange(GRID**2).split(batch or (GRID**2 if image.is_cuda else CPU_BATCH)):
            weights = down[spots // GRID, :, None, None] * across[spots % GRID, None, :, None]
            outputs = one.outputs_with(torch.addcmul(image.permute(0, 2, 3, 1), weights, change).permute(0, 3, 1, 2))
            scores.append(torch.stack([0.5 * (new - old).square().sum(1) for new, old in zip(outputs, plain)]))
        return list(torch.cat(scores, 1).view(2, GRID, GRID))

    return _row_by_row(probe, of_one)


def gradcam(probe: Probe) -> Maps:
    """At the memory's output: the last layer that both branches share and that keeps the picture's layout."""
    network, layer = probe.network, nn.Identity()
    with torch.no_grad():
        hidden, context, _ = network.perceive(probe.obs, probe.state)
        direction = network.head.direction(network.policy(hidden, context).output)
    scores: Sequence[Callable[[Tensor], Tensor]] = (
        lambda x: (network.head.parameters_of(network.policy(layer(x), context).output) * direction).sum(1),
        lambda x: network.value(layer(x), context).output[:, 0],
    )
    maps = (LayerGradCam(score, layer).attribute(hidden.requires_grad_(), relu_attributions=True) for score in scores)
    return Maps(*(result.detach()[:, 0] for result in maps))


def integrated_gradients(probe: Probe) -> Maps:
    """From an all-zero picture. The size of the attributions, summed over colours."""

    def of_one(one: Probe) -> list[Tensor]:
        with torch.no_grad():
            direction = one.network.head.direction(one.network(one.obs, one.state).policy.output)

        def scores(images: Tensor) -> Tensor:
            policy, value = one.outputs_with(images)
            return torch.stack([(policy * direction).sum(1), value[:, 0]], 1)

        attribute = IntegratedGradients(scores).attribute
        return [attribute(one.image, target=k, n_steps=PATH_STEPS).detach()[0].abs().sum(0).float() for k in range(2)]

    return _row_by_row(probe, of_one)


def random(probe: Probe) -> Maps:
    return Maps(*torch.rand(2, len(probe.image), *probe.network.mask_shape, device=probe.image.device))


def centre(probe: Probe) -> Maps:
    grid = probe.network.grid
    down, across = (bells(torch.tensor([(size - 1) / 2 - grid.shift]), size, size / 4)[0] for size in grid.shape)
    return Maps(*torch.outer(down, across).to(probe.image.device).expand(2, len(probe.image), -1, -1))


METHODS: dict[str, Callable[[Probe], Maps]] = {
    method.__name__: method for method in (mask, greydanus, gradcam, integrated_gradients, random, centre)
}
SLOW, BASELINES = ("greydanus", "integrated_gradients"), ("random", "centre")
TITLES = {
    "mask": "mask",
    "greydanus": "Greydanus",
    "gradcam": "Grad-CAM",
    "integrated_gradients": "integrated gradients",
    "random": "random",
    "centre": "centre",
}


def maps_by(method: str, probe: Probe) -> Maps:
    """On the mask's own grid, so that methods can be compared."""
    grid = probe.network.grid

    def on_grid(found: Tensor) -> Tensor:
        by_pixel = method == "integrated_gradients"
        return grid.pool(found) if by_pixel else nn.functional.adaptive_avg_pool2d(found, grid.shape)

    return Maps(*(None if one is None else on_grid(one) for one in METHODS[method](probe)))


def usable_methods(wanted: Sequence[str] | None, default: Sequence[str], network: MaskedActorCritic) -> list[str]:
    masked = network.policy.attention is not None or network.value.attention is not None
    if wanted and "mask" in wanted and not masked:
        raise UserError("This agent has no masks. Leave mask out of methods; the other methods need none.")
    return [method for method in wanted or default if masked or method != "mask"]


def _row_by_row(probe: Probe, of_one: Callable[[Probe], list[Tensor]]) -> Maps:
    return Maps(*map(torch.stack, zip(*(of_one(probe.rows([row])) for row in range(len(probe.image))))))
