"""Small policies that imitate Meta-World's experts. They get the camera, and some the arm's state, but nothing else."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Dict, NamedTuple

import gymnasium
import numpy as np
import torch
import torch._dynamo  # the optimiser would import it after Mesa has loaded its own LLVM, which crashes
from torch import Tensor, nn

from benchmarks.meta_world.world import REACH, SIDE, SPACE
from isaac_maskppo import Augment

Arrays = Dict[str, np.ndarray]
SEED = 0
UPDATES, BATCH = 2000, 48
ACT_UPDATES, ACT_BATCH, CHUNK = 1500, 16, 4
PASSES = 6  # of the demonstrations through `Augment`
MARGIN = 3  # pixels, by which a picture is shifted at most
IMAGE, STATE = "observation.images.camera", "observation.state"


class Recipe(NamedTuple):
    task: str
    has_state: bool
    is_absolute: bool  # whether an action is the hand's target in metres, or else a move of it
    augmentation: str = "plain"  # or `shift`, `jitter` (shifts and colours), or our `surface`
    is_act: bool = False

    @property
    def name(self) -> str:
        kind = "act" if self.is_act else "state" if self.has_state else "camera"
        return "/".join([self.task, kind, "absolute" if self.is_absolute else "relative", self.augmentation])

    def actions_in(self, shown: Arrays) -> np.ndarray:
        return shown["target"] + REACH * shown["move"] if self.is_absolute else shown["move"]


class Network(nn.Module):
    def __init__(self, has_state: bool, states: Tensor, actions: Tensor) -> None:
        """It is scaled by those `states` and `actions` of the demonstrations."""
        super().__init__()
        layers = [nn.Conv2d(3, 16, 4, 2, 1), nn.Conv2d(16, 32, 4, 2, 1), nn.Conv2d(32, 32, 4, 2, 1)]
        blocks = [part for layer in layers for part in (layer, nn.ReLU())]
        self.sight = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(SIDE**2 // 2, 128), nn.LayerNorm(128), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(128 + has_state * states.shape[1], 256), nn.ReLU(), nn.Linear(256, 3))
        self.has_state = has_state
        self.register_buffer("of_state", torch.stack([states.mean(0), states.std(0)]))
        self.register_buffer("of_action", torch.stack([actions.mean(0), actions.std(0)]))

    def forward(self, obs: Tensor | dict[str, Tensor]) -> Tensor:
        frames = obs if isinstance(obs, Tensor) else obs["camera"]
        features = self.sight(frames.permute(0, 3, 1, 2) / 64 - 2)
        if self.has_state:
            features = torch.cat([features, (obs["state"] - self.of_state[0]) / self.of_state[1]], 1)
        return self.head(features) * self.of_action[1] + self.of_action[0]


def train(recipe: Recipe, shown: Arrays, folder: Path) -> None:
    """Saves into `folder` a policy that imitates the demonstrations `shown`."""
    torch.manual_seed(SEED)
    if recipe.is_act:
        return _train_act(recipe, shown, folder)
    states, actions = torch.tensor(shown["state"]), torch.tensor(recipe.actions_in(shown)).float()
    frames = torch.tensor(_with_other_surfaces(shown) if recipe.augmentation == "surface" else shown["camera"])
    network = Network(recipe.has_state, states, actions)

    def loss() -> Tensor:
        drawn = torch.randint(len(frames), (BATCH,))
        obs = {"camera": _varied(frames[drawn], recipe.augmentation), "state": states[drawn % len(states)]}
        return ((network(obs) - actions[drawn % len(states)]) / network.of_action[1]).abs().mean()

    _fit(network, loss, UPDATES, 2e-3)
    torch.save(network.eval(), folder / "policy.pt")


def stored(recipe: Recipe, folder: Path) -> str:
    """As `policy=` takes it."""
    return f"lerobot:{folder}" if recipe.is_act else f"torch:{folder / 'policy.pt'}"


def player(recipe: Recipe, folder: Path) -> Callable[[Arrays, int], np.ndarray]:
    """The policy, as a function of an observation and its step. ACT is played by LeRobot's own code."""
    if not recipe.is_act:
        network = torch.load(folder / "policy.pt", weights_only=False).requires_grad_(False)
        return lambda obs, step: network({key: torch.tensor(one)[None] for key, one in obs.items()})[0].numpy()
    from lerobot.policies.act.modeling_act import ACTPolicy
    from lerobot.policies.factory import make_pre_post_processors

    policy = ACTPolicy.from_pretrained(folder)
    before, after = make_pre_post_processors(policy.config, str(folder))

    def act(obs: Arrays, step: int) -> np.ndarray:
        if step == 0:
            policy.reset()
        batch = {IMAGE: torch.tensor(obs["camera"]).permute(2, 0, 1) / 255, STATE: torch.tensor(obs["state"])}
        return after(policy.select_action(before(batch)))[0].numpy()

    return act


def _fit(network: nn.Module, loss: Callable[[], Tensor], updates: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, updates, pct_start=0.1, cycle_momentum=False)
    for update in range(1, updates + 1):
        optimiser.zero_grad()
        (error := loss()).backward()
        optimiser.step()
        schedule.step()
        if update % 250 == 0:
            print(f"  update {update}: {error.item():.3f}", flush=True)


def _varied(frames: Tensor, augmentation: str) -> Tensor:
    """The usual augmentations of frames (N, H, W, 3) from 0 to 255, which owe nothing to our edits."""
    if augmentation in ("shift", "jitter"):
        rows, columns = (torch.arange(SIDE) + torch.randint(-MARGIN, MARGIN + 1, (2, len(frames), 1))).clip(0, SIDE - 1)
        frames = frames[torch.arange(len(frames))[:, None, None], rows[:, :, None], columns[:, None]]
    if augmentation == "jitter":
        gain = (0.6 + 0.8 * torch.rand(len(frames), 1, 1, 1)) * (0.8 + 0.4 * torch.rand(len(frames), 1, 1, 3))
        frames = (frames * gain).clip(0, 255)
    return frames


class _Replay(gymnasium.Env):
    """Shows the demonstrations' frames in order, so that `Augment` can change them."""

    observation_space, action_space = SPACE["camera"], gymnasium.spaces.Discrete(1)

    def __init__(self, shown: Arrays) -> None:
        self._frames, self._row = shown["camera"], -1

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._row += 1
        return self._frames[self._row % len(self._frames)], 0.0, False, False, {}


def _with_other_surfaces(shown: Arrays) -> np.ndarray:
    env, starts = Augment(_Replay(shown), ["surface"]), np.tile(np.diff(shown["episode"], prepend=-1) != 0, PASSES)
    return np.stack([env.reset(seed=SEED)[0], *((env.reset() if start else env.step(0))[0] for start in starts[1:])])


def _train_act(recipe: Recipe, shown: Arrays, folder: Path) -> None:
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.act.modeling_act import ACTConfig, ACTPolicy
    from lerobot.policies.factory import make_pre_post_processors

    config = ACTConfig(
        input_features={
            IMAGE: PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)),
            STATE: PolicyFeature(FeatureType.STATE, SPACE["state"].shape),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        chunk_size=CHUNK,
        n_action_steps=CHUNK // 2,
        use_vae=False,
        dropout=0.0,
        pre_norm=True,
        dim_model=128,
        dim_feedforward=256,
        n_encoder_layers=1,
        pretrained_backbone_weights=None,
        device="cpu",
    )
    frames, episodes = torch.tensor(shown["camera"]).permute(0, 3, 1, 2) / 255, torch.tensor(shown["episode"])
    states, actions = torch.tensor(shown["state"]), torch.tensor(recipe.actions_in(shown)).float()
    stats = {name: {"mean": one.mean(0), "std": one.std(0)} for name, one in ((STATE, states), ("action", actions))}
    stats[IMAGE] = {"mean": frames.mean((0, 2, 3))[:, None, None], "std": frames.std((0, 2, 3))[:, None, None]}
    policy, (before, after) = ACTPolicy(config), make_pre_post_processors(config, dataset_stats=stats)
    policy.to(memory_format=torch.channels_last)

    def loss() -> Tensor:
        drawn = torch.randint(len(frames), (ACT_BATCH,))
        ahead = (drawn[:, None] + torch.arange(CHUNK)) % len(frames)
        batch = before({IMAGE: frames[drawn], STATE: states[drawn], "action": actions[ahead]})
        with torch.autocast("cpu", torch.bfloat16):
            return policy({**batch, "action_is_pad": episodes[ahead] != episodes[drawn, None]})[0]

    _fit(policy, loss, ACT_UPDATES, 4e-4)
    for part in (policy.to(memory_format=torch.contiguous_format), before, after):
        part.save_pretrained(folder)
