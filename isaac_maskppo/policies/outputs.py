"""Makes sense of what somebody's policy returned."""

from __future__ import annotations

import math
from typing import Mapping

import torch
from gymnasium import spaces
from torch import Tensor, distributions

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.checks import OUTPUTS, Check, check
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import Memory
from isaac_maskppo.utils.arrays import as_tensor
from isaac_maskppo.utils.nesting import WHOLE, leaves_of, part_at

MOST_CHOICES = 256  # where no action space says how many there are
FORBIDDEN = -1e6  # a logit below this masks its action
ACTION_NAMES = ("logits", "action", "actions")
VALUE_NAMES = ("value", "values")


class OutputReader:
    """One number for a yes or no is a chance, unless trials show it outside 0 to 1. `settle` ends those."""

    def __init__(self, space: spaces.Space | None) -> None:
        """A recording has no action space."""
        self.space = space
        self.readings: dict[str, str] = {}  # in words, by the action's part
        self._as_logits: set[str] = set()
        self._settled = False

    def settle(self) -> Check:
        self._settled = True
        parts = [f"“{path}” as {reading}" if path else f"as {reading}" for path, reading in self.readings.items()]
        if not parts:
            return check(OUTPUTS, "holds", "The policy's own library says what it means.")
        if self.space is None:
            return check(OUTPUTS, "assumed", f"No action space says, so it is read {', '.join(parts)}.")
        return check(OUTPUTS, "holds", f"It is finite, fits the actions, and is read {', '.join(parts)}.")

    def read(self, output: object, count: int, state: Memory | None = None) -> Response:
        """`output` is actions or logits for `count` rows. A value may follow it in a tuple, or go by name."""
        leaves = {WHOLE: None} if self.space is None else leaves_of(self.space)
        second = None
        output = self._joined_heads(output)
        if isinstance(output, Mapping) and (WHOLE in leaves or part_at(output, next(iter(leaves))) is None):
            second = next((output[name] for name in VALUE_NAMES if name in output), None)
            output = next((output[name] for name in ACTION_NAMES if name in output), output)
        elif isinstance(output, tuple) and (not isinstance(self.space, spaces.Tuple) or isinstance(output[0], tuple)):
            output, second, *_ = *output, None
            output = self._joined_heads(output)
        is_value = getattr(second, "shape", None) in ((count,), (count, 1))
        value = as_tensor(second).flatten().float() if is_value else None
        parts = [self._part(_as_rows(part_at(output, path), count, path), leaf, path) for path, leaf in leaves.items()]
        if value is not None and not value.isfinite().all():
            raise NotFinite("The policy's value is not a finite number. Check its weights and its input's range.")
        return (parts[0] if WHOLE in leaves else _side_by_side(parts))._replace(value=value, state=state)

    def interpret(self, result: Tensor, value: Tensor | None, state: Memory | None) -> Response:
        return self.read({"action": result, "value": value}, len(result), state)

    def _joined_heads(self, output: object) -> object:
        """Several choices' logits may come one by one."""
        if not isinstance(self.space, spaces.MultiDiscrete) or not isinstance(output, (list, tuple)):
            return output
        are_heads = [getattr(head, "shape", ())[1:] for head in output] == [(count,) for count in self.space.nvec.flat]
        return torch.cat([as_tensor(head) for head in output], 1) if are_heads else output

    def _part(self, result: Tensor, space: spaces.Space | None, path: str) -> Response:
        if result.isnan().any() or (result == math.inf).any():
            raise NotFinite("The policy returned NaN or infinity. Check its weights and its input's range.")
        if response := self._step(result, space, path):
            return response
        count, steps = (*result.shape, 0)[:2]
        is_chunk = result.dim() > 2 or (
            steps and not result.is_floating_point()
        )  # a row of floats is likelier a mistake
        each_step = self._step(result.flatten(0, 1), space, path) if is_chunk else None
        if each_step is None:
            raise UserError(
                f"The policy returns rows of shape {tuple(result.shape[1:])}, which do not fit the actions {space}. "
                "Return one action or its logits, or a chunk of them with the steps first."
            )
        self.readings[path] = f"a chunk of {steps} steps, each {self.readings[path]}, of which the first is played"
        scores, direction = (part.reshape(count, -1) for part in (each_step.scores, each_step.direction))
        if isinstance(space, spaces.Box):
            direction = Response.moving(scores).direction
        return Response(each_step.action[::steps], scores, direction)

    def _step(self, result: Tensor, space: spaces.Space | None, path: str) -> Response | None:
        """None if it is not one step's."""
        rows = result.reshape(len(result), -1)
        width = rows.shape[1]
        if isinstance(space, spaces.Box) or (space is None and (rows.is_floating_point() or width > 1)):
            if space is not None and width != math.prod(space.shape):
                return None
            self.readings[path] = "a continuous action" if space else "a continuous action or logits"
            return Response.moving(result.where(result > FORBIDDEN, 0) if space is None else _finite(result))
        if isinstance(space, spaces.MultiBinary) and width == math.prod(space.shape):
            return self._yes_or_no(rows, path)
        if isinstance(space, spaces.MultiDiscrete):
            counts = space.nvec.flatten().tolist()
            if width not in (sum(counts), len(counts)):
                return None
            pieces = rows.split(counts if width == sum(counts) else 1, 1)
            starts = space.start.flatten().tolist()
            return _side_by_side([self._choice(*one, path) for one in zip(pieces, counts, starts)])
        if space is None or isinstance(space, spaces.Discrete):
            count, start = (MOST_CHOICES, 0) if space is None else (int(space.n), int(space.start))
            if width == 1 and count == 2 and start == 0 and rows.is_floating_point() and not _whole_above_one(rows):
                response = self._yes_or_no(rows, path)
                return response._replace(action=response.action[:, 0])
            if width == 1 or (width == count and math.prod(result.shape[1:-1]) == 1):
                return self._choice(rows, count, start, path)
        return None

    def _choice(self, rows: Tensor, count: int, start: int, path: str) -> Response:
        """From logits, or from the choice itself."""
        if rows.shape[1] == count:
            self.readings[path] = "logits"
            response = choosing_among_allowed(rows.float())
            return response._replace(action=response.action + start)
        chosen = rows[:, 0].long() - start
        if (chosen + start != rows[:, 0]).any():
            raise UserError(f"The policy returned {rows[0, 0]:g} for a choice among {count}. Return a logit for each.")
        if chosen.min() < 0 or chosen.max() >= count:
            raise UserError(
                f"The policy chose action {rows.max():g} or {rows.min():g}, and there are {count} from {start}."
            )
        self.readings[path] = "a choice"
        return Response.choosing(torch.nn.functional.one_hot(chosen, count).float())._replace(action=chosen + start)

    def _yes_or_no(self, rows: Tensor, path: str) -> Response:
        scores = rows.float().clamp(min=FORBIDDEN)
        if path not in self._as_logits and not 0 <= scores.min() <= scores.max() <= 1:
            if self._settled:
                raise UserError("The policy's output seemed to be a chance, and has left 0 to 1. Return its sigmoid.")
            self._as_logits.add(path)
        is_logit = path in self._as_logits
        self.readings[path] = f"the {'logit' if is_logit else 'chance'} of action 1"
        yes = scores > (0 if is_logit else 0.5)
        return Response(yes.long(), scores, torch.where(yes, 1.0, -1.0))


def choosing_among_allowed(logits: Tensor) -> Response:
    """A masked logit counts as zero in the scores, and takes no part in the direction."""
    allowed = logits > FORBIDDEN
    if not allowed.any(1).all():
        raise NotFinite("The policy's logits forbid every action, or are not numbers. Check its action masks.")
    action = logits.argmax(1)
    direction = torch.nn.functional.one_hot(action, logits.shape[1]) - allowed / allowed.sum(1, keepdim=True)
    return Response(action, logits.where(allowed, 0), direction)


def most_likely(distribution: distributions.Distribution) -> Tensor:
    """The logits of a choice, or else the mean, carried through any squashing."""
    if isinstance(distribution, distributions.Independent):
        return most_likely(distribution.base_dist)
    if isinstance(distribution, distributions.TransformedDistribution):
        return distributions.ComposeTransform(distribution.transforms)(most_likely(distribution.base_dist))
    is_choice = isinstance(distribution, (distributions.Categorical, distributions.OneHotCategorical))
    return distribution.logits if is_choice else distribution.mean  # type: ignore[attr-defined]


def _as_rows(output: object, count: int, path: str) -> Tensor:
    try:
        result = as_tensor(most_likely(output) if isinstance(output, distributions.Distribution) else output)
    except (TypeError, ValueError):
        kind = f"a {type(output).__name__}" + (f" for the action's “{path}”" if path else "")
        raise UserError(f"The policy returned {kind}. Return an array of actions, or of logits.") from None
    if result.dim() == 0 or len(result) != count:
        raise UserError(
            f"Given {count} observations, the policy returned shape {tuple(result.shape)}. Return a row for each."
        )
    return result.float() if result.dtype in (torch.float16, torch.bfloat16) else result


def _side_by_side(parts: list[Response]) -> Response:
    actions = torch.cat([part.action.reshape(len(part.action), -1) for part in parts], 1)
    return Response(
        actions, torch.cat([one.scores for one in parts], 1), torch.cat([one.direction for one in parts], 1)
    )


def _finite(result: Tensor) -> Tensor:
    if not result.isfinite().all():
        raise NotFinite("An action is not a finite number: the policy has diverged.")
    return result


def _whole_above_one(rows: Tensor) -> bool:
    """Then it is a choice that is out of range, and no logit."""
    return bool(((rows > 1) & (rows == rows.round())).all())
