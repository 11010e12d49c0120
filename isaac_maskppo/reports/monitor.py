"""How a monitor did on held-out episodes, for the terminal and for `monitor.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from matplotlib.figure import Figure

from isaac_maskppo.contracts.grid import Grid
from isaac_maskppo.explain.monitor.procedure import MonitorResult, Watched
from isaac_maskppo.explain.monitor.risk import PATCH, SUCCEEDED
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.reports.pages import figure_files, picture_uri, save_figure, write_page
from isaac_maskppo.reports.tables import Table, as_text, with_interval
from isaac_maskppo.utils.files import write_json
from isaac_maskppo.utils.intervals import Estimate

FILES = ("monitor.html", "monitor.json", "monitor.pth", *figure_files("monitor"))
MOST_ALARMS = 8  # that the page explains


def verdict_of(result: MonitorResult) -> str:
    """The finding, in a few sentences."""

    def among(share: Estimate) -> str:
        return f"{round((share['mean'] or 0) * share['count'])} of {share['count']}"

    tested, allowed = result["tested"], f"{100 * result['false_alarms']:g}%"
    caught = f"The alarm came in {among(tested['caught'])} held-out failures"
    if tested["steps_to_go"] is not None:
        caught += f", with a median of {tested['steps_to_go']:g} of their steps still to go"
    parts = [
        f"{caught}." if tested["caught"]["count"] else "No held-out episode failed, so catching failures is untested.",
        f"It was a false alarm in {among(tested['false_alarms'])} successes, and is set for {allowed}.",
        *(
            f"A {name} camera raised it within a second in {among(one)} episodes."
            for name, one in result["faults"].items()
        ),
    ]
    if result["least_score"] is not None:
        parts.append(f"An episode counts as a success from least_score={result['least_score']:.3g}.")
    return " ".join(parts)


def table_of(result: MonitorResult) -> Table:
    tested = result["tested"]
    figures = {
        "failures that raise the alarm": tested["caught"],
        "successes that raise it": tested["false_alarms"],
        f"AUROC of the risk at step {tested['halfway']}": tested["auroc"],
        "AUROC of the agent's own value there": tested["auroc_of_value"],
        "caught failures whose kind it expected": tested["named"],
        "caught failures of the commonest kind": tested["commonest"],
    }
    rows = [
        {"measure": name, "result": with_interval(one), "episodes": one["count"]}
        for name, one in figures.items()
        if one and (one["count"] or one is tested["caught"])
    ]
    note = (
        "That step is halfway through a usual success, and episodes that end before it are left out. An AUROC of 0.5 "
        "is chance. Brackets are 95% intervals."
    )
    return Table("monitor", "On held-out episodes", rows, note)


def monitor_as_text(result: MonitorResult) -> str:
    return as_text([table_of(result)], (), verdict_of(result))


def write_monitor(out: Path, name: str, result: MonitorResult, watched: Sequence[Watched]) -> None:
    """Writes the JSON, the page and its chart into the folder `out`. `name` is the policy's."""
    write_json(out / "monitor.json", {"verdict": verdict_of(result), **result})
    alarms = sorted((one for one in watched if one.reasons), key=lambda one: one.outcome == SUCCEEDED)[:MOST_ALARMS]
    values = {
        "verdict": verdict_of(result),
        "chart": save_figure(out / "monitor", _chart(watched, result["threshold"])),
        "alarms": [(one, _pictures(one)) for one in alarms],
        "tables": [table_of(result)],
    }
    write_page(out / "monitor.html", "monitor.html", name, result, **values)


def _pictures(alarm: Watched) -> list[tuple[str, str]]:
    if alarm.reasons is None or alarm.reasons.pictures is None:
        return []
    now, unfamiliar, nearest = alarm.reasons.pictures
    marked = overlay(now, unfamiliar, (0, len(now)), Grid(unfamiliar.shape, PATCH, (PATCH - 1) / 2))
    pictures = {"at the alarm": now, "its unfamiliar parts": marked, "the nearest success": nearest}
    return [(picture_uri(picture), title) for title, picture in pictures.items()]


def _chart(watched: Sequence[Watched], threshold: float) -> Figure:
    figure = Figure((7, 3.2), layout="constrained")
    panel = figure.subplots()
    lines = {"alarm above this": panel.axhline(threshold, color="black", linestyle="--", zorder=3)}
    for one in sorted(watched, key=lambda one: one.outcome != SUCCEEDED):
        label, colour = ("successes", "#56b4e9") if one.outcome == SUCCEEDED else ("failures", "#d55e00")
        marker = "." if len(one.risks) == 1 else None
        (lines[label],) = panel.plot(one.risks, color=colour, marker=marker, linewidth=1, alpha=0.7)
    panel.set(xlabel="step", ylabel="risk")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=3, frameon=False)
    return figure
