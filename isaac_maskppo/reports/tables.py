"""Tables for a terminal, where they are valid Markdown too, and as CSV and LaTeX."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import Iterable, Mapping, NamedTuple, Sequence

from isaac_maskppo.contracts.checks import Check
from isaac_maskppo.utils.files import write_text
from isaac_maskppo.utils.intervals import Estimate

Rows = Sequence[Mapping[str, object]]
LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or the \\ before it would take it for a length
    "*": "{*}",
}


class Table(NamedTuple):
    stem: str  # of its files
    heading: str
    rows: Rows
    note: str = ""
    terms: Mapping[str, str] = {}  # what each column means, for a page


def text_table(rows: Rows) -> str:
    cells: list[list[object]] = [list(rows[0]), *(list(row.values()) for row in rows)]
    lines = [[" ".join(str(cell).replace("|", r"\|").split()) for cell in line] for line in cells]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |" for line in lines)


def as_text(tables: Iterable[Table], points: Iterable[str] = (), *paragraphs: str) -> str:
    """For a terminal: the tables, a list of points, and then those paragraphs that are not empty."""
    headed = [f"{table.heading}\n{text_table(table.rows)}" for table in tables]
    listed = "\n".join(f"- {point}" for point in points if point)
    return "\n\n".join(filter(None, [*headed, listed, *paragraphs]))


def notable(checks: Iterable[Check]) -> list[str]:
    """For a terminal: those that did not simply hold."""
    return [f"{one['assumption']}: {one['outcome']}. {one['detail']}" for one in checks if one["outcome"] != "holds"]


def table_files(*stems: str) -> list[str]:
    return [f"{stem}.{kind}" for stem in stems for kind in ("csv", "tex")]


def write_tables(out: Path, tables: Iterable[Table]) -> None:
    for table in tables:
        lines = [list(table.rows[0]), *([str(cell) for cell in row.values()] for row in table.rows)]
        text = io.StringIO()
        csv.writer(text).writerows([_no_formula(cell) for cell in line] for line in lines)
        write_text(out / f"{table.stem}.csv", text.getvalue())
        head, *body = (" & ".join(map(_in_latex, line)) + r" \\" for line in lines)
        columns = "l" + "r" * (len(lines[0]) - 1)
        parts = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
        write_text(out / f"{table.stem}.tex", "\n".join(parts))


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "-"
    digits = 2 if abs(value) < 10 else 1
    return f"{round(value, digits) + 0.0:{'+' if signed else ''}.{digits}f}"  # adding zero turns -0.0 into 0.0


def with_interval(found: Estimate | None, signed: bool = False) -> str:
    return bracketed(found["mean"], found["ci95"], signed) if found else "-"


def bracketed(mean: float | None, interval: Sequence[float] | None, signed: bool = False) -> str:
    if mean is None or not interval:
        return number(mean, signed)
    low, high = interval
    return f"{number(mean, signed)} [{number(low, signed)}, {number(high, signed)}]"


def early_stop_note(rates: Iterable[tuple[float, int]]) -> str:
    """Explains the first of these rates, each with its number of episodes, that no count of successes would give."""
    for rate, episodes in rates:
        if number(rate) != number(round(rate * episodes) / episodes):
            return (
                f"A rate such as {number(rate)} of {episodes} episodes is no plain count. Play stops as soon as a test "
                "is decided, which tends to be after a lucky run, and the rate is corrected for that. For plain "
                "counts, give `episodes=`."
            )
    return ""


def _no_formula(cell: str) -> str:
    """A spreadsheet would run a run's name that starts like one."""
    is_figure = re.fullmatch(r"[-+\d.,%\[\] ]*", cell)
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") and not is_figure else cell


def _in_latex(cell: str) -> str:
    return "".join(
        LATEX_WORDS.get(letter, f"\\{letter}" if letter in "&%$#_{}" else letter) for letter in " ".join(cell.split())
    )
