"""A forecast, for the terminal and for `forecast.html`."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from isaac_maskppo.contracts.errors import counted
from isaac_maskppo.explain.forecast.calls import sizes_of
from isaac_maskppo.explain.forecast.motion import BASELINES
from isaac_maskppo.explain.forecast.procedure import NO_INFLUENCE, Forecast
from isaac_maskppo.explain.forecast.result import (
    CallRecord,
    ForecastResult,
    InputForecast,
    InstructionForecast,
    Motion,
    Shift,
    Tally,
)
from isaac_maskppo.reports.pages import NARROW, figure_files, literal, picture_uri, save_figure, write_analysis
from isaac_maskppo.reports.shortcuts import ShownChange, remedy_as_text
from isaac_maskppo.reports.tables import Table, as_text, bracketed, notable, number, table_files, with_interval
from isaac_maskppo.utils.pictures import side_by_side
from isaac_maskppo.vision.disturbances import OF_THE_SCENE

TABLES = ("forecast_factors", "forecast_inputs", "forecast_record", "forecast_motion", "forecast_instruction")
FILES = ("forecast.html", "forecast.json", *figure_files("forecast"), *table_files(*TABLES))
COLOURS = {"breaks": "#d55e00", "unsure": "#bbbbbb", "safe": "#0072b2"}
CALLS = {"breaks": "Expect it to break the policy.", "unsure": "No call is made.", "safe": "It looks safe."}
MOST_NUMBERS = 8  # of an action, in a caption


def tables(result: ForecastResult) -> list[Table]:
    earlier = result.get("against", {})
    factors = [
        {
            "change": name,
            "call": one["call"],
            **({"the other policy's": earlier[name]["call"] if name in earlier else "-"} if earlier else {}),
            **_figures(one),
            "safe was right": "never called"
            if name in OF_THE_SCENE
            else "{safe_right} of {safe}".format(**one["record"]),
            "breaks was right": "{breaks_right} of {breaks}".format(**one["record"]),
        }
        for name, one in result["factors"].items()
    ]
    inputs = [
        {
            "input": name,
            "replaced by": "zeros" if one["constant"] else "another frame's",
            **_figures(one),
            "used": _use(one),
        }
        for name, one in result["inputs"].items()
    ]
    control = "pictures" if result["control"]["registers"] else "inputs"
    note = (
        f"A shift of 1 moves the action as far as another episode's {control} do, with each joint on its own scale. "
        "The peak is that of the worst joint at each episode's worst frame, relative to another episode's pictures. "
        "The last two columns say how often each call was right for that change, on policies whose true loss we know."
    )
    return [
        Table(TABLES[0], "What moves its action, the most first", factors, note),
        Table(TABLES[1], "Its inputs", inputs, "An input that never changes is replaced by zeros."),
        *filter(None, [_motion_table(result["motion"]), _instruction_table(result["instruction"])]),
        record_table(result["record"]),
    ]


def _motion_table(motion: Motion | None) -> Table | None:
    if motion is None:
        return None
    guessers = {"policy": "the policy", **BASELINES}
    figures = {f"error of {guessers[name]}": one for name, one in motion["errors"].items()}
    figures.update({f"the policy's error over that of {BASELINES[name]}": one for name, one in motion["of"].items()})
    figures.update({f"share of its motion that depends on {name}": one for name, one in motion["depends_on"].items()})
    kind = "targets, measured from the joints' positions" if motion["are_targets"] else "moves, so zero holds still"
    note = (
        f"Its actions are taken as {kind}. Errors are in each joint's deviations over the recording, for "
        f"{counted(motion['steps'], 'step')} from each frame. A share is 1 if another frame's input in its place gives "
        "an unrelated motion. Inputs that act together can sum to more."
    )
    rows = [{"figure": name, "value": with_interval(one)} for name, one in figures.items()]
    return Table(TABLES[3], "Is it just replaying its joints?", rows, note) if rows else None


def _instruction_table(found: InstructionForecast | None) -> Table | None:
    if found is None:
        return None
    tried = [("another task", found["other_task"]), ("none", found["none"])]
    tried += [("a rewording", one) for one in found["rewordings"]]
    rows = [{"instruction": kind, "text": one["text"], **_figures(one), "call": one["call"]} for kind, one in tried]
    note = "Another task's should move the action, and a rewording should not. The thresholds were fitted to pictures."
    return Table(TABLES[4], "Other instructions", rows, note)


def record_table(tallies: Sequence[Tally]) -> Table:
    rows = [
        {
            "family held out": one["family"],
            "policies": one["policies"],
            "cases called": f"{one['called']} of {one['cases']}",
            "right": f"{one['right']} of {one['called']}",
            "wrongly safe": f"{one['wrongly_safe']} of {one['safe']}",
            "correlation": number(one["correlation"]),
            "by pixels": number(one["by_pixels"]),
            "by change": number(one["by_change"]),
        }
        for one in tallies
    ]
    note = (
        "Each family was forecast with thresholds from the others, and then played. The correlation is "
        "Spearman's, with the share of the score that was lost. The last two columns are baselines: how far the pixels "
        "move, and each change's mean loss over the other policies."
    )
    return Table(TABLES[2], "How often such forecasts were right", rows, note)


def record_in_words(result: ForecastResult) -> str:
    total = result["record"][-1]
    of_scene = [one["record"] for name, one in result["factors"].items() if name in OF_THE_SCENE]
    right, made = sum(one["breaks_right"] for one in of_scene), sum(one["breaks"] for one in of_scene)
    scene = f" Changes of the scene are counted apart: for those tried here, breaks was right {right} of {made} times."
    return (
        f"This is a forecast: nothing was played. On {total['policies']} simulated policies it made a call on "
        f"{total['called']} of {total['cases']} cases, and {total['right']} of those were right. "
        f"Of its {total['safe']} calls of safe, {total['wrongly_safe']} proved wrong. No real robot is in that record."
    ) + (scene if of_scene else "")


def forecast_as_text(found: Forecast) -> str:
    result = found.result
    paragraphs = record_in_words(result), f"Verdict: {result['verdict']}", remedy_as_text(found.remedy)
    return as_text(tables(result)[:-1], notable(result["checked"]), *paragraphs)


def write_forecast(out: Path, name: str, found: Forecast) -> None:
    """Writes the JSON, page, chart and tables into the folder `out`. `name` is the policy's."""
    result = found.result
    write_analysis(
        out / "forecast",
        name,
        result,
        tables(result),
        chart=save_figure(out / "forecast", _chart(result)),
        pictures=shown_changes(found),
        regions={caption: picture_uri(picture) for caption, picture in found.regions.items()},
        record=record_in_words(result),
    )


def shown_changes(found: Forecast) -> list[ShownChange]:
    """For a page: the frame at which each change moves the action most. The largest shift comes first."""
    shown = []
    for name, one in found.result["factors"].items():
        if example := found.examples.get(name):
            before, after = (picture_uri(side_by_side(side)) for side in zip(*example.pictures.values()))
            caption = f"{CALLS[one['call']]} {_how_often(one['record']).get(one['call'], '')}"
            change = _change(*example.actions, found.result["setup"]["action"]["joints"])
            caption += f" At step {example.step} of episode {example.episode}, {change}."
            shown.append(ShownChange(name, one["description"], one["call"] == "breaks", caption, before, after))
    return shown


def _how_often(record: CallRecord) -> dict[str, str]:
    """By call: how often it has been right for one change."""
    counts = {"safe": (record["safe_right"], record["safe"]), "breaks": (record["breaks_right"], record["breaks"])}
    return {
        call: f"For this change, that was right {right} of {counted(made, 'time')}."
        if made
        else "It has no record for this change."
        for call, (right, made) in counts.items()
    }


def _figures(one: Shift) -> dict[str, str]:
    return {"shift": bracketed(one["shift"], one["ci95"]), "peak": bracketed(one["peak"], one["peak_ci95"])}


def _use(one: InputForecast) -> str:
    if one["needless"]:
        return "no" if one["unused"] else "slightly"
    return "yes" if one["tested"] or sizes_of(one)[1] > NO_INFLUENCE else "cannot tell"


def _change(before: np.ndarray, after: np.ndarray, joints: object) -> str:
    """Of many joints, only the one that moves furthest is named."""
    if isinstance(joints, list) and len(joints) == len(before) > MOST_NUMBERS and np.isfinite(after).all():
        joint = np.abs(after - before).argmax()
        return f"{joints[joint]} moves furthest, from {before[joint]:.3g} to {after[joint]:.3g}"
    return f"the action goes from ({_action(before)}) to ({_action(after)})"


def _action(action: np.ndarray) -> str:
    if not np.isfinite(action).all():
        return "not finite"
    numbers = ", ".join(f"{one:.3g}" for one in action[:MOST_NUMBERS])
    return numbers + (", …" if len(action) > MOST_NUMBERS else "")


def _chart(result: ForecastResult) -> Figure:
    factors = result["factors"]
    figure = Figure((NARROW, 1.7 + 0.26 * len(factors)), layout="constrained")
    panel = figure.subplots()
    for place, one in enumerate(factors.values()):
        panel.barh(place, one["shift"] or 0, color=COLOURS[one["call"]])
        if one["ci95"]:
            panel.plot(one["ci95"], [place, place], color="black", linewidth=1)
    peaks = {place: one["peak_ci95"][1] for place, one in enumerate(factors.values()) if one["peak_ci95"]}
    reach = 1.15 * max([1.0, *(one["ci95"][1] for one in factors.values() if one["ci95"])])
    marks = np.minimum(list(peaks.values()), 0.99 * reach)  # one beyond the chart is drawn at its edge
    panel.plot(marks, list(peaks), "k>", markersize=5, label="the most that the peak may be")
    safe, breaks = result["thresholds"]["safe"], result["thresholds"]["breaks"]
    panel.axvline(safe, color=COLOURS["safe"], linestyle=":", label="safe only if interval and peak stay below")
    if breaks is not None:
        panel.axvline(breaks, color="0.25", linestyle="--", label="breaks only if the bar goes beyond")
    calls = [Patch(color=colour, label=call) for call, colour in COLOURS.items()]
    interval = Line2D([], [], color="black", linewidth=1, label="95% interval")
    marked, _ = panel.get_legend_handles_labels()
    figure.legend(handles=calls, title="The call", loc="outside lower left", alignment="left", frameon=False)
    figure.legend(handles=[interval, *marked], loc="outside lower right", frameon=False)
    panel.set_yticks(range(len(factors)), [literal(name) for name in factors])
    panel.set(xlabel="shift of the action", xlim=(0, reach), ylim=(len(factors) - 0.4, -0.6))
    return figure
