"""How one environment's looks and physics may differ from the `Scene`'s."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from isaac_maskppo.sim.scene import Scene

AMBIENT, DIFFUSE = 0.45, 0.6
LIGHT = (0.3, 0.25, 0.92)  # unit vector towards the light, environment frame


class Looks(NamedTuple):
    tints: Tensor  # (N, B, 4): red, green and blue from 0 to 1, and how far the body's colours move towards that
    lights: Tensor  # (N, 5): the direction towards the light, then the ambient and the diffuse strength
    prints: Tensor  # (N, 3), on the fixture: the pattern's number, its repeats in a metre, and how far it shows

    @classmethod
    def plain(cls, count: int, bodies: int) -> Looks:
        light = torch.tensor([*LIGHT, AMBIENT, DIFFUSE], dtype=torch.float64)
        return cls(light.new_zeros(count, bodies, 4), light.repeat(count, 1), light.new_zeros(count, 3))


class Variation(NamedTuple):
    """The looks and physics of N environments, on the CPU and in float64."""

    tints: Tensor
    lights: Tensor
    prints: Tensor
    camera_shift: Tensor  # (N, 7): a pose in the camera's own frame
    friction: Tensor  # (N,): a factor on every coefficient
    masses: Tensor  # (N, O): a factor on each object's

    @classmethod
    def none(cls, scene: Scene, count: int) -> Variation:
        objects = scene.object_count
        tints, lights, prints = Looks.plain(count, scene.first_object_body + objects)
        unmoved = lights.new_tensor([0, 0, 0, 0, 0, 0, 1]).repeat(count, 1)
        return cls(tints, lights, prints, unmoved, lights.new_ones(count), lights.new_ones(count, objects))

    @property
    def looks(self) -> Looks:
        return Looks(self.tints, self.lights, self.prints)

    def select(self, env_ids: Any) -> Variation:
        return Variation(*(field[env_ids] for field in self))

    def copy(self) -> Variation:
        return Variation(*(field.clone() for field in self))

    def put(self, env_ids: Tensor, rows: Variation) -> bool:
        """Overwrites these environments' rows, and says whether their physics has changed."""
        before = self.select(env_ids)
        for field, values in zip(self, rows):
            field[env_ids] = values
        return not (before.friction.equal(rows.friction) and before.masses.equal(rows.masses))


class Variable(Protocol):
    """A `Simulator` that can be randomised."""

    def get_variation(self) -> Variation: ...

    def set_variation(self, env_ids: Tensor, variation: Variation) -> None:
        """Gives each of `env_ids`, which are on the CPU, its row of `variation`. `set_state` must follow."""
