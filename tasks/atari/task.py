"""Several games side by side, behind a VecTask's `reset` and `step`, with what evaluations and explanations need."""

from __future__ import annotations

import statistics
from functools import partial
from typing import Any, Callable, Mapping, Optional, Sequence

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from pydantic import Field
from torch import Tensor

from isaac_maskppo.contracts.agent import Policy, PolicyOutput
from isaac_maskppo.contracts.errors import UserError, counted
from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.contracts.observation import Observation, Record
from isaac_maskppo.contracts.task import CUT_SHORT, Budget, Edit, EditRequest, Info, Remark, Result, Sight
from isaac_maskppo.tasks.atari.console import FRAME_SKIP, MOST_NOOPS, SIZE, Console, Resizer, Standardiser, rom_id
from isaac_maskppo.tasks.scripted import choose_script
from isaac_maskppo.utils.intervals import mean_interval
from isaac_maskppo.utils.machine import resolve_device
from isaac_maskppo.utils.validation import Settings
from isaac_maskppo.vision.pasting import Patch

MAX_GAMES = 1024


class EnvSettings(Settings):
    numEnvs: int = Field(ge=1, le=MAX_GAMES)


class AtariSettings(Settings):
    name: str
    seed: int = Field(ge=0)
    game: Optional[str]
    step_limit: int = Field(ge=10, le=1_000_000)
    stack: Optional[int] = Field(None, ge=2, le=16)
    env: EnvSettings


class Atari:
    """Observations are (N, 1, 80, 80) standardised floats, or with `stack` the latest frames as bytes, oldest first.

    Rewards are not clipped. A done marks a lost life. When it ends the game too, `info["game_score"]` is not NaN there.
    """

    backend = "ale-py"
    budget = Budget(evaluated=100, explained=1, audited=8, distinct=MOST_NOOPS, side_by_side=64, watched_steps=None)
    step_seconds = FRAME_SKIP / 60
    baselines = ("random",)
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
        self.observation_space: spaces.Space = spaces.Box(-np.inf, np.inf, (1, SIZE, SIZE), np.float32)
        self._stacks: np.ndarray | None = None
        if settings.stack:
            self.observation_space = spaces.Box(0, 255, (settings.stack, SIZE, SIZE), np.uint8)
            self._stacks = np.zeros((self.num_envs, settings.stack, SIZE, SIZE), np.uint8)
        self._shrink, self._random = Resizer(self.rom), np.random.default_rng(settings.seed)
        self._standardisers = [Standardiser() for _ in self.consoles]
        self._grey = np.zeros((self.num_envs, SIZE, SIZE), np.float32)
        self._starts: np.ndarray | None = None  # in evaluation: each episode's number of no-ops
        self.episode_numbers = np.arange(self.num_envs)
        self.commentary = AtariCommentary(self)

    @staticmethod
    def identity(cfg: Mapping[str, str]) -> str:
        """Returns the game's id. Agents can be compared where it is the same."""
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
        cut_short = torch.zeros(self.num_envs, dtype=torch.bool)
        if self._stacks is not None:
            self._stacks = np.roll(self._stacks, -1, 1)  # `observe` writes over the oldest frame
        for env in self._playing():
            console = self.consoles[env]
            rewards[env] = console.step(int(chosen[env]))
            if not console.over and console.lost_a_life():
                dones[env] = 1
                console.new_life()
            if console.over:
                dones[env], scores[env], cut_short[env] = 1, console.score, console.is_cut_short
                self.episode_numbers[env] += self.num_envs
                self._new_game(env)
        reward, done = (torch.tensor(values, device=self.rl_device) for values in (rewards, dones))
        return self.observe(), reward, done, {"game_score": torch.tensor(scores), "cut_short": cut_short}

    def close(self) -> None:
        self.consoles = []

    def begin_evaluation(self, seed: int, episodes: int) -> None:
        """Fixes each episode's start, so that every 30 episodes go through all 30 starts."""
        starts = 1 + np.random.default_rng(seed).permutation(MOST_NOOPS)
        self._starts = np.resize(np.roll(starts, -self.first_episode), episodes)

    def episode_record(self, info: Info, env: int) -> Result | None:
        score = float(info["game_score"][env])
        if np.isnan(score) or self._starts is None:
            return None
        noops = int(self._starts[self.episode_numbers[env] - self.num_envs])
        return {"score": score, "outcome": CUT_SHORT if info["cut_short"][env] else f"score {score:g}", "start": noops}

    @staticmethod
    def summarise(records: Sequence[Result]) -> Record:
        """Summarises games. Greedy games from one start are copies, so the interval counts starts, not games."""
        scores, starts = [one["score"] for one in records], [one["start"] for one in records]
        return {
            "mean_score": statistics.fmean(scores),
            "max_score": max(scores),
            "ci95": mean_interval(scores, starts),
            "distinct_starts": len(set(starts)),
            "scores": scores,
        }

    @staticmethod
    def describe(summary: Mapping[str, Any]) -> str:
        interval = " (95% interval {:,.1f} to {:,.1f})".format(*summary["ci95"]) if summary["ci95"] else ""
        return f"mean score {summary['mean_score']:,.1f}{interval}, best {summary['max_score']:,g}"

    def scripted_policy(self, name: str, seed: int = 0) -> Policy:
        still = partial(torch.zeros, self.num_envs, dtype=torch.long)
        return choose_script("Atari", name, {"random": partial(self._random_actions, seed), "still": still})

    def sight(self, env: int) -> Sight:
        screen, grey = self.consoles[env].screen.copy(), _as_bytes(self._grey[env])
        return Sight(screen, np.stack([grey] * 3, -1), screen, self._shrink.rows)

    def default_edits(self) -> list[EditRequest]:
        return [EditRequest("paste")]

    def edit(self, request: EditRequest) -> Edit:
        return pasting(self, request)

    def _random_actions(self, seed: int) -> Tensor:
        """Draws uniform actions from the episode and the step, so they do not depend on the number of consoles."""
        moments = zip(self.episode_numbers.tolist(), (console.steps for console in self.consoles))
        return torch.tensor([np.random.default_rng([seed, *at]).integers(self.action_space.n) for at in moments])

    def _playing(self) -> Sequence[int]:
        """Returns the consoles to step. In evaluation, one with no more games to play is left alone."""
        if self._starts is None:
            return range(self.num_envs)
        return np.flatnonzero(self.episode_numbers < len(self._starts)).tolist()

    def _new_game(self, env: int) -> None:
        if self._starts is None:
            self.consoles[env].new_game(int(self._random.integers(1, MOST_NOOPS + 1)), from_power_on=False)
        elif env in self._playing():
            self.consoles[env].new_game(self._starts[self.episode_numbers[env]], from_power_on=True)
            self._standardisers[env] = Standardiser()
        if self._stacks is not None:
            self._stacks[env] = _as_bytes(self._shrink(self.consoles[env].screen))

    def observe(self) -> dict[str, Tensor]:
        """Reads the screens as they are now. It may be called again after they have been edited."""
        playing = self._playing()
        for env in playing:
            self._grey[env] = self._shrink(self.consoles[env].screen)
        if self._stacks is not None:
            self._stacks[:, -1] = _as_bytes(self._grey)
            return {"obs": torch.tensor(self._stacks, device=self.rl_device)}
        obs = np.zeros((self.num_envs, 1, SIZE, SIZE), np.float32)
        for env in playing:
            obs[env, 0] = self._standardisers[env](self._grey[env])
        return {"obs": torch.from_numpy(obs).to(self.rl_device)}


def _as_bytes(grey: np.ndarray) -> np.ndarray:
    return (grey * 255).round().astype(np.uint8)


DEFAULT_STEP = 200
# Copied from a game's first frame: in Breakout some bricks, put halfway down the screen.
DEFAULT_BOX, DEFAULT_PLACE = [56, 57, 104, 75], [56, 130]


class AtariCommentary:
    kind = "games"
    objects: tuple[str, ...] = ()

    def __init__(self, task: Atari) -> None:
        self._task = task
        self.introduction = f"An agent plays {task.rom.replace('_', ' ').title()}. Say which way it moves the joystick."
        self._names = [action.name for action in task.consoles[0].actions]
        self.choices = list(dict.fromkeys(map(_direction, self._names)))

    def target_name(self, env: int) -> None:
        """A game has none."""

    def remark(self, env: int, output: PolicyOutput, grid: Grid) -> Remark:
        name = self._names[int(output.action[env])]
        arrow = ("RIGHT" in name) - ("LEFT" in name), ("DOWN" in name) - ("UP" in name)
        return Remark(
            f"The agent plays {name}, with a score of {self._task.consoles[env].score:g}.", arrow, 0, _direction(name)
        )


def _direction(action: str) -> str:
    return "-".join(way for way in ("up", "down", "left", "right") if way.upper() in action) or "no move"


def pasting(task: Atari, request: EditRequest) -> Edit:
    """Makes the edit that pastes `image`, or else `box` of the first frame, into the picture but not the game."""
    if request.kind != "paste":
        raise UserError(f"edit.kind={request.kind} is for grasping. Here, use paste.")
    limit = task.step_limit
    step = min(DEFAULT_STEP, limit // 2) if request.step is None else request.step
    if step >= limit:
        raise UserError(f"edit.step={step} is past the {limit} steps that a game lasts here. Raise game_steps.")
    if not request.box:
        request = request._replace(box=DEFAULT_BOX, to=request.to or DEFAULT_PLACE)
    patch = Patch.of(request, *task.consoles[0].screen.shape[:2])
    patches: dict[int, Image.Image] = {}

    def intervene(active: bool, obs: Observation, time: Tensor) -> Observation:
        for env, (console, now) in enumerate(zip(task.consoles, time.tolist())):
            if now == 0:
                patches[env] = patch.image or Image.fromarray(console.screen[patch.source]).convert("RGBA")
            if active and now >= step:
                screen = Image.fromarray(console.screen)
                screen.paste(patches[env], (patch.target[1].start, patch.target[0].start), patches[env])
                console.screen[:] = np.asarray(screen)
        return task.observe()["obs"] if time.max() >= step else obs

    return Edit(patch.name, step, partial(intervene, True), partial(intervene, False))
