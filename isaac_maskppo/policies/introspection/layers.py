"""Finds, in a traced pass, the last feature map that keeps a camera's layout and carries all that it shows."""

from __future__ import annotations

import collections
import math
from typing import Iterator, NamedTuple, Sequence

import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.policies.introspection.gradients import Pass
from isaac_maskppo.policies.introspection.placement import Placement, measure_placement
from isaac_maskppo.policies.introspection.tracing import Key, Operation, slope

MOST_BYPASSING = 0.15  # of the picture's gradient, which may go around the layer, as by a skip connection
LEAST_CELLS = 5  # along a side. A coarser layer cannot show where a thing is, so it is the last resort
MOST_OTHER_TOKENS = 8  # a class token and registers, which come before the patches
LEAST_BY_PATCHES = 0.05  # of that gradient. The rest may have gathered in a class token already
LEAST_IN_PLACE = 0.3  # of the gradient of an eighth of the tokens, which must lie on their own patches
TRIES = 12  # of the layers of one size, from the last
MEASURING = 4  # tries, for one that had to be measured, which is slow


class Candidate(NamedTuple):
    key: Key
    shape: tuple[int, int]  # of its cells

    def as_map(self, features: Tensor) -> Tensor:
        """(B, C, h, w)."""
        if features.dim() == 4:
            return features
        return features[:, -math.prod(self.shape) :].transpose(1, 2).unflatten(2, self.shape)


class Site(NamedTuple):
    candidate: Candidate
    rows: list[int] | None  # the camera's own, where one observation's cameras or frames are a batch by themselves
    placement: Placement

    def own(self, features: Tensor) -> Tensor:
        """(N, C, h, w), of the operation's output or its gradient."""
        maps = self.candidate.as_map(features)
        return self.placement.own_cells(maps if self.rows is None else maps[self.rows].flatten(0, 1)[None])

    def features(self, output: Tensor) -> Tensor:
        """Tokens share a large offset, where zero means nothing, so theirs are taken from the picture's mean token."""
        own = self.own(output)
        return own if output.dim() == 4 else own - own.mean((2, 3), keepdim=True)


def find_site(run: Pass, output: Tensor, camera: Camera) -> Site | None:
    """`run` is of one observation, and `output` (1,) is to be explained."""
    picture = run.pictures[camera.name]
    (whole,) = slope(output, [picture])
    assert whole is not None
    size_of_whole = whole.double().norm()
    candidates = list(_candidates(run.trace.operations, camera))
    slopes = slope(output, [features for _, features in candidates])
    tries: dict[tuple[object, ...], int] = collections.Counter()
    last_first = reversed(list(zip(candidates, slopes)))
    for (candidate, features), gradient in sorted(last_first, key=lambda one: max(one[0][0].shape) < LEAST_CELLS):
        size = candidate.shape, features.shape[1] if features.dim() == 3 else None
        if gradient is None or tries[size] >= TRIES or not candidate.as_map(gradient).any():
            continue
        (through,) = slope(features, [picture], gradient)
        if through is None or not through.any():  # it is another camera's
            continue
        tries[size] += 1
        if (through - whole).double().norm() > MOST_BYPASSING * size_of_whole:
            continue
        if features.dim() == 4:
            site = _measured(run, candidate, features, camera)
        else:
            (by_patches,) = slope(candidate.as_map(features), [picture], candidate.as_map(gradient))
            if by_patches is None or by_patches.double().norm() < LEAST_BY_PATCHES * size_of_whole:
                continue
            site = _placed_as_embedded(run, candidate, features, camera, candidates)
        if site:
            return site
        tries[size] += MEASURING
    return None


def _placed_as_embedded(
    run: Pass, candidate: Candidate, tokens: Tensor, camera: Camera, earlier: Sequence[tuple[Candidate, Tensor]]
) -> Site | None:
    """Attention lets a token see everything, so it is placed where its patch was, if it still looks there most."""
    picture = run.pictures[camera.name]
    alike = ((one, output) for one, output in earlier if one.shape == candidate.shape and len(output) == len(tokens))
    embedding = next((pair for pair in alike if _reaches(picture, pair[1])), None)
    site = embedding and _measured(run, *embedding, camera)
    if not site:
        return None
    corner = torch.zeros(candidate.shape)
    own = site.placement.own_cells(corner)
    own[: (len(own) + 1) // 2, : (own.shape[1] + 3) // 4] = 1  # which no turn or mirror leaves in place
    energy, _ = _sensitivity(run, candidate.as_map(tokens), camera, corner)
    inside = site.placement.drawn(own[None])[0] > 0.25
    return site._replace(candidate=candidate) if energy[inside].sum() > LEAST_IN_PLACE * energy.sum() else None


def _reaches(picture: Tensor, features: Tensor) -> bool:
    (gradient,) = slope(features, [picture], _noise_like(features))
    return gradient is not None and bool(gradient.any())


def _candidates(operations: Sequence[Operation], camera: Camera) -> Iterator[tuple[Candidate, Tensor]]:
    """What convolutions and patch embeddings give, and whatever follows at the same size."""
    shapes: list[tuple[int, int]] = []
    last_of = {id(one.output): one for one in operations}  # one that works in place gives its input again
    for one in operations:
        output = one.output
        if one.weight is not None and output.dim() == 4 and one.key[0] == "conv2d":
            shapes.append((output.shape[2], output.shape[3]))
        elif one.weight is not None and output.dim() == 3 and not shapes:
            shapes += _patch_grids(output.shape[1], camera)
        for shape in reversed(shapes) if last_of[id(output)] is one else ():
            as_cells = output.dim() == 4 and output.shape[2:] == shape
            as_tokens = output.dim() == 3 and 0 <= output.shape[1] - math.prod(shape) <= MOST_OTHER_TOKENS
            if min(shape) > 1 and (as_cells or as_tokens):
                yield Candidate(one.key, shape), output
                break


def _patch_grids(tokens: int, camera: Camera) -> list[tuple[int, int]]:
    """A square one, and one of the picture's own shape, where they fit."""
    height, width = camera.size
    row_counts = round(math.sqrt(tokens)), round(math.sqrt(tokens * height / width))
    return [(rows, tokens // rows) for rows in row_counts if rows and tokens % rows == 0]


def _measured(run: Pass, candidate: Candidate, features: Tensor, camera: Camera) -> Site | None:
    maps = candidate.as_map(features)
    rows, chosen = None, torch.ones(1, 1, 1, 1)
    if len(maps) > 1:
        by_row = (_sensitivity(run, maps, camera, one.view(-1, 1, 1, 1)) for one in torch.eye(len(maps)))
        chosen = torch.tensor([bool(own.sum() > others) for own, others in by_row]).view(-1, 1, 1, 1)
        rows = chosen.flatten().nonzero().flatten().tolist()
    placement = measure_placement(lambda cells: _sensitivity(run, maps, camera, chosen * cells), candidate.shape)
    return placement and Site(candidate, rows, placement)


def _sensitivity(run: Pass, maps: Tensor, camera: Camera, weights: Tensor) -> tuple[Tensor, float]:
    """The squared gradient of the weighted cells: (H, W) in the camera's picture, and its sum in all the others."""
    gradients = slope(maps, list(run.pictures.values()), _noise_like(maps) * weights.to(maps))
    squares = {name: one.double().square().cpu() for name, one in zip(run.pictures, gradients) if one is not None}
    own = camera.read({camera.name: squares.pop(camera.name)}).sum((0, 1))
    return own, float(sum(other.sum() for other in squares.values()))


def _noise_like(features: Tensor) -> Tensor:
    return torch.randn(features.shape, generator=torch.Generator().manual_seed(0)).to(features)
