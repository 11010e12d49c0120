"""Several games side by side, behind a VecTask's `reset` and `step`."""

from __future__ import annotations

from typing import Callable, Mapping, Optional, Sequence

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.agent import Policy
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.task import Budget, Edit, EditRequest, Info, Result, Sight
from isaac_maskppo.tasks.atari import results
from isaac_maskppo.tasks.atari.commentary import AtariCommentary
from isaac_maskppo.tasks.atari.console import FRAME_SKIP, MOST_NOOPS, Console
from isaac_maskppo.tasks.atari.edits import pasting
from isaac_maskppo.tasks.atari.frames import SIZE, Resizer, Standardiser
from isaac_maskppo.tasks.atari.games import rom_id
from isaac_maskppo.tasks.scripted import ScriptedPolicy
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.validation import Settings
from isaac_maskppo.utils.wording import counted

MAX_GAMES = 1024


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1, le=MAX_GAMES)


class AtariSettings(Settings):
    name: str
    seed: int = Field(ge=0)
    game: Optional[str]
    step_limit: int = Field(ge=10, le=1_000_000)
    env: EnvSettings


class Atari:
    """Observations are (N, 1, 80, 80) floats, and rewards are not clipped.

    A done marks a lost life. When it ends the game too, `info["game_score"]` is not NaN there.
    """

    backend = "ale-py"
    budget = Budget(evaluated=100, explained=1, audited=8, distinct=MOST_NOOPS, side_by_side=64, watched_steps=None)
    step_seconds = FRAME_SKIP / 60
    baselines = ("random",)
    summarise, describe = staticmethod(results.summarise), staticmethod(results.describe)
    on_ending: Callable[[], None] | None = None
    first_episode = 0
    pauses = True

    def __init__(
        self, cfg: Mapping[str, object], rl_device: str = "auto", headless: bool = True, **unused: object
    ) -> None:
        settings = AtariSettings.of_section(cfg, "task")
        if not headless:
            raise UserError("Atari has no viewer. Use headless=True, with capture_video=True to watch afterwards.")
        self.rom = rom_id(settings.game)
        self.num_envs, self.rl_device = settings.env.numEnvs, resolve_device(rl_device, "rl_device")
        self.step_limit = settings.step_limit
        self.consoles = [Console(self.rom, settings.step_limit) for _ in range(self.num_envs)]
        self.action_space: spaces.Discrete = spaces.Discrete(len(self.consoles[0].actions))
        self.observation_space = spaces.Box(-np.inf, np.inf, (1, SIZE, SIZE), np.float32)
        self._shrink, self._random = Resizer(self.rom), np.random.default_rng(settings.seed)
        self._standardisers = [Standardiser() for _ in self.consoles]
        self._grey = np.zeros((self.num_envs, SIZE, SIZE), np.float32)
        self._starts: np.ndarray | None = None  # in evaluation: each episode's number of no-ops
        self.episode_numbers = np.arange(self.num_envs)
        self.commentary = AtariCommentary(self)

    @staticmethod
    def identity(cfg: Mapping[str, str]) -> str:
        """Agents can be compared where this is the same."""
        return rom_id(cfg["game"])

    def reset(self) -> dict[str, Tensor]:
        self.episode_numbers = np.arange(self.num_envs)
        for env in range(self.num_envs):
            self._new_game(env)
        return self.observe()

    def step(self, actions: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor, Info]:
        chosen = torch.as_tensor(actions).tolist()
        if np.shape(chosen) != (self.num_envs,) or not set(chosen) <= set(range(self.action_space.n)):
            wanted = counted(self.num_envs, "action")
            raise UserError(f"Give {wanted}, each a whole number below {self.action_space.n}.")
        rewards, dones, scores = [0.0] * self.num_envs, [0] * self.num_envs, [np.nan] * self.num_envs
        for env in self._playing():
            console = self.consoles[env]
            rewards[env] = console.step(int(chosen[env]))
            if not console.over and console.lost_a_life():
                dones[env] = 1
                console.new_life()
            if console.over:
                dones[env], scores[env] = 1, console.score
                self.episode_numbers[env] += self.num_envs
                self._new_game(env)
        reward, done = (torch.tensor(values, device=self.rl_device) for values in (rewards, dones))
        return self.observe(), reward, done, {"game_score": torch.tensor(scores)}

    def close(self) -> None:
        self.consoles = []

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        """Every 30 episodes go through all 30 starts."""
        starts = 1 + np.random.default_rng(seed).permutation(MOST_NOOPS)
        self._starts = np.resize(np.roll(starts, -self.first_episode), episodes)

    def episode_record(self, info: Info, env: int) -> Result | None:
        score = float(info["game_score"][env])
        if np.isnan(score) or self._starts is None:
            return None
        return results.record(score, int(self._starts[self.episode_numbers[env] - self.num_envs]))

    def scripted_policy(self, name: str, seed: int = 0) -> Policy:
        if name == "still":
            return ScriptedPolicy(lambda: torch.zeros(self.num_envs, dtype=torch.long))
        if name != "random":
            raise UserError(f"Atari has no policy={name}. Use policy=random|still, or a checkpoint.")
        return ScriptedPolicy(lambda: self._random_actions(seed))

    def sight(self, env: int) -> Sight:
        screen, grey = self.consoles[env].screen.copy(), (self._grey[env] * 255).round().astype(np.uint8)
        return Sight(screen, np.stack([grey] * 3, -1), screen, self._shrink.rows)

    def default_edits(self) -> list[EditRequest]:
        return [EditRequest("paste")]

    def edit(self, request: EditRequest) -> Edit:
        return pasting(self, request)

    def _random_actions(self, seed: int) -> Tensor:
        """Uniform. They depend on the episode and the step, so not on the number of consoles."""
        moments = zip(self.episode_numbers.tolist(), (console.steps for console in self.consoles))
        return torch.tensor([np.random.default_rng([seed, *at]).integers(self.action_space.n) for at in moments])

    def _playing(self) -> Sequence[int]:
        """In evaluation, a console with no more games to play is left alone."""
        if self._starts is None:
            return range(self.num_envs)
        return np.flatnonzero(self.episode_numbers < len(self._starts)).tolist()

    def _new_game(self, env: int) -> None:
        if self._starts is None:
            self.consoles[env].new_game(int(self._random.integers(1, MOST_NOOPS + 1)), from_power_on=False)
        elif env in self._playing():
            self.consoles[env].new_game(self._starts[self.episode_numbers[env]], from_power_on=True)
            self._standardisers[env] = Standardiser()

    def observe(self) -> dict[str, Tensor]:
        obs = np.zeros((self.num_envs, 1, SIZE, SIZE), np.float32)
        for env in self._playing():
            self._grey[env] = self._shrink(self.consoles[env].screen)
            obs[env, 0] = self._standardisers[env](self._grey[env])
        return {"obs": torch.from_numpy(obs).to(self.rl_device)}
