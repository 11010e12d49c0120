"""Makes sense of what somebody's policy returned."""

from __future__ import annotations

import math
from typing import Mapping, Sequence, Union, cast

import torch
from gymnasium import spaces
from torch import Tensor, distributions

from isaac_maskppo.contracts.agent import Response
from isaac_maskppo.contracts.errors import NotFinite, UserError
from isaac_maskppo.contracts.observation import Memory
from isaac_maskppo.contracts.setup_options import Origin, Output, setting_line
from isaac_maskppo.utils.arrays import as_tensor
from isaac_maskppo.utils.tree import WHOLE, leaves_of, part_at

MOST_CHOICES = 256  # where no action space says how many there are
FORBIDDEN = -1e6  # a logit below this masks its action
ACTION_NAMES = ("action_logits", "logits", "action", "actions", "mean", "mu")  # an action beside logits is a sample
VALUE_NAMES = ("value", "values")
ACTING = ("action", "logits")
Key = Union[int, str]  # an output's place or name
Returned = Mapping[Key, object]


class OutputReader:
    """Finds the action among a policy's outputs, and reads it as the action space says.

    Which output is which is decided at the first call, and must stand the calls that come before `settle`. Those also
    show whether one number for a yes or no is a chance, or a logit that leaves 0 to 1.
    """

    def __init__(
        self,
        space: spaces.Space | None,
        told: Sequence[Output] | Mapping[str, Output] | None = None,
        is_choice: bool = False,
        recorded: Tensor | None = None,
    ) -> None:
        """A recording has no action space. `is_choice` is then the user's word, and `recorded` its first action."""
        self.space = space
        self.roles: dict[Key, Output] = {}  # empty where a library's own call says what is what
        self.origin: Origin = "library"
        self.readings: dict[str, str] = {}  # in words, by the action's part
        self._told: dict[Key, Output] = dict(told.items() if isinstance(told, Mapping) else enumerate(told or ()))
        self._is_choice = is_choice
        self._recorded = recorded
        self._alike: dict[Key, list[Tensor]] = {}  # what the trials gave for outputs that each fit the action
        self._as_logits: set[str] = set()
        self._settled = False

    @property
    def memory_place(self) -> Key | None:
        """Where the user says that the memory is among the outputs."""
        return next((key for key, role in self._told.items() if role == "memory"), None)

    def settle(self) -> None:
        """Ends the trials. Raises a `UserError` with the line to paste if the action could be another output."""
        self._settled = True
        if not self._alike:
            return
        first, *others = (torch.cat(seen).float() for seen in self._alike.values())
        choose_alike = isinstance(self.space, spaces.Discrete) and all(
            first.argmax(1).equal(one.argmax(1)) for one in others
        )
        is_least_like = _likeness_to_a_spread(first) < max(1, min(map(_likeness_to_a_spread, others)))
        is_clear = first.shape[1] > 1 and (choose_alike or is_least_like)  # one number could as well be a value
        if not is_clear:
            one, other, *_ = self._alike
            rival = "value" if first.shape[1] == 1 else "spread"
            orders = {**self.roles, other: rival}, {**self.roles, one: rival, other: "action"}
            lines = "".join(f"\n  {setting_line('outputs', list(roles.values()))}" for roles in orders)
            raise UserError(f"The policy's outputs {one} and {other} both fit its action. Add the right one:{lines}")

    def read(self, output: object, count: int, state: Memory | None = None) -> Response:
        """Reads all that a policy returned for `count` rows: its action or logits, alone or among other outputs."""
        returned = self._one_by_one(output)
        if not self.roles:
            self.roles = self._roles_as_told(returned) if self._told else self._roles_by_evidence(returned, count)
        if not self._settled:
            for key, seen in self._alike.items():
                seen.append(_as_rows(returned[key], count, WHOLE).detach().cpu().reshape(count, -1))
        by_role = {role: returned[key] for key, role in self.roles.items()}
        self._is_choice |= "logits" in by_role and self.space is None
        value = _as_rows(by_role["value"], count, "value") if "value" in by_role else None
        return self._response(by_role.get("logits", by_role.get("action")), count, value, state)

    def interpret(self, result: Tensor, value: Tensor | None, state: Memory | None) -> Response:
        """Reads an action or logits, and a value, that a library has told apart."""
        return self._response(result, len(result), value if _is_scalar(value, len(result)) else None, state)

    def _response(self, output: object, count: int, value: Tensor | None, state: Memory | None) -> Response:
        leaves = {WHOLE: None} if self.space is None else leaves_of(self.space)
        output = self._joined_heads(output)
        parts = [self._part(_as_rows(part_at(output, path), count, path), leaf, path) for path, leaf in leaves.items()]
        if value is not None and value.numel() != count:
            raise UserError(f"The policy's value has shape {tuple(value.shape)}. Name that output `other` in outputs.")
        if value is not None and not value.isfinite().all():
            raise NotFinite("The policy's value is not a finite number. Check its weights and its input's range.")
        response = parts[0] if WHOLE in leaves else _side_by_side(parts)
        return response._replace(value=None if value is None else value.flatten().float(), state=state)

    def _one_by_one(self, output: object) -> Returned:
        """The outputs by place or name. An action that has several parts of its own is one output."""
        output = self._joined_heads(output)
        if isinstance(output, Mapping):
            is_action = isinstance(self.space, spaces.Dict) and part_at(output, min(leaves_of(self.space))) is not None
            return {0: output} if is_action else output
        if isinstance(output, tuple) and (not isinstance(self.space, spaces.Tuple) or isinstance(output[0], tuple)):
            return output._asdict() if hasattr(output, "_asdict") else dict(enumerate(output))
        are_arrays = isinstance(output, list) and len(self._told) > 1
        return dict(enumerate(cast(list, output))) if are_arrays else {0: output}

    def _roles_as_told(self, returned: Returned) -> dict[Key, Output]:
        self.origin = "user"
        if 0 in self._told and len(self._told) == len(returned):
            return dict(zip(returned, self._told.values()))
        if 0 in self._told or not self._told.keys() <= returned.keys():
            raise UserError(f"outputs has {list(self._told.values())}, and the policy returns {list(returned)}.")
        return {key: self._told.get(key, "other") for key in returned}

    def _roles_by_evidence(self, returned: Returned, count: int) -> dict[Key, Output]:
        self.origin = "evidence"
        named_value = next((name for name in VALUE_NAMES if _is_scalar(returned.get(name), count)), None)
        fits = {
            key: self._fit(key, one, count) for key, one in returned.items() if key != named_value or len(returned) == 1
        }
        best = [key for key, fit in fits.items() if fit == max(fits.values())]
        named = [name for name in ACTION_NAMES if fits.get(name)]
        recorded = [key for key, one in returned.items() if self._was_recorded(one)]
        if named or len(recorded) == 1:
            best = [(named or recorded)[0]]
        elif [getattr(returned[key], "ndim", 0) for key in best] == [2] + [1] * (len(best) - 1):
            best = best[:1]  # it alone has the action's shape
        action = best[0]
        self._alike = {key: [] for key in best} if len(best) > 1 and fits[action] else {}
        scalars = [key for key, one in returned.items() if key not in best and _is_scalar(one, count)]
        follows_action = [key for key in scalars if [action, key] == list(returned)[:2]]
        value = named_value or next(iter(scalars if len(scalars) == 1 else follows_action), None)
        return {key: "action" if key == action else "value" if key == value else "other" for key in returned}

    def _fit(self, key: Key, output: object, count: int) -> int:
        """How well one output fits the action: from 0, not at all, to 4 for a distribution."""
        if isinstance(output, distributions.Distribution):
            return 4
        trial = OutputReader(self.space, is_choice=self._is_choice)
        trial.roles = {key: "action"}
        try:
            trial._response(output, count, None, None)
        except NotFinite:
            return 3  # and reading it will say so
        except UserError:
            return 0
        if not _is_scalar(output, count):
            return 2 if "a choice" in trial.readings.values() else 3
        return 3 if isinstance(self.space, spaces.Box) else 1  # it is as likely to be a value

    def _was_recorded(self, output: object) -> bool:
        """Whether its first row is the recording's first continuous action."""
        if self._recorded is None or not getattr(output, "shape", None):
            return False
        row, recorded = as_tensor(output)[0].detach().cpu().flatten(), self._recorded.flatten()
        return row.is_floating_point() and row.shape == recorded.shape and row.allclose(recorded.to(row.dtype), 1e-3)

    def _joined_heads(self, output: object) -> object:
        """Joins the logits of several choices, if they come one by one."""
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
        # A long row of floats is likelier a mistake than a chunk.
        is_chunk = result.dim() > 2 or (steps and not result.is_floating_point())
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
        """Reads `result` as one step's action or logits. Returns None if it has another shape."""
        rows = result.reshape(len(result), -1)
        width = rows.shape[1]
        if space is None and self._is_choice and width > 1:
            return self._choice(rows, width, 0, path)
        may_hold_spreads = self.roles.get("action_logits") in ACTING
        if may_hold_spreads and isinstance(space, spaces.Box) and width == 2 * math.prod(space.shape):
            self.readings[path] = "the means and then the spreads of a continuous action"  # Sample Factory's
            return Response.moving(_finite(rows[:, : width // 2]).reshape(-1, *space.shape))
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
        """Reads one choice among `count`, from logits or from the choice itself."""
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
    """Chooses the best of `logits`. A masked one counts as zero in the scores, and takes no part in the direction."""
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


def _is_scalar(output: object, count: int) -> bool:
    """Whether it is one real number for each row."""
    return getattr(output, "shape", None) in ((count,), (count, 1)) and as_tensor(output).is_floating_point()


def _likeness_to_a_spread(seen: Tensor) -> int:
    """How like a spread an output (frames, joints) is, from 0 to 3. One keeps its sign, and often its value too."""
    if not ((seen >= 0).all() or (seen < 0).all()):
        return 0
    return 1 + int((seen == seen[:1]).all()) + int((seen == seen[:, :1]).all())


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
    """Whether all are whole numbers above 1, and so choices that are out of range, and no logits."""
    return bool(((rows > 1) & (rows == rows.round())).all())
