"""Between other people's numpy observations and our tensors."""

from __future__ import annotations

from typing import Mapping, Sequence, Union

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, Observation, spaces_by_name

Arrays = Union[np.ndarray, Mapping[str, np.ndarray]]
NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def usable_space(space: spaces.Space) -> tuple[spaces.Space, list[str]]:
    """Without the parts that are not arrays, such as text; and their names."""
    parts = spaces_by_name(space)
    kept = {name: part for name, part in parts.items() if isinstance(part, NUMERIC)}
    if not kept:
        raise UserError(f"The observation is {space}. Wrap the environment to give an array, or a dictionary of them.")
    left_out = [name for name in parts if name not in kept]
    return spaces.Dict(list(kept.items())) if left_out else space, left_out


def as_tensor(value: object) -> Tensor:
    """A copy of an array, which its environment may go on to overwrite."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))


def as_arrays(obs: Observation) -> Arrays:
    if isinstance(obs, Mapping):
        return {name: part.detach().cpu().contiguous().numpy() for name, part in obs.items()}
    return obs.detach().cpu().contiguous().numpy()


def stacked(rows: Sequence[object], space: spaces.Space | None = None) -> Arrays:
    """One for each environment, as a batch. With a space, of the parts that it has."""
    first = rows[0]
    if not isinstance(first, Mapping):
        return np.stack([np.asarray(row) for row in rows])
    names = [name for name in (first if space is None else spaces_by_name(space)) if name in first]
    return {name: np.stack([row[name] for row in rows if isinstance(row, Mapping)]) for name in names}


def as_observation(batch: object, space: spaces.Space, device: torch.device | None = None) -> Observation:
    """Checks it against the space, whose types it takes where that loses nothing."""
    given = batch if isinstance(batch, Mapping) else {BARE: batch}
    parts = {}
    for name, part_space in spaces_by_name(space).items():
        if name not in given:
            raise UserError(f"The observation has {list(given)}, and no {name}. Give it as its space says: {space}.")
        part, wanted = as_tensor(given[name]), torch.from_numpy(np.zeros(0, part_space.dtype)).dtype
        if part.dim() == 0 or part.shape[1:] != part_space.shape:
            raise UserError(
                f"{name} has shape {tuple(part.shape)}. Give a batch, each row of shape {part_space.shape}."
            )
        if part.is_floating_point() and not wanted.is_floating_point:
            raise UserError(f"{name} is {part.dtype}, and its space says {part_space.dtype}. Make them agree.")
        parts[name] = part.to(device, wanted)
    return parts if isinstance(space, spaces.Dict) else parts[BARE]
