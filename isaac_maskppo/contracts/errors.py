"""What the command line shows as a plain message, without a traceback, and help with its wording."""

from __future__ import annotations

import difflib
import itertools
import sys
from typing import Iterable


def shortened(text: str, most: int = 80) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def suggestion(word: str, options: Iterable[str]) -> str:
    folded = {option.casefold(): option for option in options}
    close = difflib.get_close_matches(word.casefold(), folded, 1)
    return f" Did you mean {folded[close[0]]}?" if close else ""


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)


class UserError(Exception):
    """Something the user can put right. The text names the cause and the fix."""


class NotFinite(UserError):
    """A policy gave NaN or infinity. On a picture of our own making, that need not be its fault."""


class Stopped(BaseException):
    """A signal asked the command to stop. Training has saved by then."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def counted(count: int, noun: str) -> str:
    """Puts a count before a noun, as in "1 run" and "2,000 runs". The noun's plural must end in a plain s."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def spans(numbers: Iterable[int]) -> str:
    """Lists whole numbers briefly, as in "0 to 3, 7". A long list is cut off."""
    runs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    members = ([number for _, number in run] for _, run in runs)
    return shortened(", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in members), 300)


class OutOfTime(Exception):
    """An analysis has reached the deadline of `inspect`, which reports what is left open as undecided."""
