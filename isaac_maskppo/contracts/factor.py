"""`Factor`: a change of the user's own, to test a policy with or to train it on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable, Iterable, Optional

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.utils.importing import import_name


@dataclass(frozen=True)
class Factor:
    """A change to try in `shortcuts` or `forecast`, or to train on with `Augment`. Give `change` or `env`.

    Args:
        name: What results call it.
        change: A function of a camera's frames, floats (N, 3, H, W) from 0 to 1, and a strength (N,) from 0 to 1. It
            returns frames of the same shape, as a tensor or an array. A grey camera has one channel.
        env: Another environment, in any form that `Inspector` takes. It is played on the same seeds, so it is only
            for `shortcuts`.
        description: A few words for the page.
    """

    name: str
    change: Optional[Callable[..., object]] = None  # pydantic evaluates these types, on Python 3.8 too
    env: object = None
    description: str = "your own change"
    source: Optional[str] = None  # MODULE:NAME, if it was given so

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise UserError('A Factor begins with its name, as in Factor("fog", change=add_fog).')
        if (self.change is None) == (self.env is None) or not (self.change is None or callable(self.change)):
            raise UserError(f"Give the Factor {self.name} either change=, a function of frames and strengths, or env=.")


def as_factor(given: object) -> str | Factor:
    """Turns a function, or `MODULE:NAME` of a function or a `Factor`, into a `Factor`. Any other name stays a text."""
    if isinstance(given, str) and ":" in given:
        found = as_factor(import_name(given))
        if not isinstance(found, Factor):
            raise UserError(f"{given} is neither a Factor nor a function of frames and strengths.")
        return replace(found, source=given)
    if isinstance(given, Factor):
        return given
    if callable(given):
        return Factor(getattr(given, "__name__", type(given).__name__), given)
    return str(given).lower().replace("gray", "grey").replace("color", "colour")


def by_name(factors: Iterable[str | Factor]) -> dict[str, str | Factor]:
    """Raises a `UserError` if two different factors have one name."""
    found: dict[str, str | Factor] = {}
    for factor in factors:
        name = factor if isinstance(factor, str) else factor.name
        if found.setdefault(name, factor) != factor:
            raise UserError(f"Two factors are called {name}. Give each its own name, as in Factor(NAME, change=...).")
    return found
