"""What the critics say of one action, and of two side by side."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

from isaac_maskppo.contracts.observation import Record

ACCOUNTED = 0.8  # the groups named in a contrast explain at least this share of the difference
UNLIKELY = 0.02  # a rarer future is not called the best or the riskiest
NEGLIGIBLE = 0.015  # a smaller difference has parts that would print as 0.00
SMALLEST_SHOWN = 0.005  # of those parts
MOST_EXTRA_DIGITS = 3  # to tell two figures apart in a sentence


class Future(NamedTuple):
    name: str
    q: float | None  # None where the group was never seen
    probability: float | None
    transitions: int
    in_sum: bool  # whether it is one of the groups that split the future into separate cases


class _Seen(NamedTuple):
    """A future that has figures."""

    name: str
    q: float
    probability: float
    in_sum: bool


class Explanation(NamedTuple):
    futures: Sequence[Future]
    agent_q: float | None
    far_from_data: bool
    margin: float = 0.0  # by which a Q must stand out from all the others to be called the best or the riskiest

    @property
    def weighted_q(self) -> float | None:
        """Equation 3. None unless some of the groups hold each transition exactly once."""
        terms = [future.probability * future.q for future in _seen(self.futures) if future.in_sum]
        return sum(terms) if terms else None

    @property
    def gap(self) -> float | None:
        return None if self.weighted_q is None or self.agent_q is None else self.weighted_q - self.agent_q

    @property
    def best(self) -> str | None:
        return self._ahead(1)

    @property
    def riskiest(self) -> str | None:
        return self._ahead(-1)

    def as_dict(self) -> Record:
        """`q` is the agent's own where it has one for this action, and else the weighted sum."""
        return {
            "q": self.weighted_q if self.agent_q is None else self.agent_q,
            "groups": [future._asdict() for future in self.futures],
            **{key: getattr(self, key) for key in ("weighted_q", "gap", "best", "riskiest", "far_from_data")},
            "sentence": str(self),
        }

    def __str__(self) -> str:
        if not self.futures:
            return "The critics give no figures for it."
        parts = [f"{word}: {name}." for word, name in (("Best future", self.best), ("Riskiest", self.riskiest)) if name]
        if len(self._plausible()) == 1:
            parts = [f"It expects “{self.best}”, and nothing else is likely enough to set against that."]
        parts = parts or ["No future is clearly better or worse than the others."]
        if self.weighted_q is None:
            parts.append("The groups overlap or leave cases out, so they have no weighted sum.")
        else:
            own = "" if self.agent_q is None else f", against the agent's own {self.agent_q:.2f}"
            parts.append(f"Weighted sum {self.weighted_q:.2f}{own}.")
        if empty := [future.name for future in self.futures if future.q is None]:
            parts.append(f"Never seen, so not estimated: {', '.join(empty)}.")
        return " ".join(parts)

    def _plausible(self) -> list[_Seen]:
        """The futures that can be ranked. A group that overlaps with separate cases is no rival of theirs."""
        separate = [future for future in _seen(self.futures) if future.in_sum]
        return [future for future in separate or _seen(self.futures) if future.probability >= UNLIKELY]

    def _ahead(self, sign: int) -> str | None:
        ranked = sorted(self._plausible(), key=lambda future: -sign * future.q)
        is_clear = ranked and all(sign * (ranked[0].q - other.q) > self.margin for other in ranked[1:])
        return ranked[0].name if is_clear else None


class Contrast(NamedTuple):
    difference: float | None  # the alternative's weighted sum less the action's
    contributions: dict[str, float]  # to that difference, by group
    far_from_data: bool
    changes: Mapping[str, str] = {}  # what the alternative does to each group, in words
    can_tell: bool = True  # false where no verdict has been shown to be reliable
    alternative: str = ""  # its name, if it has one
    knows_size: bool = True  # false where only its sign was learnt, and `difference` is 1 or -1

    @property
    def because(self) -> list[str]:
        """The fewest groups that account for most of the difference."""
        total, named, explained = self.difference or 0.0, [], 0.0
        for name in sorted(self.contributions, key=lambda name: -self.contributions[name] * total):
            if explained >= ACCOUNTED * total**2:
                break
            named.append(name)
            explained += self.contributions[name] * total
        return named

    def as_dict(self) -> Record:
        return {**self._asdict(), "because": self.because, "sentence": str(self)}

    def __str__(self) -> str:
        other = f"the alternative, “{self.alternative}”," if self.alternative else "the alternative"
        if not self.can_tell:
            text = f"The critics cannot tell whether {other} is better or worse."
        elif self.difference is None:
            listed = ", ".join(f"{name} ({round(change, 2) + 0.0:+.2f})" for name, change in self.contributions.items())
            text = f"With {other.rstrip(',')}, each group's Q changes by: {listed}."
        elif abs(self.difference) < NEGLIGIBLE:
            text = f"{other} is expected to do about as well."
        else:
            reasons = " and ".join(self.changes.get(name, name) for name in self.because)
            way = "worse" if self.difference < 0 else "better"
            size = f" by {abs(self.difference):.2f}" if self.knows_size else ""
            text = f"{other} is {way}{size}, mainly because {reasons}."
            opposed = [name for name, share in self.contributions.items() if share * self.difference < 0]
            if against := [name for name in opposed if abs(self.contributions[name]) >= SMALLEST_SHOWN]:
                text += f" Against that, {' and '.join(self.changes.get(name, name) for name in against)}."
            if not self.knows_size:
                text += " The critics do not know by how much."
        if self.far_from_data:
            text += " Warning: it is far from the actions in the training data, so this is a guess."
        return text[0].upper() + text[1:]


def contrast(own: Explanation, other: Explanation) -> Contrast:
    pairs = list(zip(_seen(own.futures), _seen(other.futures)))
    if own.weighted_q is None or other.weighted_q is None:
        return Contrast(None, {old.name: new.q - old.q for old, new in pairs}, other.far_from_data)
    # Measured from the middle, a future counts only as far as it is better or worse than usual. The sum is unchanged.
    middle = (own.weighted_q + other.weighted_q) / 2
    shares = {
        old.name: new.probability * (new.q - middle) - old.probability * (old.q - middle)
        for old, new in pairs
        if old.in_sum
    }
    changes = {old.name: _in_words(old, new, middle) for old, new in pairs if old.in_sum}
    return Contrast(other.weighted_q - own.weighted_q, shares, other.far_from_data, changes)


def _in_words(old: _Seen, new: _Seen, middle: float) -> str:
    """Whichever matters more: the change in its chance, or in its Q."""
    if abs((new.probability - old.probability) * (old.q - middle)) >= abs(new.probability * (new.q - old.q)):
        way = "more" if new.probability > old.probability else "less"
        change = _from_and_to(100 * old.probability, 100 * new.probability, 0, "%")
        text = f"becomes {way} likely ({change})"
    else:
        change = _from_and_to(old.q, new.q, 2)
        text = f"would be worth {'more' if new.q > old.q else 'less'} (Q {change})"
    return f"“{old.name}” {text if change else 'hardly changes'}"


def _from_and_to(old: float, new: float, fewest_digits: int, unit: str = "") -> str | None:
    """With as many digits as it takes to see the change. None if it is too small to show."""
    for digits in range(fewest_digits, fewest_digits + MOST_EXTRA_DIGITS + 1):
        before, after = (f"{round(figure, digits) + 0.0:.{digits}f}{unit}" for figure in (old, new))
        if before != after:
            return f"{before} to {after}"
    return None


def _seen(futures: Sequence[Future]) -> list[_Seen]:
    return [_Seen(one.name, one.q, one.probability or 0.0, one.in_sum) for one in futures if one.q is not None]
