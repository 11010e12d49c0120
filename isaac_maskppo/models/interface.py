"""What a trained network expects to be given, and the range of its actions."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, Observation
from isaac_maskppo.utils.tree import part_at


class Interface(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs that it uses, without the batch
    in_bytes: frozenset[str]  # the pictures that it learned from as uint8
    bare: bool = False  # whether its observation is no dictionary

    def checked(self, obs: object) -> tuple[Observation, bool]:
        """As a batch of tensors, and whether it was a single observation."""
        if isinstance(obs, Mapping) and self.bare and BARE not in obs:
            raise UserError(f"The policy takes one array, not a dictionary of {list(obs)}. {_unwrap(obs)}")
        is_nested = isinstance(obs, Mapping) or (isinstance(obs, tuple) and not self.bare)
        if not is_nested and len(self.shapes) > 1:
            raise UserError(f"The policy takes a dictionary of {list(self.shapes)}, not a {type(obs).__name__}.")
        given = {key: part_at(obs, key) if is_nested else obs for key in self.shapes}
        if missing := [key for key, part in given.items() if part is None]:
            keys = obs if isinstance(obs, Mapping) else {}
            raise UserError(f"The observation has {list(keys)}, and the policy needs {missing}. {_unwrap(keys)}")
        parts = {key: self._part(key, given[key]) for key in self.shapes}
        batches = {part.shape[: part.dim() - len(self.shapes[key])] for key, part in parts.items()}
        if len(batches) > 1:
            sizes = {key: tuple(part.shape) for key, part in parts.items()}
            raise UserError(f"The observation's parts have different batch sizes: {sizes}. Give each as many rows.")
        single = batches == {()}
        parts = {key: part[None] if single else part for key, part in parts.items()}
        return parts[BARE] if self.bare else parts, single

    def _part(self, key: str, value: object) -> Tensor:
        try:
            part = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        except (TypeError, ValueError):
            raise UserError(f"The observation's {key} is a {type(value).__name__}. Give an array of numbers.") from None
        shape = self.shapes[key]
        if shape not in (part.shape, part.shape[1:]) or not part.numel():
            raise UserError(f"The observation's {key} has shape {tuple(part.shape)}. Give {shape}, or a batch of them.")
        if key in self.in_bytes and part.dtype != torch.uint8:
            if not part.is_floating_point():
                raise UserError(f"The observation's {key} is {part.dtype}. Give uint8, or floats from 0 to 1.")
            if not 0 <= part.min() <= part.max() <= 1:
                raise UserError(
                    f"The observation's {key} holds floats from {part.min():g} to {part.max():g}. Give uint8, or "
                    "floats from 0 to 1."
                )
        return part.float() if part.is_floating_point() else part


def _unwrap(obs: Mapping[str, object]) -> str:
    return 'Pass obs["obs"].' if "obs" in obs else "Give the observation that it was trained on."
