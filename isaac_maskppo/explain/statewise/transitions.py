"""Stored transitions, and the groups that users sort them into."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence, Union

import torch
from torch import Tensor

from isaac_maskppo.contracts.errors import UserError, suggestion
from isaac_maskppo.contracts.observation import Rows
from isaac_maskppo.utils.yaml_file import read_named

MOST_GROUPS = 64


class Transitions(NamedTuple):
    state: Tensor  # (M, S)
    action: Tensor  # (M, A); one-hot for a discrete choice
    reward: Tensor  # (M,)
    next_state: Tensor  # (M, S)
    done: Tensor  # (M,)
    info: Mapping[str, Tensor] = {}  # (M,) each: whatever else groups are to be told apart by

    def rows(self, rows: Rows) -> Transitions:
        return Transitions._make(
            [*(field[rows] for field in self[:5]), {name: one[rows] for name, one in self.info.items()}]
        )


# A predicate over all transitions at once, or {field: value or [low, high]}, all of which must hold.
Group = Union[Callable[[Transitions], Tensor], Mapping[str, object]]


def membership(groups: Mapping[str, Group], data: Transitions) -> Tensor:
    """(M, groups) bool."""
    columns = []
    for name, group in groups.items():
        column = torch.as_tensor(group(data) if callable(group) else _within(name, group, data))
        if data.reward.dim() != 1 or data.done.dim() != 1:
            raise UserError("reward and done must each be one number for each transition: shape (M,).")
        if column.shape != data.reward.shape or column.dtype != torch.bool:
            raise UserError(f"The group {name!r} must give one True or False for each transition.")
        columns.append(column)
    return torch.stack(columns, 1)


def find_partition(members: Tensor) -> list[int]:
    """Groups that between them hold each transition exactly once, preferring earlier ones; or none."""
    for first in range(members.shape[1]):
        taken = torch.zeros_like(members[:, 0])
        chosen: list[int] = []
        for group in range(first, members.shape[1]):
            if members[:, group].any() and not (taken & members[:, group]).any():
                taken, chosen = taken | members[:, group], [*chosen, group]
        if taken.all():
            return chosen
    return []


def read_groups(path: Path) -> dict[str, Group]:
    return read_named(path, "groups", "closer: {progress: [0, null]}")


def check_ranges(groups: Mapping[str, Group], fields: Sequence[str]) -> None:
    """Finds a mistake before any transitions are collected."""
    if not 1 <= len(groups) <= MOST_GROUPS:
        raise UserError(f"Define between 1 and {MOST_GROUPS} groups.")
    blank = torch.zeros(1)
    example = Transitions(blank, blank, blank, blank, blank, dict.fromkeys(fields, blank))
    membership({name: group for name, group in groups.items() if not callable(group)} or {"": {"done": 0}}, example)


def _within(name: str, ranges: object, data: Transitions) -> Tensor:
    """A range includes its low end and not its high one, so that neighbours do not overlap."""
    fields = {"reward": data.reward, "done": data.done, **data.info}
    if not isinstance(ranges, Mapping) or not ranges:
        raise UserError(f"The group {name!r} must be like {{reward: [0, null]}}. Fields: {', '.join(fields)}.")
    inside = torch.ones_like(data.reward, dtype=torch.bool)
    for field, wanted in ranges.items():
        key = str(field).casefold() if field not in fields else field
        if key not in fields:
            hint = suggestion(str(field), fields)
            raise UserError(f"The group {name!r} names an unknown field, {field}.{hint} Fields: {', '.join(fields)}.")
        try:  # float() also reads 1e-3, which YAML takes for text
            if isinstance(wanted, (list, tuple)):
                low, high = (edge if end is None else float(end) for end, edge in zip(wanted, (-math.inf, math.inf)))
                if len(wanted) != 2 or not low < high:
                    raise ValueError
                inside &= (fields[key] >= low) & (fields[key] < high)
            else:
                inside &= fields[key] == float(wanted)
        except (TypeError, ValueError):
            raise UserError(
                f"In the group {name!r}, {field} must be a number or [low, high], with low first."
            ) from None
    return inside
