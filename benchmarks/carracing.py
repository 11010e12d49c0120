"""Repeats the robustness test of Tang, Nguyen and Ha's attention agent, and scores maps on the pixels it uses.

    pip install Box2D pygame
    python benchmarks/carracing.py WEIGHTS.npz OUT

The weights are the CarRacing model of AttentionAgent, in github.com/google/brain-tokyo-workshop (Apache-2.0).
"""

from __future__ import annotations

import sys

import gymnasium
import numpy as np
import torch
from gymnasium.core import ObsType
from torch import Tensor, nn

from isaac_maskppo import Factor, Inspector

SIDE, PATCH, STRIDE, CHOSEN = 96, 7, 4, 10
ACROSS = (SIDE - PATCH) // STRIDE + 1
EPISODES, STEPS = 12, 400


class AttentionAgent(nn.Module):
    """It drives from the places of the ten patches that get the most attention, and sees nothing else."""

    def __init__(self, weights: str) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(3 * PATCH**2, 4), nn.Linear(3 * PATCH**2, 4)
        self.lstm, self.head = nn.LSTMCell(2 * CHOSEN, 16), nn.Linear(16, 3)
        in_order = [one for layer in self.children() for _, one in sorted(layer.named_parameters())]
        nn.utils.vector_to_parameters(torch.from_numpy(np.load(weights)["params"]).float(), in_order)

    def corners(self, frames: Tensor) -> Tensor:
        """From frames (N, 96, 96, 3) to the top row and left column of each chosen patch, (N, 10, 2)."""
        patches = (
            (frames / 255).unfold(1, PATCH, STRIDE).unfold(2, PATCH, STRIDE).movedim(3, -1).flatten(3).flatten(1, 2)
        )
        votes = (self.query(patches) @ self.key(patches).mT / patches.shape[-1] ** 0.5).softmax(-1).sum(1)
        chosen = votes.topk(CHOSEN).indices
        return STRIDE * torch.stack([chosen // ACROSS, chosen % ACROSS], -1)

    def forward(self, frames: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, cell = self.lstm((self.corners(frames) + PATCH // 2).flatten(1) / SIDE, state)
        action = self.head(hidden).tanh()
        return torch.cat([action[:, :1], (action[:, 1:] + 1) / 2], 1), (hidden, cell)


def track() -> gymnasium.Env:
    return gymnasium.make("CarRacing-v3")


class Recoloured(gymnasium.Wrapper):
    """The road and the grass are each brighter or darker by up to 0.2."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[ObsType, dict]:
        road, grass = 255 * np.random.default_rng(seed).uniform(-0.2, 0.2, 2)
        game = self.unwrapped
        game.road_color = np.full(3, 102 + road)
        game.bg_color, game.grass_color = (np.add([102, green, 102], grass).clip(0, 255) for green in (204, 230))
        return super().reset(seed=seed, options=options)


def bars(frames: Tensor, strength: Tensor) -> Tensor:
    from_the_edge = SIDE / 2 - (torch.arange(SIDE) - (SIDE - 1) / 2).abs()
    return frames * (from_the_edge > 0.075 * SIDE * strength[:, None, None, None])


def blob(frames: Tensor, strength: Tensor) -> Tensor:
    rows, columns = torch.arange(SIDE)[:, None], torch.arange(SIDE)
    inside = torch.hypot(rows - 62.0, columns - 62.0) < 4 * strength[:, None, None, None]
    return torch.where(inside, torch.tensor([1.0, 0.0, 0.0])[:, None, None], frames)


def grass(frames: Tensor) -> Tensor:
    return frames[:, 1] - frames[:, 0] > 0.2


def noisy_grass(frames: Tensor, strength: Tensor) -> Tensor:
    return frames.lerp(torch.rand_like(frames), grass(frames)[:, None] * strength[:, None, None, None])


def map_shares(inspector: Inspector, agent: AttentionAgent) -> dict[str, np.ndarray]:
    """By method: the share of its map that lies on the chosen patches, in each of four episodes, over eight frames."""
    env, shares = track(), []
    for seed in range(4):
        frames, state = [env.reset(seed=seed)[0]], None
        for _ in range(260):
            with torch.no_grad():
                action, state = agent(torch.from_numpy(frames[-1])[None], state)
            frames.append(env.step(action[0].numpy())[0])
        sample = np.stack(frames[50::30])  # the first second only zooms in
        used = np.zeros(sample.shape[:3], bool)
        for pixels, corners in zip(used, agent.corners(torch.from_numpy(sample)).tolist()):
            for top, left in corners:
                pixels[top : top + PATCH, left : left + PATCH] = True
        maps = {method: next(iter(found.values())) for method, found in inspector.maps(sample).items()}
        maps["a flat map"] = np.ones(used.shape)
        shares.append({name: ((one * used).sum((1, 2)) / one.sum((1, 2))).mean() for name, one in maps.items()})
    return {name: np.array([one[name] for one in shares]) for name in shares[0]}


def main(weights: str, out: str) -> None:
    agent = AttentionAgent(weights)
    inspector = Inspector(agent, track)
    for name, shares in map_shares(inspector, agent).items():
        print(f"{name}: {shares.mean():.3f} on the chosen patches ({shares.min():.3f} to {shares.max():.3f})")
    changes = [Factor(change.__name__, change=change) for change in (bars, blob, noisy_grass)]
    factors = [Factor("recoloured", env=lambda: Recoloured(track())), *changes, "surface"]
    inspector.shortcuts(out, factors=factors, episodes=EPISODES, game_steps=STEPS)
    on_grass = Inspector(agent, track, surface=grass)  # the surface that is found takes in the road too
    on_grass.shortcuts(f"{out}/grass", factors=["surface"], episodes=EPISODES // 2, game_steps=STEPS)


if __name__ == "__main__":
    main(*sys.argv[1:])
