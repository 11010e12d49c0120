"""`task.randomize`: each episode's looks and physics, noise in its camera, and actions that arrive a step late."""

from __future__ import annotations

import math
from typing import Collection, Sequence, cast

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.sim.camera.patterns import draw_colour
from isaac_maskppo.sim.host import send
from isaac_maskppo.sim.rotations import quat_about, quat_mul, quat_rotate
from isaac_maskppo.sim.scene import Scene
from isaac_maskppo.sim.simulator import Simulator, Variable, Variation
from isaac_maskppo.tasks.grasp.layouts import (
    DELAY_STREAM,
    NOISE_STREAM,
    SAME_COLOUR_STREAM,
    SPARING_STREAM,
    VARIATION_STREAM,
    LayoutIds,
)
from isaac_maskppo.tasks.grasp.settings import OUTSIDE_THE_SIMULATOR, RandomizeSettings

# Either way, at full strength.
LIGHT_TILT, LIGHT_FACTOR = math.radians(45), 1.5
CAMERA_SHIFT, CAMERA_TURN = 0.005, math.radians(3)  # m, along and about each axis
FRICTION_FACTOR, MASS_FACTOR = 1.5, 2.0
PATTERNS, PATTERN_REPEATS = 4096, (1.5, 12.0)  # the second in a metre

NOISE = 15.0  # grey levels: the most that an episode's standard deviation is, at full strength


class Randomiser:
    """Carries out `task.randomize` in a simulator, and delays actions."""

    def __init__(self, settings: RandomizeSettings, scene: Scene, sim: Simulator, num_envs: int) -> None:
        self.settings = settings
        self.delay = ActionDelay(num_envs, sim.device)
        self._scene = scene
        self._sim = sim
        self._envs = torch.arange(num_envs)

    @property
    def _varied_sim(self) -> Variable | None:
        return cast(Variable, self._sim) if self.settings.in_simulator else None

    def use(self, settings: RandomizeSettings) -> None:
        """Changes the settings, from the next reset on."""
        self.restore(Variation.none(self._scene, len(self._envs)))
        self.settings = settings

    def draw(self, envs: np.ndarray, env_ids: Tensor, targets: Tensor, episodes: LayoutIds) -> None:
        self.delay.begin(env_ids, self.settings.action_delay, episodes)
        if sim := self._varied_sim:
            sim.set_variation(torch.from_numpy(envs), draw_variation(self.settings, self._scene, targets, episodes))

    def variation(self) -> Variation | None:
        return sim.get_variation() if (sim := self._varied_sim) else None

    def restore(self, variation: Variation | None) -> None:
        if (sim := self._varied_sim) and variation:
            sim.set_variation(self._envs, variation)


def settings_to_train(factors: Sequence[str], inherited: Sequence[str], possible: Collection[str]) -> list[str]:
    """Lists the keys that train under `factors`. Half of the episodes go without each, to keep the plain scene."""
    strengths: dict[str, float] = {
        kind: 0 for kind in RandomizeSettings().strengths if kind in inherited and kind not in possible
    }
    strengths.update({kind: 0.5 if kind == "action_delay" else 1 for kind in factors})
    if set(factors) - set(OUTSIDE_THE_SIMULATOR):
        strengths["spared"] = 0.5
    return [f"task.randomize.{kind}={strength}" for kind, strength in strengths.items()]


def draw_variation(settings: RandomizeSettings, scene: Scene, targets: Tensor, layouts: LayoutIds) -> Variation:
    """Draws these episodes' looks and physics. One kind's values do not depend on which others are on."""
    streams, count = layouts.streams(VARIATION_STREAM), len(targets)

    def spread(*shape: int) -> Tensor:
        """(N, *shape), from -1 to 1."""
        return torch.from_numpy(np.stack([stream.uniform(-1, 1, shape) for stream in streams]))

    strength, (tints, lights, *_) = _strengths(settings, layouts), Variation.none(scene, count)
    tints[..., :3] = (spread(tints.shape[1], 3) + 1) / 2
    tints[:, scene.first_object_body - 1 :, 3] = strength["clutter_colour"]  # the tray too, but not the robot
    tints[torch.arange(count), scene.first_object_body + targets, 3] = strength["target_colour"][:, 0]
    if (same := same_colours(settings, layouts)) is not None:
        objects = tints[:, scene.first_object_body :]
        objects[:] = torch.where(same[:, None, 3:] > 0, same[:, None], objects)
    vary_lights(lights, strength["light"] * spread(3), strength["light"] * spread(2))
    shift, turn = (strength["camera"] * most * spread(3) for most in (CAMERA_SHIFT, CAMERA_TURN))
    friction = FRICTION_FACTOR ** (strength["friction"] * spread(1))[:, 0]
    masses = MASS_FACTOR ** (strength["mass"] * spread(scene.object_count))
    pattern, fineness = ((spread(2) + 1) / 2).unbind(1)
    coarsest, finest = PATTERN_REPEATS
    number = (PATTERNS * (pattern + layouts.held_out)).floor()  # evaluation has patterns of its own
    shown = strength["textures"][:, 0]
    prints = torch.stack([number, coarsest * (finest / coarsest) ** fineness, shown], 1)
    return Variation(tints, lights, prints, torch.cat([shift, _turned(turn)], 1), friction, masses)


def same_colours(settings: RandomizeSettings, layouts: LayoutIds) -> Tensor | None:
    """(N, 4): the tint of every object, and of the target's picture."""
    if not settings.same_colour:
        return None
    colours = torch.from_numpy(np.stack([draw_colour(random) for random in layouts.streams(SAME_COLOUR_STREAM)]))
    return torch.cat([colours, _strengths(settings, layouts)["same_colour"]], 1)


def _strengths(settings: RandomizeSettings, layouts: LayoutIds) -> dict[str, Tensor]:
    """(N, 1) for each kind: zero in the episodes that are spared it."""
    strengths = settings.strengths
    draws = torch.from_numpy(np.stack([one.random((len(strengths), 1)) for one in layouts.streams(SPARING_STREAM)], 1))
    return {kind: strengths[kind] * (draw >= settings.spared).double() for kind, draw in zip(strengths, draws)}


def vary_lights(lights: Tensor, tilts: Tensor, levels: Tensor) -> None:
    """Tilts and scales `lights` in place. `tilts` (N, 3) and `levels` (N, 2) go from -1 to 1."""
    lights[:, :3] = quat_rotate(_turned(LIGHT_TILT * tilts), lights[:, :3])
    lights[:, 3:] *= LIGHT_FACTOR**levels


def _turned(angles: Tensor) -> Tensor:
    x, y, z = (quat_about(axis, angles[:, axis]) for axis in range(3))
    return quat_mul(z, quat_mul(y, x))


class ActionDelay:
    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.state = torch.zeros(num_envs, 4, device=device)  # whether it is late, and the action on its way

    def begin(self, env_ids: Tensor, share: float, layouts: LayoutIds) -> None:
        """`share` of episodes are late. Those stand still in their first step."""
        rows = np.zeros((len(layouts.numbers), 4), np.float32)
        if share:
            rows[:, 0] = [random.random() < share for random in layouts.streams(DELAY_STREAM)]
        self.state[env_ids] = send(rows, self.state.device)

    def on_its_way(self) -> Tensor:
        """(N, 3): the action that was chosen and has not arrived, or zeros."""
        return self.state[:, :1] * self.state[:, 1:]

    def arriving(self, actions: Tensor) -> Tensor:
        late, before = self.state[:, :1], self.state[:, 1:]
        self.state = torch.cat([late, actions], 1)
        return torch.where(late.bool(), before, actions)


def with_noise(pictures: Tensor, strength: float, layouts: LayoutIds, steps: np.ndarray) -> Tensor:
    """Adds camera noise. It follows from the layout and the step, so not from the number of environments."""
    noise = np.empty(pictures.shape, np.float32)
    for field, episode, step in zip(noise, layouts.keys(NOISE_STREAM), steps.tolist()):
        level = strength * NOISE * np.random.default_rng(episode).random()
        moment = np.random.default_rng([*episode.generate_state(2), step])
        field[:] = level * moment.standard_normal(field.shape, np.float32)
    return (pictures + send(noise, pictures.device)).round().clamp(0, 255).byte()
