"""A forecast, for the terminal and for `forecast.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np
from matplotlib.figure import Figure

from isaac_maskppo.explain.forecast.procedure import Forecast
from isaac_maskppo.explain.forecast.result import ForecastResult, Shift, Tally
from isaac_maskppo.reports.pages import figure_files, picture_uri, save_figure, write_page
from isaac_maskppo.reports.shortcuts import remedy_as_text
from isaac_maskppo.reports.tables import Table, as_text, notable, number, table_files, with_interval, write_tables
from isaac_maskppo.utils.files import write_json

TABLES = ("forecast_factors", "forecast_inputs", "forecast_record")
FILES = ("forecast.html", "forecast.json", *figure_files("forecast"), *table_files(*TABLES))
COLOURS = {"breaks": "#d55e00", "unsure": "#bbbbbb", "safe": "#0072b2"}
MOST_NUMBERS = 16  # of an action, in a caption


def tables(result: ForecastResult) -> list[Table]:
    factors = [
        {
            "change": name,
            "call": one["call"],
            "shift": _shift(one),
        }
        for name, one in result["factors"].items()
    ]
    inputs = [
        {
            "input": name,
            "replaced by": "zeros" if one["constant"] else "another frame's",
            "shift": _shift(one),
            "used": "no" if one["unused"] else "yes",
        }
        for name, one in result["inputs"].items()
    ]
    return [
        Table(
            TABLES[0],
            "What moves its action, the most first",
            factors,
            "A shift of 1 moves the action as far as it differs between two episodes, at the same stage of each.",
        ),
        Table(TABLES[1], "Its inputs", inputs, "An input that never changes is replaced by zeros."),
        record_table(result["record"]),
    ]


def record_table(tallies: Sequence[Tally]) -> Table:
    rows = [
        {
            "family held out": one["family"],
            "policies": one["policies"],
            "cases called": f"{one['called']} of {one['cases']}",
            "right": f"{one['right']} of {one['called']}",
            "correlation": number(one["correlation"]),
            "by pixels": number(one["by_pixels"]),
            "by change": number(one["by_change"]),
        }
        for one in tallies
    ]
    note = (
        "Each family was forecast with a measure and thresholds from the others, and then played. The correlation is "
        "Spearman's, with the share of the score that was lost. The last two columns are baselines: how far the pixels "
        "move, and each change's mean loss over the other policies."
    )
    return Table(TABLES[2], "How often such forecasts were right", rows, note)


def record_in_words(result: ForecastResult) -> str:
    total = result["record"][-1]
    return (
        f"This is a forecast: nothing was played. On {total['policies']} simulated policies it made a call on "
        f"{total['called']} of {total['cases']} cases, and {total['right']} of those were right. No real robot is in "
        "that record."
    )


def forecast_as_text(found: Forecast) -> str:
    result = found.result
    checks = "\n".join(f"- {line}" for line in notable(result["checked"]))
    parts = [as_text(tables(result)[:2]), checks, record_in_words(result), f"Verdict: {result['verdict']}"]
    return "\n\n".join(filter(None, [*parts, remedy_as_text(found.remedy)]))


def write_forecast(out: Path, name: str, found: Forecast) -> None:
    """Writes the JSON, page, chart and tables into the folder `out`. `name` is the policy's."""
    result, examples, _ = found
    write_json(out / "forecast.json", result)
    write_tables(out, tables(result))
    shown = [
        {
            "name": key,
            **factor,
            "episode": one.episode,
            "step": one.step,
            "sides": [
                {
                    "action": _action(action),
                    "pictures": {cam: picture_uri(two[side]) for cam, two in one.pictures.items()},
                }
                for side, action in enumerate(one.actions)
            ],
        }
        for key, factor in result["factors"].items()
        if (one := examples.get(key))
    ]
    values = {
        "result": result,
        "record": record_in_words(result),
        "tables": tables(result),
        "chart": save_figure(out / "forecast", _chart(result)),
        "examples": shown,
        "described": result["setup"],
        "checked": result["checked"],
    }
    write_page(out / "forecast.html", "forecast.html", result["provenance"], name=name, **values)


def _shift(one: Shift) -> str:
    return with_interval({"mean": one["shift"], "ci95": one["ci95"], "count": 0})


def _action(action: np.ndarray) -> str:
    if not np.isfinite(action).all():
        return "not finite"
    numbers = ", ".join(f"{one:.3g}" for one in action[:MOST_NUMBERS])
    return numbers + (", …" if len(action) > MOST_NUMBERS else "")


def _chart(result: ForecastResult) -> Figure:
    factors = result["factors"]
    figure = Figure((6, 1.4 + 0.26 * len(factors)), layout="constrained")
    panel = figure.subplots()
    for place, one in enumerate(factors.values()):
        panel.barh(place, one["shift"] or 0, color=COLOURS[one["call"]])
        if one["ci95"]:
            panel.plot(one["ci95"], [place, place], color="black", linewidth=1)
    safe, breaks = result["thresholds"]["safe"], result["thresholds"]["breaks"]
    panel.axvline(safe, color=COLOURS["safe"], linestyle=":", label="safe: all of the interval is below")
    if breaks is not None:
        panel.axvline(breaks, color=COLOURS["breaks"], linestyle=":", label="breaks: all of it is above")
    figure.legend(fontsize=9, loc="outside upper center", ncols=2, frameon=False)
    panel.set_yticks(range(len(factors)), list(factors))
    panel.set(xlabel="shift of the action", xlim=(0, None), ylim=(len(factors) - 0.4, -0.6))
    return figure
