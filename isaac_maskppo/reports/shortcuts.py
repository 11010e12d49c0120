"""The shortcuts that were found, for the terminal and for `shortcuts.html`."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from isaac_maskppo.explain.shortcuts.result import BeforeAfter, Comparison, Remedy, ShortcutsResult
from isaac_maskppo.explain.shortcuts.search import Shortcuts
from isaac_maskppo.reports.pages import figure_files, literal, picture_uri, save_figure, write_page
from isaac_maskppo.reports.tables import Table, as_text, notable, number, table_files, with_interval, write_tables
from isaac_maskppo.utils.files import write_json

TABLES = ("shortcuts_factors", "shortcuts_strengths", "shortcuts_inputs", "shortcuts_against")
FILES = ("shortcuts.html", "shortcuts.json", *figure_files("shortcuts"), *table_files(*TABLES))


def tables(result: ShortcutsResult) -> list[Table]:
    measure = result["measure"]
    factors = [
        {
            "change": name,
            measure: number(one["score"]),
            "drop": _drop(one),
            "episodes": one["episodes"],
            "keeps at least": f"{math.floor(100 * one['kept_at_least'])}%",
            "flagged": "yes" if one["flagged"] else "no",
        }
        for name, one in result["factors"].items()
    ]
    strengths = [
        {"factor": name, **{f"drop at {level['strength']:g}": _drop(level) for level in one["strengths"]}}
        for name, one in result["factors"].items()
        if "strengths" in one
    ]
    inputs = [
        {
            "input": name,
            "drop when blanked": _drop(one["blank"]) if one["blank"] else "its outputs are not finite",
            "when swapped": _drop(one["swap"]) if one["swap"] else "all episodes have the same",
            "influence": number(one["influence"]),
            "used": "no" if one["unused"] else "yes",
        }
        for name, one in result["inputs"].items()
    ]
    found = [
        Table(
            TABLES[0],
            "What it depends on, the most first",
            factors,
            f"The drop is in {measure}, against {'the same' if result['paired'] else 'as many'} episodes unchanged. "
            "“Keeps at least” is the share of it that the episodes show to be left.",
        ),
        Table(
            TABLES[1],
            "By strength",
            strengths,
            "For the task's own factors that were flagged. 1 is full strength, which may have had more episodes.",
        ),
        Table(
            TABLES[2],
            "Its inputs",
            inputs,
            "A swapped input comes from another episode. Influence is how far an output moves with another frame's "
            "input, or without one that never changes, as a share of how far it differs between frames. "
            "Needing an input is no shortcut.",
        ),
    ]
    if "against" in result:
        found.insert(0, _before_and_after(result["against"]))
    return [table for table in found if table.rows]


def _before_and_after(against: BeforeAfter) -> Table:
    rows = [
        {
            "change": name,
            "trained on": one.get("trained", ""),
            "before": number(one["before"]),
            "after": number(one["after"]),
            "gain": with_interval({"mean": one["gain"], "ci95": one["ci95"], "count": 0}, signed=True),
        }
        for name, one in {"none": against["unchanged"], **against["factors"]}.items()
    ]
    note = (
        f"Each row has {against['episodes']} pairs of episodes, and its own 95% interval. A gain under a change that "
        "was trained on is teaching to the test, so look at the others too."
    )
    return Table(TABLES[3], "Before and after", rows, note)


def remedy_as_text(remedy: Remedy | None) -> str:
    if not remedy:
        return ""
    train, compare = (textwrap.indent(text, "    ") for text in (remedy["train"], remedy["compare"]))
    return f"To train that away, {remedy['how']}:\n\n{train}\n\nThen compare before and after:\n\n{compare}"


def shortcuts_as_text(found: Shortcuts) -> str:
    result = found.result
    checks = "\n".join(f"- {line}" for line in notable(result["checked"]))
    return "\n\n".join(
        filter(None, [as_text(tables(result)), checks, f"Verdict: {result['verdict']}", remedy_as_text(found.remedy)])
    )


def write_shortcuts(out: Path, name: str, found: Shortcuts) -> None:
    """Writes the JSON, page, chart and tables into the folder `out`. `name` is the policy's."""
    result, pictures, _ = found
    write_json(out / "shortcuts.json", result)
    write_tables(out, tables(result))
    shown = [
        {
            "name": key,
            "picture": picture_uri(pictures[key]),
            **result["factors"].get(key, {"description": "", "flagged": False}),
        }
        for key in ("unchanged", *result["factors"])
        if key == "unchanged" or not np.array_equal(pictures[key], pictures["unchanged"])
    ]
    chart = save_figure(out / "shortcuts", _chart(result))
    values = {
        "result": result,
        "tables": tables(result),
        "chart": chart,
        "pictures": shown,
        "described": result["setup"],
        "checked": result["checked"],
    }
    write_page(out / "shortcuts.html", "shortcuts.html", result["provenance"], name=name, **values)


def _drop(one: Comparison) -> str:
    return with_interval({"mean": one["drop"], "ci95": one["ci95"], "count": 0}, signed=True)


def _chart(result: ShortcutsResult) -> Figure:
    factors = result["factors"]
    figure = Figure((6, 1.2 + 0.26 * len(factors)), layout="constrained")
    panel = figure.subplots()
    for place, one in enumerate(factors.values()):
        panel.barh(place, one["drop"], color="#d55e00" if one["flagged"] else "#bbbbbb")
        panel.plot(one["ci95"], [place, place], color="black", linewidth=1)
    panel.axvline(0, color="black", linewidth=0.5)
    if result["baseline"] > 0:  # so that a small drop looks small
        panel.axvline(result["baseline"], color="black", linestyle=":", label="all of it")
        panel.legend(fontsize=9, loc="lower right")
    panel.set_yticks(range(len(factors)), [literal(name) for name in factors])
    panel.set(xlabel=f"drop in {result['measure']} (orange: flagged)", ylim=(len(factors) - 0.4, -0.6))
    return figure
