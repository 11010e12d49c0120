"""A signal that is on or off in a known place, and policies that read it there and nowhere else."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

SIDE = 40
SPOT = np.s_[24:32, 4:12]
THRUST = spaces.Box(-20, 20, (1,))


def bright(on, spot=SPOT):
    picture = np.full((SIDE, SIDE, 3), 30, np.uint8)
    picture[spot] = 240 if on else 30
    return picture


def tinted(on, spot=SPOT):
    """Red or green, of one luma."""
    picture = bright(False)
    picture[spot] = (235, 40, 40) if on else (40, 139, 40)
    return picture


def space_like(obs):
    if isinstance(obs, dict):
        return spaces.Dict([(name, space_like(part)) for name, part in obs.items()])
    if isinstance(obs, tuple):
        return spaces.Tuple(map(space_like, obs))
    return spaces.Box(0, np.iinfo(obs.dtype).max if obs.dtype.kind == "u" else np.inf, obs.shape, obs.dtype)


def each_part(change, obs):
    if isinstance(obs, dict):
        return {name: each_part(change, part) for name, part in obs.items()}
    return tuple(each_part(change, part) for part in obs) if isinstance(obs, tuple) else change(obs)


def one_row(obs):
    return each_part(lambda part: part[None], obs)


class Signal(gymnasium.Env):
    """The last of its steps pays for the right answer. `answer` reads that from an action."""

    def __init__(self, draw=bright, actions=None, answer=None, steps=1):
        self.draw, self.steps, self.time = draw, steps, 0
        self.answer = answer or (int if actions is None else lambda action: action[0] > 0)
        self.action_space = actions or spaces.Discrete(2)
        self.observation_space = space_like(draw(True))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.on, self.time = self.toss(), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        ends = self.time == self.steps
        return self.observe(), self.prize() * (ends and self.answer(action) == self.on), ends, False, {}

    def toss(self):
        return bool(self.np_random.integers(2))

    def observe(self):
        return self.draw(self.on)

    def prize(self):
        return 1.0


def unit(obs):
    return obs.permute(0, 3, 1, 2) / 255


def two_logits(level):
    return torch.stack([-level, level], 1)


class Detector(nn.Module):
    """Adds up its cells wherever they are, so only the picture says where its map belongs."""

    def __init__(self, prepare=unit, finish=two_logits, weights=(1 / 3,) * 3, threshold=0.25):
        super().__init__()
        self.prepare, self.finish = prepare, finish
        self.cells = nn.Conv2d(len(weights), 1, 4, 4)
        self.cells.weight.data = torch.tensor(weights, dtype=torch.float32).view(1, -1, 1, 1).repeat(1, 1, 4, 4) / 16
        self.cells.bias.data.fill_(-threshold)

    def level(self, images):
        """About 2 with the signal on, and -0.5 without."""
        return self.cells(images).relu().flatten(1).sum(1) - 0.5

    def forward(self, obs):
        return self.finish(self.level(self.prepare(obs)))


def sees_light(obs):
    return two_logits(torch.from_numpy(obs[(slice(None), *SPOT)].mean((1, 2, 3)) / 255 - 0.4)).numpy()


def sees_red(obs):
    colour = obs[(slice(None), *SPOT)].mean((1, 2))
    return (colour[:, 0] > 1.5 * colour[:, 1]).astype(int)


def lies_on(heat, spot=SPOT):
    """Its peak is within 2 pixels of the spot, and two thirds of it within 6."""
    near, around = (heat[tuple(slice(max(0, side.start - by), side.stop + by) for side in spot)] for by in (2, 6))
    return heat.max() > 0 and near.max() == heat.max() and around.sum() > 2 / 3 * heat.sum()


def checked(result, assumption):
    return next(one for one in result["checked"] if one["assumption"] == assumption)
