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


def as_text(tables: Iterable[Table]) -> str:
    return "\n\n".join(f"{table.heading}\n{text_table(table.rows)}" for table in tables)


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


def with_interval(found: Estimate, signed: bool = False) -> str:
    mean = number(found["mean"], signed)
    if found["mean"] is None or not found["ci95"]:
        return mean
    low, high = found["ci95"]
    return f"{mean} [{number(low, signed)}, {number(high, signed)}]"


def _no_formula(cell: str) -> str:
    """A spreadsheet would run a run's name that starts like one."""
    is_figure = re.fullmatch(r"[-+\d.,%\[\] ]*", cell)
    return f"'{cell}" if cell.lstrip()[:1] in ("=", "+", "-", "@") and not is_figure else cell


def _in_latex(cell: str) -> str:
    return "".join(
        LATEX_WORDS.get(letter, f"\\{letter}" if letter in "&%$#_{}" else letter) for letter in " ".join(cell.split())
    )
