"""An audit as tables and figures, for the terminal and for `audit.html`."""

from __future__ import annotations

import re
from pathlib import Path
from statistics import fmean
from typing import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isaac_maskppo.explain.audit.deletion import MODES, PERCENTS, TOP_FIFTH, WORTHWHILE_LEAD, Cut, Mode, point_at
from isaac_maskppo.explain.audit.procedure import Audit, Glimpse
from isaac_maskppo.explain.audit.result import AuditResult, figure_of, pixel_deletion
from isaac_maskppo.explain.shortcuts.verdict import as_figure
from isaac_maskppo.reports.overlay import overlay
from isaac_maskppo.reports.pages import figure_files, from_zero, literal, picture_uri, save_figure, write_analysis
from isaac_maskppo.reports.tables import Table, as_text, early_stop_note, notable, number, table_files, with_interval
from isaac_maskppo.utils.intervals import Estimate, interval_of, mean_of

POINTING = {
    "pointing": "pointing",
    "pointing_first_frame": "first frame",
    "strict_pointing_first_frame": "first frame, strict",
    "mass": "mass on target",
    "value_pointing": "value pointing",
}
TERMS = (
    "Pointing is the share of frames in which the map's peak is on the target or one cell from it; strict allows no "
    "such slack. Mass is the share of the map that lies on the target."
)
FIGURES = ("deletion", "randomisation", "counterfactual")
TABLES = ("ranking", "pointing", "maps", "removed", "kept", "seal", "edits")
VERDICTS = {"holds": ": beats random regions", "fails": ": does not beat random regions", "undecided": ": undecided"}
FILES = ("audit.html", "audit.json", *figure_files(*FIGURES), *table_files(*(f"audit_{stem}" for stem in TABLES)))
# Okabe and Ito's colours, and more markers than those.
COLOURS = ("#d55e00", "#cc79a7", "#56b4e9", "#0072b2", "#000000", "#009e73", "#888888", "#e69f00")
MARKERS = "ov<sD^x+P*h"


def tables(result: AuditResult) -> list[Table]:
    found = [
        _ranking(result),
        _pointing(result),
        _maps(result),
        _cuts(result, "drop"),
        _cuts(result, "keep"),
        _seal(result),
        _edits(result),
    ]
    return [table for table in found if table.rows]


def audit_as_text(result: AuditResult) -> str:
    verdict = result["verdict"]
    points = [
        *verdict["findings"],
        *(f"WARNING: {text}" for text in verdict["warnings"]),
        *_skipped(result),
        *notable(result["checked"]),
        _early_stops(result),
        verdict["caveat"],
    ]
    return as_text(tables(result), points, f"Verdict: {verdict['summary']}")


def write_audit(out: Path, name: str, found: Audit, has_shortcuts: bool) -> None:
    """Writes the JSON, page, figures and tables into the folder `out`. `name` is the policy's.

    With `has_shortcuts`, the page links to `shortcuts.html` beside it.
    """
    result = found.result
    drawn = zip(FIGURES, (_deletion, _randomisation, _counterfactual))
    outcomes = {one["method"]: VERDICTS[one["outcome"]] for one in result["verdict"]["ranking"]}
    write_analysis(
        out / "audit",
        name,
        result,
        tables(result),
        figures={key: save_figure(out / key, draw(result)) for key, draw in drawn if result.get(key)},
        deletion=deletion_pictures(found),
        maps=[(_overlaid(one), result["titles"][key] + outcomes.get(key, "")) for key, one in found.glimpses.items()],
        skipped=_skipped(result),
        early_stops=_early_stops(result),
        has_shortcuts=has_shortcuts,
    )


def deletion_pictures(found: Audit) -> list[tuple[str, str]]:
    """For a page: the best map on one frame, and that frame as its test paints it over, each with a caption."""
    result, method = found.result, found.best
    if method not in found.glimpses:
        return []
    glimpse, tested = found.glimpses[method], pixel_deletion(result)
    pictures = [(picture_uri(glimpse.picture), "a frame"), (_overlaid(glimpse), result["titles"][method])]
    if method not in tested:
        return pictures
    if "open_loop" in result:  # the verdict rests on all sizes, and at any one of them the two may be level
        own, by_chance = (fmean(map(mean_of, part)) for part in (tested[method]["drop"], tested[method]["elsewhere"]))
        captions = [
            f"without its top regions: outputs move {own:.3g}, over all sizes",
            f"without random ones: outputs move {by_chance:.3g}",
        ]
    else:
        figures = [
            as_figure(mean_of(point_at(tested[name], TOP_FIFTH)), result["measure"]) for name in (method, "random")
        ]
        captions = [
            f"without its top fifth: {result['measure']} {figures[0]}",
            f"without a random fifth: {result['measure']} {figures[1]}",
        ]
    return [*pictures, *zip(map(picture_uri, (glimpse.without_top, glimpse.without_random)), captions)]


def _overlaid(glimpse: Glimpse) -> str:
    values = glimpse.values / (glimpse.values.max() or 1)
    return picture_uri(overlay(glimpse.picture, values, (0, len(glimpse.picture)), glimpse.grid))


def _skipped(result: AuditResult) -> list[str]:
    return [f"Skipped {result['titles'].get(name, name)}: {reason}." for name, reason in result["skipped"].items()]


def _early_stops(result: AuditResult, modes: Sequence[Mode] = MODES) -> str:
    tested = result.get("deletion", {}) if result["measure"] == "success" else {}
    curves = [one for methods in tested.values() for one in methods.values()]
    return early_stop_note((mean_of(point), point["count"]) for one in curves for mode in modes for point in one[mode])


def _ranking(result: AuditResult) -> Table:
    recorded = "open_loop" in result
    tested = pixel_deletion(result)
    rows = [
        {
            "method": result["titles"][row["method"]],
            "lead over random": with_interval(row, signed=True),
            result.get("unit", "episodes"): row["count"],
            "lead over all sizes": with_interval(tested[row["method"]]["lead_over_random"], signed=True),
            "beats random": {"holds": "yes", "fails": "no", "undecided": "undecided"}[row["outcome"]],
        }
        for row in result["verdict"]["ranking"]
    ]
    harm = "further the outputs move" if recorded else f"more {result['measure']} is lost"
    whole = "what random regions do" if recorded else "the undisturbed figure"
    note = (
        f"The lead is how much {harm} without a map's top fifth of the picture than without a random fifth. Where "
        "intervals overlap, the order is not settled. “Beats random” tests the lead over all the sizes that the method "
        f"was given; “no” means that a lead of {WORTHWHILE_LEAD:.0%} of {whole} is ruled out."
    )
    return Table("audit_ranking", "Methods, the most faithful first", rows, note)


def _pointing(result: AuditResult) -> Table:
    def of_any(key: str) -> float | None:
        means = (figure_of(result, name, key)["mean"] for name in result["methods"])
        return next((mean for mean in means if mean is not None), None)

    columns = {key: title for key, title in POINTING.items() if of_any(key) is not None}
    rows = [
        {
            "method": result["titles"][name],
            **{title: with_interval(figure_of(result, name, key)) for key, title in columns.items()},
        }
        for name in result["methods"]
    ]
    by_chance = {title: of_any(re.sub("pointing|mass", r"\g<0>_chance", key)) for key, title in columns.items()}
    rows.append({"method": "chance", **{title: number(value) for title, value in by_chance.items()}})
    note = f"{TERMS} The first frame is before the agent has centred anything."
    return Table("audit_pointing", "Where the maps point", rows if columns else [], note)


def _maps(result: AuditResult) -> Table:
    rows = []
    for name, one in result["methods"].items():
        keys = ["sparseness", *(key for key in one["ci95"] if key.startswith("share_on_"))]
        figures = {key.replace("share_on_", "share on "): with_interval(figure_of(result, name, key)) for key in keys}
        cost = {"frames": one["frames"].get("sparseness", "-"), "ms per map": f"{1000 * one['seconds_per_map']:.3g}"}
        rows.append({"method": result["titles"][name], **figures, **cost})
    note = "Sparseness is Gini's index: 0 for a flat map, near 1 for a single cell. "
    note += f"A pass without any map takes {1000 * result['seconds_per_plain_forward']:.3g} ms."
    return Table("audit_maps", "Their shape and cost", rows, note)


def _moves(result: AuditResult) -> Table:
    """A recording's deletion test: each map, and under it the control that it is judged against."""
    rows = [
        {"regions": result["titles"][name] + where, **{f"{one['percent']}%": with_interval(one) for one in points}}
        for name, curves in result["open_loop"].items()
        if name != "random"
        for where, points in (("", curves["drop"]), (", in a random place", curves["elsewhere"]))
    ]
    note = "The length of the change in the logits or the mean action. A true map moves them further than the same "
    note += "map does in a random place."
    return Table("audit_removed", "How far the outputs move with the top regions removed", rows, note)


def _cuts(result: AuditResult, mode: Mode) -> Table:
    if "open_loop" in result and mode == "drop":
        return _moves(result)
    what, tested = "removed" if mode == "drop" else "kept", result.get("deletion", {})
    rows = [
        {
            "regions": f"{result['titles'][name]}, {where}",
            **{f"{percent}%": with_interval(point_at(curves, Cut(mode, percent))) for percent in PERCENTS},
        }
        for where, methods in tested.items()
        for name, curves in methods.items()
        if curves.get(mode)
    ]
    undisturbed = with_interval(result["undisturbed"])
    heading = f"{result['measure'].capitalize()} with the top regions {what} (undisturbed: {undisturbed})"
    note = f"{'Lower' if mode == 'drop' else 'Higher'} is better. Pixels are painted over in the picture"
    note += "; cells are shut in the policy mask itself." if "cells" in tested else "."
    return Table(f"audit_{what}", heading, rows, f"{note} {_early_stops(result, [mode])}")


def _seal(result: AuditResult) -> Table:
    seal, measure = result.get("seal", {}), result["measure"].capitalize()
    moved = seal.get("choice_moved", {})
    figures = {
        "Share of the picture shown": seal.get("share_shown"),
        "Share of frames whose choice moves, with the rest blanked": moved.get("blanked"),
        "The same, with the rest from another frame": moved.get("swapped"),
        f"{measure} with the rest blanked": seal.get("blanked"),
        f"{measure} lost by that": seal.get("lost"),
    }
    rows = [{"measure": name, "figure": with_interval(figure)} for name, figure in figures.items() if figure]
    note = "The action comes from the chosen windows alone. The choice could still carry word of the rest."
    return Table("audit_seal", "The seal", rows, note)


def _edits(result: AuditResult) -> Table:
    rows = [
        {
            "edit": f"{edit['edit']}, step {edit['step']}",
            "policy mask there": " to ".join(
                number(edit["policy_mask_on_change"][key]["mean"]) for key in ("without", "with")
            ),
            "action": with_interval(edit["after"][0]["action"]),
            "value": with_interval(edit["after"][0].get("value")),
            result["measure"]: f"{number(edit['score_without']['mean'])} to {number(edit['score_with']['mean'])}",
        }
        for edit in result.get("counterfactual", ())
        if edit["after"]
    ]
    note = (
        "Each against the same episodes unedited. The action's column is how far it moves, and the value's by how much."
    )
    return Table("audit_edits", "Counterfactual edits: changes at the step of the edit", rows, note)


def _deletion(result: AuditResult) -> Figure:
    figure = Figure((9, 0.6 + 3 * len(result["deletion"])), layout="constrained")
    axes = figure.subplots(len(result["deletion"]), 2, squeeze=False, sharey=True)
    for row, (where, methods) in zip(axes, result["deletion"].items()):
        for panel, mode, what in zip(row, MODES, ("removed", "kept")):
            for method, curves in methods.items():
                _curve(panel, [point["percent"] for point in curves[mode]], curves[mode], _look(result, method))
            panel.axhline(mean_of(result["undisturbed"]), color="black", linestyle=":", label="undisturbed")
            better = "lower" if mode == "drop" else "higher"
            title = f"{'Mask cells' if where == 'cells' else 'Input pixels'} {what} ({better} is better)"
            panel.set(title=title, xlabel=f"top regions {what} (%)")
        row[0].set_ylabel(result["measure"])
    from_zero(axes[0, 0], result["measure"] == "success")
    figure.legend(*axes[-1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=8)
    return figure


def _randomisation(result: AuditResult) -> Figure:
    figure = Figure((9, 3.8), layout="constrained")
    panel = figure.subplots()
    # The method with the most layers goes first, since it sets their order along the axis.
    for method, layers in sorted(result["randomisation"].items(), key=lambda pair: -len(pair[1])):
        _curve(panel, [literal(layer["layer"]) for layer in layers], layers, _look(result, method))
    panel.set(
        title="Weights made random, from the output down to this layer", ylabel="rank correlation", ylim=(-1.05, 1.05)
    )
    panel.tick_params("x", labelrotation=20, labelsize=8)
    panel.legend(fontsize=8, ncols=3, loc="lower left")
    return figure


def _counterfactual(result: AuditResult) -> Figure:
    figure = Figure((9, 2.9), layout="constrained")
    axes = figure.subplots(1, 4)
    for panel, name in zip(axes, ("policy_mask", "value_mask", "action", "value")):
        panel.set_title(f"Change in {name.replace('_', ' ')}", fontsize=10)
        panel.set_xlabel("steps since the edit")
        panel.axhline(0, color="black", linewidth=0.5)
        for edit in result["counterfactual"]:
            points = [changes[name] for changes in edit["after"] if name in changes]
            _curve(panel, range(len(points)), points, {"label": literal(edit["edit"]), "marker": "."})
    figure.legend(*axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8)
    return figure


def _curve(panel: Axes, places: Sequence[int | str], points: Sequence[Estimate], look: Mapping[str, str]) -> None:
    positions = np.array(places)
    (line,) = panel.plot(positions, [mean_of(point) for point in points])
    line.update(dict(look))
    if points and all(point["ci95"] for point in points):
        low, high = zip(*map(interval_of, points))
        if len(points) == 1:
            panel.vlines(positions, low, high, line.get_color(), alpha=0.4)
        else:
            panel.fill_between(positions, low, high, color=line.get_color(), alpha=0.12)
    panel.grid(alpha=0.3)


def _look(result: AuditResult, method: str) -> dict[str, str]:
    place = list(result["titles"]).index(method)
    colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
    return {"label": literal(result["titles"][method]), "color": colour, "marker": marker}
