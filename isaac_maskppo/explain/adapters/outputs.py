"""Makes sense of what somebody's policy returned."""

from __future__ import annotations

import math

import torch
from gymnasium import spaces
from torch import Tensor

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import Memory
from isaac_maskppo.explain.adapters.arrays import as_tensor

MOST_CHOICES = 256  # where no action space says how many there are


def read_output(output: object, count: int, space: spaces.Space | None, state: Memory | None = None) -> Response:
    """`output` is actions or logits, for `count` rows, and may come first in a tuple whose second is the value."""
    first, second, *_ = (*output, None) if isinstance(output, tuple) else (output, None)
    if isinstance(first, torch.distributions.Distribution):
        first = first.logits if isinstance(first, torch.distributions.Categorical) else first.mean
    try:
        result = as_tensor(first)
    except (TypeError, ValueError):
        raise UserError(
            f"The policy returned a {type(first).__name__}. Return an array of actions, or of logits."
        ) from None
    if result.dim() == 0 or len(result) != count:
        raise UserError(
            f"Given {count} observations, the policy returned shape {tuple(result.shape)}. Return a row for each."
        )
    is_value = getattr(second, "shape", None) in ((count,), (count, 1))
    return interpret(result, space, as_tensor(second).flatten().float() if is_value else None, state)


def interpret(result: Tensor, space: spaces.Space | None, value: Tensor | None, state: Memory | None) -> Response:
    rows = result.reshape(len(result), -1)
    width, is_real = rows.shape[1], rows.is_floating_point()
    if isinstance(space, spaces.Box) or (space is None and (is_real or width > 1)):
        if space is None or width == math.prod(space.shape):
            return Response.moving(result, value, state)
    elif isinstance(space, spaces.MultiBinary):
        if width == math.prod(space.shape):
            return Response((rows > 0).long(), rows.float(), torch.where(rows > 0, 1.0, -1.0), value, state)
    elif isinstance(space, spaces.MultiDiscrete):
        counts = space.nvec.flatten().tolist()
        if width in (sum(counts), len(counts)):
            pieces = rows.split(counts if width == sum(counts) else 1, 1)
            parts = [_choice(piece, count, 0) for piece, count in zip(pieces, counts)]
            scores, direction = (
                torch.cat([one.scores for one in parts], 1),
                torch.cat([one.direction for one in parts], 1),
            )
            return Response(torch.stack([part.action for part in parts], 1), scores, direction, value, state)
    elif space is None or isinstance(space, spaces.Discrete):
        count, start = (MOST_CHOICES, 0) if space is None else (int(space.n), int(space.start))
        if width in (1, count):
            return _choice(rows, count, start)._replace(value=value, state=state)
    raise UserError(
        f"The policy returns rows of shape {tuple(result.shape[1:])}, which do not fit the actions {space}."
    )


def _choice(rows: Tensor, count: int, start: int) -> Response:
    """From logits, or from the choice itself."""
    if rows.shape[1] == count:
        response = Response.choosing(rows.float())
        return response._replace(action=response.action + start)
    chosen = rows[:, 0].long() - start
    if chosen.min() < 0 or chosen.max() >= count:
        raise UserError(
            f"The policy chose action {rows.max():g} or {rows.min():g}, and there are {count} from {start}."
        )
    return Response.choosing(torch.nn.functional.one_hot(chosen, count).float())._replace(action=chosen + start)
