"""Which changes can be tried on a policy's task."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple, Sequence

from isaac_maskppo.contracts.errors import UserError, suggestion, warn
from isaac_maskppo.contracts.task import Varied
from isaac_maskppo.explain.inspection import Inspection
from isaac_maskppo.explain.shortcuts.disturbances import DISTURBANCES, REMEDIES, Delay
from isaac_maskppo.explain.trials import Condition


class Factor(NamedTuple):
    description: str
    advice: str  # how to train the dependence away
    condition: Condition


def named_factors(inspection: Inspection, wanted: Sequence[str] | None) -> list[str]:
    """By default all. A name that this task does not have is refused."""
    task = inspection.task
    known = [*DISTURBANCES, "delay", *(task.factors() if isinstance(task, Varied) else ())]
    names = [name.lower().replace("gray", "grey").replace("color", "colour") for name in wanted or ()]
    for name in names:
        if name not in known:
            raise UserError(f"There is no factor {name} here.{suggestion(name, known)} Choose from {known}.")
    return list(dict.fromkeys(names or known))


def build_factors(
    inspection: Inspection, names: Sequence[str], were_asked_for: bool
) -> tuple[dict[str, Factor], dict[str, str]]:
    """Those that apply, and why the others do not. The cameras' channels must have been read from play."""
    task = inspection.task
    cameras = list(inspection.grids)
    own = task.factors() if isinstance(task, Varied) else {}

    def advice(name: str, general: str) -> str:
        return " ".join(own[factor] for factor in REMEDIES.get(name, ()) if factor in own) or general

    factors, skipped = {}, {}
    for name in names:
        if isinstance(task, Varied) and name in own:
            factors[name] = Factor("the task's own, at full strength", own[name], at_strength(task, name, 1.0))
        elif name == "delay":
            general = "Delay observations at random in training"
            factors[name] = Factor("observations one step late", advice(name, general), Condition(name, edit=Delay))
        else:
            one = DISTURBANCES[name]
            if one.needs == "colour":
                _require_known_channels(inspection)
            if any(map(one.applies_to, cameras)):
                condition = Condition(name, edit=partial(one.on, cameras))
                factors[name] = Factor(one.description, advice(name, one.advice), condition)
            else:
                skipped[name] = f"the pictures are {' and '.join(sorted({camera.kind for camera in cameras}))}"
    if not factors:
        raise UserError(f"{names[0]} cannot be tried, since {skipped[names[0]]}. Name other factors, or set channels.")
    for name in skipped if were_asked_for else ():
        warn(f"{name} is left out, since {skipped[name]}.")
    return factors, skipped


def at_strength(task: Varied, name: str, strength: float) -> Condition:
    return Condition(f"{name} at {strength}", setting=partial(task.varying, name, strength))


def _require_known_channels(inspection: Inspection) -> None:
    for camera, is_sure, _ in inspection.readings:
        if not is_sure and camera in inspection.grids:
            raise UserError(
                f"The {camera.own_axis} channels of “{camera.name}” could be colour or not, and a wrong guess would "
                "give a wrong verdict. Say what one frame has: channels=rgb, bgr, rgba, rgbd, grey or depth."
            )
