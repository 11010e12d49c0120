"""Finds, in a traced pass, the last feature map that keeps a camera's layout and carries all that it shows."""

from __future__ import annotations

import collections
import math
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.observation import Camera
from isaac_maskppo.policies.introspection.gradients import Pass
from isaac_maskppo.policies.introspection.tracing import Key, Operation, slope

# Given weights (h, w) for the cells: their squared gradient (H, W) in one picture, and its sum in all the others.
Sensitivity = Callable[[Tensor], "tuple[Tensor, float]"]
MOST_SPREAD = 0.25  # of what the cells cover. A cell that sees all of it evenly has a deviation of 0.29
MOST_FROM_OTHERS = 0.25  # of the gradient of a camera's cells, which may come from other cameras
MOST_BYPASSING = 0.15  # of the picture's gradient, which may go around the layer, as by a skip connection
LEAST_CELLS = 5  # along a side. A coarser layer cannot show where a thing is, so it is the last resort
MOST_OTHER_TOKENS = 8  # a class token and registers, which come before the patches
LEAST_BY_PATCHES = 0.05  # of that gradient. The rest may have gathered in a class token already
LEAST_IN_PLACE = 0.3  # of the gradient of an eighth of the tokens, which must lie on their own patches
TRIES = 12  # of the layers of one size, from the last
MEASURING = 4  # tries, for one that had to be measured, which is slow


class Axis(NamedTuple):
    """Where cells lie along one side of the picture. Kept cell i is centred on pixel `offset` + `stride` * i."""

    cells: slice  # of the feature map
    offset: float
    stride: float  # negative in a mirrored picture
    seen: tuple[float, float]  # the first and last pixel that any of them sees

    def weights(self, pixels: int) -> Tensor:
        """(pixels, cells): bilinear between the centres, level beyond them, and zero where nothing is seen."""
        count = self.cells.stop - self.cells.start
        places = torch.arange(pixels)
        at = ((places - self.offset) / self.stride).clamp(0, count - 1)
        inside = (places >= self.seen[0]) & (places <= self.seen[1])
        return (1 - (at[:, None] - torch.arange(count)).abs()).clamp(min=0) * inside[:, None]


class Placement(NamedTuple):
    down: Axis
    across: Axis
    transposed: bool  # whether the feature map's rows run across the picture
    size: tuple[int, int]

    def own_cells(self, features: Tensor) -> Tensor:
        """Picks the cells of `features` (..., h, w) that look at this picture, with their rows running down it."""
        upright = features.transpose(-1, -2) if self.transposed else features
        return upright[..., self.down.cells, self.across.cells]

    def drawn(self, cells: Tensor) -> Tensor:
        """Spreads values (N, h, w) for the `own_cells` over the picture's pixels (N, H, W)."""
        return self.down.weights(self.size[0]).to(cells) @ cells @ self.across.weights(self.size[1]).to(cells).T


def measure_placement(sensitivity: Sensitivity, shape: tuple[int, int]) -> Placement | None:
    """Finds where cells lie. None unless they form a grid, each sees only a part of the picture, and no other."""
    placement = _placement(sensitivity, torch.ones(shape))
    if placement is None:
        return None
    kept = _kept(placement, shape)
    if not kept.all():  # a line through another camera's cells hides that its own are only shut
        placement = _placement(sensitivity, kept) or placement
    own, others = sensitivity(_kept(placement, shape))
    return placement if others <= MOST_FROM_OTHERS * (others + own.sum()) else None


def _placement(sensitivity: Sensitivity, within: Tensor) -> Placement | None:
    """Fits both axes. Each row is measured in the columns that `within` (h, w) has, and each column in its rows."""
    lines = []
    for axis, count in enumerate(within.shape):
        crossing = within.amax(axis, keepdim=True)
        found = [sensitivity((line[:, None] if axis == 0 else line) * crossing) for line in torch.eye(count)]
        lines.append((torch.stack([own for own, _ in found]).double(), np.array([others for _, others in found])))
    size = lines[0][0].shape[1], lines[0][0].shape[2]
    for transposed in (False, True):
        (rows, beside_rows), (columns, beside_columns) = lines[::-1] if transposed else lines
        down = _fitted(rows.sum(2).numpy(), beside_rows)
        across = _fitted(columns.sum(1).numpy(), beside_columns)
        if down and across:
            return Placement(down, across, transposed, size)
    return None


def _kept(placement: Placement, shape: tuple[int, int]) -> Tensor:
    kept = torch.zeros(shape)
    placement.own_cells(kept).fill_(1)
    return kept


def _fitted(profiles: np.ndarray, others: np.ndarray) -> Axis | None:
    """Fits an axis to each line of cells' squared gradient along a side (lines, pixels) and sum in other pictures."""
    own = profiles.sum(1)
    shares = own / np.maximum(own + others, np.finfo(float).tiny)
    lines = np.flatnonzero((own > 0) & (shares >= shares.max() / 2))
    if len(lines) < 2:
        return None
    pixels = np.arange(profiles.shape[1])
    chances = profiles[lines] / own[lines, None]
    centres = chances @ pixels
    spread = np.median(np.sqrt((chances * (pixels - centres[:, None]) ** 2).sum(1)))
    stride, offset = np.polyfit(lines, centres, 1)
    fitted = offset + stride * np.arange(len(profiles))
    covered = abs(stride) * (lines[-1] - lines[0] + 1)
    if covered < 1 or spread > MOST_SPREAD * covered or np.abs(fitted[lines] - centres).max() > max(1.0, abs(stride)):
        return None
    shut = (own + others == 0) & (fitted >= 0) & (fitted <= pixels[-1])  # for this picture, and perhaps not the next
    kept = np.union1d(lines, np.flatnonzero(shut))
    lit = np.flatnonzero(chances.sum(0))
    first = min(lit[0], fitted[kept].min() - abs(stride) / 2)
    last = max(lit[-1], fitted[kept].max() + abs(stride) / 2)
    return Axis(slice(int(kept[0]), int(kept[-1]) + 1), float(fitted[kept[0]]), float(stride), (first, last))


class Candidate(NamedTuple):
    key: Key
    shape: tuple[int, int]  # of its cells

    def as_map(self, features: Tensor) -> Tensor:
        """Lays out a feature map, or a transformer's patch tokens, as (B, C, h, w)."""
        if features.dim() == 4:
            return features
        return features[:, -math.prod(self.shape) :].transpose(1, 2).unflatten(2, self.shape)


class Site(NamedTuple):
    candidate: Candidate
    rows: list[int] | None  # the camera's own, where one observation's cameras or frames are a batch by themselves
    placement: Placement

    def own(self, features: Tensor) -> Tensor:
        """The camera's own cells (N, C, h, w) in the operation's output or its gradient."""
        maps = self.candidate.as_map(features)
        return self.placement.own_cells(maps if self.rows is None else maps[self.rows].flatten(0, 1)[None])

    def features(self, output: Tensor) -> Tensor:
        """The camera's own features. Tokens share a large offset, so the picture's mean token is subtracted."""
        own = self.own(output)
        return own if output.dim() == 4 else own - own.mean((2, 3), keepdim=True)


def find_site(run: Pass, output: Tensor, camera: Camera) -> Site | None:
    """Finds the layer at which to explain `output` (1,) for `camera`, in a pass of one observation."""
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
    """The grids that so many patches could form: a square one, and one of the picture's own shape."""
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
