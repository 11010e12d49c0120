"""Policies put together at random from every kind of awkwardness, whose true dependence is known all the same."""

import collections
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium import spaces
from signals import SIDE, THRUST, Detector, Signal, bright, lies_on, one_row, tinted, two_logits
from torch import nn

from isaac_maskppo import Inspector, UserError

WHITES = {np.uint8: 255, np.uint16: 65535, np.float32: 1, np.float64: 1}
VIEWS = {
    "whole": lambda images: images,
    "cropped": lambda images: images[..., 4:-4, 4:-4],
    "resized": lambda images: nn.functional.interpolate(images, (2 * SIDE, SIDE), mode="bilinear"),
    "transposed": lambda images: images.transpose(2, 3),
    "mirrored": lambda images: images.flip(3),
    "padded": lambda images: nn.functional.pad(images, (12, 0, 0, 8)),
}
OUTPUTS = {
    "logits": (two_logits, None, None),
    "masked": (lambda level: nn.functional.pad(two_logits(level), (0, 1), value=-1e9), spaces.Discrete(3), int),
    "chance": (lambda level: (level / 2).sigmoid(), None, None),
    "chunk": (lambda level: level[:, None, None] * torch.tensor([1.0, -0.5])[:, None], THRUST, None),
    "dict": (lambda level: {"arm": level[:, None]}, spaces.Dict(arm=THRUST), lambda action: action["arm"][0] > 0),
}
CHOICES = {
    "needs_colour": [False, True],
    "dtype": list(WHITES),
    "alpha": [False, True],
    "channels_first": [False, True],
    "view": list(VIEWS),
    "cameras": ["one", "side by side", "one batch", "two passes", "fused"],
    "extra": ["none", "skip", "no_grad", "in place"],
    "unsteady": ["no", "torch", "own generator", "memory"],
    "output": list(OUTPUTS),
    "seeds": ["kept", "ignored", "drifting"],
}


@dataclass
class Design:
    spot: tuple
    needs_colour: bool
    dtype: type
    alpha: bool
    channels_first: bool
    view: str
    cameras: str
    extra: str
    unsteady: str
    output: str
    seeds: str

    @classmethod
    def drawn(cls, seed):
        random = np.random.default_rng(seed)
        spot = tuple(slice(start, start + 8) for start in 4 * random.integers(1, 8, 2))
        return cls(spot, **{name: options[random.integers(len(options))] for name, options in CHOICES.items()})

    def picture(self, on, is_empty=False):
        picture = (tinted if self.needs_colour and not is_empty else bright)(on, self.spot) / 255
        if self.alpha:
            picture = np.dstack([picture, np.ones((SIDE, SIDE))])
        picture = (picture * WHITES[self.dtype]).astype(self.dtype)
        return picture.transpose(2, 0, 1) if self.channels_first else picture

    def observation(self, on):
        return (
            self.picture(on)
            if self.cameras == "one"
            else {"eyes": (self.picture(False, is_empty=True), self.picture(on))}
        )


class Built(Detector):
    def __init__(self, design):
        weights = (1.0, -1.0, 0.0) if design.needs_colour else (1 / 3,) * 3
        super().__init__(finish=OUTPUTS[design.output][0], weights=(0, 0, 0) * (design.cameras == "fused") + weights)
        self.design, self.generator, self.smoothed = design, np.random.default_rng(), 0.0
        self.branch = nn.Conv2d(1, 1, 3, padding=1)
        self.branch.weight.data *= 1e-3
        self.branch.bias.data.zero_()
        self.relu = nn.ReLU(inplace=True)

    def seen(self, picture):
        images = (picture if self.design.channels_first else picture.permute(0, 3, 1, 2)).float()
        if self.design.extra == "in place":
            images /= WHITES[self.design.dtype]
        else:
            images = images / WHITES[self.design.dtype]
        return VIEWS[self.design.view](images[:, :3])

    def encoded(self, images):
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.design.extra != "no_grad"):
            cells = self.relu(self.cells(images))
        return (cells + self.branch(cells) if self.design.extra == "skip" else cells).flatten(1).sum(1)

    def forward(self, obs):
        design = self.design
        views = [self.seen(obs)] if design.cameras == "one" else [self.seen(picture) for picture in obs["eyes"]]
        if design.cameras == "one batch":
            total = self.encoded(torch.stack(views, 1).flatten(0, 1)).view(-1, 2).sum(1)
        elif design.cameras == "two passes":
            total = sum(map(self.encoded, views))
        else:
            total = self.encoded(torch.cat(views, 1 if design.cameras == "fused" else 3))
        level = total / (2 if design.view == "resized" else 1) - 0.7
        if design.unsteady == "torch":
            level = level + 0.2 * torch.randn_like(level)
        elif design.unsteady == "own generator":
            level = level + 0.2 * torch.from_numpy(self.generator.normal(size=len(level))).float()
        elif design.unsteady == "memory":
            level = self.smoothed = 0.5 * self.smoothed + level
        return self.finish(level)


class World(Signal):
    def __init__(self, design):
        super().__init__(design.observation, *OUTPUTS[design.output][1:])
        self.design, self.coin, self.episodes = design, np.random.default_rng(0), 0

    def toss(self):
        self.episodes += 1
        return bool(self.coin.integers(2)) if self.design.seeds == "ignored" else super().toss()

    def prize(self):
        return 1 / (1 + self.episodes / 200) if self.design.seeds == "drifting" else 1.0


def outcome_of(seed):
    design = Design.drawn(seed)
    inputs = None if design.cameras == "one" else {"eyes/0": "camera"}  # a stored picture, too, never changes
    inspector = Inspector(Built(design), lambda: World(design), inputs=inputs)
    maps = inspector.maps(one_row(design.observation(True)))
    assert len(maps) == 5, design
    for method, by_camera in maps.items():
        *others, own = (one[0] for one in by_camera.values())
        assert lies_on(own, design.spot) and all(other.sum() < 0.1 * own.sum() for other in others), (method, design)
    grey = inspector.shortcuts(factors=["grey"], episodes=40, seed=seed)["factors"]["grey"]
    if grey["outcome"] == "undecided":
        return "undecided"
    return "right" if (grey["outcome"] == "fails") == design.needs_colour else "wrong"


@pytest.mark.parametrize(
    "seeds", [[*range(10), 221, 356], pytest.param(range(10, 510), marks=pytest.mark.slow)], ids=["12", "500"]
)
def test_no_map_is_misplaced_and_no_verdict_is_wrong_beyond_its_error_rate(seeds):
    tally = collections.Counter()
    for seed in seeds:
        try:
            tally[outcome_of(seed)] += 1
        except UserError as error:
            print(seed, error)
            tally["refused"] += 1
    print(dict(tally))
    assert tally["wrong"] <= 0.05 * len(seeds) and tally["refused"] <= 0.1 * len(seeds)
    assert tally["right"] >= 0.7 * len(seeds)
