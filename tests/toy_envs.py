"""Small Gymnasium environments, and policies whose true dependence is known."""

import copy

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class Patch(gymnasium.Env):
    """Three steps. A patch in a fixed place is bright or dark: say which."""

    TOP, LEFT, SIDE = 48, 16, 12

    def __init__(self, size=(84, 84), channels_first=False, continuous=False):
        self.size, self.channels_first = size, channels_first
        self.observation_space = spaces.Box(0, 255, (3, *size) if channels_first else (*size, 3), np.uint8)
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw()

    def step(self, action):
        reward = float((action[1] > 0 if np.ndim(action) else action) == self.bright) / 3
        self.steps += 1
        obs, info = self._draw()
        return obs, reward, self.steps == 3, False, info

    def _draw(self):
        self.bright = bool(self.np_random.integers(2))
        picture, where = self.np_random.integers(60, 90, (*self.size, 3), np.uint8), np.zeros(self.size, bool)
        where[self.TOP : self.TOP + self.SIDE, self.LEFT : self.LEFT + self.SIDE] = True
        picture[where] = 250 if self.bright else 0
        return picture.transpose(2, 0, 1) if self.channels_first else picture, {"patch": where}


class PatchReader(torch.nn.Module):
    """Takes (N, 3, H, W) from 0 to 1. Its second output rises with the patch's brightness, and the first falls."""

    def __init__(self, size, tokens=False):
        super().__init__()
        self.tokens, cells = tokens, torch.zeros(size[0] // 4, size[1] // 4)
        cells[Patch.TOP // 4 : (Patch.TOP + Patch.SIDE) // 4, Patch.LEFT // 4 : (Patch.LEFT + Patch.SIDE) // 4] = 1 / 9
        self.embed = torch.nn.Linear(48, 1) if tokens else torch.nn.Conv2d(3, 1, 4, 4)
        self.out = torch.nn.Linear(cells.numel(), 2)
        self.embed.weight.data.fill_(1 / 48)
        self.embed.bias.data.fill_(-0.3)
        self.out.weight.data = torch.stack([-cells.flatten(), cells.flatten()])
        self.out.bias.data = torch.tensor([0.55, -0.55])  # so that hiding a small part of it changes the choice

    def forward(self, images):
        if self.tokens:
            images = torch.nn.functional.unfold(images, 4, stride=4).transpose(1, 2)
        return self.out(self.embed(images).flatten(1))


class InOwnLayout(torch.nn.Module):
    def __init__(self, reader, channels_first):
        super().__init__()
        self.reader, self.channels_first = reader, channels_first

    def forward(self, obs):
        return self.reader((obs if self.channels_first else obs.permute(0, 3, 1, 2)).float() / 255)


class Sides(gymnasium.Env):
    """One step: say which side the answer is on. It shows only in `source`: `front`, `wrist` or `joints`."""

    def __init__(self, source="front", continuous=False):
        self.source = source
        self.observation_space = spaces.Dict(
            front=spaces.Box(0, 255, (24, 32, 3), np.uint8),
            wrist=spaces.Box(0, 1, (2, 16, 16), np.float32),
            joints=spaces.Box(-np.inf, np.inf, (3,), np.float64),
            note=spaces.Text(5),
        )
        self.action_space = spaces.Box(10, 20, (1,)) if continuous else spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(2))
        shown = {name: int(self.np_random.integers(2)) for name in ("front", "wrist", "joints")}
        shown[self.source] = self.right
        front, wrist = np.full((24, 32, 3), 40, np.uint8), np.zeros((2, 16, 16), np.float32)
        front[8:16, 4 + 16 * shown["front"] :][:, :8] = 255
        wrist[:, 4:12, 1 + 8 * shown["wrist"] :][:, :, :6] = 1
        joints = 100 + 0.01 * np.array([shown["joints"], *self.np_random.random(2)])
        self.obs = {"front": front, "wrist": wrist, "joints": joints, "note": "a"}
        return self.obs, {}

    def step(self, action):
        assert action in self.action_space
        won = (action[0] > 15 if np.ndim(action) else action - 5) == self.right
        return copy.deepcopy(self.obs), float(won), True, False, {"is_success": won}


class Bars(gymnasium.Env):
    """One step: is the bar upright? A marker in a corner and the background's tint give it away too."""

    observation_space = spaces.Dict(dict.fromkeys(("main", "spare"), spaces.Box(0, 255, (48, 48, 3), np.uint8)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.upright = int(self.np_random.integers(2))
        picture = self.np_random.integers(30, 50, (48, 48, 3), np.uint8)
        picture[..., 2 * self.upright] += 25
        (picture if self.upright else picture.transpose(1, 0, 2))[10:38, 20:28] = 230
        picture[:6, :6] = 255 * self.upright
        self.obs = {"main": picture, "spare": picture.copy()}
        return self.obs, {}

    def step(self, action):
        return (
            copy.deepcopy(self.obs),
            float(action == self.upright),
            True,
            False,
            {"is_success": action == self.upright},
        )


class Fruit(gymnasium.Env):
    """One step: say which side the large one is on. It is always red, and the smaller one blue."""

    observation_space = spaces.Box(0, 255, (56, 56, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(2))
        self.picture = np.full((56, 56, 3), 110, np.uint8)
        for half, side, colour in ((self.right, 16, (190, 70, 70)), (1 - self.right, 10, (70, 70, 190))):
            top, left = self.np_random.integers(14, 26), 28 * half + self.np_random.integers(3, 10)
            self.picture[top : top + side, left : left + side] = colour
        return self.picture.copy(), {}

    def step(self, action):
        return self.picture.copy(), float(action == self.right), True, False, {"is_success": action == self.right}


class Catch(gymnasium.Env):
    """Move a paddle under a small, dim ball that falls from a bright wall. It gives its last four frames, in grey."""

    observation_space = spaces.Box(0, 255, (4, 56, 56), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.drift = 22, self.np_random.integers(16, 39), self.np_random.integers(-2, 3)
        self.paddle = self.np_random.integers(18, 38)
        self.frames = np.stack([self._draw()] * 4)
        return self.frames, {}

    def step(self, action):
        self.row, self.column = self.row + 5, self.column + self.drift
        self.paddle = np.clip(self.paddle + 5 * (action - 1), 8, 48)
        self.frames = np.concatenate([self.frames[1:], self._draw()[None]])
        has_landed = self.row >= 52
        return self.frames, float(has_landed and abs(self.column + 1 - self.paddle) <= 5), has_landed, False, {}

    def _draw(self):
        frame = np.zeros((56, 56), np.uint8)
        frame[:6] = frame[:, :3] = frame[:, -3:] = 140
        frame[10:20] = np.linspace(100, 200, 10)[:, None]
        frame[self.row : self.row + 2, self.column : self.column + 1] = 90
        frame[54:, self.paddle - 4 : self.paddle + 4] = 110
        return frame


def by_shape(obs):
    grey = obs["main"].mean(3)
    return grey[:, 12:36, 22:26].mean((1, 2)) > grey[:, 22:26, 12:36].mean((1, 2))


def by_marker(obs):
    return obs["main"][:, :5, :5].mean((1, 2, 3)) > 128


def by_tint(obs):
    red, _, blue = obs["main"][:, 38:, 12:36].mean((1, 2)).T
    return blue > red + 5


for kind in (Patch, Sides, Bars, Fruit, Catch):
    gymnasium.register(f"Toy{kind.__name__}-v0", kind)
gymnasium.register(
    "ToyPedals-v0", lambda: gymnasium.wrappers.RescaleAction(Patch(continuous=True), np.float32(0), np.float32(1))
)
