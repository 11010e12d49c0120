"""Which changes can be tried on a policy's task."""

from __future__ import annotations

from functools import partial
from typing import Callable, NamedTuple, Optional, Sequence

import torch

from isaac_maskppo.contracts.errors import UserError, suggestion, warn
from isaac_maskppo.contracts.observation import Observation
from isaac_maskppo.contracts.task import Varied
from isaac_maskppo.explain.camera import RawCamera
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.trials import Condition
from isaac_maskppo.sources.recordings.recording import Row
from isaac_maskppo.vision.disturbances import DELAY, DISTURBANCES, GENERAL, Delay, spelled


class Factor(NamedTuple):
    description: str
    advice: str  # the setting that trains the dependence away
    condition: Condition  # for play
    on_a_row: Optional[Callable[[Row], Observation]] = None  # of a recording, if it is a change at the camera

    def variant(self) -> Callable[[Row, int], Observation]:
        """A new function that changes a recording's rows in order. It also takes the steps since any were left out."""
        on_a_row, edit = self.on_a_row, self.condition.edit()
        if on_a_row:
            return lambda row, time: on_a_row(row)
        assert edit is not None, "a recording has no settings of its own to change"
        return lambda row, time: edit(row.obs, torch.tensor([time]))


def named_factors(inspection: Inspection, wanted: Sequence[str] | None) -> list[str]:
    """By default all. A name that this task does not have is refused."""
    task = inspection.task
    known = [*GENERAL, *(task.factors() if isinstance(task, Varied) else ())]
    names = [spelled(name) for name in wanted or ()]
    for name in names:
        if name not in known:
            raise UserError(f"There is no factor {name} here.{suggestion(name, known)} Choose from {known}.")
    return list(dict.fromkeys(names or known))


def build_factors(
    inspection: Inspection, names: Sequence[str], were_asked_for: bool
) -> tuple[dict[str, Factor], dict[str, str]]:
    """Those that apply, and why the others do not. The cameras' channels must have been read from play."""
    task = inspection.task
    raw = RawCamera.of(inspection)
    own = task.factors() if isinstance(task, Varied) else {}
    factors, skipped = {}, {}
    for name in names:
        if isinstance(task, Varied) and name in own:
            factors[name] = Factor("the task's own, at full strength", own[name], at_strength(task, name, 1.0))
        elif name == DELAY:
            factors[name] = Factor("observations one step late", f"augment=[{name}]", Condition(name, edit=Delay))
        else:
            one = DISTURBANCES[name]
            if reason := raw.why_not(one):
                skipped[name] = reason
            else:
                change = one.on(raw.cameras)
                condition, on_a_row = raw.condition(name, change), partial(raw.seen, change=change)
                factors[name] = Factor(one.description, f"augment=[{name}]", condition, on_a_row)
    if not factors:
        raise UserError(f"{names[0]} cannot be tried, since {skipped[names[0]]}. Name other factors, or set inputs.")
    for name in skipped if were_asked_for else ():
        warn(f"{name} is left out, since {skipped[name]}.")
    return factors, skipped


def at_strength(task: Varied, name: str, strength: float) -> Condition:
    return Condition(f"{name} at {strength}", setting=partial(task.varying, name, strength))
