"""Between other people's numpy observations and our tensors."""

from __future__ import annotations

from typing import Mapping, Sequence, Union

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE, Observation, spaces_by_name
from isaac_maskppo.utils.pictures import check_picture_size
from isaac_maskppo.utils.tree import WHOLE, Tree, leaves_of, part_at

Arrays = Union[np.ndarray, Mapping[str, np.ndarray]]
NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


def usable_space(space: spaces.Space) -> tuple[spaces.Space, list[str]]:
    """Flattens a space and drops the parts that are not arrays, such as text. Also returns their names."""
    parts = leaves_of(space)
    kept = {name: part for name, part in parts.items() if isinstance(part, NUMERIC)}
    for name, part in kept.items():
        check_picture_size(part.shape or (), f"The observation's “{name or BARE}”")
    if not kept:
        raise UserError(f"The observation is {space}. Wrap the environment to give an array, or a dictionary of them.")
    return space if WHOLE in kept else spaces.Dict(list(kept.items())), [name for name in parts if name not in kept]


def space_as_tree(space: spaces.Space) -> Tree:
    """Describes a space by plain values and tensors, which can be loaded without running code."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return {"is_tuple": isinstance(space, spaces.Tuple), "parts": {key: space_as_tree(one) for key, one in parts}}
    kind = next((kind.__name__ for kind in NUMERIC if isinstance(space, kind)), None)
    names = [name for name in ("low", "high", "n", "nvec", "start") if kind and hasattr(space, name)]
    return {"kind": kind, "arguments": {name: as_tensor(getattr(space, name)) for name in names}}


def space_of_tree(tree: Tree) -> spaces.Space:
    """The reverse of `space_as_tree`. A part that is no array becomes a text."""
    if "parts" in tree:
        parts = [(key, space_of_tree(one)) for key, one in tree["parts"].items()]
        return spaces.Tuple([one for _, one in parts]) if tree["is_tuple"] else spaces.Dict(parts)
    if tree["kind"] == "Box":
        low, high = (tree["arguments"][end].numpy() for end in ("low", "high"))
        return spaces.Box(low, high, dtype=low.dtype)
    arguments = {name: one.tolist() for name, one in tree["arguments"].items()}
    return next((kind(**arguments) for kind in NUMERIC if kind.__name__ == tree["kind"]), spaces.Text(1))


def torch_type(dtype: np.dtype | None) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def as_tensor(value: object) -> Tensor:
    """Converts an array to a tensor. It copies, since the environment may go on to overwrite the array."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))


def as_arrays(obs: Observation) -> Arrays:
    if isinstance(obs, Mapping):
        return {name: part.detach().cpu().contiguous().numpy() for name, part in obs.items()}
    return obs.detach().cpu().contiguous().numpy()


def without_tensors(value: object) -> object:
    """Nested dictionaries, tuples and lists, with an array of its own in the place of each tensor."""
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy().copy()
    if isinstance(value, Mapping):
        return {key: without_tensors(part) for key, part in value.items()}
    return tuple(map(without_tensors, value)) if isinstance(value, (tuple, list)) else value


def stacked(rows: Sequence[object], space: spaces.Space | None = None) -> Arrays:
    """Stacks one observation for each environment into a batch. Given a flat space, it keeps only those parts."""
    first = rows[0]
    if isinstance(space, spaces.Dict):
        names = [name for name in space.spaces if part_at(first, name) is not None]
    elif isinstance(first, Mapping):
        names = list(first)
    else:
        return np.stack([np.asarray(row) for row in rows])
    return {name: np.stack([np.asarray(part_at(row, name)) for row in rows]) for name in names}


def as_observation(batch: object, space: spaces.Space, device: torch.device | None = None) -> Observation:
    """Flattens a batch and checks it against the flat space, whose types it takes where that loses nothing."""
    is_nested = isinstance(batch, Mapping) or (isinstance(batch, tuple) and isinstance(space, spaces.Dict))
    given = batch if is_nested else {BARE: batch}
    parts = {}
    for name, part_space in spaces_by_name(space).items():
        if (found := part_at(given, name)) is None:
            keys = list(given) if isinstance(given, Mapping) else "other parts"
            raise UserError(f"The observation has {keys}, and no {name}. Give it as its space says: {space}.")
        part, wanted = as_tensor(found), torch_type(part_space.dtype)
        if part.dim() == 0 or part.shape[1:] != part_space.shape:
            raise UserError(
                f"{name} has shape {tuple(part.shape)}. Give a batch, each row of shape {part_space.shape}."
            )
        if part.is_floating_point() and not wanted.is_floating_point:
            raise UserError(f"{name} is {part.dtype}, and its space says {part_space.dtype}. Make them agree.")
        parts[name] = part.to(device, wanted)
    return parts if isinstance(space, spaces.Dict) else parts[BARE]
